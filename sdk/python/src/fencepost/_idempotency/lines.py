"""Counts the lines that a function runs, so that it can be killed between two of them."""

import ast
import linecache
import site
import sys
import sysconfig
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

_NOT_THE_USERS = (
    "<frozen",
    str(Path(__file__).parents[1]),
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
)


class Lines:
    """Calls `kill` before line number `kill_at` of those run, not counting libraries' lines."""

    def __init__(self, kill_at: int | None, kill: Callable[[], None], *, raises: bool) -> None:
        self.count = 0
        self.kill_at = kill_at
        self._kill = kill
        self._raises = raises

    def run(self, function: Callable[[], object], home: str | None) -> None:
        """`home` is a file that counts even if it is installed as a library."""

        def enter(frame: FrameType, *_: object) -> Any:
            code = frame.f_code
            ours = code.co_filename == home or not code.co_filename.startswith(_NOT_THE_USERS)
            spared = code.co_name in ("__enter__", "__exit__", "__del__") and self._raises
            return self._step if ours and not spared else None

        sys.settrace(enter)
        try:
            function()
        finally:
            sys.settrace(None)

    def _step(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "line" and not (
            self._raises and frame.f_lineno in _cleanup_lines(frame.f_code.co_filename)
        ):
            self.count += 1
            if self.kill_at is not None and self.count >= self.kill_at:
                self._kill()
        return self._step


@cache
def _cleanup_lines(file: str) -> frozenset[int]:
    """Where an exception would leak a lock that a real death would have released."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return frozenset()
    lines: set[int] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.With | ast.Try):
            lines.update(range(node.lineno, max(node.body[0].lineno, node.lineno + 1)))
        if isinstance(node, ast.Try) and node.finalbody:
            lines.update(range(node.finalbody[0].lineno, (node.end_lineno or 0) + 1))
    return frozenset(lines)
