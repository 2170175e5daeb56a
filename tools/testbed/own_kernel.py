# SPDX-License-Identifier: GPL-2.0
"""The kernels that are built here."""

import re
from dataclasses import replace
from pathlib import Path

from . import buildroot, cache, host, source
from .kernel import Kernel, config_lines, parse_config
from .report import Failure
from .sandbox import Sandbox

USER_MODE = "user-mode"

FRAGMENTS = {
    "fast": ("fast.config",),
    "debug": ("fast.config", "debug.config"),
    "dma": ("fast.config", "dma.config"),
    USER_MODE: ("user_mode.config",),
}

# Users have kernels of both kinds. gcc is the quicker, and KASAN with Rust needs clang.
TOOLCHAINS = {"fast": "CC=gcc", "debug": "LLVM=1", "dma": "CC=gcc", USER_MODE: "CC=gcc"}

# Nobody reads the kernel's warnings. Finding them takes a tenth of the build, and gcc's record
# of the macros behind each token a fifth. That flag is kept out of KCFLAGS, which bindgen sees.
WITHOUT_WARNINGS = {
    "CC=gcc": ("KCFLAGS=-w", "CC=gcc -ftrack-macro-expansion=0"),
    "LLVM=1": ("KCFLAGS=-w",),
}

USER_MODE_PATCH = Path(__file__).with_name("user_mode.patch")

CONFIGURE = """
make "$2" O="$1" tinyconfig
scripts/kconfig/merge_config.sh -m -O "$1" "$1/.config" "$1/requested.config"
make "$2" O="$1" olddefconfig
"""

PATCH_COPIES = f"""
cd {source.INSIDE}
cp --parents "$@" /build/copies
patch --directory /build/copies --batch --forward --strip 1 < /build/patch
"""


def _requested(flavour: str) -> dict[str, str]:
    fragments = (Path(__file__).with_name(name).read_text() for name in FRAGMENTS[flavour])
    return parse_config("\n".join(fragments))


def _locate(flavour: str, origin: source.Source) -> Kernel:
    """Its release is not known until it has been built."""
    compilers = (TOOLCHAINS[flavour], *buildroot.compiler_versions())
    inputs = (origin.identity, *compilers, *config_lines(_requested(flavour)))
    patches = [USER_MODE_PATCH.read_text()] * (flavour == USER_MODE)
    tree = cache.CACHE / f"kernel-{flavour}-{cache.key(*inputs, *patches)}"
    binds = {source.INSIDE: origin.tree}
    if flavour == USER_MODE:
        return Kernel(flavour, "", tree, tree, "vmlinux", binds, environment={"ARCH": "um"})
    return Kernel(flavour, "", tree, tree, "arch/x86/boot/bzImage", binds)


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


def _patched(kernel: Kernel) -> Sandbox:
    """One in which patched copies cover files of the source, which the other kernels share."""
    files = re.findall(r"^\+\+\+ b/(.+)$", USER_MODE_PATCH.read_text(), re.MULTILINE)
    copies = cache.directory(kernel.tree / "patched")
    kernel.sandbox().with_binds({"/build/copies": copies, "/build/patch": USER_MODE_PATCH}).step(
        f"patching the {kernel.flavour} kernel",
        ["sh", "-ec", PATCH_COPIES, "sh", *files],
        cache.beside(kernel.tree, "log"),
    )
    return kernel.sandbox().with_binds({f"{source.INSIDE}/{name}": copies / name for name in files})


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
    sandbox = _patched(kernel) if flavour == USER_MODE else kernel.sandbox()
    sandbox.step(
        f"building the {flavour} kernel, up to half an hour on two cores",
        [*make, f"O={kernel.inside}", f"-j{host.cpu_count()}", Path(kernel.image).name, "modules"],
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
