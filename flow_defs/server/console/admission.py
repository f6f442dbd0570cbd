"""Who a request to the console is from."""

from collections.abc import Callable

from starlette.requests import Request

from flow_defs.operations.audit import local_user
from flow_defs.server.access.proxy import is_cross_site
from flow_defs.server.access.roles import Identity, Policy, RefusedError, Rights

# Gives None for someone who has not signed in.
Admit = Callable[[Request, Policy], Rights | None]
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


def admit_on_loopback(request: Request, policy: Policy) -> Rights:
    """Another site can point its own name at this machine, and its pages could then read ours."""
    if request.url.hostname not in _LOOPBACK_NAMES or "Host" not in request.headers:
        raise RefusedError("Under flow dev the console answers only to localhost and 127.0.0.1.")
    return Rights(policy, Identity(local_user()), is_admin=True)


def admit_identified(identify: Callable[[Request], Identity | None]) -> Admit:
    def admit(request: Request, policy: Policy) -> Rights | None:
        identity = identify(request)
        return Rights(policy, identity) if identity else None

    return admit


def require_own_origin(request: Request) -> None:
    """A change must say where it comes from, as every browser does."""
    is_unstated = request.method == "POST" and not {"origin", "sec-fetch-site"} & set(request.headers)
    if is_unstated or is_cross_site(request):
        raise RefusedError("Only the console's own pages may ask for this.")
