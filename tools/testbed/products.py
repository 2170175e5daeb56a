# SPDX-License-Identifier: GPL-2.0
"""Building the checkout's module and tools in the build root. The results go under build/."""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import buildroot, cache, host, shared_core
from .kernel import Kernel
from .report import Failure, say

MODULE_INPUTS = ("Kbuild", "Kconfig", "Makefile", "drivers", "rust", "tools/kbuild")

# Shows cargo's progress, and yet nothing when there is nothing to do.
WITHOUT_FINISHED = """{ "$@" 2>&1 >&3 | sed -u '/^ *Finished /d' >&2; } 3>&1"""

# Debian's kernels ask for it. It would lengthen the build, and each load of the module.
WITHOUT_DEBUG_INFO = ("KRUSTFLAGS=-Cdebuginfo=0", "CONFIG_DEBUG_INFO_BTF_MODULES=")

# Each variant has its own output directory, so that switching does not rebuild.
VARIANTS = {
    "plain": ("CONFIG_NVMEOF_KUNIT_TEST=n",),
    "kunit": ("CONFIG_NVMEOF_KUNIT_TEST=y",),
    "no-tcp": ("CONFIG_NVMEOF_KUNIT_TEST=n", "CONFIG_NVMEOF_TCP=n"),
    "no-tls-or-rdma": ("CONFIG_NVMEOF_KUNIT_TEST=n", "CONFIG_NVMEOF_TLS=n", "CONFIG_NVMEOF_RDMA=n"),
    "no-auth": ("CONFIG_NVMEOF_KUNIT_TEST=n", "CONFIG_NVMEOF_AUTH=n"),
    "no-core": ("CONFIG_NVMEOF_KUNIT_TEST=n", "CONFIG_NVMEOF_SHARE_CORE=n"),
    "shared-core": ("CONFIG_NVMEOF_KUNIT_TEST=n", shared_core.HEADERS),
    "clippy": ("CONFIG_NVMEOF_KUNIT_TEST=y", "CLIPPY=1", "KRUSTFLAGS=-Dwarnings"),
}


def inside(path: Path) -> str:
    """The name of a file of the checkout in the build root."""
    return f"{buildroot.CHECKOUT_INSIDE}/{path.relative_to(cache.CHECKOUT)}"


def _outside(path: str) -> Path:
    return cache.CHECKOUT / Path(path).relative_to(buildroot.CHECKOUT_INSIDE)


def _fingerprint(kernel: Kernel) -> str:
    """Changes with any input of the module. Asking kbuild would take seconds."""
    files = [kernel.files / kernel.image, kernel.tree / "Module.symvers"]
    for name in MODULE_INPUTS:
        files += [cache.CHECKOUT / name, *sorted((cache.CHECKOUT / name).rglob("*"))]
    states = ((file, file.stat()) for file in files if file.is_file())
    return cache.key(*(f"{file} {state.st_size} {state.st_mtime_ns}" for file, state in states))


def module_directory(kernel: Kernel, variant: str) -> Path:
    return cache.OUTPUT / f"module-{variant}-{kernel.tree.name.removeprefix('kernel-')}"


def module_command(kernel: Kernel, variant: str) -> list[str]:
    output = inside(module_directory(kernel, variant))
    make = ["make", "-s", f"-j{host.cpu_count()}", f"KDIR={kernel.inside}", f"O={output}"]
    return [*make, *WITHOUT_DEBUG_INFO, *VARIANTS[variant]]


def _make(kernel: Kernel, variant: str, goal: str, product: str) -> Path:
    """Build `product` if it is stale, with the compiler's messages on stderr."""
    directory = module_directory(kernel, variant)
    result = directory / product
    stamp = cache.Stamp(result)
    is_shared = variant == "shared-core"
    sandbox = shared_core.prepare(kernel).sandbox() if is_shared else kernel.sandbox()
    with cache.locked(directory):
        inputs = (_fingerprint(kernel), shared_core.PATCH.read_text(), *VARIANTS[variant])
        fingerprint = cache.key(*inputs)
        if stamp.read() != fingerprint:
            stamp.clear()
            say(f"building {result.relative_to(cache.CHECKOUT)}")
            command = [*module_command(kernel, variant), goal]
            with sandbox.spawn(command, stdout=sys.stderr.buffer) as make:
                if make.wait() != 0:
                    raise Failure("building the module failed")
            stamp.write(fingerprint)
    return result


def module(kernel: Kernel, variant: str = "plain") -> Path:
    return _make(kernel, variant, "all", "nvmeof.ko")


def stand_ins(kernel: Kernel, variant: str = "plain") -> list[Path]:
    """The modules that load nvmeof under the C driver's names."""
    module(kernel, variant)
    first = _make(kernel, variant, "stand-ins", "stand-ins/nvme-fabrics.ko")
    return sorted(first.parent.glob("*.ko"))


def cargo_build(
    selection: Sequence[str], environment: Mapping[str, str] | None = None
) -> list[Path]:
    """Return the programs and shared libraries that cargo makes for `selection`."""
    build = ["cargo", "build", "--release", "--message-format=json-render-diagnostics"]
    command = ["bash", "-o", "pipefail", "-c", WITHOUT_FINISHED, "bash", *build, *selection]
    sandbox = buildroot.sandbox().with_environment(**environment or {})
    results = []
    for line in sandbox.capture("building our tools", command).splitlines():
        message = json.loads(line)
        if message["reason"] == "compiler-artifact":
            if message["executable"]:
                results.append(_outside(message["executable"]))
            elif "cdylib" in message["target"]["kind"]:
                results.append(_outside(message["filenames"][0]))
    return results


def programs(names: Sequence[str] = ()) -> list[str]:
    """What selects the workspace's programs, or only those named, with the same features."""
    return ["--workspace", *([f"--bin={name}" for name in names] or ["--bins"])]


def tools(names: Sequence[str] = ()) -> list[Path]:
    return cargo_build(programs(names))


def tool(name: str) -> Path:
    (program,) = tools([name])
    return program
