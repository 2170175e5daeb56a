# SPDX-License-Identifier: GPL-2.0
"""Count the guest kernel's instructions per I/O in the Rust and the C driver, in one run.

These are instructions under emulation, not cycles or IOPS: see Documentation/performance.md.
"""

import argparse
import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from testbed import buildroot, cache, kernel, products
from testbed.report import Failure, say

from . import measure, plan, rig, tables

SETUP = (
    "1 CPU under TCG with -icount shift=0; virtio-net, user-mode networking, MTU 1500; "
    "replies gathered by batch"
)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return int(text)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/bench", description=__doc__)
    rows, contenders = ([item.name for item in items] for items in (plan.ROWS, plan.CONTENDERS))
    add = parser.add_argument
    add(
        "--rows",
        nargs="+",
        choices=[*rows, "all"],
        default=plan.QUICK_ROWS,
        metavar="ROW",
        help=f"all, or some of: {' '.join(rows)} ({' '.join(plan.QUICK_ROWS)})",
    )
    add(
        "--contenders",
        nargs="+",
        choices=contenders,
        default=contenders,
        metavar="NAME",
        help=f"some of: {' '.join(contenders)} (all of them)",
    )
    add("--repeats", type=_positive, default=5, metavar="N", help="samples of each figure (5)")
    add("--profile", type=_positive, metavar="N", help="show the N costliest kernel functions")
    add(
        "--json",
        type=Path,
        default=cache.OUTPUT / "bench.json",
        metavar="FILE",
        help="where to write all samples and profiles (build/bench.json)",
    )
    return parser.parse_args()


def _take_turn(
    guest: rig.Guest, ports: Mapping[int, int], contender: plan.Contender, results: tables.Results
) -> None:
    """Add one sample of `contender` to each row. `ports` has a target for each batch size."""
    for batch, digests in sorted({(row.batch, row.digests) for row in results}):
        with measure.disk(guest, contender, ports[batch], digests) as node:
            symbols = measure.Symbols(guest.run("cat /proc/kallsyms"))
            for row in (row for row in results if (row.batch, row.digests) == (batch, digests)):
                samples = results[row][contender].samples
                if not samples and contender != plan.FLOOR:
                    measure.verify(guest, node, row)
                measure.warm_up(guest, node, row)
                samples.append(measure.sample(guest, node, row, symbols))
                cost = samples[-1].figures["instructions"]
                say(f"sample {len(samples)}: {row.name}, {contender.name}: {cost:,.0f}")


def _measure(
    rows: Sequence[plan.Row], contenders: Sequence[plan.Contender], repeats: int
) -> tables.Results:
    results = {row: {who: tables.Cell(who) for who in contenders} for row in rows}
    driver = "rust" if plan.RUST in contenders else "c"
    # Built now, where the time that it takes is not mistaken for a stuck guest.
    fast = kernel.prepare("fast")
    if driver == "rust":
        products.module(fast)
    with ExitStack() as stack:
        batches = {row.batch for row in rows}
        ports = {batch: stack.enter_context(rig.target(batch)) for batch in batches}
        guest = stack.enter_context(rig.guest(driver))
        for _ in range(repeats):
            for contender in contenders:
                _take_turn(guest, ports, contender, results)
    return results


def _demangled(text: str) -> str:
    with cache.scratch() as directory:
        (directory / "text").write_text(text)
        sandbox = buildroot.sandbox().with_binds({"/names": directory})
        return sandbox.capture("demangling", ["sh", "-c", "llvm-cxxfilt < /names/text"])


def main() -> int:
    arguments = _parse()
    cache.directory(arguments.json.parent)
    if arguments.json.is_dir():
        raise Failure(f"{arguments.json} is a directory")
    rows = [row for row in plan.ROWS if {row.name, "all"} & set(arguments.rows)]
    contenders = [who for who in plan.CONTENDERS if who.name in arguments.contenders]
    results = _measure(rows, contenders, arguments.repeats)

    if arguments.profile:
        for row, cells in results.items():
            for contender, cell in cells.items():
                print(f"{row.name}, {contender.name}: instructions per I/O by function")
                print(_demangled(tables.profile(cell, arguments.profile)))
    print(f"Per I/O:\n{tables.details(results)}\n")
    print(f"Guest kernel instructions per I/O, median of {arguments.repeats} ± furthest sample:")
    print(tables.headline(results))

    qemu = buildroot.sandbox().capture("asking QEMU", ["qemu-system-x86_64", "--version"])
    document = {
        "unit": "guest kernel instructions per I/O",
        "kernel": kernel.prepare("fast").release,
        "qemu": qemu.splitlines()[0],
        "setup": SETUP,
        "rows": tables.as_json(results),
    }
    arguments.json.write_text(json.dumps(document, indent=1) + "\n")
    say(f"wrote {arguments.json}")
    return 0
