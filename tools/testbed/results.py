# SPDX-License-Identifier: GPL-2.0
"""Turning what tests and kernels print into verdicts. Anything short of a pass is a failure."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from .cache import CHECKOUT

PLAN = re.compile(r"1\.\.(\d+)\b")
RESULT = re.compile(r"(ok|not ok) \d+\s*(?:- )?([^#]*?)\s*(?:#\s*(.*))?$")
SUBTEST = "# Subtest: "
CARGO_RESULT = re.compile(r"^test (.+) \.\.\. (ok|FAILED|ignored)\b", re.MULTILINE)
UNITTEST_RESULT = re.compile(r"^(test\w+) \(.*\) \.\.\. (.*)$", re.MULTILINE)

ALARMS = [
    line
    for line in (CHECKOUT / "selftests/kernel-alarms.list").read_text().splitlines()
    if line and not line.startswith("#")
]
ALARM_CONTEXT_LINES = 60


@dataclass(frozen=True)
class Result:
    name: str
    passed: bool
    detail: str = ""


def equal(name: str, found: object, wanted: object, context: str = "") -> Result:
    detail = f"{context}\nwanted {wanted!r:.200}\nfound {found!r:.2000}"
    return Result(name, found == wanted, detail.lstrip())


@dataclass
class _Level:
    """One KTAP document or subtest."""

    indent: int
    name: str = ""
    planned: int | None = None
    seen: int = 0


@dataclass
class Ktap:
    """Reads one or more KTAP documents line by line, and reports their innermost tests."""

    _levels: list[_Level] = field(default_factory=list)
    _notes: list[str] = field(default_factory=list)
    _tests: int = 0

    def feed(self, line: str) -> list[Result]:
        text = line.strip()
        indent = len(line) - len(line.lstrip(" "))
        if text.startswith(("KTAP version", "TAP version")):
            results = self._close_from(indent)
            self._levels.append(_Level(indent))
            return results
        if text.startswith(SUBTEST):
            self._level(indent).name = text.removeprefix(SUBTEST)
        elif plan := PLAN.match(text):
            self._level(indent).planned = int(plan[1])
        elif result := RESULT.match(text):
            return self._result(indent, result[1] == "ok", result[2], result[3] or "")
        elif text.startswith("Bail out!"):
            return [Result("KTAP", False, text)]
        else:
            self._notes.append(line)
        return []

    def finish(self) -> list[Result]:
        results = self._close_from(0)
        if not self._tests:
            results.append(Result("KTAP", False, "\n".join([*self._notes, "no test ran"])))
        return results

    def _level(self, indent: int) -> _Level:
        if not self._levels or self._levels[-1].indent < indent:
            self._levels.append(_Level(indent))
        return self._levels[-1]

    def _result(self, indent: int, ok: bool, name: str, directive: str) -> list[Result]:
        has_subtests = bool(self._levels) and self._levels[-1].indent > indent
        results = self._close_from(indent + 1)
        self._level(indent).seen += 1
        notes, self._notes = self._notes, []
        if directive.upper().startswith(("SKIP", "TODO", "XFAIL", "TIMEOUT", "ERROR")):
            ok = False
            notes.append(f"a test that did not run to its end counts as failed: {directive}")
        if not (has_subtests and ok):
            self._tests += 1
            path = [level.name for level in self._levels if level.name]
            results.append(Result(".".join([*path, name]), ok, "" if ok else "\n".join(notes)))
        return results

    def _close_from(self, indent: int) -> list[Result]:
        results = []
        while self._levels and self._levels[-1].indent >= indent:
            level = self._levels.pop()
            if level.planned != level.seen:
                planned = "no" if level.planned is None else level.planned
                detail = [*self._notes, f"{planned} tests were planned and {level.seen} ran"]
                results.append(Result(f"KTAP plan {level.name}".strip(), False, "\n".join(detail)))
        return results


def cargo_tests(output: str) -> list[Result]:
    found = CARGO_RESULT.findall(output)
    return [Result(name, verdict == "ok", verdict) for name, verdict in found]


def python_tests(output: str) -> list[Result]:
    found = UNITTEST_RESULT.findall(output)
    return [Result(name, verdict == "ok", verdict) for name, verdict in found]


def kernel_log(text: str) -> Result:
    lines = text.splitlines()
    for number, line in enumerate(lines):
        if any(alarm in line for alarm in ALARMS):
            context = lines[number : number + ALARM_CONTEXT_LINES]
            return Result("kernel log", False, "\n".join(context))
    return Result("kernel log", bool(lines), "" if lines else "the log is empty")


def summary(results: Iterable[Result]) -> str:
    verdicts = [result.passed for result in results]
    return f"{verdicts.count(True)} passed, {verdicts.count(False)} failed"
