# SPDX-License-Identifier: GPL-2.0
"""What a reader needs to know about the machine that gave the figures."""

import json
import os
import re
import shutil
from pathlib import Path

from . import system
from .system import read

CPU = Path("/sys/devices/system/cpu")


def _files(directory: Path, *names: str) -> dict[str, str | None]:
    return {name: read(directory / name) for name in names}


def _interface(address: str) -> dict[str, object]:
    """The interface that the routing table chooses for `address`."""
    route = system.execute(["ip", "-json", "route", "get", address.partition("%")[0]])
    if route.returncode != 0:
        return {"name": None}
    name = json.loads(route.stdout)[0]["dev"]
    directory = Path("/sys/class/net", name)
    driver = directory / "device/driver"
    interrupts = sorted(int(each.name) for each in directory.glob("device/msi_irqs/*"))
    offloads = system.execute(["ethtool", "-k", name]).stdout if shutil.which("ethtool") else None
    return {
        "name": name,
        "driver": driver.resolve().name if driver.exists() else None,
        **_files(directory, "mtu", "speed", "device/vendor", "device/device", "device/numa_node"),
        "iommu": read(directory / "device/iommu_group/type"),
        "offloads": offloads and re.findall(r"^(\S+): on", offloads, re.MULTILINE),
        "interrupt_affinity": {
            number: read(Path(f"/proc/irq/{number}/smp_affinity_list")) for number in interrupts
        },
    }


def machine(address: str) -> dict[str, object]:
    model = re.search(r"^model name\s*: (.*)", read(Path("/proc/cpuinfo")) or "", re.MULTILINE)
    return {
        "kernel": os.uname().release,
        "cpu": model[1] if model else os.uname().machine,
        "cpus_online": read(CPU / "online"),
        "governor": read(CPU / "cpu0/cpufreq/scaling_governor"),
        "mitigations": {file.name: read(file) for file in sorted(CPU.glob("vulnerabilities/*"))},
        "nic": _interface(address),
    }


def connection(controller: Path, disk: Path) -> dict[str, str | None]:
    return {
        **_files(controller, "address", "model", "firmware_rev", "queue_count", "sqsize"),
        **_files(disk, "nsid", "size", "queue/logical_block_size", "queue/scheduler"),
    }
