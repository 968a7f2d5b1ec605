import subprocess
import sys

import pytest

from scripts.generate import ROOT
from tests.support.programs import program


@pytest.mark.cluster
@pytest.mark.timeout(900)
def test_a_tiny_run_still_works():
    program("docker-registry")
    result = subprocess.run([sys.executable, "-m", "benchmarks", "--tiny"], cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, "A standby takes over" in result.stdout) == (0, True), result.stderr
