# SPDX-License-Identifier: GPL-2.0
"""Several CPUs and a network device with several queues: how much work crosses between CPUs."""

import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from testbed import target
from testbed.report import Failure, say

from . import disks, jobs, link, measure, plan, rig
from .cells import Cell, Cells, Sample

Layouts = dict[plan.Layout, Cells]

DEPTH = 8
IOS_PER_JOB = 1024
PORTAL = disks.Portal("tcp", target.HOST_ADDRESS, link.PORT)
TRACING = "/sys/kernel/tracing"
EVENTS = ("sched:sched_waking", "block:block_rq_issue", "block:block_rq_complete")
RFS = """
echo {entries} > /proc/sys/net/core/rps_sock_flow_entries
for file in /sys/class/net/eth0/queues/rx-*/rps_flow_cnt; do echo {entries} > $file; done
"""
RFS_ENTRIES = 4096

WAKING = re.compile(r"\[(\d+)\] .* sched_waking: .* target_cpu=(\d+)")
REQUEST = re.compile(r"\[(\d+)\] .* block_rq_(issue|complete): .* (\d+) \+ \d+ ")


def crossings(trace: str) -> Counter[str]:
    """The wake-ups of a task on another CPU, and the requests that end where they did not start."""
    counts = Counter(remote_wake_ups=0, remote_completions=0)
    issued_on = {}
    for line in trace.splitlines():
        if waking := WAKING.search(line):
            counts["remote_wake_ups"] += int(waking[1]) != int(waking[2])
        elif request := REQUEST.search(line):
            cpu, event, sector = request.groups()
            if event == "issue":
                issued_on[sector] = cpu
            elif sector in issued_on:
                counts["ios"] += 1
                counts["remote_completions"] += issued_on.pop(sector) != cpu
    return counts


def ipis(interrupts: str) -> int:
    """The rescheduling and function call interrupts in /proc/interrupts."""
    lines = re.findall(r"^ *(?:RES|CAL):([ \d]+)", interrupts, re.MULTILINE)
    return sum(int(count) for line in lines for count in line.split())


def _fio(node: str, ios: int) -> str:
    """A job on each CPU, in a part of the disk of its own so that a sector names a request."""
    part = rig.NAMESPACE_MIB // plan.LAYOUT_CPUS
    command = [*jobs.command(node), "--thread", "--gtod_reduce=1", "--name=job", "--rw=randread"]
    command += ["--bs=4k", f"--iodepth={DEPTH}", f"--number_ios={ios}", "--group_reporting"]
    command += [f"--size={part}m", f"--offset_increment={part}m", f"--numjobs={plan.LAYOUT_CPUS}"]
    command += [f"--cpus_allowed=0-{plan.LAYOUT_CPUS - 1}", "--cpus_allowed_policy=split"]
    return shlex.join(command)


def _cost(guest: rig.Guest, node: str, ios: int) -> Counter[str]:
    def counts() -> Counter[str]:
        instructions = measure.Counts(guest.counts()).instructions()
        interrupts = guest.run('echo "$(</proc/interrupts)"')
        return Counter(instructions=instructions, ipis=ipis(interrupts))

    before = counts()
    (job,) = jobs.parse(guest.run(_fio(node, ios)))
    cost = counts()
    cost.subtract(before)
    cost["ios"] = jobs.ios(job)
    return cost


def _sample(guest: rig.Guest, node: str) -> Sample:
    """Tracing costs instructions, so it has a run of its own."""
    guest.run(f"echo {' '.join(EVENTS)} > {TRACING}/set_event; : > {TRACING}/trace")
    jobs.parse(guest.run(_fio(node, IOS_PER_JOB // 2)))
    traced = crossings(guest.run(f": > {TRACING}/set_event; cat {TRACING}/trace"))
    if not traced["ios"]:
        raise Failure("the trace has no request")
    short, cost = (_cost(guest, node, ios) for ios in (DEPTH, IOS_PER_JOB))
    cost.subtract(short)
    figures = {name: each[name] / each["ios"] for each in (traced, cost) for name in each}
    return Sample({name: figure for name, figure in figures.items() if name != "ios"})


def _take_turn(guest: rig.Guest, who: plan.Contender, cells: Mapping[plan.Layout, Cell]) -> None:
    with disks.loaded(guest, who.modules):
        for layout, cell in cells.items():
            guest.run(RFS.format(entries=RFS_ENTRIES * layout.rfs))
            with disks.connected(guest, who, PORTAL, layout.connect_options) as node:
                cell.samples.append(_sample(guest, node))
            figures = (f"{value:,.2f} {name}" for name, value in cell.samples[-1].figures.items())
            say(f"{layout.name}, {who.name}: {', '.join(figures)}")


def measure_layouts(
    entrants: Mapping[plan.Layout, Sequence[plan.Contender]], over: link.Link, repeats: int
) -> Layouts:
    results = {layout: {who: Cell(who) for who in field} for layout, field in entrants.items()}
    rust = any(plan.RUST in field for field in entrants.values())
    served = link.target_command(link.PORT, ["--nqn", rig.NQN, "--memory", f"{rig.NAMESPACE_MIB}M"])
    for queues in dict.fromkeys(layout.device_queues for layout in results):
        alike = [layout for layout in results if layout.device_queues == queues]
        device = replace(over, queues=queues)
        with rig.counted_guest(rust, device, [served], plan.LAYOUT_CPUS) as guest:
            guest.run(f"echo 4096 > {TRACING}/buffer_size_kb")
            for _ in range(repeats):
                for who in plan.CONTENDERS:
                    if cells := {x: results[x][who] for x in alike if who in results[x]}:
                        _take_turn(guest, who, cells)
    return results
