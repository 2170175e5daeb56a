# SPDX-License-Identifier: GPL-2.0
"""Counting instructions in a guest.

A row's sample is the cost of a long run less that of a short one, which cancels the cost of
starting, stopping and counting. One fio does all the runs on a disk, and waits for us at both ends
of each.
"""

import bisect
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from testbed.report import Failure

from . import jobs, plan, rig
from .cells import Sample

STATISTICS = """
read -r sent < /sys/class/net/eth0/statistics/tx_packets
read -r received < /sys/class/net/eth0/statistics/rx_packets
echo microseconds ${EPOCHREALTIME/./}
echo packets_sent $sent; echo packets_received $received
while read -r name count _; do
    case $name in ctxt) echo context_switches $count;; intr) echo interrupts $count;; esac
done < /proc/stat
"""
RENDEZVOUS = "echo waiting > /tmp/reached && read go < /tmp/resume"


class Symbols:
    """The kernel's functions and those of its modules, from /proc/kallsyms."""

    def __init__(self, kallsyms: str) -> None:
        lines = (line.split() for line in kallsyms.splitlines())
        symbols = sorted(
            (int(at, 16), " ".join(name)) for at, kind, *name in lines if kind in "tTwW"
        )
        self._addresses = [address for address, _ in symbols]
        self._names = [name for _, name in symbols]
        self._by_name = {name.split()[0]: address for address, name in symbols}

    @staticmethod
    def of(guest: rig.Guest) -> "Symbols":
        return Symbols(guest.run("cat /proc/kallsyms"))

    def at(self, address: int) -> str:
        index = bisect.bisect_right(self._addresses, address)
        return self._names[index - 1] if index else "unknown"

    def address(self, name: str) -> int:
        if name not in self._by_name:
            raise Failure(f"the guest's kernel has no function {name}")
        return self._by_name[name]


@dataclass(frozen=True)
class Counts:
    """The plugin's accounts, and the guest's own statistics."""

    accounts: Counter[str]
    statistics: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: "Counts") -> "Counts":
        return self - (Counts(Counter()) - other)

    def __sub__(self, other: "Counts") -> "Counts":
        accounts, statistics = self.accounts.copy(), self.statistics.copy()
        accounts.subtract(other.accounts)
        statistics.subtract(other.statistics)
        return Counts(accounts, statistics)

    def _blocks(self) -> Iterator[tuple[int, int]]:
        for name, count in self.accounts.items():
            if count and name not in ("user", "repeats") and not name.startswith("@"):
                yield int(name, 16), count

    def instructions(self) -> int:
        return sum(count for _, count in self._blocks())

    def calls(self, symbols: Symbols, function: str) -> int:
        return self.accounts[f"@{symbols.address(function):x}"]

    def functions(self, symbols: Symbols, units: int) -> dict[str, float]:
        functions: Counter[str] = Counter()
        for address, count in self._blocks():
            functions[symbols.at(address)] += count
        return {name: count / units for name, count in functions.items() if count}

    def sample(self, row: plan.Row, symbols: Symbols, profile: bool) -> Sample:
        figures = {
            "instructions": self.instructions(),
            "user_instructions": self.accounts["user"],
            "string_repeats": self.accounts["repeats"],
            "wake_ups": self.calls(symbols, "try_to_wake_up"),
            **self.statistics,
        }
        # An instruction takes a nanosecond of the guest's time.
        busy = figures["instructions"] + figures["user_instructions"] + figures["string_repeats"]
        figures["waiting_us"] = figures.pop("microseconds", 0) - busy // 1000
        if row.transport == "rdma":
            # The target is in user space. It reaches the first function only through the second,
            # and posts its receives with no system call.
            sends = self.calls(symbols, "rxe_post_send")
            sends -= self.calls(symbols, "ib_uverbs_post_send")
            receives = self.calls(symbols, "rxe_post_recv")
            figures |= {"send_posts": sends, "receive_posts": receives, "posts": sends + receives}
            # Its packets pass no network interface.
            figures = {name: count for name, count in figures.items() if "packets" not in name}
        per_io = {name: count / row.ios for name, count in figures.items()}
        return Sample(per_io, self.functions(symbols, row.ios) if profile else {})


def _short(row: plan.Row) -> int:
    return max(row.ios // 16, 2 * row.depth)


def _runs(row: plan.Row, verify: bool) -> Iterator[tuple[int, list[str]]]:
    """The I/Os and the options of each of the row's runs."""
    short = _short(row)
    if verify:
        # A driver that moves the wrong data has no cost worth knowing.
        checks = ["--verify=crc32c", "--verify_fatal=1", "--verify_state_save=0", "--randrepeat=0"]
        yield 2 * short, ["--rw=randwrite", f"--io_size={short * row.size}", *checks]
    counted = [f"--exec_prerun={RENDEZVOUS}", f"--exec_postrun={RENDEZVOUS}"]
    # The first fills the caches and opens the TCP windows.
    for ios, options in ((short, []), (short, counted), (short + row.ios, counted)):
        yield ios, [f"--rw={row.pattern}", f"--io_size={ios * row.size}", "--norandommap", *options]


def _next_stop(guest: rig.Guest, script: str) -> Counts | None:
    """Run `script`, which sets fio going, and count once fio waits again. None if it has ended."""
    printed = guest.run(f"{script}\nread -r state < reached; echo $state{STATISTICS}")
    state, *lines = printed.splitlines()
    if state != "waiting":
        return None
    statistics = Counter({name: int(count) for name, count in map(str.split, lines)})
    return Counts(guest.counts(), statistics)


def count(guest: rig.Guest, node: str, rows: Sequence[plan.Row], verify: bool) -> list[Counts]:
    """What `row.ios` I/Os cost, for each row."""
    command = [*jobs.command(node), f"--size={rig.NAMESPACE_MIB}m", "--gtod_reduce=1"]
    wanted = []
    for row in rows:
        for ios, options in _runs(row, verify):
            wanted.append(ios)
            command += [f"--name={row.name}", "--stonewall", *options]
            command += jobs.batches(row, row.depth)
    script = (
        "[ -p reached ] || mkfifo reached resume\n"
        f"{{ {shlex.join(command)} --output=report & echo $! > pid; "
        "wait $! || true; echo ended > reached; } &> errors &"
    )
    stops = []
    while stop := _next_stop(guest, script):
        stops.append(stop)
        # fio's first process wakes every 10 ms. A busy host would bill more of that to each I/O.
        script = f"kill -{'STOP' if len(stops) % 2 else 'CONT'} $(<pid); echo > resume"
    done = [jobs.ios(job) for job in jobs.parse(guest.run('echo "$(<errors)" "$(<report)"'))]
    if done != wanted or len(stops) != 4 * len(rows):
        raise Failure(f"fio did {done} I/Os instead of {wanted}, and stopped {len(stops)} times")
    runs = [end - start for start, end in zip(stops[::2], stops[1::2], strict=True)]
    return [long - short for short, long in zip(runs[::2], runs[1::2], strict=True)]
