# SPDX-License-Identifier: GPL-2.0
"""The two test kernels."""

import functools
import re
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from . import buildroot, cache, host, source
from .report import Failure
from .sandbox import Sandbox

FRAGMENTS = {"fast": ("fast.config",), "debug": ("fast.config", "debug.config")}

# Users have kernels of both kinds. gcc is the quicker, and KASAN with Rust needs clang.
TOOLCHAINS = {"fast": "CC=gcc", "debug": "LLVM=1"}

# Nobody reads the kernel's warnings. Finding them takes a tenth of the build, and gcc's record
# of the macros behind each token a fifth. That flag is kept out of KCFLAGS, which bindgen sees.
WITHOUT_WARNINGS = {
    "fast": ("KCFLAGS=-w", "CC=gcc -ftrack-macro-expansion=0"),
    "debug": ("KCFLAGS=-w",),
}

CONFIGURE = """
make "$2" O="$1" tinyconfig
scripts/kconfig/merge_config.sh -m -O "$1" "$1/.config" "$1/requested.config"
make "$2" O="$1" olddefconfig
"""


@dataclass(frozen=True)
class Kernel:
    flavour: str
    tree: Path
    source: source.Source

    @property
    def inside(self) -> str:
        return f"/build/{self.flavour}"

    @property
    def toolchain(self) -> str:
        return TOOLCHAINS[self.flavour]

    @property
    def release(self) -> str:
        return (self.tree / "include/config/kernel.release").read_text().strip()

    def sandbox(self) -> Sandbox:
        binds = {source.INSIDE: self.source.tree, self.inside: self.tree}
        return buildroot.sandbox().with_binds(binds)


def parse_config(text: str) -> dict[str, str]:
    """Options and their values, later lines winning; "is not set" becomes n."""
    lines = re.finditer(r"^(?:(CONFIG_\w+)=(.*)|# (CONFIG_\w+) is not set)$", text, re.MULTILINE)
    return {line[1] or line[3]: line[2] if line[1] else "n" for line in lines}


def config_lines(options: dict[str, str]) -> list[str]:
    return [
        f"# {name} is not set" if value == "n" else f"{name}={value}"
        for name, value in sorted(options.items())
    ]


def _requested(flavour: str) -> dict[str, str]:
    fragments = (Path(__file__).with_name(name).read_text() for name in FRAGMENTS[flavour])
    return parse_config("\n".join(fragments))


def locate(flavour: str) -> Kernel:
    origin = source.prepare()
    compilers = (TOOLCHAINS[flavour], *buildroot.compiler_versions())
    inputs = (origin.identity, *compilers, *config_lines(_requested(flavour)))
    return Kernel(flavour, cache.CACHE / f"kernel-{flavour}-{cache.key(*inputs)}", origin)


def _configure(kernel: Kernel) -> None:
    requested = _requested(kernel.flavour)
    (kernel.tree / "requested.config").write_text("\n".join(config_lines(requested)) + "\n")
    kernel.sandbox().step(
        f"configuring the {kernel.flavour} kernel",
        ["sh", "-ec", f"cd {source.INSIDE}\n{CONFIGURE}", "sh", kernel.inside, kernel.toolchain],
        cache.beside(kernel.tree, "log"),
    )
    actual = parse_config((kernel.tree / ".config").read_text())
    lost = {name: value for name, value in requested.items() if actual.get(name, "n") != value}
    if lost:
        raise Failure(f"the kernel's Kconfig did not accept: {', '.join(config_lines(lost))}")


@functools.cache
def prepare(flavour: str) -> Kernel:
    """Build the kernel unless the cache has it. An interrupted build goes on where it stopped."""
    kernel = locate(flavour)
    configured, built = cache.Stamp(kernel.tree, "configured"), cache.Stamp(kernel.tree)
    with cache.locked(kernel.tree):
        if built.read() is not None and not kernel.source.may_change:
            return kernel
        built.clear()
        if configured.read() is None:
            configured.clear()
            cache.directory(kernel.tree)
            _configure(kernel)
            configured.write(kernel.source.identity)
        # Guests that run meanwhile have timeouts to meet.
        make = ["nice", "make", "-C", source.INSIDE, kernel.toolchain, *WITHOUT_WARNINGS[flavour]]
        kernel.sandbox().step(
            f"building the {flavour} kernel, up to half an hour on two cores",
            [*make, f"O={kernel.inside}", f"-j{host.cpu_count()}", "bzImage", "modules"],
            cache.beside(kernel.tree, "log"),
        )
        built.write(kernel.source.identity)
    return kernel


def prepare_in_background() -> None:
    """Build the kernels in turn, with the CPU time that other work leaves."""

    def build() -> None:
        # Whoever needs the kernel meets the same failure, and reports it.
        with suppress(Failure):
            for flavour in FRAGMENTS:
                prepare(flavour)

    threading.Thread(target=build, daemon=True).start()
