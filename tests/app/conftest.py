import pytest
from driving import (
    SIZES,
    opened,
    served,
)


@pytest.fixture(scope="module")
def server(words_checkpoint, tmp_path_factory):
    with served(words_checkpoint, tmp_path_factory.mktemp("page"), fetches=False) as running:
        yield running


@pytest.fixture(params=SIZES)
def page(browser, server, request):
    with opened(browser, server, SIZES[request.param], color_scheme="dark") as page:
        yield page


@pytest.fixture
def desktop(browser, server):
    with opened(browser, server, SIZES["desktop"], permissions=["clipboard-read", "clipboard-write"]) as page:
        yield page
