# SPDX-License-Identifier: GPL-2.0
"""The test kernels that are built here."""

from dataclasses import replace
from pathlib import Path

from . import buildroot, cache, host, source
from .kernel import Kernel, config_lines, parse_config
from .report import Failure

FRAGMENTS = {
    "fast": ("fast.config",),
    "debug": ("fast.config", "debug.config"),
    "dma": ("fast.config", "dma.config"),
}

# Users have kernels of both kinds. gcc is the quicker, and KASAN with Rust needs clang.
TOOLCHAINS = {"fast": "CC=gcc", "debug": "LLVM=1", "dma": "CC=gcc"}

# Nobody reads the kernel's warnings. Finding them takes a tenth of the build, and gcc's record
# of the macros behind each token a fifth. That flag is kept out of KCFLAGS, which bindgen sees.
WITHOUT_WARNINGS = {
    "CC=gcc": ("KCFLAGS=-w", "CC=gcc -ftrack-macro-expansion=0"),
    "LLVM=1": ("KCFLAGS=-w",),
}

CONFIGURE = """
make "$2" O="$1" tinyconfig
scripts/kconfig/merge_config.sh -m -O "$1" "$1/.config" "$1/requested.config"
make "$2" O="$1" olddefconfig
"""


def _requested(flavour: str) -> dict[str, str]:
    fragments = (Path(__file__).with_name(name).read_text() for name in FRAGMENTS[flavour])
    return parse_config("\n".join(fragments))


def _locate(flavour: str, origin: source.Source) -> Kernel:
    """Its release is not known until it has been built."""
    compilers = (TOOLCHAINS[flavour], *buildroot.compiler_versions())
    inputs = (origin.identity, *compilers, *config_lines(_requested(flavour)))
    tree = cache.CACHE / f"kernel-{flavour}-{cache.key(*inputs)}"
    return Kernel(flavour, "", tree, tree, "arch/x86/boot/bzImage", {source.INSIDE: origin.tree})


def _configure(kernel: Kernel) -> None:
    requested = _requested(kernel.flavour)
    (kernel.tree / "requested.config").write_text("\n".join(config_lines(requested)) + "\n")
    toolchain = TOOLCHAINS[kernel.flavour]
    kernel.sandbox().step(
        f"configuring the {kernel.flavour} kernel",
        ["sh", "-ec", f"cd {source.INSIDE}\n{CONFIGURE}", "sh", kernel.inside, toolchain],
        cache.beside(kernel.tree, "log"),
    )
    actual = parse_config((kernel.tree / ".config").read_text())
    lost = {name: value for name, value in requested.items() if actual.get(name, "n") != value}
    if lost:
        raise Failure(f"the kernel's Kconfig did not accept: {', '.join(config_lines(lost))}")


def _build(kernel: Kernel, origin: source.Source) -> None:
    flavour, configured = kernel.flavour, cache.Stamp(kernel.tree, "configured")
    if configured.read() is None:
        configured.clear()
        cache.directory(kernel.tree)
        _configure(kernel)
        configured.write(origin.identity)
    # Guests that run meanwhile have timeouts to meet.
    toolchain = TOOLCHAINS[flavour]
    make = ["nice", "make", "-C", source.INSIDE, toolchain, *WITHOUT_WARNINGS[toolchain]]
    kernel.sandbox().step(
        f"building the {flavour} kernel, up to half an hour on two cores",
        [*make, f"O={kernel.inside}", f"-j{host.cpu_count()}", "bzImage", "modules"],
        cache.beside(kernel.tree, "log"),
    )


def prepare(flavour: str) -> Kernel:
    """Build the kernel unless the cache has it. An interrupted build goes on where it stopped."""
    origin = source.prepare()
    kernel = _locate(flavour, origin)
    built = cache.Stamp(kernel.tree)
    with cache.locked(kernel.tree):
        if built.read() is None or origin.may_change:
            built.clear()
            _build(kernel, origin)
            built.write(origin.identity)
    release = (kernel.tree / "include/config/kernel.release").read_text().strip()
    return replace(kernel, release=release)
