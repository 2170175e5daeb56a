# SPDX-License-Identifier: GPL-2.0
"""Guests that count instructions or keep virtual time."""

import os
import queue
import shlex
import shutil
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from testbed import cache, kernels, machine, ports, products, results, target
from testbed.report import Failure, tail

from .link import Link

NQN = "nqn.2026-01.org.example:bench"
NAMESPACE_MIB = 64
COMMAND_SECONDS = 600


# Packets from outside arrive together this often, in microseconds of the guest's time. Otherwise
# the host's load would decide whether the guest has gone to sleep before a reply comes.
DELIVERY_INTERVAL = 100

COUNTED = ("-plugin", "./counter.so,socket=counts")
PACED = (
    # Guest time follows instructions, so a busy host does not add timer ticks to an I/O.
    *("-icount", "shift=0"),
    *("-object", f"filter-buffer,id=link,netdev=net,queue=tx,interval={DELIVERY_INTERVAL}"),
)
# An idle guest skips to its next timer, so the host's speed has no part in its clock at all.
# Hours may then pass while it waits for a file.
TIMED = (
    *("-icount", "shift=0,sleep=off"),
    *("-append", f"{machine.KERNEL_ARGUMENTS} sysctl.kernel.hung_task_timeout_secs=0"),
)

# A sleep that starts no process, and a wait that gives up after ten minutes of the guest's time.
FUNCTIONS = """
mkfifo /tmp/never; exec 9<>/tmp/never
pause() { read -rt "$1" -u 9 || true; }
await() { for ((turn = 0; turn < 12000; turn++)); do "$@" && return; pause 0.05; done; false; }
"""

Boot = Callable[[machine.Job, machine.Streams, Path], int]


class Guest:
    """A shell in an emulated guest."""

    def __init__(self, job: machine.Job, boot: Boot = machine.run) -> None:
        self._directory = job.directory
        self._marker = ports.new_marker()
        self._log = machine.new_log("bench")
        self._output: queue.SimpleQueue[bytes | Failure] = queue.SimpleQueue()
        stdin, commands = os.pipe()
        self._commands = os.fdopen(commands, "w")
        self._commands.write(FUNCTIONS)
        self._thread = threading.Thread(target=self._boot, args=(boot, job, stdin), daemon=True)
        self._thread.start()

    def _boot(self, boot: Boot, job: machine.Job, stdin: int) -> None:
        try:
            status = boot(
                job, machine.Streams(self._output.put, self._output.put, stdin), self._log
            )
            self._output.put(Failure(f"the guest's shell ended with status {status}"))
        except Failure as failure:
            self._output.put(failure)

    def run(self, script: str) -> str:
        """Return what `script` prints. It stops at the first command that fails."""
        ending = f"printf '%s%03d' '{self._marker}' $?"
        self._commands.write(f"(set -e; cd /tmp; {script}\n) </dev/null 2>&1; {ending}\n")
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

    def write(self, name: str, text: str) -> None:
        """Make a file in the directory of the scripts."""
        (self._directory / name).write_text(text)
        self.run(f"cp {shlex.quote(str(self._directory / name))} .")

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


def _job(directory: Path, rust: bool, qemu: Sequence[str], cpus: int = 1) -> machine.Job:
    return machine.Job(
        ["bash"],
        "rust" if rust else "c",
        cpus=cpus,
        shares=[directory],
        directory=directory,
        # With string instructions, as on hardware, a copy is not counted word by word.
        qemu_arguments=["-cpu", "max", *qemu],
        allow_kvm=False,
    )


@contextmanager
def _guest(job: machine.Job) -> Iterator[Guest]:
    rust = job.driver == "rust"
    # Built now, where the time that it takes is not mistaken for a stuck guest.
    fast = kernels.prepare("fast")
    if rust:
        products.module(fast)
    products.tools()
    shell = Guest(job)
    # udev would read each disk that appears or is written, in the middle of a sample.
    shell.run("udevadm control --exit --timeout=1y")
    shell.run(f"rmmod {'nvmeof' if rust else 'nvme_rdma nvme_tcp nvme_fabrics'} nvme_core")
    yield shell
    shell.shut_down()


@contextmanager
def counted_guest(
    rust: bool, link: Link, targets: Sequence[Sequence[str]], cpus: int = 1
) -> Iterator[Guest]:
    """A guest whose instructions are counted, with the commands `targets` at the end of `link`.

    It has no NVMe driver loaded, and has ours available only if `rust`.
    """
    with cache.scratch() as directory:
        (plugin,) = products.cargo_build(["--package", "nvmeof-tcg-counter"])
        shutil.copy(plugin, directory / "counter.so")
        # QEMU 10.0 crashes if a plugin counts on several CPUs under -icount.
        qemu = [*COUNTED, *link.qemu_arguments, *PACED * (cpus == 1)]
        job = replace(_job(directory, rust, qemu, cpus), network=link.network, beside=targets)
        with _guest(job) as shell:
            shell.run(f"ip addr add {target.GUEST_ADDRESS}/24 dev eth0; ip link set eth0 up")
            yield shell


@contextmanager
def timed_guest(rust: bool) -> Iterator[Guest]:
    """A guest with no network, in purely virtual time."""
    with cache.scratch() as directory, _guest(_job(directory, rust, TIMED)) as shell:
        yield shell
