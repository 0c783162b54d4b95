"""The SDKs as users get them: packed, installed elsewhere, and run as the README says."""

import re
import shutil
import sys

import pytest

from harness.process import ROOT, run
from harness.servers import Broker
from harness.tools import need

# An install may have to download, and a build competes with the other tests.
SLOW = 600


def readme_example(language):
    readme = (ROOT / "README.md").read_text()
    return re.search(rf"^```{language}\n(.*?)^```$", readme, re.DOTALL | re.MULTILINE)[1]


def copy_of(sdk, folder):
    """Building writes beside the source, which other tests are reading."""
    built = shutil.ignore_patterns("dist", "build", "node_modules", "*.egg-info", ".*")
    return shutil.copytree(ROOT / "sdk" / sdk, folder / "source", ignore=built)


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def user(tmp_path, own):
    """A user's environment. With a broker of its own, no example finds another's result."""
    return {"FENCEPOST_URL": own(Broker(tmp_path / "data")).sidecar.url, "PYTHONPATH": ""}


@pytest.mark.parametrize(
    "language, file", [("python", "python/hello.py"), ("js", "typescript/hello.mjs")]
)
def test_the_readme_shows_the_example_as_it_is(language, file):
    assert (ROOT / "examples" / file).read_text().endswith(readme_example(language))


def test_the_wheel_runs_the_readmes_example(tmp_path, project, user):
    options = {"cwd": project, "env": user, "timeout": SLOW}
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    source = copy_of("python", tmp_path)
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", source, **options)
    shutil.rmtree(source)
    (wheel,) = project.glob("*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", "venv", **options)
    python = project / "venv/bin/python"
    run(*pip, "--python", python, "install", "--no-compile", wheel, **options)
    assert list(project.glob("venv/lib/*/site-packages/fencepost/py.typed"))

    (project / "hello.py").write_text(readme_example("python"))
    assert run(python, "hello.py", cwd=project, env=user) == "42\n"


def test_the_tarball_runs_the_readmes_example_and_has_types(tmp_path, project, user):
    need("node", "npm", "tsc")
    npm = {"npm_config_cache": tmp_path / "cache", "npm_config_update_notifier": "false"}
    options = {"env": user | npm, "timeout": SLOW}
    source = copy_of("typescript", tmp_path)
    run("npm", "pack", "--offline", "--pack-destination", project, cwd=source, **options)
    shutil.rmtree(source)
    (tarball,) = project.glob("*.tgz")
    (project / "package.json").write_text('{"type": "module"}')
    run("npm", "install", "--offline", "--no-audit", tarball, cwd=project, **options)

    (project / "hello.mjs").write_text(readme_example("js"))
    assert run("node", "hello.mjs", cwd=project, env=user) == "42\n"

    shutil.copy(ROOT / "sdk/conformance/consumer.ts", project)
    strict = ["--strict", "--exactOptionalPropertyTypes", "--skipDefaultLibCheck", "--noEmit"]
    target = ["--module", "nodenext", "--target", "es2022"]
    run("tsc", *strict, *target, "consumer.ts", cwd=project, **options)
