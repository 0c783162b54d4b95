"""Where a client finds its sidecar."""

import os
from collections.abc import Sequence

from ._duration import Duration, seconds
from ._errors import invalid
from ._http.endpoint import Endpoint
from ._http.transport import Transport

_DEFAULT_URL = "http://127.0.0.1:7411"


def connect(
    url: str | Sequence[str] | None,
    token: str | None,
    ca: str | os.PathLike[str] | None,
    retry_for: Duration,
    connect_timeout: Duration,
) -> Transport:
    if url is None:
        url = os.environ.get("FENCEPOST_URL") or _DEFAULT_URL
    ca = ca or os.environ.get("FENCEPOST_CA")
    urls = [each.strip() for each in (url.split(",") if isinstance(url, str) else url)]
    if not (endpoints := [Endpoint(each, ca) for each in urls if each]):
        raise invalid("url", "names no sidecar")
    if token is None:
        token = os.environ.get("FENCEPOST_TOKEN", "")
    # Tokens are often read from files, with a byte order mark or a line end.
    token = token.removeprefix("\ufeff").strip()
    if not (token.isascii() and token.isprintable()):
        raise invalid("token", "must be one line of printable ASCII")
    waits = seconds("retry_for", retry_for), seconds("connect_timeout", connect_timeout)
    return Transport(endpoints, token, *waits)
