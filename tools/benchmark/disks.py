# SPDX-License-Identifier: GPL-2.0
"""Loading a contender in a guest, and getting a disk from it.

Starting a program is slow under emulation, so this does without nvme-cli.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from . import rig
from .plan import Contender

HOST_ID = "6e766d65-6f66-4000-8000-0062656e6368"
HOST_NQN = f"nqn.2014-08.org.nvmexpress:uuid:{HOST_ID}"
# The guest's clock runs far behind the target's, which must not think the host dead.
KEEP_ALIVE_SECONDS = 3600


@dataclass(frozen=True)
class Portal:
    transport: str
    address: str
    port: int

    def request(self, nqn: str, options: Sequence[str] = ()) -> str:
        """The shell command that connects."""
        words = [f"transport={self.transport}", f"traddr={self.address}", f"trsvcid={self.port}"]
        words += [f"nqn={nqn}", f"hostnqn={HOST_NQN}", f"hostid={HOST_ID}"]
        words += [f"keep_alive_tmo={KEEP_ALIVE_SECONDS}", *options]
        return f"echo {','.join(words)} > /dev/nvme-fabrics"


def load(guest: rig.Guest, modules: Sequence[str]) -> None:
    guest.run("; ".join(f"modprobe {module}" for module in modules))


@contextmanager
def loaded(guest: rig.Guest, modules: Sequence[str]) -> Iterator[None]:
    load(guest, modules)
    yield
    guest.run("; ".join(f"await rmmod {module.split()[0]}" for module in reversed(modules)))


def _set_scheduler(guest: rig.Guest, contender: Contender) -> None:
    # Only because the guest has one CPU might they get a scheduler, and it would cost them.
    if contender.driver != "rust":
        guest.run(
            "shopt -s nullglob; for file in /sys/block/{nvme,nullb}*/queue/scheduler; "
            f"do echo {contender.scheduler or 'none'} > $file; done"
        )


def null_disk(guest: rig.Guest, contender: Contender) -> str:
    _set_scheduler(guest, contender)
    return "/dev/nullb0"


@contextmanager
def mounted(guest: rig.Guest, node: str) -> Iterator[str]:
    """Yield the name for a file on a new ext4."""
    # Left for later, the inode tables would be written in the middle of a sample.
    options = "-qF -b 4096 -E nodiscard,lazy_itable_init=0,lazy_journal_init=0"
    guest.run(f"mkfs.ext4 {options} {node}; mkdir -p ext4; mount {node} ext4")
    yield "/tmp/ext4/file"
    guest.run("umount ext4")


@contextmanager
def connected(
    guest: rig.Guest, contender: Contender, portal: Portal, options: tuple[str, ...] = ()
) -> Iterator[str]:
    """Yield the node of the one namespace."""
    node = "/dev/nvme0n1"
    guest.run(f"{portal.request(rig.NQN, contender.options_for(options, 1))}; await test -b {node}")
    # The node comes before the disk has its scheduler, but cannot be opened until after.
    guest.run(f"await eval 'true < {node}'")
    _set_scheduler(guest, contender)
    yield node
    guest.run(
        "echo 1 > /sys/class/nvme/nvme0/delete_controller; "
        "await test ! -e /sys/class/nvme-subsystem/nvme-subsys0"
    )
