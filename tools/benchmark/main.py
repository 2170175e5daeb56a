# SPDX-License-Identifier: GPL-2.0
"""Compare the Rust and the C driver in one run.

Without --traddr this counts the instructions of an emulated guest's kernel, which are not cycles
or IOPS. With it, this machine's own drivers are measured. See Documentation/performance.md.
"""

import argparse
from pathlib import Path

from testbed import cache

from . import emulated, hardware, link, plan, user_mode
from .output import Report
from .selection import select


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return int(text)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/bench", description=__doc__)
    contenders = [who.name for who in plan.CONTENDERS]
    add = parser.add_argument
    add(
        "--rows",
        nargs="+",
        choices=[*plan.GROUPS, *plan.GROUPS["all"]],
        metavar="ROW",
        help=f"groups, of {' '.join(plan.GROUPS)}, or rows: {' '.join(plan.GROUPS['all'])} (all)",
    )
    add(
        "--contenders",
        nargs="+",
        choices=contenders,
        metavar="NAME",
        help=f"some of: {' '.join(contenders)} (in each row, those that can matter)",
    )
    add("--repeats", type=_positive, metavar="N", help="samples of each figure (3)")
    add("--profile", type=_positive, metavar="N", help="show the N costliest kernel functions")
    add(
        "--link",
        choices=link.KINDS,
        help="between the guest and its target: a tap device with offloads, or user-mode "
        "networking without (tap, if one can be made)",
    )
    add(
        "--user-mode",
        action="store_true",
        help="measure CPU time in a User-Mode Linux kernel instead; by default "
        f"{user_mode.REPEATS} samples of {' '.join(user_mode.ROWS)}",
    )
    add(
        "--json",
        type=Path,
        default=cache.OUTPUT / "bench.json",
        metavar="FILE",
        help="where to write all samples and profiles; .md and .svg go beside it "
        "(build/bench.json)",
    )

    real = parser.add_argument_group("on real hardware, as root")
    add = real.add_argument
    options = [
        add("--traddr", metavar="ADDRESS", help="the target's address"),
        add("--nqn", help="its subsystem"),
        add("--trsvcid", type=_positive, metavar="PORT", help="its port (4420)"),
        add("--transport", choices=("tcp", "rdma"), help="(tcp)"),
        add("--nsid", type=_positive, metavar="N", help="the namespace, if there are several"),
        add(
            "--scratch",
            action="store_true",
            default=None,
            help="the namespace's data may be destroyed; without this nothing is written",
        ),
        add("--runtime", type=_positive, metavar="SECONDS", help="of each sample (10)"),
        add("--depth", type=_positive, metavar="N", help="I/Os in flight in a job (as in the row)"),
        add("--rate", type=_positive, metavar="IOPS", help="the most that a job does (no limit)"),
        add(
            "--cpus", type=hardware.cpu_list, metavar="LIST", help="a job on each, as in 0-3,8 (0)"
        ),
        add(
            "--connect-option",
            action="append",
            dest="connect_options",
            metavar="WORD",
            help="one more word for nvme connect, as in --connect-option=--host-iface=eth1",
        ),
    ]
    arguments = parser.parse_args()
    given = {each.dest: each for each in options if getattr(arguments, each.dest) is not None}
    if given and not (arguments.traddr and arguments.nqn):
        parser.error("a run on real hardware needs both --traddr and --nqn")
    if given and arguments.profile:
        parser.error("--profile works only under emulation")
    if given and arguments.link:
        parser.error("--link works only under emulation")
    if arguments.user_mode and (given or arguments.profile or arguments.link):
        parser.error("--user-mode does not go with --traddr, --profile or --link")
    arguments.rows = arguments.rows or (user_mode.ROWS if arguments.user_mode else ["all"])
    arguments.repeats = arguments.repeats or (user_mode.REPEATS if arguments.user_mode else 3)
    settings = {name: getattr(arguments, name) for name in given}
    arguments.hardware = hardware.Settings(**settings) if given else None
    return arguments


def main() -> int:
    arguments = _parse()
    selection = select(arguments.rows, arguments.contenders)
    if arguments.hardware:
        selection = hardware.narrow(selection, arguments.hardware, arguments.rows)
        hardware.run(Report(arguments.json), selection, arguments.repeats, arguments.hardware)
    elif arguments.user_mode:
        entrants = user_mode.narrow(selection, arguments.rows)
        user_mode.run(Report(arguments.json), entrants, arguments.repeats)
    else:
        over = link.choose(arguments.link)
        emulated.run(Report(arguments.json), selection, over, arguments.repeats, arguments.profile)
    return 0
