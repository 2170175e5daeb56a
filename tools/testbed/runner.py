# SPDX-License-Identifier: GPL-2.0
"""Running test stages side by side, and reporting their results as they come."""

import queue
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence

from . import cache, machine, results
from .report import Failure, duration, tail
from .results import Result
from .sandbox import Sandbox

# One stage seldom keeps two cores busy, and more than two VMs would starve each other.
STAGES_AT_ONCE = 2
DETAIL_LINES = 150

_printing = threading.Lock()


def _show(text: str) -> None:
    with _printing:
        sys.stdout.write(f"{text}\n")
        sys.stdout.flush()


class Stage:
    """What a stage's function uses to run things and to record how they went."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.results: list[Result] = []
        self.log = cache.directory(cache.LOGS) / f"{name}.log"
        self.log.write_bytes(b"")

    def record(self, new: Iterable[Result], show_passes: bool = True) -> None:
        for result in new:
            self.results.append(result)
            if not result.passed:
                lines = result.detail.splitlines()[-DETAIL_LINES:]
                _show("\n    ".join([f"FAIL {self.name}: {result.name}", *lines]))
            elif show_passes:
                _show(f"ok   {self.name}: {result.name}")

    def _execute(self, sandbox: Sandbox, command: Sequence[str]) -> tuple[bool, str]:
        with self.log.open("a+b") as log:
            start = log.tell()
            with sandbox.spawn(command, stdout=log, stderr=log) as process:
                status = process.wait()
            log.seek(start)
            return status == 0, log.read().decode(errors="replace")

    def command(self, name: str, sandbox: Sandbox, command: Sequence[str]) -> bool:
        """One test, which passes if `command` succeeds."""
        passed, output = self._execute(sandbox, command)
        self.record([Result(name, passed, output)])
        return passed

    def unit_tests(
        self, sandbox: Sandbox, command: Sequence[str], parse: Callable[[str], list[Result]]
    ) -> None:
        passed, output = self._execute(sandbox, command)
        tests = parse(output)
        self.record(tests, show_passes=False)
        if not (passed and tests):
            self.record([Result("exit status" if tests else "no test ran", False, output)])

    def _boot(self, job: machine.Job, on_line: Callable[[str], None]) -> Result:
        kernel_log = machine.new_log(self.name)
        pending = b""
        with self.log.open("ab", buffering=0) as log:

            def read(data: bytes) -> None:
                nonlocal pending
                log.write(data)
                *lines, pending = (pending + data).split(b"\n")
                for line in lines:
                    on_line(line.decode(errors="replace"))

            try:
                status = machine.run(job, machine.Streams(read, log.write), kernel_log)
                detail = f"{tail(self.log, 20)}\nexit status {status}"
                outcome = Result(job.command[0].rpartition("/")[2], status == 0, detail)
            except machine.GuestFailure as failure:
                outcome = Result("guest", False, str(failure))
        self.record([results.kernel_log(kernel_log.read_text(errors="replace"))])
        return outcome

    def guest_command(self, job: machine.Job) -> None:
        """One test, which passes if the job succeeds and the kernel does not complain."""
        self.record([self._boot(job, lambda _: None)])

    def guest_ktap(self, job: machine.Job) -> None:
        """The tests that the job reports in KTAP."""
        ktap = results.Ktap()
        outcome = self._boot(job, lambda line: self.record(ktap.feed(line)))
        self.record(ktap.finish())
        explained = outcome.name != "guest" and not all(result.passed for result in self.results)
        if not (outcome.passed or explained):
            self.record([outcome])


def _run_stage(stage: Stage, function: Callable[[Stage], None]) -> None:
    start = time.monotonic()
    try:
        function(stage)
    except Failure as failure:
        stage.record([Result("preparation", False, str(failure))])
    except Exception:  # noqa: BLE001 (a fault of ours must fail the run, not lose a stage)
        stage.record([Result("testbed", False, traceback.format_exc())])
    elapsed = duration(time.monotonic() - start)
    _show(f"---- {stage.name}: {results.summary(stage.results)} in {elapsed}")


def run(functions: Mapping[str, Callable[[Stage], None]]) -> int:
    """Start the stages in order, and return the exit status for the whole run."""
    stages = [Stage(name) for name in functions]
    waiting: queue.SimpleQueue[Stage] = queue.SimpleQueue()
    for stage in stages:
        waiting.put(stage)

    def work() -> None:
        while True:
            try:
                stage = waiting.get_nowait()
            except queue.Empty:
                return
            _run_stage(stage, functions[stage.name])

    # Daemons, so that an interrupt ends this process, and with it every sandbox.
    workers = [threading.Thread(target=work, daemon=True) for _ in range(STAGES_AT_ONCE)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()

    for stage in stages:
        if not stage.results:
            stage.record([Result("no test ran", False)])
        for result in stage.results:
            if not result.passed:
                _show(f"failed: {stage.name}: {result.name} ({stage.log})")
    everything = [result for stage in stages for result in stage.results]
    _show(results.summary(everything))
    return 0 if all(result.passed for result in everything) else 1
