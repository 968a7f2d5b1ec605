import subprocess
import sys

import yaml
from click.testing import CliRunner

from kuik import __version__
from kuik.cli import main


def test_version():
    assert CliRunner().invoke(main, ["--version"]).stdout == f"kuik {__version__}\n"


def test_only_the_command_that_is_called_is_loaded():
    script = (
        "import sys; from kuik.cli import main; main(['crds'], standalone_mode=False);"
        "print(sorted({'aiohttp', 'webhook', 'mirror', 'syncer'} & sys.modules.keys()), file=sys.stderr)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    kinds = [each["spec"]["names"]["kind"] for each in yaml.load_all(result.stdout, yaml.CSafeLoader)]
    assert (kinds, result.stderr) == (["ImageAlternative", "ImageMirror", "ImageMonitor"], "[]\n")


def test_a_bad_flag_names_the_fix():
    result = CliRunner().invoke(main, ["reconciler", "--metrics-bind-address", "8080"])
    assert (result.exit_code, "write :8080" in result.stderr) == (2, True)
