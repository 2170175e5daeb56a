# SPDX-License-Identifier: GPL-2.0
"""How long commands that are submitted one by one wait to share a packet."""

import re
import shlex
import statistics

from testbed.report import Failure

from . import disks, jobs, link, plan, rig
from .cells import Cell, Cells, Sample
from .steering import PORTAL, TRACING

ROW = next(row for row in plan.ROWS if row.name == "read-4k-d32")
# Its commands wait too, whenever replies interrupt their submitter.
WITHOUT = plan.Contender("rust-no-gathering", "rust", ("nvme_core", "nvmeof gather_us=0"))
IOS = 8192
EVENTS = ("nvmeof:nvmeof_submit", "tcp:tcp_sendmsg_locked")
EVENT = re.compile(r" (\d+)\.(\d{6}): (nvmeof_submit|tcp_sendmsg_locked): (?:\w+ queue=(\d+))?")


def waits(trace: str) -> list[int]:
    """For each I/O command, the microseconds until TCP was next given anything to send."""
    unsent: list[int] = []
    found: list[int] = []
    for seconds, fraction, event, queue in EVENT.findall(trace):
        time = int(seconds + fraction)
        if event != "nvmeof_submit":
            found += (time - submitted for submitted in unsent)
            unsent.clear()
        elif queue != "0":
            unsent.append(time)
    return found


def _sample(guest: rig.Guest, node: str) -> Sample:
    work = ["--name=job", f"--rw={ROW.pattern}", f"--number_ios={IOS}", "--gtod_reduce=1"]
    guest.run(f"echo {' '.join(EVENTS)} > {TRACING}/set_event; : > {TRACING}/trace")
    jobs.parse(guest.run(shlex.join([*jobs.command(node), *work, *jobs.batches(ROW, ROW.depth)])))
    found = waits(guest.run(f": > {TRACING}/set_event; cat {TRACING}/trace"))
    if len(found) < IOS:
        raise Failure(f"the trace has only {len(found)} of {IOS} commands")
    percentiles = statistics.quantiles(found, n=100, method="inclusive")
    return Sample({"p50_us": percentiles[49], "p99_us": percentiles[98], "max_us": max(found)})


def measure(over: link.Link, repeats: int) -> Cells:
    served = link.target_command(link.PORT, ["--nqn", rig.NQN, "--memory", f"{rig.NAMESPACE_MIB}M"])
    cells = {}
    with rig.counted_guest(True, over, [served]) as guest:
        guest.run(f"echo 8192 > {TRACING}/buffer_size_kb")
        for contender in (plan.RUST, WITHOUT):
            with (
                disks.loaded(guest, contender.modules),
                disks.connected(guest, contender, PORTAL) as node,
            ):
                cells[contender] = Cell(contender, [_sample(guest, node) for _ in range(repeats)])
    return cells
