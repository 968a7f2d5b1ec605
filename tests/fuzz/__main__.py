"""`python -m tests.fuzz` runs atheris on each parser. Finds go to tests/fuzz/finds, which the tests replay."""

import argparse
import hashlib
import logging
import multiprocessing
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["kuik", "tests.fuzz"]):
    from tests.fuzz.targets import SEEDS, TARGETS

logging.disable()
FINDS = Path(__file__).with_name("finds")
# Coverage does not see into regular expressions, so the fuzzer is told what might matter to them.
_WORDS = r"[ ] [::1] [v1.a] :: @ % %zz :// // :99999 :0 .. __ \ \ud800 \u0000 ² ٣ İ &a *a <<: !! ? null 1e999"
_WORDS += " %2F %2e%2e /manifests/ /blobs/ /uploads/ /tags/list /_kuik/ kuik-note secret private $LOGIN $LAYER $INDEX"


def fuzz(name, seconds, corpus):
    def attempt(data):
        try:
            TARGETS[name](data)
        except Exception:
            # libFuzzer saves a hang itself, and an exception only from an exit handler that a fork skips.
            (FINDS / f"{name}-{hashlib.sha256(data).hexdigest()[:8]}").write_bytes(data)
            raise

    for number, seed in enumerate(SEEDS[TARGETS[name]]):
        Path(corpus, str(number)).write_text(seed)
    words = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in _WORDS.split())
    (dictionary := Path(corpus, "dictionary")).write_text("".join(f'"{word}"\n' for word in words))
    limits = [f"-dict={dictionary}", f"-max_total_time={seconds}", "-timeout=5", "-rss_limit_mb=1024", "-max_len=4096"]
    atheris.Setup(
        [name, *limits, "-verbosity=0", "-print_final_stats=1", f"-artifact_prefix={FINDS}/{name}-", corpus],
        attempt,
    )
    atheris.Fuzz()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
parser.add_argument("--seconds", type=int, default=180)
options = parser.parse_args()
if unknown := set(options.names) - TARGETS.keys():
    parser.error(f"no target is called {unknown.pop()}")
failed = []
for name in options.names or TARGETS:
    print(f"\n=== {name}", flush=True)
    with tempfile.TemporaryDirectory() as corpus:
        # libFuzzer ends its process.
        child = multiprocessing.get_context("fork").Process(target=fuzz, args=(name, options.seconds, corpus))
        child.start()
        child.join()
    failed += [name] if child.exitcode else []
sys.exit(f"Finds in: {', '.join(failed)}" if failed else 0)
