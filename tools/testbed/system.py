# SPDX-License-Identifier: GPL-2.0
"""A directory that stands for a system with the test kernel, to install into."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import cache, payload, products
from .kernel import Kernel
from .runner import Stage
from .sandbox import Sandbox

INSIDE = "/system"


@dataclass(frozen=True)
class System:
    kernel: Kernel
    root: Path

    def sandbox(self) -> Sandbox:
        return self.kernel.sandbox().with_binds({INSIDE: self.root})

    def add_kernel(self) -> None:
        payload.add_modules(self.root, self.kernel, [])
        self.sandbox().capture("depmod", ["depmod", "-b", INSIDE, self.kernel.release])

    def make(self, stage: Stage, goal: str, variable: str = "DESTDIR") -> bool:
        """Run `make goal` as one test."""
        command = [*products.module_command(self.kernel, "plain"), goal, f"{variable}={INSIDE}"]
        with cache.locked(products.module_directory(self.kernel, "plain")):
            return stage.command(f"make {goal} {variable}=...", self.sandbox(), command)

    def contents(self) -> dict[str, str]:
        def describe(path: Path) -> str:
            if path.is_symlink():
                return str(path.readlink())
            digest = hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""
            return f"{path.stat().st_mode:o} {digest}"

        return {str(path.relative_to(self.root)): describe(path) for path in self.root.rglob("*")}


@contextmanager
def empty(kernel: Kernel) -> Iterator[System]:
    products.stand_ins(kernel)
    with cache.scratch() as root:
        yield System(kernel, root)
