# SPDX-License-Identifier: GPL-2.0
"""Booting a guest and running one command in it."""

import os
import select
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from . import (
    arm64,
    buildroot,
    cache,
    dma_shim,
    host,
    initramfs,
    kernel,
    kernels,
    own_kernel,
    payload,
    ports,
    products,
    shared_core,
    tsc,
)
from .report import Failure, duration, tail

MAX_CPUS = 8  # CONFIG_NR_CPUS
MAX_SHARES = 16  # Each takes one of the PCI bus's 32 slots.
KEPT_LOGS = 50
POLL_SECONDS = 0.05
LOG_DRAIN_SECONDS = 10
END_OF_LOG = "testbed: the command has ended"
SYSTEM_DIRECTORIES = ("/", "/etc", "/run", "/var")
SYSTEM_TREES = ("/build", "/dev", "/proc", "/sys", buildroot.CHECKOUT_INSIDE, payload.INSIDE)
SYSTEM_LIBRARIES = ("/usr", "/usr/bin", "/usr/lib", "/usr/sbin", "/usr/share")

# Emulation is slow at a fifth level of page tables, and at the string instructions that Linux
# prefers where the CPU calls them fast: they move one byte at a time.
CPU = "max,la57=off,erms=off,fsrm=off,fsrs=off,fsrc=off,fzrm=off"

# An emulated timer on a busy host is late, not broken.
TRUST_TIMERS = "no_timer_check tsc=reliable"

# An instruction takes a nanosecond, and an idle guest skips to its next timer.
VIRTUAL_TIME = ("-icount", "shift=0,sleep=off")

ROOT_OPTIONS = "trans=virtio,cache=loose,msize=512000"
INIT = f"{payload.INSIDE}/init"

# The last two are for the loader of a kernel that has 9p as modules.
KERNEL_ARGUMENTS = (
    "console=ttyS0 loglevel=7 printk.devkmsg=on log_buf_len=4M panic=-1 oops=panic "
    f"{TRUST_TIMERS} root=root rootfstype=9p rootflags={ROOT_OPTIONS} ro init={INIT} "
    f"net.ifnames=0 root_options={ROOT_OPTIONS} root_init={INIT}"
)


class GuestFailure(Failure):
    """QEMU or the guest died, or ran out of time."""


@dataclass(frozen=True)
class Job:
    command: Sequence[str]
    driver: str = "rust"
    flavour: str = "fast"
    cpus: int = 2
    shares: Sequence[Path] = ()
    qemu_arguments: Sequence[str] = ()
    # The working directory of both QEMU and the command.
    directory: Path = Path("/tmp")
    # Those of our programs that the guest gets, if not all.
    tools: Sequence[str] = ()
    # A key of products.VARIANTS.
    variant: str = "plain"
    # The module to offer instead of a build of the checkout.
    module: Path | None = None
    allow_kvm: bool = True
    timeout: float | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    # Whether nvme-core has our patch, and so can be loaded beside nvmeof.
    shared_core: bool = False
    # Whether the C modules' names load nvmeof.
    stand_ins: bool = False
    virtual_time: bool = False
    # As `Sandbox.network`, for QEMU.
    network: Sequence[str] = ()
    # Commands that run outside the guest for as long as it does, in QEMU's network namespace.
    beside: Sequence[Sequence[str]] = ()


@dataclass(frozen=True)
class Streams:
    stdout: ports.Sink
    stderr: ports.Sink
    stdin: int | None = None
    terminal: bool = False


def check(job: Job) -> None:
    if job.shared_core and job.flavour not in own_kernel.FRAGMENTS:
        raise Failure("the patch for nvme-core is for kernels that are built here, not Debian's")
    if not 1 <= job.cpus <= MAX_CPUS:
        raise Failure(f"the guest can have 1 to {MAX_CPUS} CPUs, not {job.cpus}")
    if job.virtual_time and job.cpus != 1:
        raise Failure(f"a guest in virtual time has 1 CPU, not {job.cpus}")
    if job.stand_ins and job.driver != "rust":
        raise Failure("the stand-ins load nvmeof, so they cannot go with the C driver")
    if len(job.shares) > MAX_SHARES:
        raise Failure(f"at most {MAX_SHARES} directories can be shared")
    for share in job.shares:
        if not share.is_dir():
            raise Failure(f"cannot share {share}: not a directory")
        needed = str(share) in SYSTEM_DIRECTORIES + SYSTEM_LIBRARIES
        reserved = any(share.is_relative_to(tree) for tree in SYSTEM_TREES)
        if needed or (reserved and not share.is_relative_to("/dev/shm")):
            raise Failure(f"cannot share {share}: the guest needs that path for itself")


def new_log(name: str) -> Path:
    """Make a file for a kernel log, point kernel.log at it, and drop the oldest."""
    logs = cache.directory(cache.LOGS)
    for old in sorted(logs.glob("kernel-*.log"))[:-KEPT_LOGS]:
        old.unlink(missing_ok=True)
    prefix = time.strftime(f"kernel-%Y%m%d-%H%M%S-{name}-")
    descriptor, path = tempfile.mkstemp(".log", prefix, logs)
    os.close(descriptor)
    log = Path(path)
    link = log.with_suffix(".link")
    link.symlink_to(log.name)
    link.replace(logs / "kernel.log")
    return log


def _export(tag: str, path: str, options: str = "") -> list[str]:
    escaped = path.replace(",", ",,")
    return [
        *("-fsdev", f"local,id={tag},path={escaped},security_model=none,multidevs=remap{options}"),
        *("-device", f"virtio-9p-pci,fsdev={tag},mount_tag={tag}"),
    ]


def empty_qemu(architecture: str, log: Path, cpus: int, allow_kvm: bool = True) -> list[str]:
    """A machine with a console."""
    kvm = ["-accel", "kvm"] if allow_kvm and host.has_kvm() else []
    x86 = ("qemu-system-x86_64", "-M", "q35", *kvm, "-cpu", CPU)
    return [
        *(arm64.QEMU if architecture == "arm64" else x86),
        *("-nodefaults", "-no-user-config", "-display", "none", "-no-reboot"),
        *("-accel", "tcg", "-smp", str(cpus), "-m", "2G"),
        *("-serial", f"file:{products.inside(log)}"),
    ]


def bare_qemu(guest: kernel.Kernel, log: Path, cpus: int, allow_kvm: bool = True) -> list[str]:
    """A machine with a kernel and a console."""
    image = f"{guest.files_inside}/{guest.image}"
    return [*empty_qemu(guest.architecture, log, cpus, allow_kvm), "-kernel", image]


def _root_archive(job: Job, guest: kernel.Kernel) -> Path | None:
    """The guest's root file system, unless that is the build root over 9p."""
    if guest.architecture == "arm64":
        return arm64.root_archive()
    return initramfs.root_archive() if job.virtual_time or guest.option("9P_FS") == "n" else None


def _boot_options(job: Job, guest: kernel.Kernel, root_in_memory: bool) -> list[str]:
    options, arguments = [*VIRTUAL_TIME] if job.virtual_time else [], KERNEL_ARGUMENTS
    if root_in_memory:
        options += ["-initrd", f"{payload.INSIDE}/{initramfs.NAME}"]
        arguments += f" rdinit={payload.INSIDE}/rdinit"
    elif guest.option("9P_FS") == "m":
        options += ["-initrd", f"{guest.files_inside}/{kernel.LOADER}"]
    if guest.flavour == dma_shim.FLAVOUR:
        arguments += f" {dma_shim.KERNEL_ARGUMENTS}"
    if guest.architecture == "arm64":
        arguments = arguments.replace("ttyS0", arm64.CONSOLE)
    # Under -icount the TSC counts instructions, and the host cannot disturb its calibration.
    elif not any(word.lstrip("-") == "icount" for word in [*options, *job.qemu_arguments]):
        arguments += f" tsc_early_khz={tsc.khz()}"
    return [*options, "-append", arguments]


def _qemu_command(
    job: Job, guest: kernel.Kernel, log: Path, port_names: Sequence[str], root_in_memory: bool
) -> list[str]:
    command = [
        *bare_qemu(guest, log, job.cpus, job.allow_kvm and not job.virtual_time),
        *_boot_options(job, guest, root_in_memory),
        *_export("root", "/", ",readonly=on"),
        *("-device", "virtio-serial-pci,id=testbed,max_ports=4"),
    ]
    for number, name in enumerate(port_names, start=1):
        device = "virtconsole" if name == "terminal" else "virtserialport"
        command += ["-chardev", f"socket,id={name},path={payload.INSIDE}/{name}"]
        command += ["-device", f"{device},bus=testbed.0,nr={number},chardev={name}"]
    for number, share in enumerate(job.shares):
        command += _export(f"share{number}", str(share))
    return [*command, *job.qemu_arguments]


def accept(listener: socket.socket, qemu: "subprocess.Popen[bytes]") -> socket.socket | None:
    while not select.select([listener], [], [], POLL_SECONDS)[0]:
        if qemu.poll() is not None:
            return None
    return listener.accept()[0]


def _relay(outputs: dict[socket.socket, ports.Output], timeout: float | None) -> None:
    """Return when each stream has ended."""
    deadline = None if timeout is None else time.monotonic() + timeout
    while outputs:
        left = None if deadline is None else deadline - time.monotonic()
        if left is not None and left <= 0:
            raise TimeoutError
        for port in select.select(list(outputs), [], [], left)[0]:
            try:
                data = port.recv(ports.CHUNK)
            except ConnectionResetError:
                data = b""
            outputs[port].feed(data)
            if not data or outputs[port].status is not None:
                outputs.pop(port).close()


def _drain_log(log: Path, qemu: "subprocess.Popen[bytes]") -> None:
    """The console may lag, and a warning just before the end must not be lost."""
    deadline = time.monotonic() + LOG_DRAIN_SECONDS
    while END_OF_LOG.encode() not in log.read_bytes():
        if qemu.poll() is not None or time.monotonic() > deadline:
            return
        time.sleep(POLL_SECONDS)


def _death(cause: str, log: Path, qemu_messages: Path) -> GuestFailure:
    lines = [cause]
    if kernel_log := tail(log, 100):
        lines += [f"{log} ends with:", kernel_log]
    if complaint := tail(qemu_messages, 20):
        lines.append(complaint)
    return GuestFailure("\n".join(lines))


def _write_job(directory: Path, job: Job, marker: str, terminal: bool) -> None:
    size = shutil.get_terminal_size()
    environment = {
        "NVMEOF_CLOCK": "virtual" if job.virtual_time else "real",
        "NVMEOF_DRIVER": job.driver,
        "NVMEOF_KERNEL": job.flavour,
        **job.environment,
    }
    payload.add_job(
        directory,
        {
            "command": job.command,
            "directory": str(job.directory),
            "driver": job.driver,
            "end_marker": marker,
            "end_of_log": END_OF_LOG,
            "environment": [f"{name}={value}" for name, value in environment.items()],
            "shares": [str(share) for share in job.shares],
            "stand_ins": "yes" if job.stand_ins else "",
            "terminal_size": ["rows", str(size.lines), "cols", str(size.columns)]
            if terminal
            else [],
        },
    )


def _modules(job: Job, guest: kernel.Kernel) -> list[Path]:
    """Those that the guest gets besides the kernel's own, or in their place."""
    variant = "shared-core" if job.shared_core else job.variant
    modules = [shared_core.prepare(guest).module] if job.shared_core else []
    if job.module or job.driver == "rust":
        modules.append(job.module or products.module(guest, variant))
    if job.stand_ins:
        modules += products.stand_ins(guest, variant)
    if guest.flavour == dma_shim.FLAVOUR:
        modules.append(dma_shim.module(guest))
    return modules


def run(job: Job, streams: Streams, log: Path) -> int:
    """Build what is stale, boot, and return the command's status. `log` is from new_log()."""
    buildroot.prepare()
    with ThreadPoolExecutor() as pool:
        tools = pool.submit(arm64.tools if "arm64" in job.flavour else products.tools, job.tools)
        guest = kernels.prepare(job.flavour)
        modules, programs = _modules(job, guest), tools.result()
    if job.shares and guest.option("9P_FS") == "n":
        raise Failure(f"Linux {guest.release} has no 9p, and so cannot share directories")
    marker = ports.new_marker()
    sinks = {"stdout": streams.stdout, "stderr": streams.stderr}
    if streams.terminal:
        sinks = {"terminal": streams.stdout}
    input_port = "terminal" if streams.terminal else "stdin"
    port_names = list(dict.fromkeys([input_port, *sinks]))

    with ExitStack() as stack:
        directory = stack.enter_context(cache.scratch())
        payload.add_programs(directory, programs)
        payload.add_modules(directory, guest, modules)
        _write_job(directory, job, marker, streams.terminal)
        listeners = {
            name: stack.enter_context(ports.listen(directory, name)) for name in port_names
        }

        binds = {payload.INSIDE: directory, **{str(share): share for share in job.shares}}
        steps = [f'depmod -b {payload.INSIDE} "$1"']
        if root := _root_archive(job, guest):
            shutil.copyfile(root, directory / initramfs.NAME)
            steps.append(initramfs.ADD_PAYLOAD)
        script = "".join(f"{shlex.join(command)} & " for command in job.beside)
        script += " && ".join([*steps, 'cd "$2"', "shift 2", 'exec "$@"'])
        command = [
            *("sh", "-c", script, "sh", guest.release, str(job.directory)),
            *_qemu_command(job, guest, log, port_names, root is not None),
        ]
        # Kept aside, as QEMU also announces the signal with which every run ends.
        messages = directory / "qemu.log"
        file = stack.enter_context(messages.open("wb"))
        sandbox = replace(guest.sandbox().with_binds(binds), network=job.network)
        qemu = stack.enter_context(sandbox.spawn(command, stdout=file, stderr=file))

        connections = {}
        for name, listener in listeners.items():
            if (connection := accept(listener, qemu)) is None:
                raise _death("QEMU did not start", log, messages)
            connections[name] = stack.enter_context(connection)
        if streams.terminal and streams.stdin is not None:
            stack.enter_context(ports.raw_terminal(streams.stdin))
        ports.forward_input(streams.stdin, connections[input_port])

        outputs = {connections[name]: ports.Output(marker, sink) for name, sink in sinks.items()}
        try:
            _relay(dict(outputs), job.timeout)
        except TimeoutError:
            cause = f"the guest was still running after {duration(job.timeout or 0)}"
            raise _death(cause, log, messages) from None
        statuses = [output.status for output in outputs.values() if output.status is not None]
        if len(statuses) < len(outputs):
            qemu.wait()
            raise _death("the guest stopped before the command ended", log, messages)
        _drain_log(log, qemu)
        return statuses[0]
