# SPDX-License-Identifier: GPL-2.0
"""CPU time per I/O in a User-Mode Linux guest, which runs on the host's own CPU."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

from testbed import kernels, machine, own_kernel, products, target, user_mode
from testbed.report import Failure, say

from . import costs, disks, link, measure, plan, plot, rig, tables
from .cells import Cell, Cells, Results, Sample, best_c
from .output import Report
from .selection import Selection

ROWS = ("read-4k-b32", "write-4k-b32", "read-4k-d32", "read-4k-b1", "read-1m-b1", "write-1m-b1")
REPEATS = 7
# A sample has this many times the I/Os of an emulated one. The ext4 row's must fit the disk.
LENGTH = 8


def _objection(row: plan.Row) -> str | None:
    if row.transport != "tcp" or row.tls:
        return "that kernel has no RDMA or TLS"
    if row.digests:
        return "that kernel cannot use the CPU's CRC instructions"
    if row.queues == plan.POLL_QUEUES:
        return "polling takes as much CPU time as the host gives it"
    return None


def narrow(selection: Selection, named: Collection[str]) -> dict[plan.Row, list[plan.Contender]]:
    """Leave out what cannot run here, or refuse it if it was asked for by name."""
    objections = {row.name: _objection(row) for row in plan.ROWS}
    for name in named:
        if name not in plan.GROUPS and (why := objections.get(name, "it is for emulation")):
            raise Failure(f"cannot run {name} in User-Mode Linux: {why}")
    rows = {row: field for row, field in selection.rows.items() if not _objection(row)}
    if not rows:
        raise Failure("none of that can run in User-Mode Linux")
    return {replace(row, ios=row.ios * LENGTH): field for row, field in rows.items()}


def _as_served(row: plan.Row) -> plan.Row:
    """The target shares the guest's CPU. Unless it held replies back, no queue would get deep."""
    return replace(row, batch=row.depth // 2) if row.batches > 1 and not row.trickles else row


def entrants_of_round(cells: Cells, repeat: int) -> list[plan.Contender]:
    """The host's speed drifts, so they run back to back, forwards and then backwards."""
    field = [who for who, cell in cells.items() if len(cell.samples) == repeat]
    # After the first round, `null_blk` and all tunings of C but the best drop out.
    if repeat == 1:
        best = best_c({who: cells[who] for who in field if who != plan.C_DEFAULT}, "cpu_ns")
        field = [who for who in field if who in (plan.C_DEFAULT, plan.RUST) or cells[who] is best]
    return field[::-1] if repeat % 2 else field


class Guest(rig.Guest):
    """Its counters are nanoseconds of its kernel's CPU time."""

    def __init__(self, job: machine.Job) -> None:
        self._machine = user_mode.Machine(link.DEVICE)
        super().__init__(job, self._machine.run)

    def counts(self) -> Counter[str]:
        return Counter(self._machine.cpu_times())


class Bench(costs.Bench):
    def add_sample(self, who: plan.Contender, row: plan.Row) -> None:
        samples = self._results[row][who].samples
        verify = who != plan.FLOOR and not samples
        with disks.loaded(self._guest, who.modules), self._disk(who, _as_served(row)) as node:
            (counts,) = measure.count(self._guest, node, [row], verify)
        figures = {**counts.accounts, **counts.statistics}
        samples.append(Sample({name: count / row.ios for name, count in figures.items()}))
        cost = samples[-1].figures["cpu_ns"]
        say(f"sample {len(samples)}: {row.name}, {who.name}: {cost:,.0f} ns")


def _measure(entrants: Mapping[plan.Row, list[plan.Contender]], repeats: int) -> Results:
    results = {row: {who: Cell(who) for who in field} for row, field in entrants.items()}
    rust = any(plan.RUST in field for field in entrants.values())
    if rust:
        # Built now, where the time that it takes is not mistaken for a stuck guest.
        products.module(kernels.prepare(own_kernel.USER_MODE))
    targets = costs.Targets([_as_served(row) for row in results])
    driver, network = "rust" if rust else "c", link.choose("tap").network
    guest = Guest(machine.Job(["bash"], driver, network=network, beside=targets.commands))
    guest.run(f"ip addr add {target.GUEST_ADDRESS}/24 dev eth0; ip link set eth0 up")
    bench = Bench(guest, targets, results)
    for repeat in range(repeats):
        for row, cells in results.items():
            for who in entrants_of_round(cells, repeat):
                bench.add_sample(who, row)
    guest.shut_down()
    return results


def run(report: Report, entrants: Mapping[plan.Row, list[plan.Contender]], repeats: int) -> None:
    report.document |= {
        "unit": "nanoseconds of a User-Mode Linux kernel's CPU time per I/O",
        "kernel": kernels.prepare(own_kernel.USER_MODE).release,
        "setup": "1 CPU; the vector driver on a tap device, MTU 1500, with offloads",
    }
    results = _measure(entrants, repeats)
    report.add_samples("rows", results)
    report.add_table("Per I/O:", tables.cpu_time_details(results))
    caption = (
        f"Nanoseconds of a User-Mode Linux kernel's CPU time per I/O, median of {repeats}.\n"
        "A ratio is the median of those within each round, with their quartiles:"
    )
    # With fewer samples, a tuning that dropped out might look best by luck.
    finalists = {
        row: {
            who: cells[who]
            for who in cells
            if who == plan.FLOOR or len(cells[who].samples) == repeats
        }
        for row, cells in results.items()
    }
    report.add_table(caption, tables.cpu_time(finalists))
    groups = [plot.group(row.name, cells, "cpu_ns") for row, cells in finalists.items()]
    title = "CPU time of a User-Mode Linux kernel per I/O, ns (less is better)"
    report.panels.append(plot.Panel(title, groups))
    report.save()
