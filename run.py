"""Set up a private environment in .venv, then run bayesope or its tests. Needs only Python.

python run.py demo          any bayesope command and its arguments
python run.py test [ARGS]   the tests; further arguments go to pytest
python run.py lint          ruff and mypy
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
HOME = ROOT / ".venv"
PYTHON = str(HOME / ("Scripts" if os.name == "nt" else "bin") / "python")


def install(extras: str) -> None:
    """Install the project, unless these extras of this pyproject.toml are there already."""
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + extras.encode()).hexdigest()
    stamp = HOME / f"installed-{wanted[:16]}"
    if stamp.exists():
        return
    print(f"Installing bayesope{extras} in {HOME}", file=sys.stderr)
    venv.create(HOME, with_pip=True)
    command = [PYTHON, "-m", "pip", "install", "--quiet", "-e", f"{ROOT}{extras}"]
    if subprocess.run(command, stdout=sys.stderr, check=False).returncode:
        raise SystemExit("pip could not install bayesope; its message is above.")
    stamp.touch()


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        raise SystemExit("bayesope needs Python 3.11 or later.")
    checks = {
        "test": [["pytest", "-n", "2", "--dist", "loadfile", *arguments[1:]]],
        "lint": [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"]],
    }.get(arguments[0] if arguments else "")
    install("[test]" if checks else "")
    for command in checks or [["bayesope", *arguments]]:
        status = subprocess.call([PYTHON, "-m", *command], cwd=ROOT if checks else None)
        if status:
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
