# SPDX-License-Identifier: GPL-2.0
"""Booting a User-Mode Linux guest, whose kernel is a process of the host."""

import os
import select
import shlex
import socket
import struct
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from . import cache, kernels, machine, own_kernel, payload, ports, products
from .report import tail

BOOT_SECONDS = 120
UCRED = struct.Struct("iII")
# The clocks of a process, from the kernel's posix-timers_types.h.
CPUCLOCK_PROF, CPUCLOCK_VIRT, CPUCLOCK_SCHED = range(3)

# A target that ran at each packet would bill the host's context switches to the guest.
NO_PREEMPTING = "chrt --batch 0"

# seccomp catches a system call with fewer switches of the host's than ptrace does.
KERNEL_ARGUMENTS = (
    "mem=512M ncpus=1 seccomp=on uml_dir=/tmp con=null con0=null,fd:2 con1=fd:0,fd:1 oops=panic "
    f"rootfstype=hostfs ro init={payload.INSIDE}/user-mode-init"
)


class Machine:
    """One CPU, and an eth0 that has the offloads of the tap device `tap`."""

    def __init__(self, tap: str) -> None:
        self._network = f"vec0:transport=tap,ifname={tap},gro=1"
        # Of the kernel, once it runs. Each process of the guest has another.
        self._pid = 0

    def cpu_times(self) -> dict[str, int]:
        """The kernel's so far. The total is exact; the host samples the other two at its ticks."""
        ticked, user, total = (
            time.clock_gettime_ns(~self._pid << 3 | clock)
            for clock in (CPUCLOCK_PROF, CPUCLOCK_VIRT, CPUCLOCK_SCHED)
        )
        return {"cpu_ns": total, "user_ns": user, "system_ns": ticked - user}

    def run(self, job: machine.Job, streams: machine.Streams, log: Path) -> int:
        """As `machine.run`, until the input ends. No driver is loaded, and nothing is shared."""
        guest = kernels.prepare(own_kernel.USER_MODE)
        modules = [products.module(guest)] if job.driver == "rust" else []
        # The kernel would panic if its terminal went before it.
        with ExitStack() as last, ExitStack() as stack:
            directory = stack.enter_context(cache.scratch())
            payload.add_programs(directory, [])
            payload.add_modules(directory, guest, modules)
            payload.add_job(directory, {"command": job.command})
            listener = stack.enter_context(ports.listen(directory, "terminal"))
            kernel = [
                *(f"{payload.INSIDE}/user-mode-exec", f"{payload.INSIDE}/terminal"),
                *(f"{guest.inside}/{guest.image}", *KERNEL_ARGUMENTS.split(), self._network),
            ]
            script = "".join(f"{NO_PREEMPTING} {shlex.join(command)} & " for command in job.beside)
            script += f"depmod -b {payload.INSIDE} {guest.release} && {shlex.join(kernel)}"
            sandbox = guest.sandbox().with_binds({payload.INSIDE: directory})
            # The guest's memory is a file in TMPDIR, which must be a tmpfs that allows PROT_EXEC.
            sandbox = replace(sandbox, network=job.network).with_environment(TMPDIR="/tmp")
            file = stack.enter_context(log.open("ab"))
            # Waking a process on another CPU would double the cost of a small I/O.
            cpu = str(max(os.sched_getaffinity(0)))
            command = ["taskset", "--cpu-list", cpu, "sh", "-c", script]
            process = stack.enter_context(sandbox.spawn(command, stdout=file, stderr=file))
            if port := machine.accept(listener, process):
                last.enter_context(port)
                credentials = port.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, UCRED.size)
                self._pid = UCRED.unpack(credentials)[0]
                is_up = select.select([port], [], [], BOOT_SECONDS)[0] and port.recv(1)
                if is_up and _relay(port, streams):
                    return 0
        raise machine.GuestFailure(f"User-Mode Linux stopped; {log} ends with:\n{tail(log, 60)}")


def _relay(port: socket.socket, streams: machine.Streams) -> bool:
    """Whether it is the input that has ended, and not the guest."""
    assert streams.stdin is not None
    try:
        while True:
            if streams.stdin not in select.select([port.fileno(), streams.stdin], [], [])[0]:
                if not (data := port.recv(ports.CHUNK)):
                    return False
                streams.stdout(data)
            elif data := os.read(streams.stdin, ports.CHUNK):
                port.sendall(data)
            else:
                return True
    except ConnectionError:
        return False
