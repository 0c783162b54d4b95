"""A supervisor, workers, a budget, an approval and a saga. Needs `fencepost dev`.

The team writes two reports. The editor allows the first and turns down the second, so the slot
that was booked for the second is freed again.
"""

import threading
import time
from typing import Any
from uuid import uuid4

from fencepost import Attempt, Child, Client, GiveUp

client = Client()
slots: set[str] = set()
unbooked = threading.Event()


@client.serve("team.read", concurrency=3)
def read(source: str, attempt: Attempt) -> str:
    attempt.charge("model", "tokens", 1000)  # The most that it could take.
    note = attempt.step("model", lambda: f"notes on {source}")
    attempt.refund("model", 600)
    return note


@client.serve("team.report")
def supervise(topic: str, attempt: Attempt) -> str:
    # Each wait parks this task. It then runs again from the top, and what is done is replayed.
    attempt.step("book", lambda: slots.add(topic), undo=Child("team.unbook", topic))
    readers = [Child("team.read", f"{topic} in {kind}") for kind in ("papers", "news", "blogs")]
    draft = "; ".join(attempt.spawn("read", readers).all())
    if not attempt.approve("publish", f"Publish the report on {topic}?", draft):
        raise GiveUp("the editor said no")
    return draft


@client.serve("team.unbook")
def unbook(undo: dict[str, Any]) -> None:
    slots.discard(undo["input"])
    unbooked.set()


def commission(topic: str, allow: bool) -> int:
    """Plays the editor, who could also use `fencepost inbox` and `fencepost answer`."""
    task = client.submit(
        "team.report", topic, scope=uuid4().hex, deadline="5m", budget={"tokens": 5000}
    )
    while (report := task.status()).state in ("queued", "running", "waiting"):
        for question in client.inbox():
            if question.run == task.id and question.kind == "approval":
                client.question(question.id).answer(allow, by="editor")
        time.sleep(0.1)
    print(f"{topic} {report.state}: {report.result or report.error}")
    return task.run().budget["tokens"].spent


with client.serving():
    tokens = commission("tides", allow=True) + commission("rumours", allow=False)
    unbooked.wait(60)  # A task fails first, and is undone after.
print(f"{tokens} tokens spent, slots booked: {', '.join(sorted(slots))}")
