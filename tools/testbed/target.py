# SPDX-License-Identifier: GPL-2.0
"""Our target outside the guest, on the host's loopback."""

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from . import products
from .report import Failure
from .sandbox import Sandbox

# How user-mode networking shows the host's loopback to the guest.
QEMU_NETWORK = ("-netdev", "user,id=net,ipv6=off", "-device", "virtio-net-pci,netdev=net,romfile=")
GUEST_ADDRESS = "10.0.2.15"
HOST_ADDRESS = "10.0.2.2"


@contextmanager
def serve(sandbox: Sandbox, arguments: Sequence[str], port: int = 0) -> Iterator[int]:
    """Run nvmeof-target on `port`, by default a free one, and yield that."""
    program = products.tool("nvmeof-target")
    command = [products.inside(program), "--listen", f"127.0.0.1:{port}", *arguments]
    with sandbox.spawn(command, stdout=subprocess.PIPE) as process:
        for line in process.stdout or ():
            if line.startswith(b"listening on "):
                yield int(line.rpartition(b":")[2])
                return
        raise Failure("the target did not start")
