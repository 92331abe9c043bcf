import pytest

from experiments.datasets import DEFAULT_DATA


@pytest.fixture(scope="session")
def shared_data():
    if not DEFAULT_DATA.is_dir():
        pytest.skip("needs the public data sets in ../shared/data (see docs/datasets.md)")
    return DEFAULT_DATA
