import sys

import pytest

from conftest import ROOT

EXAMPLES = ROOT / "examples/python"
LAST_LINES = {
    "checks.py": "verified 7, checked 8, merged 9",
    "hello.py": "42",
    "langgraph_agent.py": "2 attempts, 1 refund",
    "research_team.py": "2400 tokens spent, slots booked: tides",
    "schedule.py": "2 ticks, 1 s apart",
    "tour.py": "3 charges, 3 receipts",
}


@pytest.mark.parametrize("file", LAST_LINES)
def test_it_prints_its_answer_and_can_be_run_again(spawn, file):
    for _ in range(2):
        example = spawn(sys.executable, "-u", EXAMPLES / file)
        assert list(iter(example.line, None))[-1:] == [LAST_LINES[file]]
        assert example.wait() == 0


@pytest.mark.parametrize("page", ["sdk/python/README.md", "docs/python.md"])
def test_the_docs_show_the_first_example_as_it_is(page):
    assert (EXAMPLES / "hello.py").read_text() in (ROOT / page).read_text()
