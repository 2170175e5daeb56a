# SPDX-License-Identifier: GPL-2.0
"""The cost of an I/O: the contenders take turns at every row, all in one guest."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from testbed import buildroot, target
from testbed.report import Failure, say

from . import cells, disks, measure, plan, rig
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
# On a quiet host a batch's replies come in a fraction of this.
BUSY_HOST_MICROSECONDS = 4000


class Targets:
    """A target for each kind of row.

    Each answers once a batch of commands has come. A native target is so much faster than the
    guest that otherwise the size of a batch of replies would be an accident of the host's load.
    """

    def __init__(self, guest: rig.Guest, stack: ExitStack, rows: Sequence[plan.Row]) -> None:
        self._portals: dict[tuple[str, int, bool], disks.Portal] = {}
        if any(row.transport == "rdma" for row in rows):
            guest.run(ADD_RXE)
        if any(row.tls for row in rows):
            guest.run(START_TLS)
        for transport, batch, tls in dict.fromkeys(map(self._kind, rows)):
            arguments = ["--nqn", rig.NQN, "--memory", f"{rig.NAMESPACE_MIB}M"]
            # Only a partition scan sends less than a batch.
            arguments += ["--gather", str(batch), "--gather-timeout", "250ms"]
            arguments += ["--tls-key", TLS_KEY] * tls
            if transport == "rdma":
                portal = disks.Portal("rdma", RXE_ADDRESS, 4420 + batch)
                guest.run(
                    f"{STEADY_HEAP} nvmeof-target {' '.join(arguments)} "
                    f"--listen rdma://{portal.address}:{portal.port} &> target-{batch} &\n"
                    f"await grep -qs 'listening on' target-{batch}"
                )
            else:
                port = stack.enter_context(target.serve(buildroot.sandbox(), arguments))
                portal = disks.Portal("tcp", target.HOST_ADDRESS, port)
            self._portals[transport, batch, tls] = portal

    @staticmethod
    def _kind(row: plan.Row) -> tuple[str, int, bool]:
        return row.transport, row.batch, row.tls

    def portal(self, row: plan.Row) -> disks.Portal:
        return self._portals[self._kind(row)]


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
            yield node

    def take_turn(self, who: plan.Contender, rows: Sequence[plan.Row], profile: bool) -> None:
        """Add one sample of `who` to each row."""
        by_disk: dict[object, list[plan.Row]] = {}
        for row in rows:
            disk = who == plan.FLOOR or (self._targets.portal(row), row.connect_options)
            by_disk.setdefault(disk, []).append(row)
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
        if row.batch == 1 and row.size <= 4 * plan.KIB
    )


def measure_rows(
    entrants: Mapping[plan.Row, list[plan.Contender]], repeats: int, profile_all: bool
) -> Results:
    """The first sample of each has a profile, and the others too if `profile_all`."""
    results = {row: {who: Cell(who) for who in field} for row, field in entrants.items()}
    with ExitStack() as stack:
        rust = any(plan.RUST in field for field in entrants.values())
        guest = stack.enter_context(rig.counted_guest(rust))
        bench = Bench(guest, Targets(guest, stack, list(results)), results)
        for repeat in range(repeats):
            for who in plan.CONTENDERS:
                entered = (row for row in results if who in results[row])
                if rows := [row for row in entered if cells.is_worth_repeating(results[row], who)]:
                    bench.take_turn(who, rows, profile_all or repeat == 0)
    return results
