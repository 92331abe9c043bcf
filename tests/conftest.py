import os

import pytest

from experiments.datasets import CACHE, DEFAULT_DATA


@pytest.fixture(scope="session")
def shared_data():
    if not DEFAULT_DATA.is_dir():
        pytest.skip("needs the public data sets in ../shared/data (see docs/datasets.md)")
    return DEFAULT_DATA


def pytest_configure(config):
    """Keep compiled samplers between test processes and runs, which saves minutes."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(CACHE / "compiled"))


def pytest_addoption(parser):
    parser.addoption(
        "--exact",
        action="store_true",
        help="hold the stored answers to rounding, on the machine that stored them",
    )
