"""Tools that a machine may lack."""

import os
import shutil

import pytest

from .process import ROOT


def need(*tools):
    for tool in tools:
        if not shutil.which(tool):
            _leave_out(f"{tool} is not on PATH")


def need_typescript_sdk():
    need("node")
    if not (ROOT / "sdk/typescript/dist/index.js").exists():
        _leave_out("the TypeScript SDK is not built: run tsc in sdk/typescript")


def _leave_out(why):
    if os.environ.get("CI", "") not in ("", "0", "false"):
        pytest.fail(why)
    pytest.skip(why)
