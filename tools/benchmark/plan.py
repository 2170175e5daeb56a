# SPDX-License-Identifier: GPL-2.0
"""What is measured, on which contenders, and what the Rust driver is meant to reach."""

from dataclasses import dataclass

KIB = 1024
MIB = 1024 * KIB

WRITE_QUEUES = "nr_write_queues={cpus}"
POLL_QUEUES = "nr_poll_queues={cpus}"


@dataclass(frozen=True)
class Goal:
    """The most that Rust may cost, as a share of C with its defaults and of C at its best."""

    default: float
    best: float


@dataclass(frozen=True)
class Row:
    """fio submits `batch` I/Os at a time, and waits for as many. Under emulation `ios` count."""

    name: str
    pattern: str
    size: int
    batch: int
    ios: int
    goal: Goal | None = None
    digests: bool = False
    tls: bool = False
    queues: str = ""
    transport: str = "tcp"
    # The batches in flight.
    batches: int = 1
    # Whether the target pauses after each reply.
    trickles: bool = False
    # Whether the I/Os are buffered writes to a file on ext4, and not direct ones to the disk.
    file_system: bool = False

    @property
    def depth(self) -> int:
        return self.batch * self.batches

    @property
    def writes(self) -> bool:
        return self.pattern != "randread"

    @property
    def connect_options(self) -> tuple[str, ...]:
        digests = ("hdr_digest", "data_digest") * self.digests
        return (*digests, *("tls",) * self.tls, *filter(None, [self.queues]))


BATCHED_READ = Goal(0.50, 0.75)
BATCHED_WRITE = Goal(0.60, 0.60)
SINGLE = Goal(0.70, 0.70)
LARGE_READ = Goal(0.85, 0.85)
LARGE_WRITE = Goal(0.50, 0.50)
PROTECTED = Goal(0.70, 0.85)
POLLED = Goal(0.90, 0.90)
ON_RXE = Goal(0.98, 0.98)
# The most posts to an RDMA queue pair, as a share of C's.
POSTS_GOAL = 0.25

ROWS = (
    Row("read-512-b32", "randread", 512, 32, 2048, BATCHED_READ),
    Row("read-4k-b32", "randread", 4 * KIB, 32, 2048, BATCHED_READ),
    Row("write-4k-b32", "randwrite", 4 * KIB, 32, 1024, BATCHED_WRITE),
    Row("read-4k-d32", "randread", 4 * KIB, 1, 2048, SINGLE, batches=32),
    Row("write-4k-d32", "randwrite", 4 * KIB, 1, 2048, SINGLE, batches=32),
    Row("mixed-4k-d32", "randrw", 4 * KIB, 1, 2048, batches=32),
    Row("read-4k-d32-trickle", "randread", 4 * KIB, 1, 512, batches=32, trickles=True),
    Row("read-512-b1", "randread", 512, 1, 512, SINGLE),
    Row("read-4k-b1", "randread", 4 * KIB, 1, 512, SINGLE),
    Row("write-4k-b1", "randwrite", 4 * KIB, 1, 512, SINGLE),
    Row("read-128k-b1", "randread", 128 * KIB, 1, 128, LARGE_READ),
    Row("read-1m-b1", "randread", MIB, 1, 32, LARGE_READ),
    Row("write-1m-b1", "randwrite", MIB, 1, 32, LARGE_WRITE),
    Row("ext4-write-4k-fsync", "write", 4 * KIB, 1, 1024, file_system=True),
    Row("read-4k-b32-digests", "randread", 4 * KIB, 32, 1024, PROTECTED, digests=True),
    Row("read-4k-b32-tls", "randread", 4 * KIB, 32, 1024, PROTECTED, tls=True),
    Row("read-4k-b32-poll", "randread", 4 * KIB, 32, 1024, POLLED, queues=POLL_QUEUES),
    Row("write-4k-b32-queues", "randwrite", 4 * KIB, 32, 1024, queues=WRITE_QUEUES),
    Row("rdma-read-4k-b32", "randread", 4 * KIB, 32, 512, ON_RXE, transport="rdma"),
    Row("rdma-write-4k-b32", "randwrite", 4 * KIB, 32, 512, ON_RXE, transport="rdma"),
)


@dataclass(frozen=True)
class Mix:
    """One 4 KiB I/O at a time beside two writers of 1 MiB, each job with its priority class."""

    name: str
    pattern: str
    priority: str = "best-effort"
    writers: tuple[str, str] = ("best-effort", "best-effort")


MIXES = (
    Mix("isolation-reader", "randread"),
    Mix("isolation-rt-reader", "randread", "realtime", ("best-effort", "idle")),
    Mix("isolation-rt-writer", "randwrite", "realtime", ("best-effort", "idle")),
)
# As shares of C's defaults: the most P99 of the small I/O, and the least that the writers move.
P99_GOAL = 0.20
THROUGHPUT_GOAL = 0.90


@dataclass(frozen=True)
class Layout:
    """A reader on each of `LAYOUT_CPUS`, and how their replies find them."""

    name: str
    device_queues: int
    rfs: bool = False
    connect_options: tuple[str, ...] = ()


LAYOUT_CPUS = 4
LAYOUTS = (
    Layout("cpus-nic-4", 4),
    Layout("cpus-nic-2", 2),
    Layout("cpus-nic-2-rfs", 2, rfs=True),
    Layout("cpus-nic-2-queues-2", 2, connect_options=("nr_io_queues=2",)),
)

GATHERING = "gathering"
IDLE = "idle"
SCALE = "scale"
# The most that one of ten times as many objects may cost, for growth to count as linear.
GROWTH_GOAL = 1.25

GROUPS = {
    "tcp": [row.name for row in ROWS if row.transport == "tcp"],
    "rdma": [row.name for row in ROWS if row.transport == "rdma"],
    "isolation": [mix.name for mix in MIXES],
    "cpus": [layout.name for layout in LAYOUTS],
    "all": [
        *(work.name for works in (ROWS, MIXES, LAYOUTS) for work in works),
        GATHERING,
        IDLE,
        SCALE,
    ],
}


@dataclass(frozen=True)
class Contender:
    """A way to get a disk. `modules` are modprobe's arguments, in loading order."""

    name: str
    driver: str
    modules: tuple[str, ...]
    connect_options: tuple[str, ...] = ()
    scheduler: str | None = None

    def modules_for(self, transport: str) -> tuple[str, ...]:
        return (*self.modules, *("nvme_rdma",) * (self.driver == "c" and transport == "rdma"))

    def options_for(self, options: tuple[str, ...], cpus: int) -> list[str]:
        """In the words of /dev/nvme-fabrics."""
        return [each.format(cpus=cpus) for each in dict.fromkeys(self.connect_options + options)]


def _tuned_c(name: str, unbound: str, *options: str, scheduler: str | None = None) -> Contender:
    modules = ("nvme_core multipath=N", "nvme_fabrics", f"nvme_tcp wq_unbound={unbound}")
    return Contender(name, "c", modules, ("disable_sqflow", *options), scheduler)


FLOOR = Contender("null_blk", "null_blk", ("null_blk",))
C_DEFAULT = Contender("c", "c", ("nvme_core", "nvme_fabrics", "nvme_tcp"))
C_TUNED = _tuned_c("c-tuned", "N")
C_UNBOUND = _tuned_c("c-tuned-unbound", "Y")
C_DEADLINE = _tuned_c("c-tuned-deadline", "N", scheduler="mq-deadline")
C_READ_QUEUES = Contender("c-read-queues", "c", C_DEFAULT.modules, (WRITE_QUEUES,))
RUST = Contender("rust", "rust", ("nvme_core", "nvmeof"))

CONTENDERS = (FLOOR, C_DEFAULT, C_TUNED, C_UNBOUND, C_DEADLINE, C_READ_QUEUES, RUST)


def can_matter(contender: Contender, work: Row | Mix | Layout) -> bool:
    """Whether `contender` takes part in `work` when the user names no contenders."""
    if isinstance(work, Layout):
        return contender in (C_DEFAULT, C_UNBOUND, RUST)
    if isinstance(work, Mix):
        has_classes = work.priority != "best-effort"
        return contender in (C_DEFAULT, C_READ_QUEUES, RUST, *(C_DEADLINE,) * has_classes)
    if contender == FLOOR:
        # null_blk has no room for a large I/O, so io_uring would issue that twice.
        return not work.file_system and work.size <= 4 * KIB
    if contender == C_UNBOUND:
        return work.transport == "tcp"
    if contender == C_DEADLINE:
        # A scheduler has nothing to gather or reorder at depth 1.
        return work.depth > 1 and work.transport == "tcp" and not work.connect_options
    # A row goes in one direction, so a second set of queues would only stand idle.
    return contender != C_READ_QUEUES
