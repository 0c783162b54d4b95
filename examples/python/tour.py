"""Steps, a lease and limits, with async handlers. Needs `fencepost dev`.

Three orders are charged under a semaphore and a rate limit. Each fails once after its charge, and
its second attempt replays the charge instead of repeating it.
"""

import asyncio
from uuid import uuid4

from fencepost import AsyncAttempt, AsyncClient, Effect, Retry

client = AsyncClient()
run = uuid4().hex
charges: list[str] = []


@client.serve("tour.order", concurrency=3)
async def order(cents: int, attempt: AsyncAttempt) -> None:
    async def charge(effect: Effect) -> str:
        async with (
            client.semaphore("tour/bank", 2, wait=30),
            client.rate_limit("tour/bank", 20, per="1s", wait=30),
        ):
            charges.append(effect.idempotency_key)
            return f"receipt for {cents} cents"

    receipt = await attempt.step("charge", charge, input=cents)
    if attempt.number == 1:
        raise Retry("the printer is jammed")

    async with client.lease("tour/books", wait=30) as books:
        receipts = await books.get(run, {})
        await books.put(run, receipts | {attempt.id: receipt})


async def main() -> None:
    async with client.serving():
        await asyncio.gather(
            *(
                client.submit_and_wait("tour.order", cents, scope=run, backoff=(0.1, 1))
                for cents in (100, 250, 400)
            )
        )
    async with client.lease("tour/books", wait=30) as books:
        receipts = await books.get(run)
        await books.delete(run)
    print(f"{len(charges)} charges, {len(receipts)} receipts")


asyncio.run(main())
