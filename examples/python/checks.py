"""A verifier, a check in the caller and a check at a merge. Needs `fencepost dev`.

The worker stands in for a model that is confidently wrong until it is told why.
"""

import math
from uuid import uuid4

from fencepost import Attempt, Child, Client, Review

client = Client()


def review(square: int, root: int) -> Review:
    return Review.accept() if root**2 == square else Review.reject(f"{root}**2 is not {square}")


@client.serve("roots.find")
def find(square: int, attempt: Attempt) -> int:
    if attempt.rejection is None:
        return square // 2
    print(f"told: {attempt.rejection}")
    return math.isqrt(square)


@client.serve("roots.verify")
def verify(square: int, attempt: Attempt) -> Review:
    return review(square, attempt.input("result").content)


@client.serve("roots.sum")
def add(squares: list[int], attempt: Attempt) -> int:
    children = attempt.spawn("find", [Child("roots.find", square) for square in squares])
    return sum(children.all_checked(lambda index, root: review(squares[index], root)))


with client.serving():
    scope, soon = uuid4().hex, (0.01, 0.01)
    verified = client.submit_and_wait(
        "roots.find", 49, verifier="roots.verify", scope=scope, backoff=soon
    )
    checked = client.result_checked(
        "roots.find", 64, lambda root: review(64, root), scope=scope, backoff=soon
    )
    merged = client.submit_and_wait("roots.sum", [4, 9, 16], scope=scope)
print(f"verified {verified}, checked {checked}, merged {merged}")
