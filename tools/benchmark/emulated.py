# SPDX-License-Identifier: GPL-2.0
"""A run under emulation, part by part."""

from collections.abc import Mapping

from testbed import buildroot, cache, kernels
from testbed.report import say

from . import costs, gathering, idle, isolation, plan, plot, rig, scale, steering, tables
from .cells import Cells
from .link import Link
from .output import Report, Work
from .selection import Selection

SETUP = (
    "1 CPU under TCG with -icount shift=0; {link}; "
    f"packets delivered every {rig.DELIVERY_INTERVAL} us; replies gathered by batch"
)


def _demangled(text: str) -> str:
    with cache.scratch() as directory:
        (directory / "text").write_text(text)
        sandbox = buildroot.sandbox().with_binds({"/names": directory})
        return sandbox.capture("demangling", ["sh", "-c", "llvm-cxxfilt < /names/text"])


def _show_profiles(results: Mapping[Work, Cells], unit: str, count: int | None) -> None:
    if count:
        texts = (
            f"{work.name}, {who.name}: instructions {unit} by function\n"
            f"{tables.profile(cell, count)}\n"
            for work, cells in results.items()
            for who, cell in cells.items()
            if cell.profile()
        )
        print(_demangled("\n".join(texts)))


def _rows(
    report: Report, selection: Selection, link: Link, repeats: int, profile: int | None
) -> None:
    results = costs.measure_rows(selection.rows, link, repeats, profile is not None)
    _show_profiles(results, "per I/O", profile)
    report.add_samples("rows", results)
    report.add_table("Per I/O:", tables.details(results))
    caption = f"Guest kernel instructions per I/O, median of {repeats} ± furthest sample:"
    if costs.host_was_busy(results):
        caption = f"The host was busy, which inflates the rows with a batch of 1.\n{caption}"
    report.add_table(caption, tables.headline(results))
    if any(row.transport == "rdma" for row in results):
        report.add_table("Posts to an RDMA queue pair per I/O:", tables.posts(results))
    groups = [plot.group(row.name, results[row], "instructions", row.goal) for row in results]
    title = "Guest kernel instructions per I/O under emulation (fewer is better)"
    report.panels.append(plot.Panel(title, groups))


def _isolation(report: Report, selection: Selection) -> None:
    mixes = isolation.measure(selection.mixes)
    report.add_samples("isolation", mixes)
    caption = (
        f"One 4 KiB I/O at a time beside 1 MiB writers, in virtual time on a {isolation.LINK}/s "
        f"link.\nThe targets are {plan.P99_GOAL:.2f} of the default P99 at most, and "
        f"{plan.THROUGHPUT_GOAL:.2f} of the default throughput at least:"
    )
    report.add_table(caption, tables.isolation(mixes))
    goal = plan.Goal(plan.P99_GOAL, float("inf"))
    groups = [plot.group(mix.name, cells, "p99_us", goal) for mix, cells in mixes.items()]
    title = "P99 of small I/O beside 1 MiB writers, µs of virtual time (less is better)"
    report.panels.append(plot.Panel(title, groups))


def _layouts(report: Report, selection: Selection, link: Link, repeats: int) -> None:
    if link.kind != "tap":
        say("leaving out the run with several CPUs, whose network device needs a tap")
        return
    results = steering.measure_layouts(selection.layouts, link, repeats)
    report.add_samples("cpus", results)
    caption = f"Per 4 KiB read, with a reader at depth {steering.DEPTH} on each of "
    report.add_table(f"{caption}{plan.LAYOUT_CPUS} CPUs:", tables.layouts(results))


def _gathering(report: Report, link: Link, repeats: int) -> None:
    cells = gathering.measure(link, repeats)
    report.document[plan.GATHERING] = {who.name: cell.as_json() for who, cell in cells.items()}
    caption = f"Microseconds from the submission of a command to its send, in {gathering.ROW.name}:"
    report.add_table(caption, tables.gathering(cells))


def _idle(report: Report, selection: Selection) -> None:
    cells = idle.measure(selection.idle)
    report.document[plan.IDLE] = {who.name: cell.as_json() for who, cell in cells.items()}
    caption = f"Context switches a second for each of {idle.CONTROLLERS} idle controllers:"
    report.add_table(caption, tables.idle(cells))


def _scale(report: Report, selection: Selection, link: Link, profile: int | None) -> None:
    results = scale.measure_scale(selection.scale, link)
    _show_profiles(results, "for each", profile)
    report.add_samples("scale", results)
    caption = (
        "Guest kernel instructions and kernel memory, among few and among many. Growth is the\n"
        f"second over the first: 1.00 is linear, and the target is {plan.GROWTH_GOAL:.2f} at most:"
    )
    report.add_table(caption, tables.growth(results))
    report.add_table("KiB of kernel memory for each I/O queue:", tables.queue_memory(results))
    groups = [plot.group(step.name, cells, "kib") for step, cells in results.items()]
    report.panels.append(plot.Panel("Kernel memory for each, KiB (less is better)", groups))


def run(
    report: Report, selection: Selection, link: Link, repeats: int, profile: int | None
) -> None:
    qemu = buildroot.sandbox().capture("asking QEMU", ["qemu-system-x86_64", "--version"])
    report.document |= {
        "unit": "guest kernel instructions per I/O",
        "kernel": kernels.prepare("fast").release,
        "qemu": qemu.splitlines()[0],
        "setup": SETUP.format(link=link.description),
        "rows": {},
    }
    if selection.rows:
        _rows(report, selection, link, repeats, profile)
        report.save()
    if selection.mixes:
        _isolation(report, selection)
        report.save()
    if selection.layouts:
        _layouts(report, selection, link, repeats)
        report.save()
    if selection.gathering:
        _gathering(report, link, repeats)
        report.save()
    if selection.idle:
        _idle(report, selection)
        report.save()
    if selection.scale:
        _scale(report, selection, link, profile)
        report.save()
