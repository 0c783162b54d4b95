"""Checked by mypy, never run: each mode's methods have the types that its users need."""

from typing_extensions import assert_type

from fencepost import (
    Answer,
    Async,
    AsyncAttempt,
    AsyncClient,
    Attempt,
    Child,
    ChildEnd,
    Children,
    Client,
    Effect,
    HeldLease,
    Input,
    Permit,
    Question,
    Review,
    Sync,
    Task,
    TaskHandle,
    Vote,
    Votes,
)


def key_of(effect: Effect) -> str:
    return effect.idempotency_key


def blocking(client: Client, attempt: Attempt) -> None:
    task = assert_type(client.submit("a", 1, key="k", deadline="1h"), TaskHandle[Sync])
    assert_type(task.wait(5), Task)
    assert_type(next(task.follow()), Task)
    assert_type(attempt.step("s", lambda: 1), int)
    assert_type(attempt.step("s", key_of), str)
    with client.lease("a") as lease:
        assert_type(lease, HeldLease[Sync])
    client.submit("a", 1, dedline="1h")  # type: ignore[call-arg]


async def awaiting(client: AsyncClient, attempt: AsyncAttempt) -> None:
    async def effect() -> int:
        return 1

    task = assert_type(await client.submit("a", 1), TaskHandle[Async])
    assert_type(await task.wait(5), Task)
    assert_type(await anext(task.follow()), Task)
    assert_type(await attempt.step("s", effect), int)
    assert_type(await attempt.step("s", lambda: "plain"), str)
    async with client.semaphore("a", 2) as permit:
        assert_type(permit, Permit[Async])
    with client.lease("a"):  # type: ignore[misc]
        pass


def delegating(attempt: Attempt) -> int:
    children = assert_type(attempt.spawn("s", [Child("a", 1, on_expiry="skip")]), Children[Sync])
    assert_type(children.next(2), list[ChildEnd] | Question)
    assert_type(attempt.ask("q", "Which?").answer(), Answer)
    Child("a", 1, key="k")  # type: ignore[call-arg]
    attempt.hand_off(Child.join("id"), "it never returns")


async def checking(client: AsyncClient, attempt: AsyncAttempt) -> None:
    async def check(result: int) -> Review:
        return Review.reject("no")

    inputs = [Input.from_tool("page", "fetch", b""), client.task("id").as_input("facts")]
    await client.result_checked("a", 1, check, inputs=[*inputs, attempt.input("b").named("c")])
    await client.result_checked("a", 1, lambda _: "why not")  # type: ignore[arg-type, return-value]
    task = await client.submit("a", 1, vote=Vote(tolerating=1), inputs=attempt.inputs)
    assert_type(await task.votes(), Votes)
    Child("a", 1, caller_checks=True)  # type: ignore[call-arg]


async def delegating_and_awaiting(attempt: AsyncAttempt) -> int:
    children = assert_type(await attempt.spawn("s", [Child("a", 1)]), Children[Async])
    assert_type(await children.join("ended"), list[ChildEnd])
    assert_type(await attempt.approve("q", "This?", 1), bool)
    await attempt.hand_off(Child("a", 1), "it never returns")
