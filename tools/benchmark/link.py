# SPDX-License-Identifier: GPL-2.0
"""The network between a guest and its targets, which has a network namespace to itself."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace

from testbed import buildroot, products, target
from testbed.report import Failure, say

KINDS = ("tap", "user")
DEVICE = "tap0"
PORT = 4420


@dataclass(frozen=True)
class Link:
    kind: str
    # The pairs of queues that the guest's network device has. Only a tap can have several.
    queues: int = 1

    @property
    def description(self) -> str:
        if self.kind == "tap":
            return "virtio-net on a tap device, MTU 1500, with checksum and segmentation offload"
        return "virtio-net with user-mode networking, MTU 1500, without offloads"

    @property
    def network(self) -> list[str]:
        """For `Sandbox.network`."""
        options = f"user {os.getuid() if buildroot.sandbox().as_user else 0} vnet_hdr"
        tap = [
            f"tuntap add {DEVICE} mode tap {options}{' multi_queue' * (self.queues > 1)}",
            f"address add {target.HOST_ADDRESS}/24 dev {DEVICE}",
            f"link set {DEVICE} up",
        ]
        return ["link set lo up", *tap * (self.kind == "tap")]

    @property
    def qemu_arguments(self) -> Sequence[str]:
        if self.kind != "tap":
            return target.QEMU_NETWORK
        tap = f"tap,id=net,ifname={DEVICE},script=no,downscript=no,vnet_hdr=on,vhost=off"
        device = "virtio-net-pci,netdev=net,romfile="
        if self.queues > 1:
            tap += f",queues={self.queues}"
            device += f",mq=on,vectors={2 * self.queues + 2}"
        return ("-netdev", tap, "-device", device)


def choose(kind: str | None) -> Link:
    """The link of that kind, or by default a tap device if this machine can make one."""
    if kind != "user":
        sandbox = replace(buildroot.sandbox(), network=Link("tap").network)
        if sandbox.run(["true"], subprocess.DEVNULL) == 0:
            return Link("tap")
        cause = "cannot make a tap device, which needs /dev/net/tun"
        if kind:
            raise Failure(cause)
        say(f"{cause}; the link will have no offloads")
    return Link("user")


def target_command(port: int, arguments: Sequence[str]) -> list[str]:
    """A target that the guest finds at `target.HOST_ADDRESS`. For `Job.beside`."""
    program = products.inside(products.tool("nvmeof-target"))
    # Any address, as the namespace has only the link's.
    return [program, "--listen", f"0.0.0.0:{port}", *arguments]
