# SPDX-License-Identifier: GPL-2.0
"""What many controllers, namespaces and queues cost to connect and to keep.

The target is outside the guest. Each driver has a fresh guest and deletes nothing in it, so no
figure is flattered by memory that something else is still giving back.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from testbed.report import Failure, say

from . import disks, measure, plan, rig
from .cells import Cell, Cells, Sample

CPUS = 4
# The controllers with which the queues are weighed, once with one I/O queue and once with CPUS.
QUEUE_CONTROLLERS = 8
PAGE_KIB = 4


@dataclass(frozen=True)
class Step:
    kind: str
    count: int

    @property
    def name(self) -> str:
        return f"{self.count}-{self.kind}s"


CONTROLLERS = (Step("controller", 10), Step("controller", 100))
NAMESPACES = (Step("namespace", 100), Step("namespace", 1000))
QUEUES = Step("queue", QUEUE_CONTROLLERS * (CPUS - 1))

Scale = dict[Step, Cells]

# Partition scans follow the disks. They are over when the guest hardly switches tasks any more.
SETTLE = """
switches() { while read -r name now _; do [ $name != ctxt ] || break; done < /proc/stat; }
switches; quiet=0
while ((quiet < 3)); do
    before=$now; pause 0.1; switches; quiet=$((now - before < 8 ? quiet + 1 : 0))
done
"""
MEMORY = """
echo 2 > /proc/sys/vm/drop_caches
pause 0.3
for file in /sys/kernel/slab/*/shrink; do echo 1 > $file; done
echo "$(</proc/meminfo)" "$(</proc/zoneinfo)"
"""


def kernel_kib(memory: str) -> int:
    """All that is neither free nor a page of a file or a process, from meminfo and zoneinfo."""
    kib = {name: int(size) for name, size in re.findall(r"^(\w+): +(\d+) kB", memory, re.MULTILINE)}
    free_on_cpus = sum(map(int, re.findall(r"^ +count: +(\d+)", memory, re.MULTILINE)))
    others = sum(kib[name] for name in ("MemFree", "Active", "Inactive", "Unevictable"))
    return kib["MemTotal"] - others - free_on_cpus * PAGE_KIB


def _nqn(name: object) -> str:
    return f"{rig.NQN}-{name}"


class _Host:
    """A guest that gains controllers."""

    def __init__(self, guest: rig.Guest, port: int) -> None:
        self._guest = guest
        self._portal = disks.Portal("tcp", rig.HOST_ADDRESS, port)
        self._symbols = measure.Symbols.of(guest)
        self._controllers = 0
        self._single = 0

    def memory(self) -> int:
        return kernel_kib(self._guest.run(MEMORY))

    def counts(self) -> measure.Counts:
        return measure.Counts(self._guest.counts())

    def sample(self, counts: measure.Counts, kib: int, units: int) -> Sample:
        figures = {"instructions": counts.instructions() / units, "kib": kib / units}
        return Sample(figures, counts.functions(self._symbols, units))

    def connect(self, nqns: Sequence[str], namespaces: int, queues: int = 1) -> measure.Counts:
        """Return the cost until every disk is there and has been scanned."""
        script = [self._portal.request(nqn, [f"nr_io_queues={queues}"]) for nqn in nqns]
        numbers = range(self._controllers, self._controllers + len(nqns))
        script += [f"await test -b /dev/nvme{number}n{namespaces}" for number in numbers]
        self._controllers += len(nqns)
        # As a file, since a shell reads a pipe a byte at a time.
        self._guest.write("connect", "\n".join([*script, SETTLE]))
        before = self.counts()
        self._guest.run(". ./connect")
        cost = self.counts() - before
        found = int(self._guest.run(f"set -- /dev/nvme{numbers[-1]}n*; echo $#"))
        if found != namespaces:
            raise Failure(f"{nqns[-1]} has {found} disks instead of {namespaces}")
        return cost

    def connect_singles(self, count: int, queues: int = 1) -> measure.Counts:
        """Connect to `count` further subsystems of one namespace."""
        first, self._single = self._single, self._single + count
        return self.connect([_nqn(number) for number in range(first, self._single)], 1, queues)

    def queue_count(self) -> int:
        return sum(map(int, self._guest.run("cat /sys/class/nvme/*/queue_count").split()))


def _queue(host: _Host) -> Sample:
    weights = [(host.memory(), host.queue_count())]
    for queues in (1, CPUS):
        host.connect_singles(QUEUE_CONTROLLERS, queues)
        weights.append((host.memory(), host.queue_count()))
    kib, queues = (first - 2 * second + third for first, second, third in zip(*weights, strict=True))
    return Sample({"kib": kib / queues})


def _measure(who: plan.Contender, port: int, results: Scale) -> None:
    def record(step: Step, sample: Sample) -> None:
        results[step][who] = Cell(who, [sample])
        say(f"{step.name}, {who.name}: {sample.figures['kib']:,.0f} KiB each")

    with rig.counted_guest(who == plan.RUST, CPUS) as guest:
        disks.load(guest, who.modules)
        host = _Host(guest, port)
        # The first of anything pays for caches and threads that the others share.
        host.connect_singles(1, CPUS)
        record(QUEUES, _queue(host))
        # Emulated CPUs take turns, and one would spin through its turn waiting for another.
        guest.run("for cpu in /sys/devices/system/cpu/cpu[1-9]; do echo 0 > $cpu/online; done")
        # What it costs to find that nothing is going on.
        before = host.counts()
        guest.run(SETTLE)
        waiting = host.counts() - before

        few, many = CONTROLLERS
        empty = host.memory()
        cost = host.connect_singles(few.count) - waiting
        record(few, host.sample(cost, host.memory() - empty, few.count))
        cost += host.connect_singles(many.count - few.count) - waiting
        record(many, host.sample(cost, host.memory() - empty, many.count))

        for step in NAMESPACES:
            empty = host.memory()
            cost = host.connect([_nqn(step.name)], step.count) - waiting
            record(step, host.sample(cost, host.memory() - empty, step.count))


def measure_scale(contenders: Sequence[plan.Contender]) -> Scale:
    results: Scale = {step: {} for step in (*CONTROLLERS, *NAMESPACES, QUEUES)}
    arguments = []
    for number in range(1 + 2 * QUEUE_CONTROLLERS + CONTROLLERS[-1].count):
        arguments += ["--nqn", _nqn(number), "--memory", "1M"]
    for step in NAMESPACES:
        arguments += ["--nqn", _nqn(step.name), "--memory", f"{step.count}x1M"]
    for who in contenders:
        with rig.target(arguments) as port:
            _measure(who, port, results)
    return results
