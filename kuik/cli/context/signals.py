"""Lets a command clean up before a signal ends it."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from kuik.cli.output import CommandFailed

T = TypeVar("T")
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupted(CommandFailed):
    """Ends a command with the exit code that a shell gives a program which a signal has ended."""

    def __init__(self, number: signal.Signals, aftermath: str) -> None:
        super().__init__(f"stopped by {number.name}. {aftermath}")
        self.exit_code = 128 + number  # type: ignore[misc]


async def until_signal(work: Coroutine[Any, Any, T], clean_up: Callable[[], Awaitable[None]], aftermath: str) -> T:
    """Runs some work, and then `clean_up`. A signal cancels the work, and no signal cuts the clean-up short.

    `aftermath` tells the user what an interruption leaves.
    """
    loop = asyncio.get_running_loop()
    task = asyncio.create_task(work)
    received: list[signal.Signals] = []

    def stop(number: signal.Signals) -> None:
        if not received:
            task.cancel()
        received.append(number)

    # Under nohup, SIGHUP is meant to be ignored.
    handled = [each for each in _SIGNALS if each != signal.SIGHUP or signal.getsignal(each) != signal.SIG_IGN]
    for number in handled:
        loop.add_signal_handler(number, stop, number)
    try:
        return await task
    except asyncio.CancelledError:
        if received:
            raise Interrupted(received[0], aftermath) from None
        raise
    finally:
        await clean_up()
        for number in handled:
            loop.remove_signal_handler(number)
