# SPDX-License-Identifier: GPL-2.0
"""This machine's NVMe drivers: swapping them, and putting back those that were there."""

import graphlib
import re
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from testbed.report import Failure, say

from . import plan

MODULES = Path("/sys/module")
CONTROLLERS = Path("/sys/class/nvme")
DRIVERS = ("nvme_core", "nvme", "nvmeof", "nvme_fabrics", "nvme_tcp", "nvme_rdma", "nvme_fc")
PATIENCE_SECONDS = 60

Found = TypeVar("Found")


def execute(command: Sequence[str]) -> "subprocess.CompletedProcess[str]":
    try:
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False
        )
    except FileNotFoundError:
        raise Failure(f"{command[0]} is not installed") from None


def run(command: Sequence[str]) -> str:
    done = execute(command)
    if done.returncode != 0:
        # The later words may hold a secret.
        raise Failure(f"{' '.join(command[:2])} failed:\n{done.stderr or done.stdout}".rstrip())
    return done.stdout


def read(file: Path) -> str | None:
    try:
        return file.read_text(errors="replace").strip()
    except OSError:
        return None


def wait_for(what: str, find: Callable[[], Found | None]) -> Found:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := find()):
        if time.monotonic() > deadline:
            raise Failure(f"waited {PATIENCE_SECONDS} s in vain for {what}")
        time.sleep(0.1)
    return found


def controllers() -> list[Path]:
    return sorted(CONTROLLERS.glob("nvme*"))


def _holders(name: str) -> set[str]:
    return {each.name for each in (MODULES / name).glob("holders/*")}


def _loaded() -> list[str]:
    """In an order in which they can be loaded. Our stand-ins have the C modules' names."""
    loaded = [name for name in DRIVERS if (MODULES / name / "initstate").exists()]
    needs = {name: [other for other in loaded if name in _holders(other)] for name in loaded}
    return list(graphlib.TopologicalSorter(needs).static_order())


def _refuse_if_in_use() -> None:
    if found := controllers():
        names = ", ".join(f"{each.name} ({read(each / 'transport')})" for each in found)
        raise Failure(
            f"the NVMe driver has controllers, so it will not be unloaded: {names}. "
            "Disconnect them, or use a machine that needs none."
        )
    for name in _loaded():
        if others := _holders(name) - {*DRIVERS}:
            raise Failure(f"{name} cannot be unloaded: it is used by {', '.join(sorted(others))}")


def _unload() -> None:
    _refuse_if_in_use()
    for name in reversed(_loaded()):
        # A controller that has just gone can hold its module a little longer.
        def is_gone(name: str = name) -> bool:
            return execute(["rmmod", name]).returncode == 0

        wait_for(f"{name} to be unused", is_gone)


def _parameters(name: str) -> dict[str, str]:
    values = {file.name: read(file) for file in (MODULES / name).glob("parameters/*")}
    return {key: value for key, value in values.items() if value and value != "(null)"}


def _restore(modules: dict[str, dict[str, str]]) -> None:
    commands = [
        ["modprobe", name, *(f"{key}={value}" for key, value in parameters.items())]
        for name, parameters in modules.items()
    ]
    try:
        if {name: _parameters(name) for name in _loaded()} != modules:
            _unload()
            for command in commands:
                run(command)
    except Failure:
        say("to get the former drivers back, unload the present ones and run:")
        for command in commands:
            say(f"  {shlex.join(command)}")
        raise


@contextmanager
def drivers_borrowed(needed: Sequence[str]) -> Iterator[None]:
    """Afterwards the same drivers are loaded as before, with the same parameters."""
    if (MODULES / "nvme_core").exists() and "nvme_core" not in _loaded():
        raise Failure("nvme-core is built into this kernel, so the drivers cannot be swapped")
    _refuse_if_in_use()
    before = {name: _parameters(name) for name in _loaded()}
    for name in dict.fromkeys([*needed, *before]):
        if execute(["modinfo", "--filename", name]).returncode != 0:
            raise Failure(f"the module {name} is not installed for this kernel")
    try:
        yield
    finally:
        _restore(before)


def load(who: plan.Contender, transport: str) -> None:
    _unload()
    for module in who.modules_for(transport):
        run(["modprobe", *module.split()])
    if ("nvmeof" in _loaded()) != (who.driver == "rust"):
        raise Failure(f"modprobe gave the other driver for {who.name}; see /etc/modprobe.d")


def _disks(nqn: str) -> dict[int, Path]:
    disks = (
        disk for disk in Path("/sys/block").iterdir() if re.fullmatch(r"nvme\d+n\d+", disk.name)
    )
    ours = (disk for disk in disks if read(disk / "device/subsysnqn") == nqn)
    return {int(nsid): disk for disk in ours if (nsid := read(disk / "nsid"))}


def find_disk(controller: Path, nqn: str, nsid: int | None) -> Path:
    """The namespace's directory in /sys/block."""
    # Asked of the target, as the disks appear one by one.
    listing = run(["nvme", "list-ns", f"/dev/{controller.name}"])
    active = [int(number, 16) for number in re.findall(r":(0x[0-9a-f]+)", listing)]
    if nsid is None and len(active) != 1:
        raise Failure(f"{nqn} has {len(active)} namespaces; name one with --nsid")
    wanted = nsid or active[0]
    # A full list is only the first page.
    if wanted not in active and len(active) < 1024:
        raise Failure(f"{nqn} has no namespace {wanted}")
    disk = wait_for(f"the disk of namespace {wanted}", lambda: _disks(nqn).get(wanted))
    wait_for(f"/dev/{disk.name}", Path("/dev", disk.name).exists)
    return disk


@contextmanager
def connected(words: Sequence[str], nqn: str) -> Iterator[Path]:
    """Yield the controller's directory. The driver must have had none."""

    def ours() -> list[Path]:
        return [each for each in controllers() if read(each / "subsysnqn") == nqn][:1]

    try:
        run(["nvme", "connect", f"--nqn={nqn}", *words])
        yield wait_for("the controller", ours)[0]
    finally:
        for controller in ours():
            with suppress(FileNotFoundError):
                (controller / "delete_controller").write_text("1")
        wait_for("the controller to go", lambda: not ours())
