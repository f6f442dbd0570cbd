"""Links to the console."""

import os
from urllib.parse import quote

from flow_defs.spec.project import Project

CONSOLE_PATH = "/flow"
# `flow dev` and `flow serve` set it for their daemon and code server.
UI_URL_VARIABLE = "FLOW_UI_URL"
_DEFAULT_UI_URL = "http://127.0.0.1:3000"


def console_link(project: Project, page: str) -> str | None:
    """For a page of the Dagster UI. None if it is not known that anything serves the console."""
    if project.settings.ui_url:
        return console_url(project, page)
    return f"{CONSOLE_PATH}/{quote(page)}" if UI_URL_VARIABLE in os.environ else None


def console_url(project: Project, page: str) -> str:
    base = project.settings.ui_url or os.environ.get(UI_URL_VARIABLE) or _DEFAULT_UI_URL
    return f"{base.rstrip('/')}{CONSOLE_PATH}/{quote(page)}"
