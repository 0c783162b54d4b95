"""Inputs: what a task is given from peers and tools, each with where it came from."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from .._content import content, members
from .._errors import invalid


@dataclass(frozen=True)
class Signer:
    """The holder of a key whose signature has been verified. An unregistered key has no `agent`."""

    agent: str | None
    family: str | None
    key: str


@dataclass(frozen=True)
class NewInput:
    """An input to give to a task, from `Input.from_tool`, `as_input` or `input_from`."""

    name: str
    _origin: Mapping[str, Any]


@dataclass(frozen=True)
class Input:
    """An input that a task has. Give it to another, and it keeps its sender and its source.

    `verified` says that `sender` signed it as it is, not that it is true. `checked` says that a
    verifier or a caller accepted it. Changing a field other than `name` changes nothing passed on.
    """

    name: str
    content: Any
    source: str | None
    tool: str | None
    worker: str | None
    sender: Signer | None
    verified: bool
    checked: bool
    _origin: Mapping[str, Any]

    @staticmethod
    def from_tool(name: str, tool: str, output: Any) -> NewInput:
        """What a tool returned. The agent that first gives it to a task is its sender."""
        return NewInput(name, json.loads(f"{{{members(content('content', output), tool=tool)}}}"))

    def named(self, name: str) -> "Input":
        """The same input under another name."""
        return replace(self, name=name)


def result_as_input(name: str, task: str) -> NewInput:
    return NewInput(name, {"task": task})


def with_origins(task: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A task's inputs, each with the place where the sidecar finds its signatures again."""
    inputs = task.get("inputs", ())
    return [each | {"_origin": {"task": task["id"], "input": each["name"]}} for each in inputs]


def spell_inputs(inputs: Iterable[Input | NewInput]) -> list[dict[str, Any]]:
    given = list(inputs) if isinstance(inputs, Iterable) else [inputs]
    for each in given:
        if not isinstance(each, Input | NewInput):
            kinds = "Input.from_tool(...), task.as_input(...) or an input of a task"
            raise invalid("inputs", f"must each be {kinds}, not a {type(each).__name__}")
    return [{"name": each.name, **each._origin} for each in given]
