"""flow share."""

from itertools import chain
from typing import Annotated

import typer

from flow_defs.cli import console
from flow_defs.cli.console import JsonOption, NameArgument, ProjectOption
from flow_defs.problems import UsageError, some
from flow_defs.spec.options import GROUP_PREFIX, comparable_entry
from flow_defs.spec.project import Project, read_project

_ROLES = ("owners", "editors", "viewers")


def share(
    name: NameArgument,
    owner: Annotated[list[str] | None, typer.Option(metavar="WHO", help="Make them an owner.")] = None,
    editor: Annotated[list[str] | None, typer.Option(metavar="WHO", help="Make them an editor.")] = None,
    viewer: Annotated[list[str] | None, typer.Option(metavar="WHO", help="Make them a viewer.")] = None,
    revoke: Annotated[list[str] | None, typer.Option(metavar="WHO", help="Take their role away.")] = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """List, grant and revoke a pipeline's roles. WHO is a user or group:name; a new role replaces the old one."""
    opened = console.open_project(project)
    held = _roles(opened, name)
    granted = dict(zip(_ROLES, (owner or [], editor or [], viewer or []), strict=True))
    wanted = _changed(held, granted, revoke or [])
    if wanted != held:
        from flow_defs.spec.editing import editing, section, set_list

        with editing(opened.root / opened.file(name).document.file) as data:
            for role in _ROLES:
                if wanted[role] == held[role]:
                    continue
                access = section(data, "access")
                if "${" in f"{access.get(role)}{wanted[role]}":
                    raise UsageError(f"access.{role} would have a variable in it, so edit it in the pipeline's file.")
                set_list(access, role, wanted[role])
        held = _roles(read_project(opened.root), name)
    everyone = held | {"admins": list(opened.settings.admins)}
    if as_json:
        console.print_json(everyone)
    elif any(everyone.values()):
        console.print_table(["role", "who"], ([role[:-1], who] for role in everyone for who in everyone[role]))
    else:
        console.say(f"Nobody has a role on {name}, and flow.yaml names no admins.")


def _roles(project: Project, name: str) -> dict[str, list[str]]:
    access = project.pipeline(name).access
    return {role: list(getattr(access, role)) for role in _ROLES}


def _changed(held: dict[str, list[str]], granted: dict[str, list[str]], revoked: list[str]) -> dict[str, list[str]]:
    """Who has each role after the grants and revocations."""
    grantees = list(chain.from_iterable(granted.values()))
    for who in grantees:
        _check_entry(who)
    named = [comparable_entry(who) for who in grantees + revoked]
    if twice := sorted({who for who in named if named.count(who) > 1}):
        raise UsageError(f"Name each only once: {some(twice)}.")
    holders = {comparable_entry(who) for who in chain.from_iterable(held.values())}
    if strangers := [who for who in revoked if comparable_entry(who) not in holders]:
        raise UsageError(f"No role to revoke for {some(strangers)}. Nothing was changed.")
    return {role: _changed_role(entries, granted[role], named) for role, entries in held.items()}


def _check_entry(who: str) -> None:
    bare = who.removeprefix(GROUP_PREFIX)
    if not bare or bare != bare.strip() or "," in bare or not bare.isprintable():
        raise UsageError(f"'{who}' is not one user or group:name. Repeat the option for each.")


def _changed_role(holders: list[str], granted: list[str], named: list[str]) -> list[str]:
    """The new holders of one role. Whoever is named in the call keeps it only if it is granted again."""
    new = {comparable_entry(who): who for who in granted}
    kept = [who for who in holders if comparable_entry(who) in new or comparable_entry(who) not in named]
    added = [who for key, who in new.items() if key not in map(comparable_entry, kept)]
    return kept + added
