# SPDX-License-Identifier: GPL-2.0
"""Messages for the person waiting. They go to stderr, as stdout belongs to the guest."""

import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

# As env(1) and timeout(1) do, to tell our own failure from that of the command we run.
FAILURE_STATUS = 125


class Failure(Exception):
    """Something the user has to fix; the text says what."""


def say(message: str) -> None:
    sys.stderr.write(f"testbed: {message}\n")
    sys.stderr.flush()


def tail(path: Path, lines: int) -> str:
    try:
        text = path.read_text(errors="replace")
    except FileNotFoundError:
        return ""
    return "\n".join(text.splitlines()[-lines:])


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def run_main(main: Callable[[], int]) -> NoReturn:
    """Exit with the status of `main`, unwinding on signals so that nothing is left behind."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        sys.exit(main())
    except Failure as failure:
        say(str(failure))
        sys.exit(FAILURE_STATUS)
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)
