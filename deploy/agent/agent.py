"""An agent that serves until SIGTERM, through the sidecars that FENCEPOST_URL names."""

import logging
import time

from fencepost import Client

logging.basicConfig(level=logging.INFO)
client = Client(connect_timeout="60s")


@client.serve("math.double", concurrency=16)
def double(n: int) -> int:
    time.sleep(0.2)  # In place of a call to a model.
    return n * 2


client.run()
