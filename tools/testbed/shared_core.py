# SPDX-License-Identifier: GPL-2.0
"""nvme-core with our patch, built as an external module so that the test kernels stay unpatched."""

from dataclasses import dataclass
from pathlib import Path

from . import cache, host, own_kernel, source
from .kernel import Kernel
from .sandbox import Sandbox

PATCH = cache.CHECKOUT / "tools/install/nvme-core.patch"
INSIDE = "/build/nvme-core"
DRIVER = "drivers/nvme/host"
HEADERS = f"KCPPFLAGS=-I{INSIDE}/include"

# The list of exports comes out as a build of the whole patched kernel would have left it.
BUILD = f"""
cd {INSIDE}
find . -mindepth 1 -delete
mkdir -p {DRIVER}
cp {source.INSIDE}/{DRIVER}/* {DRIVER}
patch --batch --forward --strip 1 --fuzz 0 < /build/patch
printf 'include $(src)/Makefile\\nobj-m := nvme-core.o\\n' > {DRIVER}/Kbuild
make -C "$1" -j"$2" "$3" M={INSIDE}/{DRIVER} {HEADERS} modules
grep -vw {DRIVER}/nvme-core "$1/Module.symvers" | cat - {DRIVER}/Module.symvers > Module.symvers
"""


@dataclass(frozen=True)
class SharedCore:
    kernel: Kernel
    tree: Path

    @property
    def module(self) -> Path:
        return self.tree / DRIVER / "nvme-core.ko"

    def sandbox(self) -> Sandbox:
        """To a build that is given HEADERS, the kernel's tree looks patched in it."""
        exports = {f"{self.kernel.inside}/Module.symvers": self.tree / "Module.symvers"}
        return self.kernel.sandbox().with_binds({INSIDE: self.tree, **exports})


def prepare(kernel: Kernel) -> SharedCore:
    name = f"nvme-core-{kernel.flavour}-{cache.key(kernel.tree.name, PATCH.read_text(), BUILD)}"
    tree = cache.CACHE / name
    stamp = cache.Stamp(tree)
    original = str((kernel.tree / DRIVER / "nvme-core.ko").stat().st_mtime_ns)
    with cache.locked(tree):
        if stamp.read() != original:
            stamp.clear()
            binds = {INSIDE: cache.directory(tree), "/build/patch": PATCH}
            jobs, toolchain = str(host.cpu_count()), own_kernel.TOOLCHAINS[kernel.flavour]
            kernel.sandbox().with_binds(binds).step(
                f"building the patched nvme-core for the {kernel.flavour} kernel",
                ["sh", "-ec", BUILD, "sh", kernel.inside, jobs, toolchain],
                cache.beside(tree, "log"),
            )
            stamp.write(original)
    return SharedCore(kernel, tree)
