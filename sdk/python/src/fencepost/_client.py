"""The two clients, written once."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from . import _tracing
from ._barrier import Barrier
from ._connect import connect
from ._content import checked, content, listed, members, segment
from ._control import BulkReport, Pause, Resumed, TaskFilters, report, selection
from ._duration import Duration, spell
from ._errors import Forbidden, NotFound
from ._event import EventHandle
from ._http.streams import follow, listing
from ._http.transport import Request
from ._http.waits import poll, send_waiting, until
from ._lease import Lease, Semaphore
from ._models import Group, LeaseStatus, Namespace, Shared, State, Task, parse
from ._modes import Async, Handle, M, Sync, operation, streaming
from ._options import (
    ClaimOptions,
    GroupOptions,
    PublishOptions,
    SubmitOptions,
    SubscribeOptions,
    WorkerOptions,
    known,
    only,
    source,
    wire,
)
from ._owner import Claim
from ._run.models import Question
from ._run.questions import QuestionHandle
from ._schedule import Schedule, ScheduleStatus
from ._shared_log import SharedLog
from ._sharing import RateLimit, share
from ._status import Change, Status
from ._task import TaskHandle, is_final, result_of
from ._trust.models import Agent, Policy, SetAside, Trust
from ._trust.review import Checked, require_function
from ._work.plan import Plan
from ._work.worker import Worker

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class BaseClient(Handle[M]):
    """What `Client` and `AsyncClient` can do."""

    def __init__(
        self,
        url: str | Sequence[str] | None = None,
        *,
        token: str | None = None,
        ca: str | os.PathLike[str] | None = None,
        retry_for: Duration = 60,
        connect_timeout: Duration = 3,
    ) -> None:
        """Connects on first use, and needs no closing.

        The first three default to `FENCEPOST_URL`, `FENCEPOST_TOKEN` and `FENCEPOST_CA`. A call
        keeps trying for `retry_for`, or for `connect_timeout` if no sidecar has ever answered.
        """
        super().__init__(connect(url, token, ca, retry_for, connect_timeout), self._mode)
        self._served: list[Plan] = []

    @operation
    async def submit(
        self, subject: str, payload: Any, **options: Unpack[SubmitOptions]
    ) -> TaskHandle[M]:
        """Stores a task, or joins the one that has the same content or key."""
        reply = await self._send(_submission(subject, payload, options))
        return TaskHandle(self._transport, self._mode, reply["id"], reply["duplicate"])

    @operation
    async def submit_and_wait(
        self,
        subject: str,
        payload: Any,
        *,
        timeout: Duration | None = None,
        **options: Unpack[SubmitOptions],
    ) -> Any:
        """`submit` and then `result`, in one request."""
        request, end = _submission(subject, payload, options), until("timeout", timeout)
        task = await self._io(send_waiting(self._transport, request, end))
        if not is_final(task):
            task = await self.task(task["id"])._ended(end, timeout)
        return result_of(task)

    @operation
    async def result_checked(
        self,
        subject: str,
        payload: Any,
        check: Callable[[Any], Checked],
        *,
        timeout: Duration | None = None,
        **options: Unpack[SubmitOptions],
    ) -> Any:
        """Submits, and waits for a result that passes `check`. The next attempt is told why not.

        If `check` raises or the caller dies, the result waits for the same call to be made again.
        A result that is final already, or that a verifier or a vote decided, can only be refused
        to this caller, as `Rejected`.
        """
        require_function(check)
        options.pop("caller_checks", None)
        plain, end = _submission(subject, payload, options), until("timeout", timeout)
        reply = None
        if not (options.get("verifier") or options.get("vote")):
            asking = replace(plain, members=members(plain.members, caller_checks=True))
            # The subject may have a verifier of its own. Any other refusal comes again.
            with suppress(Forbidden):
                reply = await self._send(asking)
        reply = reply or await self._send(plain)
        return await self.task(reply["id"])._checked(check, end, timeout)

    def task(self, id: str) -> TaskHandle[M]:
        """A handle for a task that any process submitted."""
        return TaskHandle(self._transport, self._mode, id)

    @streaming
    def tasks(
        self, subject: str | None = None, *, content: bool = True, **filters: Unpack[TaskFilters]
    ) -> AsyncGenerator[Task, None]:
        """Lists tasks. Without `content`, it leaves out payloads and results."""
        query = [
            ("subject", checked("subject", subject)),
            ("content", None if content else "false"),
        ]
        query += selection(filters).items()
        return self._list(Task, Request("GET", "/v1/tasks", query=query))

    @operation
    async def retry_tasks(
        self, subject: str, *, dry_run: bool = False, **filters: Unpack[TaskFilters]
    ) -> BulkReport:
        """Retries the matching tasks that have failed or expired, or are in the given `state`."""
        return await self._change_all("retry", subject, dry_run, filters)

    @operation
    async def cancel_tasks(
        self, subject: str, *, dry_run: bool = False, **filters: Unpack[TaskFilters]
    ) -> BulkReport:
        """Cancels the matching tasks that have not ended."""
        return await self._change_all("cancel", subject, dry_run, filters)

    @operation
    async def status(self) -> Status:
        """Where each subject's tasks stand, and what is stuck."""
        return parse(Status, await self._send(Request("GET", "/v1/status")))

    @streaming
    def changes(self, subject: str = ">") -> AsyncGenerator[Change, None]:
        """The tasks' changes of state, from the first read on. Brief states may be skipped."""
        request = Request("GET", "/v1/changes", query=[("subject", checked("subject", subject))])
        return self._items(follow(self._transport, request, "change"), partial(parse, Change))

    @operation
    async def pause(self, subject: str, *, reason: str | None = None) -> Pause:
        """Stops every worker from starting the subject's tasks. Their deadlines go on."""
        body = members(subject=subject, reason=reason)
        return parse(Pause, await self._send(Request("POST", "/v1/pauses", body)))

    @operation
    async def resume(self, subject: str) -> Resumed:
        """Lifts the pause of exactly this subject or pattern."""
        request = Request("POST", "/v1/pauses/resume", members(subject=subject))
        return parse(Resumed, await self._send(request))

    @operation
    async def paused(self) -> list[Pause]:
        """Every pause, by its subject."""
        reply = await self._send(Request("GET", "/v1/pauses"))
        return [parse(Pause, pause) for pause in reply["pauses"]]

    @streaming
    def inbox(self) -> AsyncGenerator[Question, None]:
        """Lists the open questions, approvals and escalations that wait for a person."""
        return self._list(Question, Request("GET", "/v1/questions"))

    @streaming
    def questions(self) -> AsyncGenerator[Question, None]:
        """Lists every retained question, whoever has it, and closed ones too."""
        return self._list(Question, Request("GET", "/v1/questions", query=[("all", "true")]))

    def question(self, id: str) -> QuestionHandle[M]:
        """A handle for a question, an approval or an escalation."""
        return QuestionHandle(self._transport, self._mode, id)

    @operation
    async def namespace(self) -> Namespace:
        """The settings of the sidecar's namespace."""
        return parse(Namespace, await self._send(Request("GET", "/v1/namespace")))

    @operation
    async def trust(self) -> Trust:
        """Whom the namespace trusts, and who the sidecar signs as."""
        return parse(Trust, await self._send(Request("GET", "/v1/trust")))

    @operation
    async def agents(self) -> list[Agent]:
        """Every registered agent, by name."""
        reply = await self._send(Request("GET", "/v1/agents"))
        return [parse(Agent, agent) for agent in reply["agents"]]

    @operation
    async def policies(self) -> list[Policy]:
        """Every policy, by its pattern."""
        reply = await self._send(Request("GET", "/v1/policies"))
        return [parse(Policy, policy) for policy in reply["policies"]]

    @operation
    async def set_aside(self, limit: int | None = None) -> list[SetAside]:
        """The unsigned, forged and unauthorised records that readers have met."""
        reply = await self._send(Request("GET", "/v1/set-aside", query=[("limit", limit)]))
        return [parse(SetAside, record) for record in reply["records"]]

    def worker(
        self, subject: str, handler: Callable[..., Any], **options: Unpack[WorkerOptions]
    ) -> Worker[M]:
        """A worker, not yet started, for `handler(payload)` or `handler(payload, attempt)`."""
        return Worker(self._transport, self._mode, [self._plan(subject, handler, options)])

    def serve(self, subject: str, **options: Unpack[WorkerOptions]) -> Callable[[F], F]:
        """Marks a function as the subject's handler, for `run` and `serving`."""
        return self._marker(subject, lambda handler: self._plan(subject, handler, options))

    def serving(self) -> Worker[M]:
        """A worker, not yet started, for every function marked with `serve` or `subscribe`."""
        return Worker(self._transport, self._mode, list(self._served))

    @operation
    async def run(self) -> None:
        """Runs the marked functions until SIGTERM or Ctrl-C, and then drains."""
        await Worker.run(self.serving())

    @operation
    async def claim(
        self, subject: str, *, wait: Duration = 0, **options: Unpack[ClaimOptions]
    ) -> Claim[M] | None:
        """Takes one task with no worker, if one comes within `wait`. You send its heartbeats."""
        known(options, ClaimOptions)
        request = Request("POST", "/v1/claims", source(subject, options))
        claim = await self._io(poll(self._transport, request, until("wait", wait), bool))
        return Claim(self._transport, self._mode, claim) if claim else None

    def lease(
        self,
        name: str,
        *,
        ttl: Duration = 15,
        wait: Duration = 0,
        holder: str | None = None,
        longest_hold: Duration | None = None,
    ) -> Lease[M]:
        """A name that has one holder at a time. Taking it raises `Held` after `wait`."""
        options = members(holder=holder, longest_hold=spell("longest_hold", longest_hold))
        return Lease(self._transport, self._mode, name, ttl, wait, options)

    @streaming
    def leases(self) -> AsyncGenerator[LeaseStatus, None]:
        """Lists leases."""
        return self._list(LeaseStatus, Request("GET", "/v1/leases"))

    def semaphore(
        self,
        name: str,
        permits: int,
        *,
        ttl: Duration = 15,
        wait: Duration = 0,
        holder: str | None = None,
    ) -> Semaphore[M]:
        """A name that has up to `permits` holders. Taking one raises `Held` after `wait`."""
        options = members(holder=holder)
        return Semaphore(self._transport, self._mode, name, ttl, wait, options, permits)

    def rate_limit(
        self, name: str, count: int, per: Duration, *, burst: int | None = None, wait: Duration = 0
    ) -> RateLimit[M]:
        """`count` evenly spaced turns in each period `per`, across all processes."""
        terms = members(count=count, per=spell("per", per), burst=burst)
        return RateLimit(self._transport, self._mode, name, terms, wait)

    @operation
    async def shared_call(
        self,
        name: str,
        function: Callable[[], Any],
        *,
        ttl: Duration,
        wait: Duration = 300,
        lease: Duration | None = None,
    ) -> Shared:
        """An answer younger than `ttl`, or that of a call under way, or else `function`'s."""
        terms = members(ttl=spell("ttl", ttl), lease=spell("lease", lease))
        return await share(self, name, function, terms, wait)

    @operation
    async def publish(
        self, topic: str, payload: Any, **options: Unpack[PublishOptions]
    ) -> EventHandle[M]:
        """Stores an event for every group whose pattern matches the topic."""
        body = members(content("payload", payload), topic=topic, **wire(options, PublishOptions))
        reply = await self._send(Request("POST", "/v1/events", body, headers=_tracing.headers()))
        return EventHandle(self._transport, self._mode, reply["id"], reply["duplicate"])

    def event(self, id: str) -> EventHandle[M]:
        """A handle for an event that any process published."""
        return EventHandle(self._transport, self._mode, id)

    def subscriber(
        self,
        pattern: str,
        group: str,
        handler: Callable[..., Any],
        **options: Unpack[SubscribeOptions],
    ) -> Worker[M]:
        """A worker, not yet started, for the group's events. It creates the group if need be."""
        plan = self._group_plan(group, pattern, options, handler)
        return Worker(self._transport, self._mode, [plan])

    def subscribe(
        self, pattern: str, group: str, **options: Unpack[SubscribeOptions]
    ) -> Callable[[F], F]:
        """Marks a function as the group's handler, for `run` and `serving`."""
        return self._marker(pattern, partial(self._group_plan, group, pattern, options))

    @operation
    async def create_group(
        self, pattern: str, group: str, **options: Unpack[GroupOptions]
    ) -> Group:
        """Creates a group with no subscriber, or gives an existing one these retry options."""
        body = members(pattern=pattern, **wire(options, GroupOptions))
        return parse(Group, await self._send(Request("PUT", _group_path(group), body)))

    @operation
    async def remove_group(self, group: str) -> None:
        """Removes a group, which ends its subscribers."""
        request = Request("DELETE", _group_path(group))
        try:
            await self._send(request)
        except NotFound:
            if not request.doubtful:
                raise

    @streaming
    def groups(self) -> AsyncGenerator[Group, None]:
        """Lists subscriber groups."""
        return self._list(Group, Request("GET", "/v1/groups"))

    @streaming
    def group_tasks(
        self, group: str, *, state: State | None = None, content: bool = True
    ) -> AsyncGenerator[Task, None]:
        """Lists a group's tasks. Those that are `failed` are its dead letters."""
        path = f"{_group_path(group)}/tasks"
        return self._list(Task, Request("GET", path, query=_filters(state, content)))

    def schedule(self, name: str) -> Schedule[M]:
        """A schedule, which submits a task at each tick of a cron expression."""
        return Schedule(self._transport, self._mode, name)

    @streaming
    def schedules(self) -> AsyncGenerator[ScheduleStatus, None]:
        """Lists the schedules, by name."""
        return self._list(ScheduleStatus, Request("GET", "/v1/schedules"))

    def shared_log(self, name: str, *, author: str | None = None) -> SharedLog[M]:
        """A log that many agents write and read in one order."""
        return SharedLog(self._transport, self._mode, name, author)

    def barrier(
        self,
        name: str,
        *,
        parties: int | None = None,
        party_names: Iterable[str] | None = None,
        deadline: Duration | None = None,
    ) -> Barrier[M]:
        """A meeting of so many parties, or of these. Only its opener has to give the terms."""
        names = listed("party_names", party_names)
        terms = members(parties=parties, party_names=names, deadline=spell("deadline", deadline))
        return Barrier(self._transport, self._mode, name, terms)

    async def _change_all(
        self, change: str, subject: str, dry_run: bool, filters: TaskFilters
    ) -> BulkReport:
        body = members(subject=subject, dry_run=dry_run, **selection(filters))
        lines = listing(self._transport, Request("POST", f"/v1/bulk/{change}", body))
        return await self._mode._io(report(lines))

    def _list(self, model: type[T], request: Request) -> AsyncGenerator[T, None]:
        return self._items(listing(self._transport, request), partial(parse, model))

    def _plan(
        self, subject: str, handler: Callable[..., Any], options: WorkerOptions, group: Any = None
    ) -> Plan:
        return Plan(subject, handler, options, has_loop=self._mode is Async, group=group)

    def _group_plan(
        self, name: str, pattern: str, options: SubscribeOptions, handler: Callable[..., Any]
    ) -> Plan:
        known(options, SubscribeOptions)
        group = {"name": name, **wire(only(options, GroupOptions), GroupOptions)}
        return self._plan(pattern, handler, only(options, WorkerOptions), group)

    def _marker(self, name: object, plan: Callable[[Any], Plan]) -> Callable[[F], F]:
        if callable(name):
            raise TypeError('give the decorator its subject, as in @client.serve("subject")')

        def mark(handler: F) -> F:
            self._served.append(plan(handler))
            return handler

        return mark


class Client(BaseClient[Sync]):
    """A client whose calls block. Threads may share it."""

    _mode = Sync


class AsyncClient(BaseClient[Async]):
    """A client whose calls are awaited, on any asyncio loop."""

    _mode = Async


def _submission(subject: str, payload: Any, options: SubmitOptions) -> Request:
    body = members(content("payload", payload), subject=subject, **wire(options, SubmitOptions))
    return Request("POST", "/v1/tasks", body, headers=_tracing.headers())


def _group_path(name: str) -> str:
    return f"/v1/groups/{segment('group', name)}"


def _filters(state: State | None, content: bool) -> list[tuple[str, object]]:
    return [("state", state), ("content", None if content else "false")]
