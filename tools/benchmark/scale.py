# SPDX-License-Identifier: GPL-2.0
"""What many controllers, namespaces and queues cost to connect and to keep.

The target is outside the guest. Each driver has a fresh guest and deletes nothing in it, so no
figure is flattered by memory that something else is still giving back.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from testbed import target
from testbed.report import Failure, say

from . import disks, link, measure, plan, rig
from .cells import Cell, Cells, Sample

# With one I/O queue, each of the C driver's disks would get a scheduler and its memory.
TWO_QUEUES = ("nr_write_queues=1",)
THREE_QUEUES = (*TWO_QUEUES, "nr_poll_queues=1")
# The controllers that get the third queue, so that it can be weighed.
WIDE_CONTROLLERS = 30
PAGE_KIB = 4


@dataclass(frozen=True)
class Step:
    kind: str
    count: int

    @property
    def name(self) -> str:
        return f"{self.count}-{self.kind}s" if self.count > 1 else self.kind


CONTROLLERS = (Step("controller", 10), Step("controller", 100))
NAMESPACES = (Step("namespace", 100), Step("namespace", 1000))
QUEUES = Step("queue", 1)

Scale = dict[Step, Cells]

# Partition scans follow the disks. They are over when the guest reads no more blocks.
SETTLE = """
blocks() { [[ $(</proc/vmstat) =~ pgpgin.([0-9]+) ]]; now=${BASH_REMATCH[1]}; }
blocks; quiet=0
while ((quiet < 3)); do
    before=$now; pause 0.1; blocks; quiet=$((now == before ? quiet + 1 : 0))
done
"""
QUEUE_COUNTS = "for file in /sys/class/nvme/*/queue_count; do read n < $file; echo $n; done"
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

    def __init__(self, guest: rig.Guest) -> None:
        self._guest = guest
        self._portal = disks.Portal("tcp", target.HOST_ADDRESS, link.PORT)
        self._symbols = measure.Symbols.of(guest)
        self._controllers = 0
        self._singles = 0
        self._kib = self._queues = 0

    def growth(self) -> tuple[int, int]:
        """The KiB and the queues gained since the last call."""
        kib, queues = self._kib, self._queues
        self._queues = sum(map(int, self._guest.run(QUEUE_COUNTS).split()))
        self._kib = kernel_kib(self._guest.run(MEMORY))
        return self._kib - kib, self._queues - queues

    def counts(self) -> measure.Counts:
        return measure.Counts(self._guest.counts())

    def sample(self, counts: measure.Counts, kib: int, units: int) -> Sample:
        figures = {"instructions": counts.instructions() / units, "kib": kib / units}
        return Sample(figures, counts.functions(self._symbols, units))

    def connect(
        self, nqns: Sequence[str], namespaces: int, options: Sequence[str]
    ) -> measure.Counts:
        """Return the cost until every disk is there and has been scanned."""
        script = [self._portal.request(nqn, options) for nqn in nqns]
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

    def connect_singles(self, count: int, options: Sequence[str] = TWO_QUEUES) -> measure.Counts:
        """Connect to `count` further subsystems of one namespace."""
        first, self._singles = self._singles, self._singles + count
        return self.connect([_nqn(number) for number in range(first, self._singles)], 1, options)


def _measure(who: plan.Contender, over: link.Link, served: Sequence[str], results: Scale) -> None:
    def record(step: Step, sample: Sample) -> None:
        results[step][who] = Cell(who, [sample])
        figures = ", ".join(f"{value:,.0f} {name}" for name, value in sample.figures.items())
        say(f"{step.name}, {who.name}: {figures} each")

    with rig.counted_guest(who == plan.RUST, over, [served]) as guest:
        disks.load(guest, who.modules)
        host = _Host(guest)
        # The first of anything pays for caches and threads that the others share.
        host.connect_singles(1, THREE_QUEUES)
        # What it costs to find that nothing is going on.
        before = host.counts()
        guest.run(SETTLE)
        waiting = host.counts() - before

        few, many = CONTROLLERS
        host.growth()
        cost = host.connect_singles(few.count) - waiting
        kib, _ = host.growth()
        record(few, host.sample(cost, kib, few.count))

        rest = many.count - few.count
        cost += host.connect_singles(rest) - waiting
        rest_kib, rest_queues = host.growth()
        record(many, host.sample(cost, kib + rest_kib, many.count))

        host.connect_singles(WIDE_CONTROLLERS, THREE_QUEUES)
        wide_kib, wide_queues = host.growth()
        further_queues = wide_queues / WIDE_CONTROLLERS - rest_queues / rest
        if further_queues <= 0:
            raise Failure(f"{who.name} made no further queues")
        further_kib = wide_kib / WIDE_CONTROLLERS - rest_kib / rest
        record(QUEUES, Sample({"kib": further_kib / further_queues}))

        for step in NAMESPACES:
            cost = host.connect([_nqn(step.name)], step.count, TWO_QUEUES) - waiting
            record(step, host.sample(cost, host.growth()[0], step.count))


def measure_scale(contenders: Sequence[plan.Contender], over: link.Link) -> Scale:
    results: Scale = {step: {} for step in (*CONTROLLERS, *NAMESPACES, QUEUES)}
    arguments = []
    for number in range(1 + CONTROLLERS[-1].count + WIDE_CONTROLLERS):
        arguments += ["--nqn", _nqn(number), "--memory", "1M"]
    for step in NAMESPACES:
        arguments += ["--nqn", _nqn(step.name), "--memory", f"{step.count}x1M"]
    for who in contenders:
        _measure(who, over, link.target_command(link.PORT, arguments), results)
    return results
