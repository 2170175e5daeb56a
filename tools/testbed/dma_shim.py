# SPDX-License-Identifier: GPL-2.0
"""The dma kernel's rxe, which is built with dma-shim/ so that it uses the DMA API."""

from pathlib import Path

from . import cache, host, own_kernel
from .kernel import Kernel

FLAVOUR = "dma"
KERNEL_ARGUMENTS = "swiotlb=force"

SOURCE = Path(__file__).with_name("dma-shim")
INSIDE = "/build/dma-shim"

BUILD = f"""
cp -p {INSIDE}-source/* {INSIDE}
make -C "$1" -j"$2" "$3" M={INSIDE} modules
"""


def module(kernel: Kernel) -> Path:
    tree = cache.CACHE / f"dma-shim-{cache.key(kernel.tree.name)}"
    stamp = cache.Stamp(tree)
    original = str((kernel.tree / "Module.symvers").stat().st_mtime_ns)
    inputs = cache.key(original, *(file.read_text() for file in sorted(SOURCE.iterdir())))
    with cache.locked(tree):
        if stamp.read() != inputs:
            stamp.clear()
            binds = {INSIDE: cache.directory(tree), f"{INSIDE}-source": SOURCE}
            jobs, toolchain = str(host.cpu_count()), own_kernel.TOOLCHAINS[kernel.flavour]
            kernel.sandbox().with_binds(binds).step(
                "building rxe with the DMA shim",
                ["sh", "-ec", BUILD, "sh", kernel.inside, jobs, toolchain],
                cache.beside(tree, "log"),
            )
            stamp.write(inputs)
    return tree / "rdma_rxe.ko"
