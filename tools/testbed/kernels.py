# SPDX-License-Identifier: GPL-2.0
"""Every test kernel, by name."""

import functools
import threading
from contextlib import suppress

from . import own_kernel, source, stock
from .kernel import Kernel
from .report import Failure

NAMES = (*own_kernel.FRAGMENTS, *stock.FLAVOURS)

# What most tests run on. Debian's kernel takes no build, but cannot stand for another source.
USUAL = "fast" if source.named() else "stock"


@functools.cache
def prepare(flavour: str) -> Kernel:
    return stock.prepare(flavour) if flavour in stock.FLAVOURS else own_kernel.prepare(flavour)


def prepare_in_background() -> None:
    """Make the kernels of `make test` in turn, with the CPU time that other work leaves."""

    def build() -> None:
        # Whoever needs the kernel meets the same failure, and reports it.
        with suppress(Failure):
            for flavour in (USUAL, "debug"):
                prepare(flavour)

    threading.Thread(target=build, daemon=True).start()
