# SPDX-License-Identifier: GPL-2.0
"""Booting a fresh root with its own kernel and initramfs, and running packaging/booted in it."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from . import buildroot, cache, machine, remote_root, results, secure_boot, target
from .fresh_root import FreshRoot
from .report import tail
from .results import Result
from .runner import Stage
from .secure_boot import INSIDE

DISK = f"{INSIDE}/root.img"
LOCAL_DISK = (
    *("-drive", f"if=none,id=root,format=raw,cache=unsafe,file={DISK}"),
    *("-device", "nvme,drive=root,serial=root"),
)
# Under emulation, systemd's filters take longer to load than the rest of the boot.
QUICKER = "mitigations=off lsm=lockdown SYSTEMD_SECCOMP=0"
EXPORT = """
release=$(cat /mnt/release)
cat "/mnt/boot/vmlinuz-$release" > /media/vmlinuz
cat "/mnt/boot/initrd.img-$release" > /media/initrd
mkfs.ext4 -q -L root -d /mnt /media/root.img 6G
chmod a+rw /media/*
"""


def run(
    stage: Stage,
    root: FreshRoot,
    name: str,
    tests: Sequence[str],
    certificate: Path | None = None,
    remote: bool = False,
) -> bool:
    """With a `certificate`, that is enrolled and Secure Boot is on. The root does not change."""
    log = machine.new_log(stage.name)
    with cache.scratch() as files, ExitStack() as stack:
        root.export(EXPORT, files)
        sandbox = buildroot.sandbox().with_binds({INSIDE: files})
        command = [*machine.empty_qemu("amd64", log, cpus=1), "-serial", f"file:{INSIDE}/ktap"]
        arguments = f"{remote_root.kernel_arguments()} {QUICKER}"
        arguments += f" testbed_tests={','.join(tests)}"
        if remote:
            served = ["--advertise", target.HOST_ADDRESS, "--file", DISK]
            port = stack.enter_context(target.serve(sandbox, served))
            arguments += f" {remote_root.discovery_arguments(port)}"
        command += target.QEMU_NETWORK if remote else LOCAL_DISK
        if certificate:
            shutil.copy(certificate, files / "certificate")
            command += secure_boot.prepare(files, arguments)
        else:
            command += ["-kernel", f"{INSIDE}/vmlinuz", "-initrd", f"{INSIDE}/initrd"]
            command += ["-append", arguments]
        remote_root.run_to_poweroff(sandbox, command, log)
        lines = (files / "ktap").read_text(errors="replace").splitlines()
    ktap = results.Ktap()
    found = [result for line in lines for result in ktap.feed(line)] + ktap.finish()
    found.append(results.kernel_log(log.read_text(errors="replace")))
    stage.record(
        Result(f"{name}: {result.name}", result.passed, f"{tail(log, 40)}\n{result.detail}")
        for result in found
    )
    return all(result.passed for result in found)
