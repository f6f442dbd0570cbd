"""Puts the rules into the schema's resolvers, where no alias, fragment or transport can go round them."""

from collections.abc import Awaitable, Callable
from inspect import isawaitable
from typing import Any

import dagster as dg
from graphql import (
    GraphQLField,
    GraphQLList,
    GraphQLNonNull,
    GraphQLObjectType,
    GraphQLResolveInfo,
    GraphQLSchema,
    GraphQLUnionType,
    default_field_resolver,
    get_named_type,
    get_nullable_type,
    is_abstract_type,
)

from flow_defs.server.access import hooks, rules
from flow_defs.server.access.hooks import ASSET_OF, PIPELINES_OF, UserContext
from flow_defs.server.access.roles import PolicyFiles, RefusedError, Rights, Role

Resolver = Callable[..., Any]
_SIFTED_TYPES = {*PIPELINES_OF, *ASSET_OF}


def guard_schema(schema: GraphQLSchema, files: PolicyFiles) -> None:
    for parent in schema.type_map.values():
        if not isinstance(parent, GraphQLObjectType) or parent.name.startswith("__"):
            continue
        for name, field in parent.fields.items():
            field.resolve = _filtered_resolver(schema, parent, name)
            _apply_rule(schema, parent, name, files)


def _filtered_resolver(schema: GraphQLSchema, parent: GraphQLObjectType, name: str) -> Resolver:
    """The field's resolver, made to answer with only what the caller may see."""
    field = parent.fields[name]
    resolve: Resolver = field.resolve or default_field_resolver
    place = f"{parent.name}.{name}"
    if _possible_types(schema, field) & _SIFTED_TYPES:
        resolve = _sifting(resolve)
    if name in rules.BUTTONS and parent.name in _SIFTED_TYPES:
        resolve = _button(parent.name, rules.BUTTONS[name])
    if place in _SPECIAL_FIELDS:
        resolve = _SPECIAL_FIELDS[place](resolve)
    return resolve


def _apply_rule(schema: GraphQLSchema, parent: GraphQLObjectType, name: str, files: PolicyFiles) -> None:
    """Puts the field's rule in front of its resolver. A root field that has none is refused."""
    field = parent.fields[name]
    resolve = field.resolve
    place = f"{parent.name}.{name}"
    if parent is schema.subscription_type:
        rule = _with_current_roles(rules.SUBSCRIPTIONS.get(name, _unlisted), files)
        # Asked again for each event, so that a stream ends with the role.
        field.resolve = _ruled(resolve, field, rule)
        field.subscribe = _ruled(field.subscribe or default_field_resolver, field, rule)
    elif parent is schema.mutation_type:
        rule = _mutating(rules.MUTATIONS.get(name, _unlisted))
        field.resolve = _answering(_ruled(resolve, field, rule), loud=True)
    elif parent is schema.query_type:
        field.resolve = _answering(_ruled(resolve, field, rules.QUERIES.get(name, _unlisted)))
    elif place in rules.INNER_FIELDS:
        field.resolve = _answering(_ruled(resolve, field, rules.INNER_FIELDS[place]))


def _possible_types(schema: GraphQLSchema, field: GraphQLField) -> set[str]:
    named: Any = get_named_type(field.type)
    return {member.name for member in (schema.get_possible_types(named) if is_abstract_type(named) else [named])}


def _unlisted(request: UserContext, arguments: rules.Arguments) -> None:
    raise RefusedError("flow serve has no rule for this, so it is refused.")


def _mutating(rule: rules.Rule) -> rules.Rule:
    def check(request: UserContext, arguments: rules.Arguments) -> None:
        # A link or a form on another site can send anything else.
        media_type = request.connection.headers.get("Content-Type", "").partition(";")[0].strip()
        if request.connection.scope.get("method") != "POST" or media_type != "application/json":
            raise RefusedError("Send a mutation by POST, as application/json.")
        rule(request, arguments)
        request.unlock()

    return check


def _with_current_roles(rule: rules.Rule, files: PolicyFiles) -> rules.Rule:
    def check(request: UserContext, arguments: rules.Arguments) -> None:
        request.rights = Rights(files.current(), request.rights.identity)
        rule(request, arguments)

    return check


def _ruled(resolve: Resolver, field: GraphQLField, rule: rules.Rule) -> Resolver:
    python_names = {name: argument.out_name or name for name, argument in field.args.items()}

    def ruled(parent: Any, info: GraphQLResolveInfo, **given: Any) -> Any:
        arguments = {name: given[python] for name, python in python_names.items() if python in given}
        rule(info.context, arguments)
        return resolve(parent, info, **{python_names[name]: value for name, value in arguments.items()})

    return ruled


def _answering(resolve: Resolver, loud: bool = False) -> Resolver:
    def answering(parent: Any, info: GraphQLResolveInfo, **given: Any) -> Any:
        try:
            return resolve(parent, info, **given)
        except RefusedError as refusal:
            return _refusal(info, refusal, loud)

    return answering


def _refusal(info: GraphQLResolveInfo, refusal: RefusedError, loud: bool = False) -> Any:
    """A refusal in the form that the field's type has for it, so that the rest of a page still loads."""
    kind = get_nullable_type(info.return_type)  # type: ignore[arg-type]
    if isinstance(kind, GraphQLUnionType):
        for name, error in hooks.refusal_objects(str(refusal)).items():
            if any(member.name == name for member in kind.types):
                return error
    if not loud and isinstance(kind, GraphQLList):
        return []
    if not loud and not isinstance(info.return_type, GraphQLNonNull):
        return None
    raise refusal


def _then(value: Any, finish: Callable[[Any], Any]) -> Any:
    async def later(pending: Awaitable[Any]) -> Any:
        return finish(await pending)

    return later(value) if isawaitable(value) else finish(value)


def _sifting(resolve: Resolver) -> Resolver:
    def sifting(parent: Any, info: GraphQLResolveInfo, **given: Any) -> Any:
        value = resolve(parent, info, **given)
        return value if info.context.rights.is_admin else _then(value, lambda found: _sift(info, found))

    return sifting


def _sift(info: GraphQLResolveInfo, value: Any) -> Any:
    if value is None:
        return None
    if isinstance(get_nullable_type(info.return_type), GraphQLList):  # type: ignore[arg-type]
        return [item for item in value if item is None or _is_seen(info, item)]
    return value if _is_seen(info, value) else _refusal(info, RefusedError("You have no role on this pipeline."))


def _is_seen(info: GraphQLResolveInfo, value: Any) -> bool:
    request: UserContext = info.context
    declared = get_named_type(info.return_type)
    kind = hooks.type_name(value) if is_abstract_type(declared) else declared.name
    if kind in ASSET_OF:
        return request.rights.sees_asset(ASSET_OF[kind](value))
    if kind in PIPELINES_OF:
        return request.rights.holds(Role.VIEWER, PIPELINES_OF[kind](request, value))
    return kind is not None


def _pipelines(request: UserContext, kind: str, value: Any) -> set[str]:
    if kind in ASSET_OF:
        return request.rights.policy.of_assets([ASSET_OF[kind](value)])
    return PIPELINES_OF[kind](request, value)


def _button(kind: str, role: Role) -> Resolver:
    def is_offered(parent: Any, info: GraphQLResolveInfo) -> bool:
        request: UserContext = info.context
        return request.rights.is_admin or request.rights.holds(role, _pipelines(request, kind, parent))

    return is_offered


def _sifted_manifest(resolve: Resolver) -> Resolver:
    """Sifts the asset manifest, which holds the asset nodes again as plain JSON."""

    def sift(rights: Rights, nodes: list[dict[str, Any]]) -> list[dict[str, Any]]:
        keyed = [(dg.AssetKey(node["assetKey"]["path"]), node) for node in nodes]
        return [
            node
            | {
                name: rights.holds(role, rights.policy.of_assets([key]))
                for name, role in rules.BUTTONS.items()
                if name in node
            }
            for key, node in keyed
            if rights.sees_asset(key)
        ]

    return lambda parent, info: _then(resolve(parent, info), lambda nodes: sift(info.context.rights, nodes))


def _evaluated_for_editors(resolve: Resolver) -> Resolver:
    """Limits a tick's result to editors: reading it runs the sensor or schedule, like a dry run."""

    def evaluate(tick: Any, info: GraphQLResolveInfo) -> Any:
        info.context.rights.require(Role.EDITOR, _pipelines(info.context, "DryRunInstigationTick", tick))
        return resolve(tick, info)

    return _answering(evaluate)


def _tag_values_for_admins(resolve: Resolver) -> Resolver:
    """Limits tag values to admins, since they are those of all runs. The UI only suggests filters with them."""
    return lambda root, info, **given: (
        resolve(root, info, **given) if info.context.rights.is_admin else hooks.no_run_tags()
    )


_SPECIAL_FIELDS: dict[str, Callable[[Resolver], Resolver]] = {
    "Repository.assetManifest": _sifted_manifest,
    "DryRunInstigationTick.evaluationResult": _evaluated_for_editors,
    "Query.runTagsOrError": _tag_values_for_admins,
}
