"""A task for each tick of a cron expression. Needs `fencepost dev`, whose keeper fires it."""

from datetime import datetime
from queue import Queue
from uuid import uuid4

from fencepost import Attempt, Client

client = Client()
name = f"digest.{uuid4().hex}"
ticks: Queue[datetime] = Queue()


@client.serve(name)
def digest(team: str, attempt: Attempt) -> str:
    assert attempt.tick
    ticks.put(attempt.tick.at)
    return f"the digest of {team} as of {attempt.tick.at:%X}"


# Six fields begin with seconds. "0 9 * * MON-FRI" would be each weekday at nine.
schedule = client.schedule(name)
schedule.set("* * * * * *", name, "sales", time_zone="Europe/Berlin", attempts=3)
try:
    with client.serving():
        first, second = sorted(ticks.get(timeout=60) for _ in range(2))
finally:
    schedule.remove()
print(f"2 ticks, {(second - first).seconds} s apart")
