import re

import pytest

from tests.samples.pages import files_with
from tests.samples.story import record_samples
from tests.support.programs import program

# Times, the names of pods and leaders, and the padding that follows from them.
DIFFERS_BETWEEN_RUNS = re.compile(
    r"\d+(ms|\.\ds|m\d+s|s)\b|\d{4}-\d\d-\d\d[ T][\d:]+|(?<=pod/)[\w-]+|\S+_[0-9a-f-]{36}| +"
)


@pytest.mark.cluster
@pytest.mark.timeout(400)
def test_the_docs_show_what_the_commands_print_today(sandbox):
    program("docker-registry")
    for path, content in files_with(record_samples(sandbox)).items():
        committed = DIFFERS_BETWEEN_RUNS.sub("", path.read_text())
        assert committed == DIFFERS_BETWEEN_RUNS.sub("", content), "run `make samples`"
