# SPDX-License-Identifier: GPL-2.0
"""The target outside the guest, and a guest whose instructions are counted."""

import os
import queue
import shutil
import subprocess
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from testbed import buildroot, cache, machine, ports, products, results
from testbed.report import Failure, tail

NQN = "nqn.2026-01.org.example:bench"
NAMESPACE_MIB = 64
# How user-mode networking shows the host's loopback to the guest.
GUEST_ADDRESS = "10.0.2.15/24"
HOST_ADDRESS = "10.0.2.2"
COMMAND_SECONDS = 600


@contextmanager
def target(batch: int) -> Iterator[int]:
    """Serve one namespace from memory on loopback, and yield the port.

    It answers once `batch` commands have come. A native target is so much faster than the guest
    that otherwise the size of a batch of replies would be an accident of the host's load.
    """
    (program,) = (tool for tool in products.tools() if tool.name == "nvmeof-target")
    command = [products.inside(program), "--nqn", NQN, "--memory", f"{NAMESPACE_MIB}M"]
    command += ["--listen", "127.0.0.1:0", "--gather", str(batch), "--gather-timeout", "500ms"]
    with buildroot.sandbox().spawn(command, stdout=subprocess.PIPE) as process:
        for line in process.stdout or ():
            if line.startswith(b"listening on "):
                yield int(line.rpartition(b":")[2])
                return
        raise Failure("the target did not start")


class Guest:
    """A shell in a guest with one CPU."""

    def __init__(self, directory: Path, driver: str) -> None:
        (plugin,) = products.cargo_build(["--package", "nvmeof-tcg-counter"])
        shutil.copy(plugin, directory / "counter.so")
        self._directory = directory
        self._marker = ports.new_marker()
        self._log = machine.new_log("bench")
        self._output: queue.SimpleQueue[bytes | Failure] = queue.SimpleQueue()
        qemu_arguments = [
            *("-plugin", "./counter.so,socket=counts"),
            # Guest time follows instructions, so a busy host does not add timer ticks to an I/O.
            *("-icount", "shift=0"),
            *("-netdev", "user,id=net,ipv6=off", "-device", "virtio-net-pci,netdev=net,romfile="),
        ]
        job = machine.Job(
            ["bash"],
            driver,
            cpus=1,
            shares=[directory],
            directory=directory,
            qemu_arguments=qemu_arguments,
            allow_kvm=False,
        )
        stdin, commands = os.pipe()
        self._commands = os.fdopen(commands, "w")
        self._thread = threading.Thread(target=self._boot, args=(job, stdin), daemon=True)
        self._thread.start()

    def _boot(self, job: machine.Job, stdin: int) -> None:
        try:
            status = machine.run(
                job, machine.Streams(self._output.put, self._output.put, stdin), self._log
            )
            self._output.put(Failure(f"the guest's shell ended with status {status}"))
        except Failure as failure:
            self._output.put(failure)

    def run(self, script: str) -> str:
        """Return what `script` prints. It stops at the first command that fails."""
        ending = f"printf '%s%03d' '{self._marker}' $?"
        self._commands.write(f"(set -e; {script}) </dev/null 2>&1; {ending}\n")
        self._commands.flush()
        printed = bytearray()
        output = ports.Output(self._marker, printed.extend)
        while output.status is None:
            try:
                data = self._output.get(timeout=COMMAND_SECONDS)
            except queue.Empty:
                data = Failure(f"the guest is stuck in: {script}\n{tail(self._log, 30)}")
            if isinstance(data, Failure):
                raise Failure(f"{printed.decode(errors='replace')}{data}")
            output.feed(data)
        text = printed.decode(errors="replace")
        if output.status != 0:
            raise Failure(f"in the guest, this failed: {script}\n{text}\n{tail(self._log, 10)}")
        return text

    def counts(self) -> Counter[str]:
        """The plugin's counters since boot."""
        with ports.connect(self._directory, "counts") as plugin, plugin.makefile() as lines:
            return Counter({name: int(count) for name, count in map(str.split, lines)})

    def shut_down(self) -> None:
        self._commands.close()
        self._thread.join()
        verdict = results.kernel_log(self._log.read_text(errors="replace"))
        if not verdict.passed:
            raise Failure(f"the kernel complained, so the figures are void:\n{verdict.detail}")


@contextmanager
def guest(driver: str) -> Iterator[Guest]:
    """Boot a guest that has `driver` available but no NVMe module loaded."""
    with cache.scratch() as directory:
        shell = Guest(directory, driver)
        loaded = "nvmeof" if driver == "rust" else "nvme_rdma nvme_tcp nvme_fabrics nvme_core"
        shell.run(f"rmmod {loaded}; ip addr add {GUEST_ADDRESS} dev eth0; ip link set eth0 up")
        # udev would read each disk that appears or is written, in the middle of a sample.
        shell.run("udevadm control --exit")
        yield shell
        shell.shut_down()
