# SPDX-License-Identifier: GPL-2.0
"""Run a command as root in a test VM with the Rust or the C NVMe over Fabrics driver loaded.

Whatever is stale is built first. The exit status is that of COMMAND, or 125 if the VM
itself fails. The kernel's log is saved as build/logs/kernel.log.
"""

import argparse
import os
import sys
from pathlib import Path

from . import machine, ports, stock

STOCK = {flavour: name for name, (flavour, _) in stock.FLAVOURS.items()}
USAGE = (
    "tools/vm [--driver rust|c] [--debug | --dma | --stock[=FLAVOUR]] [--cpus N]\n"
    "                [--shared-core] [--stand-ins] [--virtual-time] [--share DIR]...\n"
    "                [--qemu ARG]... [--tool NAME]... [-- COMMAND...]"
)
ENVIRONMENT = """environment:
  NVMEOF_CACHE          where the build root and kernels are kept (~/.cache/nvmeof)
  NVMEOF_KERNEL_SOURCE  a Linux 7.3 tarball or tree to use instead of Debian's
  NVMEOF_DEBIAN_MIRROR  the Debian mirror from which to make the build root"""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tools/vm",
        usage=USAGE,
        description=__doc__,
        epilog=ENVIRONMENT,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--driver", choices=("rust", "c"), default="rust", help="the driver to load (rust)")
    boot = parser.add_mutually_exclusive_group().add_argument
    boot("--debug", action="store_true", help="boot the kernel with KASAN, lockdep and kmemleak")
    boot("--dma", action="store_true", help="boot the kernel whose rxe bounces and checks DMA")
    boot("--stock", nargs="?", const="amd64", choices=STOCK, help="boot Debian's kernel (amd64)")
    add("--cpus", type=int, metavar="N", help="the number of CPUs (2)")
    add("--shared-core", action="store_true", help="patch nvme-core, and build nvmeof for that")
    add("--stand-ins", action="store_true", help="make the C modules' names load nvmeof")
    add("--virtual-time", action="store_true", help="use 1 CPU, and skip ahead whenever it is idle")
    add(
        "--share",
        action="append",
        default=[],
        metavar="DIR",
        help="show DIR, writable, at its path",
    )
    add("--qemu", action="append", default=[], metavar="ARG", help="pass one more word to QEMU")
    add("--tool", action="append", default=[], metavar="NAME", help="build only this tool of ours")
    return parser


def parse(arguments: list[str]) -> machine.Job:
    """Without a command, the job's is empty."""
    words = iter(arguments)
    options, qemu_arguments = [], []
    for word in words:
        if word == "--":
            break
        # Taken here, as argparse would mistake most of QEMU's words for options.
        if word == "--qemu" and (value := next(words, None)) is not None:
            qemu_arguments.append(value)
        elif word.startswith("--qemu="):
            qemu_arguments.append(word.removeprefix("--qemu="))
        else:
            options.append(word)
    parser = _parser()
    parsed, strays = parser.parse_known_args(options)
    if strays:
        parser.error(f"unknown argument {strays[0]}; COMMAND goes after --")
    # Sorted, so that a share inside another is mounted after it.
    shares = sorted({Path(os.path.abspath(os.path.expanduser(share))) for share in parsed.share})
    flavour = STOCK.get(parsed.stock, "debug" if parsed.debug else "dma" if parsed.dma else "fast")
    default_cpus = 1 if parsed.virtual_time else machine.Job.cpus
    environment = {"TERM": os.environ.get("TERM", "dumb")}
    # If our directory is shared, relative paths can mean the same inside.
    here = Path.cwd()
    is_shared = any(here.is_relative_to(share) for share in shares)
    return machine.Job(
        list(words),
        parsed.driver,
        flavour,
        default_cpus if parsed.cpus is None else parsed.cpus,
        shares,
        qemu_arguments,
        directory=here if is_shared else machine.Job.directory,
        environment=environment,
        tools=parsed.tool,
        shared_core=parsed.shared_core,
        stand_ins=parsed.stand_ins,
        virtual_time=parsed.virtual_time,
    )


def main() -> int:
    job = parse(sys.argv[1:])
    machine.check(job)
    stdin = 0 if ports.may_read(0) else None
    terminal = not job.command and stdin is not None and os.isatty(stdin)
    streams = machine.Streams(ports.descriptor_sink(1), ports.descriptor_sink(2), stdin, terminal)
    return machine.run(job, streams, machine.new_log(f"{job.flavour}-{job.driver}"))
