# SPDX-License-Identifier: GPL-2.0
"""A new Debian root to install our packages into, as on a user's machine."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import buildroot, cache, remote_root
from .runner import Stage
from .sandbox import Sandbox

TESTBED = Path(__file__).resolve().parent


@dataclass(frozen=True)
class FreshRoot:
    directory: Path
    # A script of packaging/.
    steps: str

    @property
    def path(self) -> Path:
        return self.directory / "root"

    def add_packages(self, packages: Sequence[Path]) -> None:
        for package in packages:
            shutil.copy(package, cache.directory(self.directory / "debs"))

    def step(self, stage: Stage, function: str, name: str) -> bool:
        """One test."""
        binds = {"/debs": self.directory / "debs", "/testbed": TESTBED}
        sandbox = buildroot.administration(self.path).with_binds(binds)
        sandbox = sandbox.with_environment(UNUSED=remote_root.UNUSED)
        return stage.command(name, sandbox, [f"/testbed/packaging/{self.steps}", function])

    def export(self, script: str, result: Path) -> None:
        """Run `script` in the build root, with this one at /mnt and `result` at /media."""
        sandbox = buildroot.administration(buildroot.prepare())
        sandbox = sandbox.with_binds({"/mnt": self.path, "/media": result})
        sandbox.capture("copying from the root", ["sh", "-ec", script])


@contextmanager
def make(steps: str, packages: Sequence[Path]) -> Iterator[FreshRoot]:
    with cache.scratch() as directory:
        root = FreshRoot(directory, steps)
        try:
            buildroot.bootstrap(root.path)
            root.add_packages(packages)
            yield root
        finally:
            # Its files are not the user's own.
            Sandbox(None, modify_root=True).run(["rm", "-rf", "--one-file-system", str(root.path)])
