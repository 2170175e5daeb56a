# SPDX-License-Identifier: GPL-2.0
"""A run on this machine's own kernel, against a target that the user names."""

import argparse
import os
import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from testbed.report import Failure, say

from . import cycles, inventory, jobs, plan, plot, system, tables
from .cells import Cell, Mixes, Results, Sample
from .output import Report
from .selection import Selection


@dataclass(frozen=True)
class Settings:
    traddr: str
    nqn: str
    trsvcid: int = 4420
    transport: str = "tcp"
    nsid: int | None = None
    scratch: bool = False
    runtime: int = 10
    depth: int | None = None
    rate: int | None = None
    cpus: Sequence[int] = (0,)
    connect_options: Sequence[str] = ()


def cpu_list(text: str) -> list[int]:
    cpus: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", part.strip())
        if not (match and (span := range(int(match[1]), int(match[2] or match[1]) + 1))):
            raise argparse.ArgumentTypeError(f"{text} is not a list of CPUs, such as 0-3,8")
        cpus.update(span)
    return sorted(cpus)


def _objection(work: plan.Row | plan.Mix, settings: Settings) -> str | None:
    if isinstance(work, plan.Row):
        if work.transport == "rdma":
            return "it is for emulation; give --transport rdma with the other rows"
        if work.trickles or work.file_system:
            return "it is for emulation"
        if (work.digests or work.tls) and settings.transport != "tcp":
            return "it needs --transport tcp"
    if (isinstance(work, plan.Mix) or work.writes) and not settings.scratch:
        return "it writes, and so needs --scratch"
    return None


def narrow(selection: Selection, settings: Settings, named: Collection[str]) -> Selection:
    """Leave out what cannot run here, or refuse it if it was asked for by name."""
    for name in (plan.SCALE, plan.IDLE, plan.GATHERING, "cpus", *plan.GROUPS["cpus"]):
        if name in named:
            raise Failure(f"cannot run {name}: it is for emulation")

    def field(work: plan.Row | plan.Mix, entrants: list[plan.Contender]) -> list[plan.Contender]:
        objection = _objection(work, settings)
        if objection and work.name in named:
            raise Failure(f"cannot run {work.name}: {objection}")
        # TLS needs a key and tlshd, so it runs only when asked for.
        if objection or (isinstance(work, plan.Row) and work.tls and work.name not in named):
            return []
        return [who for who in entrants if who != plan.FLOOR]

    rows = {row: kept for row, who in selection.rows.items() if (kept := field(row, who))}
    mixes = {mix: kept for mix, who in selection.mixes.items() if (kept := field(mix, who))}
    if not (rows or mixes):
        raise Failure("none of that can run on real hardware; rows that write need --scratch")
    if not settings.scratch:
        say("only reading, as there is no --scratch")
    return Selection(rows, mixes, [])


def fio_command(node: str, settings: Settings, work: plan.Row | plan.Mix) -> list[str]:
    command = [*jobs.command(node), "--time_based", f"--runtime={settings.runtime}"]
    if isinstance(work, plan.Mix):
        command += [f"--cpus_allowed={settings.cpus[0]}", *jobs.mix(work)]
    else:
        command += [f"--name={work.name}", f"--rw={work.pattern}", "--norandommap"]
        command += ["--randrepeat=0", *jobs.batches(work, settings.depth or work.depth)]
        command += [f"--cpus_allowed={','.join(map(str, settings.cpus))}", "--group_reporting"]
        command += ["--cpus_allowed_policy=split", f"--numjobs={len(settings.cpus)}"]
        command += [f"--rate_iops={settings.rate}"] * bool(settings.rate)
    # With this fio itself refuses to write, whatever the job says.
    return [command[0], *["--readonly"] * (not settings.scratch), *command[1:]]


class _Run:
    def __init__(self, selection: Selection, settings: Settings) -> None:
        self._settings = settings
        self.no_cycles = cycles.why_unavailable()
        self.connections: dict[str, object] = {}
        self.rows: Results = {r: {w: Cell(w) for w in field} for r, field in selection.rows.items()}
        self.mixes: Mixes = {m: {w: Cell(w) for w in field} for m, field in selection.mixes.items()}

    @contextmanager
    def _disk(self, who: plan.Contender, options: tuple[str, ...]) -> Iterator[Path]:
        settings = self._settings
        ours = who.options_for(options, os.cpu_count() or 1)
        words = [f"--transport={settings.transport}", f"--traddr={settings.traddr}"]
        words += [f"--trsvcid={settings.trsvcid}", *settings.connect_options]
        words += [f"--{option.replace('_', '-')}" for option in ours]
        with system.connected(words, settings.nqn) as controller:
            disk = system.find_disk(controller, settings.nqn, settings.nsid)
            if who.scheduler:
                (disk / "queue/scheduler").write_text(who.scheduler)
            self.connections[" ".join([who.name, *ours])] = inventory.connection(controller, disk)
            if shutil.which("udevadm"):
                system.execute(["udevadm", "settle"])
            try:
                # Whatever mounts or assembles new disks by itself has had its chance, and has no
                # further one while this is open.
                claim = os.open(f"/dev/{disk.name}", os.O_RDONLY | os.O_EXCL)
            except OSError as error:
                raise Failure(f"cannot have /dev/{disk.name} alone: {error.strerror}") from error
            try:
                yield disk
            finally:
                os.close(claim)

    def _sample(self, disk: Path, work: plan.Row | plan.Mix) -> Sample:
        command = fio_command(f"/dev/{disk.name}", self._settings, work)
        if isinstance(work, plan.Mix):
            return jobs.mix_sample(jobs.parse(system.run(command)))
        if self.no_cycles:
            return Sample(jobs.speed(jobs.parse(system.run(command))[0]))
        idle = cycles.idle()
        printed, busy = cycles.count(command)
        figures = jobs.speed(jobs.parse(printed)[0])
        return Sample({**figures, "cycles": busy.above(idle) / figures["ios"]})

    def take_turn(self, who: plan.Contender) -> None:
        by_options: dict[tuple[str, ...], list[tuple[plan.Row | plan.Mix, Cell]]] = {}
        for row, cells in self.rows.items():
            if who in cells:
                by_options.setdefault(row.connect_options, []).append((row, cells[who]))
        for mix, cells in self.mixes.items():
            if who in cells:
                by_options.setdefault((), []).append((mix, cells[who]))
        if by_options:
            system.load(who, self._settings.transport)
        for options, alike in by_options.items():
            with self._disk(who, options) as disk:
                block = int(system.read(disk / "queue/logical_block_size") or 0)
                for work, cell in alike:
                    if (work.size if isinstance(work, plan.Row) else 4 * plan.KIB) < block:
                        say(f"leaving out {work.name}: the namespace has blocks of {block} bytes")
                        continue
                    cell.samples.append(self._sample(disk, work))
                    iops = cell.samples[-1].figures["iops"]
                    say(f"sample {len(cell.samples)}: {work.name}, {who.name}: {iops:,.0f} IOPS")


def _check(settings: Settings) -> None:
    if os.geteuid() != 0:
        raise Failure("a run on real hardware loads drivers, and so needs root")
    for program in ("fio", "nvme", "ip", "modprobe"):
        if not shutil.which(program):
            raise Failure(f"{program} is not installed")
    if absent := set(settings.cpus) - os.sched_getaffinity(0):
        raise Failure(f"CPU {min(absent)} is not available; choose others with --cpus")


def _publish(report: Report, done: _Run, settings: Settings) -> None:
    machine = inventory.machine(settings.traddr)
    # Their values may be secrets.
    names = [word.partition("=")[0] for word in settings.connect_options if word.startswith("--")]
    report.document |= {
        "machine": machine,
        "settings": {**asdict(settings), "connect_options": names},
        "connections": done.connections,
        "why_no_cycles": done.no_cycles,
    }
    if done.rows:
        report.add_samples("rows", done.rows)
        depth = f" at a depth of {settings.depth}" if settings.depth else ""
        caption = (
            f"{settings.transport.upper()} on {machine['cpu']}, with a job on CPU "
            f"{', '.join(map(str, settings.cpus))}{depth}. Medians ± furthest sample."
        )
        if done.no_cycles:
            caption += f"\nThere are no cycles per I/O: {done.no_cycles}."
        report.add_table(caption, tables.hardware(done.rows))
    for figure, title in (
        ("cycles", "System-wide cycles per I/O (fewer is better)"),
        ("p99_us", "P99 latency, µs (less is better)"),
    ):
        groups = [plot.group(row.name, cells, figure) for row, cells in done.rows.items()]
        report.panels.append(plot.Panel(title, groups))
    if mixes := {mix: c for mix, c in done.mixes.items() if all(x.samples for x in c.values())}:
        report.add_samples("isolation", mixes)
        caption = "One 4 KiB I/O at a time beside 1 MiB writers on the same CPU:"
        report.add_table(caption, tables.isolation(mixes, judged=False))
    report.save()


def run(report: Report, selection: Selection, repeats: int, settings: Settings) -> None:
    _check(settings)
    entered = {
        who for field in (*selection.rows.values(), *selection.mixes.values()) for who in field
    }
    modules = {each.split()[0] for who in entered for each in who.modules_for(settings.transport)}
    with system.drivers_borrowed(sorted(modules)):
        this = _Run(selection, settings)
        if this.no_cycles:
            say(f"there will be no cycles per I/O: {this.no_cycles}")
        for _ in range(repeats):
            for who in plan.CONTENDERS:
                this.take_turn(who)
        _publish(report, this, settings)
