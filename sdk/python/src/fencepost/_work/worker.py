"""A worker, as its user starts it and shuts it down."""

import asyncio
from collections.abc import Sequence

from .._duration import Duration, seconds
from .._errors import InvalidInput, WrongState
from .._http.transport import Transport
from .._modes import M, Scope, operation
from .._runtime import runtime
from .agent import Agent
from .plan import Plan
from .signals import on_signals


class Worker(Scope[M, "Worker[M]"]):
    """Runs one handler or several. A `with` block starts it, and drains it at the block's end."""

    def __init__(self, transport: Transport, mode: type[M], plans: Sequence[Plan]) -> None:
        super().__init__(transport, mode)
        self._plans = plans
        self._agents: list[Agent] = []

    @operation
    async def start(self) -> "Worker[M]":
        """Returns once it is attached to a sidecar. It then works in the background."""
        return await self._enter()

    @operation
    async def shutdown(self, timeout: Duration | None = None) -> None:
        """Drains: handlers get `timeout`, or the drain timeout, and the rest are handed back."""
        await self._stop(None if timeout is None else seconds("timeout", timeout))

    @operation
    async def ended(self) -> None:
        """Returns once it has ended: it was shut down, or its group was removed."""
        await self._io(self._ended())

    @operation
    async def run(self) -> None:
        """Works until SIGTERM or Ctrl-C, and then drains. A second signal cuts the drain short."""
        with on_signals(lambda first: self._begin_stop(None if first else 0)) as signalled:
            await self._enter()
            try:
                if not signalled():
                    await self._io(self._ended())
            finally:
                await self._stop(None)

    async def _enter(self) -> "Worker[M]":
        if not self._plans:
            raise InvalidInput("there is no handler to run: mark one with @client.serve(subject)")
        if any(not agent.ended.reason for agent in self._ours()):
            raise WrongState("this worker is running already")
        self._agents = [Agent(self._transport, plan) for plan in self._plans]
        try:
            for agent in self._agents:
                await self._io(agent.start())
        except BaseException:
            self._begin_stop(0)
            raise
        return self

    async def _exit(self, failed: bool) -> None:
        await self._stop(None)

    def _ours(self) -> list[Agent]:
        # A forked child has none of its parent's workers.
        return [agent for agent in self._agents if agent.runtime is runtime()]

    def _begin_stop(self, timeout: float | None) -> None:
        for agent in self._ours():
            agent.runtime.post(agent.stop, timeout)

    async def _stop(self, timeout: float | None) -> None:
        self._begin_stop(timeout)
        await self._io(self._all_ended())

    async def _all_ended(self) -> None:
        for agent in self._ours():
            await agent.ended.wait()

    async def _ended(self) -> None:
        async def end_of(agent: Agent) -> None:
            await agent.ended.wait()
            if agent.error:
                raise agent.error

        await asyncio.gather(*map(end_of, self._ours()))
