import pytest

from flow_defs_tests.server.console.clinic import console_of, define


@pytest.fixture
def url(box):
    with console_of(define(box)) as url:
        yield url


@pytest.fixture
def visit(url, new_page):
    """Fails the test if a page's script fails, or a page asks another site for something."""
    troubles = []

    def as_user(who, path, **options):
        page = new_page(extra_http_headers={"X-User": who}, **options)
        page.set_default_timeout(20_000)
        page.on("pageerror", troubles.append)
        page.on("dialog", troubles.append)
        page.on("request", lambda request: request.url.startswith(url) or troubles.append(request.url))
        page.goto(url + path)
        return page

    yield as_user
    assert troubles == []
