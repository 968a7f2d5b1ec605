import pytest

from tests.support.bundled import BundledRegistry


@pytest.fixture
def store(lab):
    lab.choose_id()
    return BundledRegistry(lab)
