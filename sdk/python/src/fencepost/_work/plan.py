"""What a worker is asked to do."""

from collections.abc import Callable, Mapping
from typing import Any

from .._content import members
from .._duration import seconds, spell
from .._errors import InvalidInput, invalid
from .._options import WorkerOptions, known, source
from .runners import Handler


class Plan:
    def __init__(
        self,
        subject: str,
        function: Callable[..., Any],
        options: WorkerOptions,
        *,
        has_loop: bool,
        group: Mapping[str, Any] | None = None,
    ) -> None:
        known(options, WorkerOptions)
        self.handler = Handler(function)
        if self.handler.is_async and not has_loop:
            raise InvalidInput("an async handler runs on your event loop, so it needs AsyncClient")
        self.concurrency = options.get("concurrency", 1)
        if not isinstance(self.concurrency, int):
            raise invalid("concurrency", f"must be a whole number, not {self.concurrency!r}")
        self.drain_timeout = seconds("drain_timeout", options.get("drain_timeout", 30))
        self.terms = members(
            source(subject, options),
            group=group,
            concurrency=self.concurrency,
            progress_timeout=spell("progress_timeout", options.get("progress_timeout")),
        )
