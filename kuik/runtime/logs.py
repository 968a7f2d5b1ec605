"""One JSON object per line on standard error, or readable text on a terminal."""

import json
import logging
import sys
from typing import Any

from kuik.documents.text import printable
from kuik.documents.timestamps import format_time

LEVELS = ("debug", "info", "warning", "error")
_ROOT = "kuik"


class Logger:
    """Messages are constant. Whatever comes from outside goes in the fields."""

    def __init__(self, name: str) -> None:
        self._logger = logging.getLogger(f"{_ROOT}.{name}")

    @property
    def is_verbose(self) -> bool:
        return self._logger.isEnabledFor(logging.DEBUG)

    def debug(self, message: str, /, **fields: object) -> None:
        self._log(logging.DEBUG, message, fields)

    def info(self, message: str, /, **fields: object) -> None:
        self._log(logging.INFO, message, fields)

    def warning(self, message: str, /, **fields: object) -> None:
        self._log(logging.WARNING, message, fields)

    def error(self, message: str, /, **fields: object) -> None:
        self._log(logging.ERROR, message, fields)

    def exception(self, message: str, error: BaseException, /, **fields: object) -> None:
        self._log(logging.ERROR, message, fields, error)

    def _log(self, level: int, message: str, fields: dict[str, object], error: BaseException | None = None) -> None:
        if self._logger.isEnabledFor(level):
            # Built by hand to skip the search for the caller, which costs an admission a third of its time.
            info = (type(error), error, error.__traceback__) if error else None
            extra = {"fields": fields}
            self._logger.handle(
                self._logger.makeRecord(self._logger.name, level, "", 0, message, (), info, extra=extra)
            )


class LineFormatter(logging.Formatter):
    def __init__(self, *, readable: bool) -> None:
        super().__init__()
        self._readable = readable

    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, Any] = getattr(record, "fields", {})
        if record.exc_info:
            fields = fields | {"traceback": self.formatException(record.exc_info)}
        level, moment = record.levelname.lower(), format_time(record.created, microseconds=True)
        if self._readable:
            details = "".join(f" {key}={json.dumps(value, default=str)}" for key, value in fields.items())
            return f"{moment[11:23]} {level:7} {record.name}: {printable(record.getMessage(), 2000)}{details}"
        line = {"level": level, "ts": moment, "logger": record.name, "msg": record.getMessage()}
        return json.dumps(line | fields, default=str, separators=(",", ":"))


def configure_logging(level: str, *, readable: bool = False) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(LineFormatter(readable=readable or sys.stderr.isatty()))
    # Libraries stay at `warning`: their debug output holds headers, and so credentials.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger(_ROOT).setLevel(level.upper())
    logging.getLogger("azure").setLevel(logging.CRITICAL)  # Its warnings repeat errors before kuik has cleaned them.
    logging.getLogger("botocore").setLevel(logging.CRITICAL)
    logging.captureWarnings(True)
