"""Usage: make_venv.py DIR. Makes a virtualenv with requirements.txt, unless DIR is up to date."""

import subprocess
import sys
import venv
from pathlib import Path

folder = Path(sys.argv[1]).resolve()
requirements = Path(__file__).with_name("requirements.txt")
python, stamp = folder / "bin/python", folder / "installed.txt"
# A virtualenv holds absolute paths, so one that has been moved is out of date too.
wanted = f"{sys.version}\n{folder}\n{requirements.read_text()}"

if not (python.exists() and stamp.exists() and stamp.read_text() == wanted):
    if folder.exists() and any(folder.iterdir()) and not (folder / "pyvenv.cfg").exists():
        sys.exit(f"{folder} is not a virtualenv, so it is left alone")
    venv.create(folder, clear=True, symlinks=True, with_pip=True)
    install = ["install", "--quiet", "--disable-pip-version-check", "--requirement", requirements]
    subprocess.run([python, "-m", "pip", *install], check=True)
    stamp.write_text(wanted)
