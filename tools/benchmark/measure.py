# SPDX-License-Identifier: GPL-2.0
"""One sample: the cost of 2N I/Os less that of N, which cancels starting and stopping fio."""

import bisect
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from testbed.report import Failure

from . import rig
from .plan import Contender, Row

# The guest's clock runs far behind the target's, which must not think the host dead.
KEEP_ALIVE_SECONDS = 3600
NOT_KERNEL = {"user": "user_instructions", "repeats": "string_repeats"}

STATISTICS = """
read -r sent < /sys/class/net/eth0/statistics/tx_packets
read -r received < /sys/class/net/eth0/statistics/rx_packets
echo packets_sent $sent; echo packets_received $received
while read -r name count _; do
    case $name in ctxt) echo context_switches $count;; intr) echo interrupts $count;; esac
done < /proc/stat
"""


@dataclass(frozen=True)
class Sample:
    """All per I/O. `functions` adds up to `figures["instructions"]`."""

    figures: dict[str, float]
    functions: dict[str, float]


class Symbols:
    """The kernel's functions and those of its modules, from /proc/kallsyms."""

    def __init__(self, kallsyms: str) -> None:
        lines = (line.split() for line in kallsyms.splitlines())
        symbols = sorted(
            (int(at, 16), " ".join(name)) for at, kind, *name in lines if kind in "tTwW"
        )
        self._addresses = [address for address, _ in symbols]
        self._names = [name for _, name in symbols]

    def at(self, address: int) -> str:
        index = bisect.bisect_right(self._addresses, address)
        return self._names[index - 1] if index else "unknown"


@contextmanager
def disk(guest: rig.Guest, contender: Contender, port: int, digests: bool) -> Iterator[str]:
    """Load the contender and yield its disk's node."""
    for module in contender.modules:
        guest.run(f"modprobe {module}")
    is_nvme = contender.driver != "null_blk"
    if is_nvme:
        options = [*contender.connect_options, *(["--hdr-digest", "--data-digest"] * digests)]
        guest.run(
            f"nvme connect -t tcp -a {rig.HOST_ADDRESS} -s {port} -n {rig.NQN} "
            f"--keep-alive-tmo {KEEP_ALIVE_SECONDS} {' '.join(options)}"
        )
    node = "/dev/nvme0n1" if is_nvme else "/dev/nullb0"
    guest.run(f"until [ -b {node} ]; do sleep 0.05; done")
    if contender.driver != "rust":
        # Only because this guest has one CPU might they get a scheduler, and it would cost them.
        guest.run(
            "shopt -s nullglob; for file in /sys/block/{nvme,nullb}*/queue/scheduler; "
            "do echo none > $file; done"
        )
    yield node
    if is_nvme:
        guest.run(f"nvme disconnect -n {rig.NQN}")
    names = " ".join(module.split()[0] for module in reversed(contender.modules))
    guest.run(f"rmmod {names}")


def _fio(guest: rig.Guest, node: str, row: Row, options: str) -> int:
    """Return the number of I/Os done."""
    report = guest.run(
        f"fio --name=bench --filename={node} --size={rig.NAMESPACE_MIB}m --ioengine=io_uring "
        f"--direct=1 --bs={row.size} --iodepth={row.batch} --iodepth_batch_submit={row.batch} "
        f"--iodepth_batch_complete_min={row.batch} --iodepth_batch_complete_max={row.batch} "
        f"--thread --gtod_reduce=1 --disk_util=0 --eta=never --output-format=json {options}"
    )
    (job,) = json.loads(report[report.index("{") :])["jobs"]
    return int(job["read"]["total_ios"] + job["write"]["total_ios"])


def verify(guest: rig.Guest, node: str, row: Row) -> None:
    """A driver that moves the wrong data has no cost worth knowing."""
    size = max(row.ios // 8, row.batch) * row.size
    options = "--verify=crc32c --verify_fatal=1 --verify_state_save=0 --randrepeat=0"
    _fio(guest, node, row, f"--rw=randwrite --io_size={size} {options}")


def _statistics(guest: rig.Guest) -> Counter[str]:
    lines = guest.run(STATISTICS).splitlines()
    return Counter({name: int(count) for name, count in map(str.split, lines)})


def _run(guest: rig.Guest, node: str, row: Row, ios: int) -> tuple[Counter[str], Counter[str]]:
    statistics_before, counts_before = _statistics(guest), guest.counts()
    done = _fio(guest, node, row, f"--rw={row.pattern} --io_size={ios * row.size} --norandommap")
    counts, statistics = guest.counts(), _statistics(guest)
    if done != ios:
        raise Failure(f"fio did {done} I/Os instead of {ios}")
    return counts - counts_before, statistics - statistics_before


def warm_up(guest: rig.Guest, node: str, row: Row) -> None:
    """Fill the caches and open the TCP windows, which only the first run would pay for."""
    _run(guest, node, row, max(row.ios // 8, row.batch))


def sample(guest: rig.Guest, node: str, row: Row, symbols: Symbols) -> Sample:
    short_counts, short_statistics = _run(guest, node, row, row.ios)
    counts, statistics = _run(guest, node, row, 2 * row.ios)
    counts.subtract(short_counts)
    statistics.subtract(short_statistics)
    for account, name in NOT_KERNEL.items():
        statistics[name] = counts.pop(account, 0)
    statistics["instructions"] = counts.total()
    functions: Counter[str] = Counter()
    for address, count in counts.items():
        functions[symbols.at(int(address, 16))] += count
    return Sample(
        {name: count / row.ios for name, count in statistics.items()},
        {name: count / row.ios for name, count in functions.items() if count},
    )
