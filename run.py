"""Set up a private environment in .venv, then run bayesope or its tests. Needs only Python.

python run.py demo               any bayesope command and its arguments
python run.py test [ARGS]        the quick tests; further arguments go to pytest
python run.py test-slow [ARGS]   the other tests, which are marked `slow`
python run.py lint               ruff and mypy
python run.py install [EXTRAS]   only set up .venv, with extras such as `spark`
python run.py lock [ARGS]        renew requirements.lock; arguments replace uv's `--upgrade`

.venv gets the versions in requirements.lock. `test-lowest` and `test-newest` run all the tests in
an environment of their own, with Spark, at the lowest or the newest versions that pyproject.toml
allows on this Python.
"""

import hashlib
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
HOME = ROOT / ".venv"
LOCK = ROOT / "requirements.lock"
PYTHON = str(HOME / ("Scripts" if os.name == "nt" else "bin") / "python")
PYTEST = ["pytest", "-n", "2", "--dist", "loadfile"]
LOCKED_EXTRAS = ["test", "spark"]
BUILDERS = ["hatchling", "editables", "setuptools", "wheel"]  # of bayesope, and of PySpark


def install(extras: list[str]) -> None:
    """Install the project, unless these extras of this pyproject.toml and lock are there."""
    digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + LOCK.read_bytes())
    current = f"installed-{digest.hexdigest()[:16]}"
    stamp = HOME / "-".join([current, *extras])
    if stamp.exists():
        return
    for other in HOME.glob("installed-*"):
        if not other.name.startswith(current):  # its versions are about to be replaced
            other.unlink()
    suffix = f"[{','.join(extras)}]" if extras else ""
    print(f"Installing bayesope{suffix} in {HOME}", file=sys.stderr)
    if not any(Path(PYTHON).parent.glob("pip*")):
        venv.create(HOME, with_pip=True)
    # Unlike `--constraint`, these reach pip's build environments. Older pips read only the first.
    locked = {
        name: f"{os.environ.get(name, '')} {LOCK.as_uri()}".strip()
        for name in ("PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT")
    }
    command = [PYTHON, "-m", "pip", "install", "--quiet", "-e", f"{ROOT}{suffix}"]
    if subprocess.call(command, stdout=sys.stderr, env=os.environ | locked):
        raise SystemExit("pip could not install bayesope; its message is above.")
    stamp.touch()


def with_uv(home: Path) -> str:
    """The Python of a new environment that holds uv."""
    python = str(home / Path(PYTHON).relative_to(HOME))
    venv.create(home, with_pip=True, clear=True)
    if subprocess.call([python, "-m", "pip", "install", "--quiet", "uv"]):
        raise SystemExit("pip could not install uv; its message is above.")
    return python


def lock(arguments: list[str]) -> int:
    """One list of versions for every system and every supported Python."""
    command = ["uv", "pip", "compile", "pyproject.toml", "-", "--output-file", LOCK.name]
    command += [f"--extra={extra}" for extra in LOCKED_EXTRAS]
    command += ["--universal", "--python-version=3.11", "--quiet", "--no-annotate"]
    command += ["--custom-compile-command=python run.py lock", *(arguments or ["--upgrade"])]
    with tempfile.TemporaryDirectory() as folder:
        command = [with_uv(Path(folder)), "-m", *command]
        return subprocess.run(command, input="\n".join(BUILDERS), text=True, cwd=ROOT).returncode


def test_at(versions: str, arguments: list[str]) -> int:
    """pip cannot choose the lowest versions, so uv installs them."""
    python = with_uv(ROOT / f".venv-{versions}")
    resolution = "lowest-direct" if versions == "lowest" else "highest"
    choice = ["--python", python, "--resolution", resolution]
    for command in (["uv", "pip", "install", *choice, "-e", ".[test,spark]"], PYTEST + arguments):
        if status := subprocess.call([python, "-m", *command], cwd=ROOT):
            return status
    return 0


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        raise SystemExit("bayesope needs Python 3.11 or later.")
    verb, *rest = arguments or [""]
    if verb in ("test-lowest", "test-newest"):
        return test_at(verb.removeprefix("test-"), rest)
    if verb == "lock":
        return lock(rest)
    if verb == "install":
        install(rest)
        return 0
    checks = {
        "test": [[*PYTEST, "-m", "not slow", *rest]],
        "test-slow": [[*PYTEST, "-m", "slow", *rest]],
        "lint": [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"]],
    }.get(verb)
    install(["test"] if checks else [])
    for command in checks or [["bayesope", *arguments]]:
        status = subprocess.call([PYTHON, "-m", *command], cwd=ROOT if checks else None)
        if status:
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
