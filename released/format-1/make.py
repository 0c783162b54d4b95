"""Made the files beside it: `make.py FENCEPOST NATS_SERVER`. Never run it again for format 1.

It fills two namespaces through the command line, and keeps every stored message, a backup, and what
the reading commands printed. Copy it for a later format.
"""

import base64
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

HERE = Path(__file__).resolve().parent
BINARY, SERVER = (str(Path(name).resolve()) for name in sys.argv[1:])
LONG = ("--deadline", "1825d")
FAILING = """fencepost step run pay -- echo '"receipt 7"' >/dev/null
fencepost checkpoint save drafted --output words=3
exit 1"""
PARENT = """printf '1\\n2\\n' | fencepost run spawn parts echo - --lines
fencepost run charge reading tokens 5
fencepost run join parts | paste -sd+ | tr -d '\\n'"""
KEYS = [
    ("research.summarize", '{"url": "https://example.com", "n": 1.0}'),
    ("a", '{"\u00e9": [1e21, 18446744073709551615, -0.0, "\\ud83d\\ude00"], "a": null}'),
    ("a", "1", "--scope", "tenant/1"),
    ("a", '{"doc": 7, "noise": 1}', "--key-field", "/doc"),
    ("a", "1", "--key", "order 17"),
    ("a", "not JSON", "--raw"),
    ("a", "1", "--instructions", "Be brief."),
]

printed: list[dict[str, Any]] = []


def run(*args: str, check: bool = True) -> list[Any]:
    done = subprocess.run([BINARY, "--json", *args], stdout=subprocess.PIPE, timeout=60)
    assert done.returncode == 0 or not check, args
    return [json.loads(line) for line in done.stdout.splitlines()]


def keep(*args: str) -> None:
    printed.append({"args": args, "lines": run(*args)})


def start(stack: ExitStack, *command: str) -> None:
    process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
    stack.callback(process.terminate)


def finish(*args: str) -> str:
    return str(run("submit", *args, *LONG, "--wait", check=False)[0]["id"])


def fill() -> None:
    run("init", "--partitions", "2", "--retention", "3650d")
    with ExitStack() as workers:
        for subject, script in {
            "echo": "cat",
            "size": "wc -c",
            "failing": FAILING,
            "parent": PARENT,
            "giver": "fencepost run handoff echo 9 --reason 'not mine'",
            "asker": "fencepost run ask go 'Go on?' --option yes --option no --deadline 1800d",
        }.items():
            start(workers, BINARY, "work", subject, "--", "sh", "-ec", script)
        run("topic", "create-group", "news.>", "--group", "readers")
        start(workers, BINARY, "topic", "subscribe", "news.>", "--group", "readers", "--", "true")
        event = run("topic", "publish", "news.today", '"rain"', "--wait", "30s")[0]["id"]
        tasks = [finish("echo", '{"n": 1}'), finish("echo", "2", "--key", "order 17")]
        tasks += [finish("echo", "not JSON", "--raw", "--priority", "high"), finish("giver", "1")]
        parent = finish("parent", "1", "--budget", "tokens=100")
        failed = finish("failing", "1", "--attempts", "1")
        finish("size", json.dumps("x" * 40_000))
        run("submit", "asker", "1", *LONG)
        while not run("task", "list", "--subject", "asker", "--state", "waiting"):
            time.sleep(0.1)
    run("submit", "later", "1", *LONG)
    tasks += [parent, failed, run("submit", "later", "2", *LONG)[0]["id"]]
    run("task", "cancel", tasks[-1])
    run("lease", "run", "a/b", "--", "sh", "-c", "fencepost lease put n 41 >/dev/null")
    run("semaphore", "run", "gpu", "--permits", "2", "--", "true")
    run("rate-limit", "acquire", "api", "--rate", "10/1s")
    run("shared-log", "append", "notes", '"first"', "--author", "planner")
    run("barrier", "arrive", "gate", "qa", '"green"', "--parties", "1", "--deadline", "1h")
    run("schedule", "set", "yearly", "0 9 1 1 *", "report", "1", "--time-zone", "Europe/Berlin")
    run("schedule", "pause", "yearly")
    run("pause", "held.>", "--reason", "a drill")

    for task in tasks:
        keep("task", "show", task)
    keep("run", "show", parent)
    keep("run", "handoffs", tasks[3])
    keep("step", "list", failed)
    keep("checkpoint", "show", failed)
    keep("topic", "show", event)
    keep("lease", "show", "a/b")
    keep("lease", "get", "a/b", "n")
    keep("semaphore", "show", "gpu")
    keep("shared-log", "read", "notes")
    keep("barrier", "show", "gate")
    keep("schedule", "show", "yearly")
    keep("paused")


def fill_signed() -> None:
    place = ("--namespace", "signed")
    admin = (*place, "--identity", "admin.key")
    run("init", *place, "--retention", "3650d")
    for name in "admin", "writer":
        run("agent", "new", name, "--out", f"{name}.key", *place)
    run("init", "--require-signatures", *admin)
    Path("schema.json").write_text('{"type": "number"}')
    run("policy", "set", "echo", "--serve", "writer", "--result-schema", "schema.json", *admin)
    with ExitStack() as workers:
        start(workers, BINARY, "work", "echo", *place, "--identity", "writer.key", "--", "cat")
        source = finish("echo", "1", *admin)
        user = finish("echo", "2", "--instructions", "Add.", "--input", f"n={source}", *admin)
    for command in ("task", "show", user), ("log", user), ("agent", "list"), ("policy", "list"):
        keep(*command, *place)


def dump(port: int) -> list[dict[str, Any]]:
    """Each stream's settings, with its queues' settings and its messages."""
    with socket.create_connection(("127.0.0.1", port), 10) as link, link.makefile("rwb") as wire:
        wire.write(b'CONNECT {"verbose":false}\r\nSUB reply 1\r\n')

        def ask(endpoint: str, **body: object) -> Any:
            text = json.dumps(body)
            wire.write(f"PUB $JS.API.{endpoint} reply {len(text)}\r\n{text}\r\n".encode())
            wire.flush()
            while not wire.readline().startswith(b"MSG"):
                pass
            return json.loads(wire.readline())

        lines = []
        for name in ask("STREAM.NAMES")["streams"]:
            queues = [each["config"] for each in ask(f"CONSUMER.LIST.{name}")["consumers"]]
            queues = [queue for queue in queues if "durable_name" in queue]
            lines.append({"stream": ask(f"STREAM.INFO.{name}")["config"], "queues": queues})
            seq = 0
            while found := ask(f"STREAM.MSG.GET.{name}", seq=seq + 1, next_by_subj=">").get(
                "message"
            ):
                seq = found["seq"]
                found["hdrs"] = base64.b64decode(found.get("hdrs", "")).decode().split("\r\n")[1:-2]
                lines.append(found)
        return lines


def save(name: str, lines: list[dict[str, Any]]) -> None:
    (HERE / name).write_text("".join(json.dumps(line) + "\n" for line in lines))


def main() -> None:
    with TemporaryDirectory() as folder, ExitStack() as stack:
        os.chdir(folder)
        # So that a payload of modest size becomes a blob.
        Path("nats.conf").write_text("max_payload: 65536")
        start(
            stack,
            SERVER,
            "-c",
            "nats.conf",
            "-js",
            "-sd",
            ".",
            "-a",
            "127.0.0.1",
            "-p",
            "-1",
            "--ports_file_dir",
            ".",
        )
        while not (urls := [text for path in Path().glob("*.ports") if (text := path.read_text())]):
            time.sleep(0.1)
        url = os.environ["NATS_URL"] = json.loads(urls[0])["nats"][0]
        os.environ["PATH"] = f"{Path(BINARY).parent}:{os.environ['PATH']}"
        save("ids.jsonl", [{"args": ("key", *key), "lines": run("key", *key)} for key in KEYS])
        fill()
        fill_signed()
        run("backup", str(HERE / "default.fpb"), "--overwrite")
        save("printed.jsonl", printed)
        save("streams.jsonl", dump(int(url.rsplit(":", 1)[1])))


if __name__ == "__main__":
    main()
