# SPDX-License-Identifier: GPL-2.0
"""Booting from a remote namespace through dracut, and shutting down through our unit."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from . import buildroot, cache, kernel, kernels, machine, products, results, system, target, tsc
from .report import Failure, duration, tail
from .results import equal
from .runner import Stage
from .sandbox import Sandbox

SECONDS = 1800
WORK = "/images"
NQN = "nqn.2026-01.org.nvmeof"
HOST_ID = "6e766d65-6f66-4000-8000-746573746264"
# dracut reads these from the system that it runs on.
DRACUT_INPUTS = ("usr/lib/dracut/modules.d", "usr/lib/modprobe.d")

INITRAMFS = f"""
dracut --no-hostonly --no-compress --nostrip --no-early-microcode --tmpdir /tmp \\
    --kmoddir {system.INSIDE}/lib/modules/"$1" --kver "$1" \\
    --add nvmf --omit "$2" {WORK}/initramfs
"""
# What the build root has the programs for, and would only slow the boot.
UNUSED = (
    "crypt dm drm hwdb i18n lvm mdraid qemu resume systemd-battery-check systemd-pcrphase virtfs"
)

# systemd with a handful of units, and what our shutdown script runs.
FILE_SYSTEMS = f"""
root=/tmp/root systemd=/usr/lib/systemd
cp -r "$1" $root
cp -a {system.INSIDE}/usr $root
rm -r $root/usr/lib/dracut
mkdir -p $root/dev $root/proc $root/run $root/sys $root/usr/sbin $root/usr/lib64
for name in bin lib lib64 sbin; do ln -s usr/$name $root/$name; done
/usr/lib/dracut/dracut-install --destrootdir $root --ldd --all \\
    bash blkid blockdev cat findmnt grep mount sleep sync umount /usr/lib/os-release \\
    $systemd/systemd $systemd/systemd-executor $systemd/systemd-shutdown
cd $systemd/system
cp final.target network.target poweroff.target remote-fs-pre.target shutdown.target \\
    systemd-poweroff.service umount.target $root$systemd/system
ln -s multi-user.target $root/etc/systemd/system/default.target
ln -s ../lib/systemd/systemd $root/usr/sbin/init
echo {HOST_ID.replace("-", "")} > $root/etc/machine-id
mkfs.ext4 -q -L root -d $root {WORK}/root.img 96M
mkfs.ext4 -q -L data {WORK}/data.img 16M
"""

TESTIMONY = [
    f"root is on {NQN}:root",
    "over tcp",
    "nvme_tcp is nvmeof",
    "still mounted: /",
    f"still live: {NQN}:root",
]


def kernel_arguments() -> str:
    """For systemd on the file system that is labelled "root"."""
    return (
        "console=ttyS0 printk.devkmsg=on panic=-1 oops=panic "
        f"{machine.TRUST_TIMERS} tsc_early_khz={tsc.khz()} "
        "rd.shell=0 rd.emergency=poweroff rd.retry=600 systemd.default_timeout_start_sec=600 "
        "root=LABEL=root rw"
    )


def discovery_arguments(port: int) -> str:
    """For dracut to connect to target.serve()."""
    return (
        f"net.ifnames=0 ip={target.GUEST_ADDRESS}:::24::eth0:none "
        f"rd.nvmf.hostid={HOST_ID} rd.nvmf.hostnqn=nqn.2014-08.org.nvmexpress:uuid:{HOST_ID} "
        f"rd.nvmf.discover=tcp,{target.HOST_ADDRESS},,{port}"
    )


def run_to_poweroff(sandbox: Sandbox, command: Sequence[str], log: Path) -> None:
    with sandbox.spawn(command, stderr=subprocess.PIPE) as qemu:
        try:
            complaint = qemu.communicate(timeout=SECONDS)[1].decode(errors="replace")
        except subprocess.TimeoutExpired:
            complaint = f"the guest was still running after {duration(SECONDS)}"
        if qemu.returncode != 0:
            raise Failure(f"{complaint}\n{log} ends with:\n{tail(log, 100)}")


def _boot(guest: kernel.Kernel, sandbox: Sandbox, log: Path) -> None:
    served = ["--advertise", target.HOST_ADDRESS]
    for name in ("root", "data"):
        served += ["--nqn", f"{NQN}:{name}", "--file", f"{WORK}/{name}.img"]
    with target.serve(sandbox, served) as port:
        arguments = f"{kernel_arguments()} {discovery_arguments(port)}"
        command = [
            *machine.bare_qemu(guest, log, cpus=2),
            *("-initrd", f"{WORK}/initramfs", "-append", arguments),
            *target.QEMU_NETWORK,
        ]
        run_to_poweroff(sandbox, command, log)


def _read(sandbox: Sandbox, image: str, request: str) -> str:
    script = f'debugfs -R "$1" {WORK}/{image}.img 2>/dev/null'
    return sandbox.capture("debugfs", ["sh", "-c", script, "sh", request])


def _build(stage: Stage, installed: system.System, sandbox: Sandbox) -> bool:
    installed.add_kernel()
    for name in DRACUT_INPUTS:
        shutil.copytree(buildroot.prepare() / name, installed.root / name, symlinks=True)
    if not installed.make(stage, "install-default"):
        return False
    inputs = {f"/{name}": installed.root / name for name in DRACUT_INPUTS}
    dracut = ["sh", "-ec", INITRAMFS, "sh", installed.kernel.release, UNUSED]
    files = products.inside(Path(__file__).resolve().with_name("remote-root"))
    return stage.command("dracut", sandbox.with_binds(inputs), dracut) and stage.command(
        "a root file system", sandbox, ["sh", "-ec", FILE_SYSTEMS, "sh", files]
    )


def run(stage: Stage) -> None:
    fast = kernels.prepare("fast")
    with system.empty(fast) as installed, cache.scratch() as images:
        sandbox = installed.sandbox().with_binds({WORK: images})
        if not _build(stage, installed, sandbox):
            return
        log = machine.new_log(stage.name)
        _boot(fast, sandbox, log)
        testimony = _read(sandbox, "root", "cat /testimony").splitlines()
        was_unmounted = "needs_recovery" not in _read(sandbox, "data", "features")
        data = _read(sandbox, "data", "cat /file"), was_unmounted
    console = log.read_text(errors="replace")
    stage.record(
        [
            equal("init runs on the remote namespace", testimony[:3], TESTIMONY[:3], tail(log, 80)),
            equal(
                "only the root is connected when the network stops", testimony[3:], TESTIMONY[3:]
            ),
            equal("the other file system is complete and clean", data, ("unsynced", True)),
            results.kernel_log(console),
        ]
    )
