import pytest

from support import kernel_dumps
from support.machine import MODELS

DEFAULT = "6.1"


@pytest.fixture(
    params=[pytest.param(name, marks=[pytest.mark.full] * (name != DEFAULT)) for name in MODELS]
)
def any_guest(request):
    return kernel_dumps.dumps(request.param)


@pytest.fixture
def guest():
    return kernel_dumps.dumps(DEFAULT)


@pytest.fixture
def image(guest, tmp_path):
    """A copy of the default guest's raw RAM, to damage."""
    image = kernel_dumps.Image(guest.folder / "ram.raw", tmp_path / "ram.raw")
    yield image
    image.path.unlink()
