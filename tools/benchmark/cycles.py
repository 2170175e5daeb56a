# SPDX-License-Identifier: GPL-2.0
"""System-wide cycles from `perf stat`. fio's own CPU figure would miss workers and interrupts."""

import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from testbed.report import Failure

from . import system

IDLE_SECONDS = 2


def parse(report: str) -> int | None:
    """The sum of the counts in `perf stat -x ,`. A hybrid CPU has one for each kind of core."""
    counts = [line.split(",")[0] for line in report.splitlines() if "," in line]
    return sum(int(count) for count in counts if count.isdecimal()) or None


@dataclass(frozen=True)
class Reading:
    cycles: int
    seconds: float

    def above(self, idle: "Reading") -> float:
        return self.cycles - idle.cycles * self.seconds / idle.seconds


def count(command: Sequence[str]) -> tuple[str, Reading]:
    """Return what `command` prints, and the cycles of all CPUs while it ran."""
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "counts")
        perf = ["perf", "stat", "--all-cpus", "-e", "cycles", "-x", ",", "-o", str(file), "--"]
        start = time.monotonic()
        printed = system.run([*perf, *command])
        seconds = time.monotonic() - start
        if (cycles := parse(system.read(file) or "")) is None:
            raise Failure("this CPU, or its hypervisor, offers no cycle counter")
    return printed, Reading(cycles, seconds)


def idle() -> Reading:
    return count(["sleep", str(IDLE_SECONDS)])[1]


def why_unavailable() -> str | None:
    if not shutil.which("perf"):
        return "perf is not installed"
    try:
        count(["true"])
    except Failure as failure:
        return str(failure)
    return None
