import json
import subprocess
import sys

SCRIPT = r"""
import asyncio, logging, sys
from kuik.runtime.logs import Logger, configure_logging

async def main():
    log = Logger("test")
    log.debug("hidden")
    log.info("first", pod="a\nb\x1b[31m\ud800")
    logging.getLogger("library").warning("second %s", 2)
    log.info("last")
    if "fault" in sys.argv:
        logging.getLogger("library").warning("retrying https://s3.test/blob?sig=%s", "s3cret")
        log.exception("a fault", OSError("GET https://s3.test/blob?X-Amz-Signature=s3cret"))

configure_logging("info", readable=len(sys.argv) > 1)
asyncio.run(main())
"""


def output(*arguments):
    return subprocess.run([sys.executable, "-c", SCRIPT, *arguments], capture_output=True, text=True, check=True).stderr


def test_each_line_is_one_json_object_in_order():
    lines = [json.loads(line) for line in output().splitlines()]
    assert [(line["level"], line["logger"], line["msg"]) for line in lines] == [
        ("info", "kuik.test", "first"),
        ("warning", "library", "second 2"),
        ("info", "kuik.test", "last"),
    ]
    assert lines[0]["pod"] == "a\nb\x1b[31m\ud800"


def test_a_librarys_words_lose_their_credentials():
    text = output("fault")
    assert text.count("blob?[hidden]") == 2


def test_readable_text_lets_no_escape_through():
    text = output("readable")
    assert (len(text.splitlines()), "\x1b" in text, "kuik.test: first pod=" in text) == (3, False, True)
