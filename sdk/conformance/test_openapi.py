"""schemathesis finds no 500, and no departure from the OpenAPI document."""

import os
import sys

from harness.process import ROOT, run
from harness.servers import Broker, Sidecar

FOLDER = ROOT / "sdk/conformance"
SEED = os.environ.get("FUZZ_SEED", "1")
EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "5"))


def test_the_sidecar_keeps_to_its_document(own, tmp_path):
    # Its requests claim, cancel and remove whatever they find, so it has its own broker.
    broker, key = own(Broker(tmp_path / "data")), str(tmp_path / "key")
    # An export needs an identity.
    broker.cli("agent", "new", "fuzzed", "--out", key)
    sidecar = own(Sidecar(broker, "--identity", key))
    schemathesis = [sys.executable, "-m", "schemathesis.cli"]
    settings = ["--config-file", FOLDER / "fuzzing/schemathesis.toml", "--no-color"]
    bounds = ["--seed", SEED, "--max-examples", str(EXAMPLES)]
    env = {"FUZZED_URL": sidecar.url, "FUZZED_SEED": SEED, "PYTHONPATH": FOLDER, "no_proxy": "*"}
    command = [*schemathesis, *settings, "run", f"{sidecar.url}/openapi.json", *bounds]
    print(run(*command, cwd=tmp_path, env=env, timeout=600 + 60 * EXAMPLES))

    replies = [line.split(" ", 1) for line in (tmp_path / "replies.txt").read_text().splitlines()]
    succeeded = {route for status, route in replies if status.startswith("2")}
    paths = sidecar.get("/openapi.json")["paths"]
    routes = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    assert routes - succeeded == set(), "add these to fuzzing/requests_that_work.py"
