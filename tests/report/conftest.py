import pytest
from support import hindcast
from support.browser import chromium
from support.reports import Page


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as started:
        yield started


@pytest.fixture
def page_of(tmp_path):
    def make(command, *args, **options):
        hindcast(command, "--html", "--force", "-o", tmp_path / "page.html", *args, **options)
        return Page(tmp_path / "page.html")

    return make
