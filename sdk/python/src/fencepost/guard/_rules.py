"""What the guards of both databases share."""

from .._content import name_bytes
from .._duration import Duration, millis
from .._errors import Held, Stale, invalid

ALREADY_BEGUN = "the connection is in a transaction: end that first, or call check inside it"
NOT_BEGUN = "check guards nothing outside a transaction: start one, or call begin"


def validate(resource: str, fence: int) -> bytes:
    if not isinstance(fence, int) or isinstance(fence, bool) or not 0 <= fence < 2**63:
        raise invalid("fence", f"must be an integer from 0 to 2**63 - 1, not {fence!r}")
    return name_bytes("resource", resource)


def compare(resource: str, fence: int, newest: int) -> None:
    if fence < newest:
        detail = f"the fence {fence} is stale: {resource!r} has seen the fence {newest}"
        raise Stale(detail, {"resource": resource, "fence": fence, "newest": newest})


def busy(resource: str, wait_ms: int) -> Held:
    return Held(
        f"{resource!r} stayed locked for {wait_ms / 1000:g}s by another writer, which may be "
        "frozen: try again, or end that process"
    )


def timeout_ms(field: str, span: Duration) -> int:
    """As both databases take it: it fits 32 bits, and is never 0, which is "off"."""
    return min(max(millis(field, span), 1), 2**31 - 1)
