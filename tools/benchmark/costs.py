# SPDX-License-Identifier: GPL-2.0
"""The cost of an I/O: the contenders take turns at every row, all in one guest."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from testbed import target
from testbed.report import Failure, say

from . import cells, disks, link, measure, plan, rig
from .cells import Cell, Results

RXE_ADDRESS = "192.0.2.1"
ADD_RXE = f"""
modprobe -a rdma_rxe rdma_ucm
ip link add wire up mtu 9000 type dummy
ip address add {RXE_ADDRESS}/24 dev wire
rdma link add rxe0 type rxe netdev wire
"""

# In some runs the target in the guest would otherwise shrink and grow its heap for each batch.
STEADY_HEAP = "MALLOC_TOP_PAD_=16777216 MALLOC_TRIM_THRESHOLD_=1073741824"

# The bytes 0 to 31. It protects nothing: the target serves an empty namespace on loopback.
TLS_KEY = "NVMeTLSkey-1:01:AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh+KfiaR:"
# tlshd looks its peer's name up, and is ready once it has joined a generic netlink group.
START_TLS = f"""
modprobe -a tls nvme_keyring
echo {target.HOST_ADDRESS} target >> /etc/hosts
nvme check-tls-key -d {TLS_KEY} -n {disks.HOST_NQN} -c {rig.NQN} -I 1 -i
tlshd -s &> tlshd.log &
await grep -Eq "^[^ ]+ +16 +[0-9]+ +0*[1-9a-f]" /proc/net/netlink
"""
# Of the host's time. The guest has dealt with a reply, and sleeps, before the next comes.
TRICKLE = "3ms"
# On a quiet host a batch's replies come in a fraction of this.
BUSY_HOST_MICROSECONDS = 4000


def _behaviour(row: plan.Row) -> tuple[str, ...]:
    """The options of the target that serves `row`.

    A native target is so much faster than the guest that the size of a batch of replies would be
    an accident of the host's load, so it answers once a batch of commands has come. Commands that
    are submitted singly it answers as they come, together if they come together.
    """
    # Only a partition scan sends less than a batch.
    gather = ("--gather", str(row.batch), "--gather-timeout", "250ms") * (row.batch > 1)
    return (*gather, *("--tls-key", TLS_KEY) * row.tls, *("--trickle", TRICKLE) * row.trickles)


class Targets:
    """A target for each kind of row."""

    def __init__(self, rows: Sequence[plan.Row]) -> None:
        self._has_tls = any(row.tls for row in rows)
        self._portals: dict[tuple[str, tuple[str, ...]], disks.Portal] = {}
        # Those for TCP, which run outside the guest.
        self.commands: list[list[str]] = []
        self._in_guest: list[str] = []
        kinds = dict.fromkeys((row.transport, _behaviour(row)) for row in rows)
        for port, (transport, behaviour) in enumerate(kinds, link.PORT):
            arguments = ["--nqn", rig.NQN, "--memory", f"{rig.NAMESPACE_MIB}M", *behaviour]
            address = RXE_ADDRESS if transport == "rdma" else target.HOST_ADDRESS
            self._portals[transport, behaviour] = disks.Portal(transport, address, port)
            if transport == "rdma":
                self._in_guest.append(
                    f"{STEADY_HEAP} nvmeof-target {' '.join(arguments)} "
                    f"--listen rdma://{address}:{port} &> target-{port} &\n"
                    f"await grep -qs 'listening on' target-{port}"
                )
            else:
                self.commands.append(link.target_command(port, arguments))

    def prepare(self, guest: rig.Guest) -> None:
        if self._in_guest:
            guest.run(ADD_RXE)
        for script in self._in_guest:
            guest.run(script)
        if self._has_tls:
            guest.run(START_TLS)

    def portal(self, row: plan.Row) -> disks.Portal:
        return self._portals[row.transport, _behaviour(row)]


class Bench:
    def __init__(self, guest: rig.Guest, targets: Targets, results: Results) -> None:
        self._guest = guest
        self._targets = targets
        self._results = results
        self._symbols: measure.Symbols | None = None

    @contextmanager
    def _disk(self, who: plan.Contender, row: plan.Row) -> Iterator[str]:
        if who == plan.FLOOR:
            yield disks.null_disk(self._guest, who)
            return
        portal = self._targets.portal(row)
        with disks.connected(self._guest, who, portal, row.connect_options) as node:
            if row.queues and int(self._guest.run("cat /sys/class/nvme/nvme0/queue_count")) < 3:
                raise Failure(f"{who.name} did not make the queues of {row.name}")
            if row.file_system:
                with disks.mounted(self._guest, node) as file:
                    yield file
            else:
                yield node

    def take_turn(self, who: plan.Contender, rows: Sequence[plan.Row], profile: bool) -> None:
        """Add one sample of `who` to each row."""
        by_disk: dict[object, list[plan.Row]] = {}
        for row in rows:
            disk = who == plan.FLOOR or (self._targets.portal(row), row.connect_options)
            by_disk.setdefault((disk, row.file_system), []).append(row)
        transport = "rdma" if any(row.transport == "rdma" for row in rows) else "tcp"
        with disks.loaded(self._guest, who.modules_for(transport)):
            # Reading them is slow, and all but a driver's own stay where they are.
            if profile or not self._symbols:
                self._symbols = measure.Symbols.of(self._guest)
            for alike in by_disk.values():
                verify = who != plan.FLOOR and not self._results[alike[0]][who].samples
                with self._disk(who, alike[0]) as node:
                    counts = measure.count(self._guest, node, alike, verify)
                for row, counted in zip(alike, counts, strict=True):
                    samples = self._results[row][who].samples
                    samples.append(counted.sample(row, self._symbols, profile))
                    cost = samples[-1].figures["instructions"]
                    say(f"sample {len(samples)}: {row.name}, {who.name}: {cost:,.0f}")


def host_was_busy(results: Results) -> bool:
    """Whether a guest waited so long for small I/O that its timers add to the count."""
    return any(
        cell.median("waiting_us") * row.batch > BUSY_HOST_MICROSECONDS
        for row, row_cells in results.items()
        for cell in row_cells.values()
        if row.depth == 1 and not row.file_system and row.size <= 4 * plan.KIB
    )


def measure_rows(
    entrants: Mapping[plan.Row, list[plan.Contender]],
    over: link.Link,
    repeats: int,
    profile_all: bool,
) -> Results:
    """The first sample of each has a profile, and the others too if `profile_all`."""
    results = {row: {who: Cell(who) for who in field} for row, field in entrants.items()}
    rust, targets = any(plan.RUST in field for field in entrants.values()), Targets(list(results))
    with rig.counted_guest(rust, over, targets.commands) as guest:
        targets.prepare(guest)
        bench = Bench(guest, targets, results)
        for repeat in range(repeats):
            for who in plan.CONTENDERS:
                entered = (row for row in results if who in results[row])
                if rows := [row for row in entered if cells.is_worth_repeating(results[row], who)]:
                    bench.take_turn(who, rows, profile_all or repeat == 0)
    return results
