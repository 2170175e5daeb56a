# SPDX-License-Identifier: GPL-2.0
"""What is measured: each row of work, on each contender."""

from dataclasses import dataclass

KIB = 1024
MIB = 1024 * KIB


@dataclass(frozen=True)
class Row:
    """fio submits `batch` I/Os and waits for all of them, `ios` in the shorter of two runs."""

    name: str
    pattern: str
    size: int
    batch: int
    ios: int
    digests: bool = False


ROWS = (
    Row("read-512-b1", "randread", 512, 1, 2048),
    Row("read-512-b32", "randread", 512, 32, 4096),
    Row("read-4k-b1", "randread", 4 * KIB, 1, 2048),
    Row("read-4k-b32", "randread", 4 * KIB, 32, 4096),
    Row("read-4k-b32-digests", "randread", 4 * KIB, 32, 4096, digests=True),
    Row("write-4k-b1", "randwrite", 4 * KIB, 1, 2048),
    Row("write-4k-b32", "randwrite", 4 * KIB, 32, 4096),
    Row("read-128k-b1", "randread", 128 * KIB, 1, 256),
    Row("write-1m-b1", "randwrite", MIB, 1, 32),
)
QUICK_ROWS = ("read-4k-b1", "read-4k-b32")


@dataclass(frozen=True)
class Contender:
    """A way to get a disk. `modules` are modprobe's arguments, in loading order."""

    name: str
    driver: str
    modules: tuple[str, ...]
    connect_options: tuple[str, ...] = ()


def _tuned_c(name: str, tcp_parameters: str) -> Contender:
    modules = ("nvme_core multipath=N", "nvme_fabrics", f"nvme_tcp {tcp_parameters}")
    return Contender(name, "c", modules, ("--disable-sqflow",))


FLOOR = Contender("null_blk", "null_blk", ("null_blk",))
C_DEFAULT = Contender("c", "c", ("nvme_core", "nvme_fabrics", "nvme_tcp"))
RUST = Contender("rust", "rust", ("nvmeof",))

# "C at its best" is whichever of those with the C driver costs least in a row.
CONTENDERS = (
    FLOOR,
    C_DEFAULT,
    _tuned_c("c-tuned", "wq_unbound=N"),
    _tuned_c("c-tuned-unbound", "wq_unbound=Y"),
    RUST,
)
