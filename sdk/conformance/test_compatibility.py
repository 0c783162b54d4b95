"""The OpenAPI document changes only by addition."""

import json

import pytest

from harness.breaks import breaks
from harness.process import ROOT

SUBMIT = "paths|/v1/tasks|post"
ASKED, GIVEN = "components|schemas|Submission", "components|schemas|Submitted"
TEXT = {"type": "string"}


def released():
    return json.loads((ROOT / "released/openapi.json").read_text())


def changed(place, change):
    """The released document with one value changed, or removed if `change` is `None`."""
    document = node = released()
    *steps, last = place.split("|")
    for step in steps:
        node = node[step]
    if change is None:
        del node[last]
    else:
        node[last] = node[last] + change if isinstance(change, list) else change
    return document


def test_the_sidecar_keeps_all_that_was_released(sidecar):
    assert breaks(released(), sidecar.get("/openapi.json")) == []


@pytest.mark.parametrize(
    ("place", "change", "words"),
    [
        (SUBMIT, None, "POST /v1/tasks is gone"),
        (f"{SUBMIT}|responses|201", None, "201 is gone"),
        (f"{SUBMIT}|parameters", None, "Idempotency-Key no more"),
        (f"{SUBMIT}|parameters", [{"in": "query", "name": "x", "required": True}], "now required"),
        (f"{ASKED}|properties|scope", None, "scope no more"),
        (f"{ASKED}|properties|scope|type", "string", "scope: type was"),
        (f"{ASKED}|properties|subject|maxLength", 9, "maxLength"),
        (f"{ASKED}|properties|inputs|maxItems", 9, "maxItems"),
        (f"{ASKED}|required", ["scope"], "scope, which is now required"),
        ("components|schemas|Priority", {"type": "string", "enum": ["low"]}, "priority"),
        (f"{GIVEN}|properties|duplicate", None, "duplicate no more"),
        (f"{GIVEN}|properties|duplicate", TEXT, "duplicate: type was"),
        (f"{GIVEN}|required", None, "id, which is no longer required"),
    ],
)
def test_a_break_is_found(place, change, words):
    found = breaks(released(), changed(place, change))
    assert any(words in line for line in found), found


@pytest.mark.parametrize(
    ("place", "change"),
    [
        ("paths|/v1/new", {"get": {"responses": {}}}),
        (f"{SUBMIT}|summary", "Other words."),
        (f"{SUBMIT}|responses|402", {"description": "New."}),
        (f"{SUBMIT}|parameters", [{"in": "query", "name": "x"}]),
        (f"{ASKED}|properties|new", TEXT),
        (f"{ASKED}|properties|inputs|maxItems", 9999),
        (f"{ASKED}|required", None),
        (f"{GIVEN}|properties|new", TEXT),
        ("components|schemas|State|enum", ["new"]),
    ],
)
def test_an_addition_is_no_break(place, change):
    assert breaks(released(), changed(place, change)) == []
