"""Steers schemathesis past the first refusal, and keeps its requests from waiting."""

import os
import random
import re

import schemathesis

from fuzzing.requests_that_work import lift_pause, request_for

chance = random.Random(int(os.environ["FUZZED_SEED"]))
worked_once = set()
SHORT_WAIT = "10ms"
# Without a wait of its own, these would wait for another caller.
WAITS_BY_DEFAULT = ("/begin", "/shared-calls/{name}/hold")


@schemathesis.hook
def before_call(context, case, kwargs):
    label, path = case.operation.label, case.operation.path
    if case.method.upper() == case.operation.method.upper():
        if label not in worked_once and case.meta.generation.mode.is_positive:
            worked_once.add(label)
            ground(case, keep=0)
        elif chance.random() < 0.4:
            ground(case, keep=chance.choice([0.3, 0.6]))

    for fields in [case.query, case.body]:
        if isinstance(fields, dict) and could_be_a_duration(fields.get("wait")):
            fields["wait"] = SHORT_WAIT
    if (
        path.endswith(WAITS_BY_DEFAULT)
        and isinstance(case.body, dict)
        and case.body.get("wait") is None
    ):
        case.body["wait"] = SHORT_WAIT


def ground(case, keep):
    """Swaps in a request that works, with each generated field kept by this chance."""
    operation = case.operation
    parameters, body = request_for(operation.method.upper(), operation.path)
    case.path_parameters = {each.name: parameters[each.name] for each in operation.path_parameters}

    def some(fields):
        return {name: value for name, value in fields.items() if chance.random() < keep}

    if isinstance(case.query, dict):
        case.query = some(case.query)
    if "fence" in body and "fence" in operation.query:
        case.query = {"fence": body["fence"]} | (case.query or {})
    if not keep:
        case.headers = {}
    if operation.body and (isinstance(case.body, dict) or not keep):
        case.body = body | some(case.body if keep else {})
        case.media_type = "application/json"


def could_be_a_duration(value):
    return isinstance(value, str) and re.fullmatch(r"\s*[\d.][\w\s.]*[^\W\d]\s*", value)


@schemathesis.hook
def after_call(context, case, response):
    called = case.method.upper(), case.operation.path, response.status_code
    if called == ("POST", "/v1/pauses", 200):
        lift_pause(response.json()["subject"])
    with open("replies.txt", "a") as replies:
        print(response.status_code, case.operation.label, file=replies)
