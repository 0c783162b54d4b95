"""For each route, a request that succeeds. Random ones seldom get past an id or a fence."""

import itertools
import json
import os
from collections import deque

import requests

from harness.servers import Http
from harness.waiting import DEADLINE

sidecar = Http(os.environ["FUZZED_URL"])
names = (f"n{number}" for number in itertools.count())
streams = deque(maxlen=1)
# Each subject that is claimed from costs the broker a consumer, and it allows only so many.
SUBJECT = "claimed"
CHECKPOINT = {"version": 1, "phase": "read", "outputs": {"pages": {"value": 1}}}


def first_event(path, **body):
    """The stream stays open until the next one is."""
    with requests.Session() as session:
        session.trust_env = False
        reply = session.post(sidecar.url + path, json=body, stream=True, timeout=DEADLINE)
    reply.raise_for_status()
    for old in streams:
        old[0].close()
    lines = reply.iter_lines(chunk_size=None)
    streams.append((reply, lines))
    return next(json.loads(line[5:]) for line in lines if line.startswith(b"data:"))


def request_for(method, path):
    """Makes what the request needs, and returns its path parameters and its body."""
    name = next(names)
    kind, *rest = path.removeprefix("/v1").strip("/").split("/")
    make = ROUTES.get(kind, lambda *_: ({}, {}))
    parameters, body = make(name, method, rest[-1] if rest else "", path)
    return {"name": name, "key": "k"} | parameters, body


def claimed(name):
    inputs = [{"name": "page", "tool": "fetch", "content": 1}]
    sidecar.post("/v1/tasks", subject=SUBJECT, payload=name, instructions="Count.", inputs=inputs)
    claim = sidecar.post("/v1/claims", subject=SUBJECT, wait="30s", lease="1h")
    return claim["id"], {"fence": claim["fence"]}


def tasks(name, method, last, path):
    if not last:
        brief = {"instructions": "Count.", "inputs": [{"name": "a", "tool": "t", "content": 1}]}
        return {}, {"subject": name, "payload": 1} | brief
    if last == "votes":
        vote = sidecar.post("/v1/tasks", subject="voted", payload=name, vote={"voters": 1})
        return {"id": vote["id"]}, {}
    if "/proposal/" in path:
        return proposal(name, last)
    if last in ("log", "export", "trace", "retract"):
        return retracted(name)
    id, fence = claimed(name)
    if make := RUN_CALLS.get(path.split("/")[4] if last != "{id}" else None):
        return {"id": id}, fence | make(name, last, f"/v1/tasks/{id}", fence)
    task, call = f"/v1/tasks/{id}", fence | {"call_id": "c"}
    if "/steps" in path and last != "begin":
        sidecar.post(f"{task}/steps/{name}/begin", **call, unsafe_to_repeat=last != "fail")
        fence = call
    if last in ("retry", "settle"):
        sidecar.post(f"{task}/fail", fence=call["fence"], error="gave up", retry=False)
    if (method, last) == ("GET", "checkpoint"):
        sidecar.ok("PUT", f"{task}/checkpoint", fence | {"checkpoint": CHECKPOINT})
    return {"id": id}, {
        "heartbeat": fence | {"progress": 1},
        "complete": fence | {"result": 1},
        "fail": fence | {"error": "failed"},
        "postpone": fence,
        "begin": call,
        "settle": {"result": 1},
        "checkpoint": fence | {"checkpoint": CHECKPOINT},
    }.get(last, {})


def proposal(name, last):
    sidecar.post("/v1/tasks", subject="checked", payload=name, caller_checks=True, attempts=1)
    claim = sidecar.post("/v1/claims", subject="checked", wait="30s", lease="1h")
    fence = {"fence": claim["fence"]}
    sidecar.post(f"/v1/tasks/{claim['id']}/complete", **fence, result=1)
    return {"id": claim["id"]}, fence | ({"reason": "wrong"} if last == "reject" else {})


def retracted(name):
    id, fence = claimed(name)
    sidecar.post(f"/v1/tasks/{id}/complete", **fence, result=1)
    sidecar.post("/v1/tasks", subject="relier", payload=name, inputs=[{"name": "a", "task": id}])
    sidecar.post(f"/v1/tasks/{id}/retract", reason="wrong")
    return {"id": id}, {"reason": "wrong"}


def spawned(name, task, fence):
    """A running child, as its path and its fence."""
    sidecar.post(f"{task}/children/{name}", **fence, children=[child(name)])
    claim = sidecar.post("/v1/claims", subject=f"{name}.child", wait="30s", lease="1h")
    return f"/v1/tasks/{claim['id']}", {"fence": claim["fence"]}


def child(name):
    return {"subject": f"{name}.child", "payload": 1}


def children(name, last, task, fence):
    if last == "{name}":
        return {"children": [child(name)]}
    below, its_fence = spawned(name, task, fence)
    sidecar.post(f"{below}/complete", **its_fence, result=1)
    rejection = {"child": below.split("/")[-1], "reason": "wrong"}
    return rejection if last in ("reject-child", "send-back") else {}


def asked_from_below(name, last, task, fence):
    below, its_fence = spawned(name, task, fence)
    asked = sidecar.post(f"{below}/questions/q", **its_fence, prompt="Which?")
    return {"question": asked["id"]} | ({"answer": 1} if last == "answer" else {})


def charges(name, last, task, fence):
    charge = {"unit": "tokens", "amount": 2}
    sidecar.post(f"{task}/charges/{name}", **fence, **charge)
    return {"amount": 1} if last == "refund" else charge


def park(name, last, task, fence):
    refusal = sidecar.request("POST", f"{task}/sleeps/nap", fence | {"duration": "1h"})
    return {"wait": refusal.body["wait"]}


def handoffs(name, last, task, fence):
    handoff = {"to": child(name), "reason": "yours", "checkpoint": CHECKPOINT}
    if last != "handoff":
        charges(name, last, task, fence)
        sidecar.post(f"{task}/handoff", **fence, **handoff)
    return handoff


RUN_CALLS = {
    "children": children,
    "reject-child": children,
    "sleeps": lambda *_: {"duration": "0s"},
    "questions": lambda *_: {"prompt": "Which?"},
    "answer": asked_from_below,
    "pass-up": asked_from_below,
    "charges": charges,
    "advance": lambda *_: {"progress": 1},
    "park": park,
    "handoff": handoffs,
    "handoffs": handoffs,
    "run": handoffs,
}


def questions(name, method, last, path):
    id, fence = claimed(name)
    approval = {"prompt": "May I?", "approval": True, "details": 1}
    asked = sidecar.post(f"/v1/tasks/{id}/questions/q", **fence, **approval)
    return asked, {"answer": True, "by": "ops"}


def claims(name, method, last, path):
    sidecar.submit(SUBJECT, name)
    return {}, {"subject": SUBJECT, "wait": "1s"}


def reports(name, method, last, path):
    id, fence = claimed(name)
    return {}, {"reports": [fence | {"id": id, "result": 1}, fence | {"id": id, "error": "late"}]}


def workers(name, method, last, path):
    if not last:
        return {}, {"subject": "idle"}
    return first_event("/v1/workers", subject="idle"), {"tasks": []} if last == "take" else {}


def locks(name, method, last, path):
    terms = {"permits": 2} if "semaphores" in path else {}
    if last in ("acquire", "hold"):
        return {}, terms
    lock = f"/v1/{path.split('/')[2]}/{name}"
    fence = {"fence": sidecar.post(f"{lock}/acquire", **terms)["fence"]}
    if last == "{key}":
        sidecar.ok("PUT", f"{lock}/values/k", fence | {"value": 1})
        return {}, fence | ({"value": 2} if method == "PUT" else {})
    return {}, {} if last == "break" else fence


def shared_calls(name, method, last, path):
    if last == "hold":
        return {}, {"ttl": "1m"}
    granted = first_event(f"/v1/shared-calls/{name}/hold", ttl="1m")
    return {}, {"fence": granted["fence"], "value": 1}


def topics(name, method, last, path):
    event = {"topic": name, "payload": 1}
    if method in ("POST", "PUT"):
        return {}, event if method == "POST" else {"pattern": name}
    # Groups cost consumers too, so one serves every route but the one that removes it.
    group = name if method == "DELETE" else "watchers"
    sidecar.request("PUT", f"/v1/groups/{group}", {"pattern": "watched"})
    published = sidecar.post("/v1/events", topic="watched", payload=name)
    return {"id": published["id"], "name": group}, {}


def shared_logs(name, method, last, path):
    sidecar.post(f"/v1/shared-logs/{name}/entries", value=1)
    return {}, {"value": 2}


def barriers(name, method, last, path):
    terms = {"party_names": ["a", "b"], "deadline": "1h"}
    sidecar.post(f"/v1/barriers/{name}/arrive", **terms, party="a", value=1)
    return {}, terms | ({"party": "b"} if last == "arrive" else {})


def schedules(name, method, last, path):
    terms = {"cron": "@yearly", "subject": "scheduled", "payload": 1}
    sidecar.ok("PUT", f"/v1/schedules/{name}", terms)
    return {}, terms if method == "PUT" else {}


def lift_pause(subject):
    """A random pause could hold the tasks that other routes claim."""
    sidecar.post("/v1/pauses/resume", subject=subject)


ROUTES = {
    "pauses": lambda *_: ({}, {"subject": "paused"}),
    "status": lambda *_: ({}, {}),
    "changes": lambda *_: ({}, {}),
    "bulk": lambda *_: ({}, {"subject": "voted", "dry_run": True}),
    "tasks": tasks,
    "questions": questions,
    "claims": claims,
    "reports": reports,
    "workers": workers,
    "leases": locks,
    "semaphores": locks,
    "rate-limits": lambda *_: ({}, {"count": 1, "per": "1s"}),
    "shared-calls": shared_calls,
    "events": topics,
    "groups": topics,
    "shared-logs": shared_logs,
    "barriers": barriers,
    "schedules": schedules,
}
