# SPDX-License-Identifier: GPL-2.0
"""The stages for installing, and for life beside a local disk."""

from dataclasses import replace

from . import kernels, system
from .machine import Job
from .results import Result, equal
from .runner import Stage

GUEST_SECONDS = 1800
LOCAL_DISK = (
    *("-drive", "if=none,id=d,file.driver=null-co,file.size=32M,file.read-zeroes=on,snapshot=on"),
    *("-device", "nvme,drive=d,serial=local"),
)


def with_local_disk(job: Job) -> Job:
    environment = {"KDIR": kernels.prepare(job.flavour).inside}
    return replace(job, qemu_arguments=LOCAL_DISK, environment=environment, timeout=GUEST_SECONDS)


def local_disk(stage: Stage, flavour: str = kernels.USUAL, patched: bool = False) -> None:
    job = Job(["test-local-disk"], flavour=flavour, shared_core=patched)
    stage.guest_ktap(with_local_disk(job))


def without_core(stage: Stage) -> None:
    job = Job(["test-without-core"], flavour=kernels.USUAL, variant="no-core", stand_ins=True)
    stage.guest_ktap(with_local_disk(job))


def _providers(installed: system.System, name: str) -> list[str]:
    """The NVMe modules that `modprobe name` would load there, in order."""
    release = installed.kernel.release
    command = ["modprobe", "-d", system.INSIDE, "-S", release, "--show-depends", name]
    lines = installed.sandbox().capture("modprobe", command).splitlines()
    files = dict.fromkeys(line.split()[1].partition(f"{release}/")[2] for line in lines)
    return [file.removesuffix(".xz") for file in files if "nvme" in file and "/common/" not in file]


def _unchanged(name: str, now: dict[str, str], before: dict[str, str]) -> Result:
    return equal(name, sorted({path for path, _ in now.items() ^ before.items()}), [])


def _beside_the_c_driver(stage: Stage, installed: system.System) -> None:
    installed.add_kernel()
    (installed.root / "usr/libexec").mkdir(parents=True)
    before = installed.contents()
    updates = f"lib/modules/{installed.kernel.release}/updates"
    host = "kernel/drivers/nvme/host"

    installed.make(stage, "install")
    added = sorted(path.removesuffix(".xz") for path in installed.contents().keys() - before.keys())
    stage.record([equal("install adds the module alone", added, [updates, f"{updates}/nvmeof.ko"])])

    installed.make(stage, "install-default")
    ours = [f"updates/{name}.ko" for name in ("nvmeof", "nvme-fabrics", "nvme-tcp")]
    core = f"{host}/nvme-core.ko"
    stage.record([equal("nvme_tcp is ours", _providers(installed, "nvme_tcp"), [core, *ours])])
    theirs = [core, f"{host}/nvme.ko"]
    stage.record([equal("nvme is not", _providers(installed, "nvme"), theirs)])

    installed.make(stage, "uninstall")
    stage.record([_unchanged("uninstall leaves all as it was", installed.contents(), before)])


def _staged(stage: Stage, installed: system.System) -> None:
    installed.make(stage, "install-default", "INSTALL_MOD_PATH")
    has_unit = "usr/lib/systemd/system/nvmeof-shutdown.service" in installed.contents()
    stage.record([Result("INSTALL_MOD_PATH holds the unit too", has_unit)])
    installed.make(stage, "uninstall", "INSTALL_MOD_PATH")
    stage.record([_unchanged("an empty root is empty again", installed.contents(), {})])


def install(stage: Stage) -> None:
    for check in (_beside_the_c_driver, _staged):
        with system.empty(kernels.prepare(kernels.USUAL)) as installed:
            check(stage, installed)
    job = Job(["test-default"], flavour=kernels.USUAL, stand_ins=True, timeout=GUEST_SECONDS)
    stage.guest_ktap(job)
