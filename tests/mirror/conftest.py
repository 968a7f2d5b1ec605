import pytest

from tests.support import images


@pytest.fixture
def publish(sim):
    def push(*references, built=None):
        built = built or images.image()
        for reference in references:
            host, _, name = reference.partition("/")
            sim.registries[host].push(name, built)
        return built

    return push


@pytest.fixture
def destination(sim):
    return sim.registries["mirror.test"]
