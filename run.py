"""Set up a private environment in .venv, then run bayesope or its tests. Needs only Python.

python run.py demo          any bayesope command and its arguments
python run.py test [ARGS]   the tests; further arguments go to pytest
python run.py lint          ruff and mypy

`test-lowest` and `test-newest` run the tests in an environment of their own, with Spark, at the
lowest or the newest versions that pyproject.toml allows on this Python.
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
PYTEST = ["pytest", "-n", "2", "--dist", "loadfile"]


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


def test_at(versions: str, arguments: list[str]) -> int:
    """pip cannot choose the lowest versions, so uv installs them."""
    home = ROOT / f".venv-{versions}"
    python = str(home / Path(PYTHON).relative_to(HOME))
    venv.create(home, with_pip=True, clear=True)
    resolution = "lowest-direct" if versions == "lowest" else "highest"
    for command in (
        ["pip", "install", "--quiet", "uv"],
        [
            "uv",
            "pip",
            "install",
            "--python",
            python,
            "--resolution",
            resolution,
            "-e",
            ".[test,spark]",
        ],
        [*PYTEST, *arguments],
    ):
        if status := subprocess.call([python, "-m", *command], cwd=ROOT):
            return status
    return 0


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        raise SystemExit("bayesope needs Python 3.11 or later.")
    if arguments[:1] in (["test-lowest"], ["test-newest"]):
        return test_at(arguments[0].removeprefix("test-"), arguments[1:])
    checks = {
        "test": [[*PYTEST, *arguments[1:]]],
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
