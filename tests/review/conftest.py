from contextlib import ExitStack
from functools import cache

import pytest

from tests.review.browser import started


@pytest.fixture(scope="session")
def browsers(tmp_path_factory):
    """Each engine starts when it is first wanted."""
    with ExitStack() as stack:
        yield cache(lambda name: stack.enter_context(started(name, tmp_path_factory.mktemp(name))))


def _shown(tab, folder):
    def opened(result, *size, **settings):
        page = result if isinstance(result, str) else result.to_html()
        (folder / "report.html").write_text(page, "utf-8")
        tab.open(folder / "report.html", *size, **settings)
        return tab

    yield opened
    assert tab.trouble == []


@pytest.fixture(params=["chromium", "firefox", "webkit"])
def show(request, browsers, tmp_path):
    """Open a result's report, in each engine."""
    yield from _shown(browsers(request.param), tmp_path)


@pytest.fixture
def show_in_chromium(browsers, tmp_path):
    """For what only its protocol can do: print, themes, touches and history."""
    yield from _shown(browsers("chromium"), tmp_path)
