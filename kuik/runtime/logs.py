"""One JSON object per line on standard error, or readable text on a terminal."""

import asyncio
import atexit
import contextlib
import json
import logging
import sys
import time
from functools import lru_cache
from typing import Any

import msgspec

from kuik.documents.text import printable
from kuik.documents.timestamps import format_time

LEVELS = ("debug", "info", "warning", "error")
_ROOT = "kuik"
_encode = msgspec.json.Encoder(enc_hook=str).encode
_second = lru_cache(maxsize=1)(lambda epoch: format_time(epoch)[:-1])


class _JsonLines:
    """Every rewrite is logged, so lines skip `logging`'s records, and those of one turn of the loop share a write."""

    def __init__(self) -> None:
        self.is_on = False
        self._waiting: list[bytes] = []

    def write(self, level: str, logger: str, message: str, fields: dict[str, Any]) -> None:
        second, millisecond = divmod(time.time_ns() // 1_000_000, 1000)
        line = {
            "level": level,
            "ts": f"{_second(second)}.{millisecond:03}Z",
            "logger": logger,
            "msg": message,
            **fields,
        }
        try:
            self._waiting.append(_encode(line))
        except UnicodeEncodeError:
            self._waiting.append(json.dumps(line, default=str).encode())
        if level != "info" or (loop := asyncio._get_running_loop()) is None:
            self.flush()
        elif len(self._waiting) == 1:
            loop.call_soon(self.flush)

    def flush(self) -> None:
        lines, self._waiting = self._waiting, []
        if lines:
            with contextlib.suppress(OSError, ValueError):
                sys.stderr.buffer.write(b"\n".join(lines) + b"\n")
                sys.stderr.buffer.flush()


_json_lines = _JsonLines()
atexit.register(_json_lines.flush)


class Logger:
    """Messages are constant. Whatever comes from outside goes in the fields."""

    def __init__(self, name: str) -> None:
        self._logger = logging.getLogger(f"{_ROOT}.{name}")

    @property
    def is_verbose(self) -> bool:
        return self._logger.isEnabledFor(logging.DEBUG)

    def debug(self, message: str, /, **fields: object) -> None:
        self._log(logging.DEBUG, "debug", message, fields)

    def info(self, message: str, /, **fields: object) -> None:
        self._log(logging.INFO, "info", message, fields)

    def warning(self, message: str, /, **fields: object) -> None:
        self._log(logging.WARNING, "warning", message, fields)

    def error(self, message: str, /, **fields: object) -> None:
        self._log(logging.ERROR, "error", message, fields)

    def exception(self, message: str, error: BaseException, /, **fields: object) -> None:
        self._logger.error(message, exc_info=error, extra={"fields": fields})

    def _log(self, level: int, name: str, message: str, fields: dict[str, object]) -> None:
        if not self._logger.isEnabledFor(level):
            return
        if _json_lines.is_on:
            _json_lines.write(name, self._logger.name, message, fields)
        else:
            self._logger.log(level, message, extra={"fields": fields})


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        fields: dict[str, Any] = getattr(record, "fields", {})
        if record.exc_info:
            fields = fields | {"traceback": logging.Formatter().formatException(record.exc_info)}
        level = record.levelname.lower()
        if _json_lines.is_on:
            _json_lines.write(level, record.name, record.getMessage(), fields)
            return
        moment = format_time(record.created, microseconds=True)[11:23]
        details = "".join(f" {key}={json.dumps(value, default=str)}" for key, value in fields.items())
        print(f"{moment} {level:7} {record.name}: {printable(record.getMessage(), 2000)}{details}", file=sys.stderr)


def configure_logging(level: str, *, readable: bool = False) -> None:
    _json_lines.is_on = not readable and not sys.stderr.isatty()
    # Libraries stay at `warning`: their debug output holds headers, and so credentials.
    logging.basicConfig(level=logging.WARNING, handlers=[_Handler()], force=True)
    logging.getLogger(_ROOT).setLevel(level.upper())
    # These two repeat errors before kuik has taken the tokens out.
    for name in ("azure", "botocore"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    logging.captureWarnings(True)
