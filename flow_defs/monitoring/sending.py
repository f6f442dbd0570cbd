"""Sends the notifications that wait, through Apprise. One that cannot be sent stays, and holds up only its channel."""

import logging
import time
from collections.abc import Iterator
from typing import Any

from flow_defs.ledger.records import Notification
from flow_defs.monitoring.troubles import channels
from flow_defs.problems import FlowError, Problem, not_installed, plural, suggest
from flow_defs.services import Services
from flow_defs.spec.project import Project

# Far longer than Apprise waits. If its sender is killed, a message is tried again after that.
_CLAIM_SECONDS = 120
# Dagster ends a tick after 60 s.
_SENDING_SECONDS = 20


def send_waiting(services: Services) -> list[str]:
    """Gives warnings."""
    outbox, deadline = services.ledger.notifications, time.monotonic() + _SENDING_SECONDS
    urls = {name: channel.url for name, channel in channels(services.project)}
    held_up: dict[str, str | None] = {}
    for message in outbox.waiting():
        if message.channel not in urls:
            outbox.forget(message)
        elif message.channel in held_up or time.monotonic() > deadline or not outbox.claim(message, _CLAIM_SECONDS):
            held_up.setdefault(message.channel, None)
        elif reason := _send(urls[message.channel], message):
            outbox.release(message)
            held_up[message.channel] = reason
        else:
            outbox.forget(message)
    places = {name: index for index, (name, _) in enumerate(channels(services.project))}
    return [f"A notification for notify[{places[name]}] is not sent yet: {why}" for name, why in held_up.items() if why]


def unsent(services: Services) -> str | None:
    count = len(services.ledger.notifications.waiting()) if services.has_ledger else 0
    return f"{plural(count, 'notification')} not sent yet." if count else None


def _send(url: str, message: Notification) -> str | None:
    """Gives why it failed."""
    try:
        kind = "success" if message.is_relief else "failure"
        is_sent = _service(url).notify(body=message.body, title=message.title, notify_type=kind, body_format="text")
    except FlowError as error:
        return str(error)
    return None if is_sent else "its service refused it, or did not answer."


def _service(url: str) -> Any:
    try:
        import apprise
    except ImportError:
        raise FlowError(not_installed("Apprise", "notify")) from None
    # Its log quotes URLs, which hold secrets.
    logging.getLogger("apprise").disabled = True
    service = apprise.Apprise()
    if not service.add(url.strip()):
        raise FlowError(
            "Apprise cannot use this URL. For a webhook of your own, write json://HOST/PATH, or jsons:// for TLS."
        )
    return service


def unused_tags(project: Project) -> list[str]:
    """Warnings, since the pipelines may be yet to come."""
    used = {tag.casefold() for file in project.files for tag in file.tags}
    unused = sorted({tag for channel in project.settings.notify for tag in channel.tags if tag.casefold() not in used})
    return [f"notify: no pipeline has the tag '{tag}'. {suggest(tag, sorted(used)) if used else ''}" for tag in unused]


def channel_problems(project: Project) -> Iterator[Problem]:
    """It sends nothing."""
    for index, channel in enumerate(project.settings.notify):
        try:
            _service(channel.url)
        except FlowError as error:
            yield project.document.problem(("notify", index, "url"), str(error))
