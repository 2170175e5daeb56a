# SPDX-License-Identifier: GPL-2.0
"""The files that one boot adds to the build root: init, its job, our tools and the modules.

They are private to the boot, so a rebuild in the checkout cannot change a running guest.
"""

import os
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from .kernel import Kernel

INSIDE = "/testbed"
GUEST_FILES = Path(__file__).with_name("guest")
MODULE_LISTS = ("modules.order", "modules.builtin", "modules.builtin.modinfo")


def _link_or_copy(original: Path, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(original, copy)
    except OSError:
        shutil.copy(original, copy)


def add_programs(payload: Path, programs: Sequence[Path]) -> None:
    shutil.copytree(GUEST_FILES, payload, dirs_exist_ok=True)
    for program in programs:
        _link_or_copy(program, payload / "bin" / program.name)


def add_modules(payload: Path, kernel: Kernel, updates: Sequence[Path]) -> None:
    """Lay out what `depmod -b` expects."""
    directory = payload / "lib/modules" / kernel.release
    directory.mkdir(parents=True)
    for name in MODULE_LISTS:
        shutil.copy(kernel.files / name, directory)
    for name in (kernel.files / "modules.order").read_text().split():
        module = Path(name).with_suffix(".ko")
        _link_or_copy(kernel.files / module, directory / "kernel" / module)
    for update in updates:
        (directory / "updates").mkdir(exist_ok=True)
        shutil.copy(update, directory / "updates")


def add_job(payload: Path, settings: Mapping[str, str | Sequence[str]]) -> None:
    """Write `settings` as shell variables and arrays, for init to read."""
    lines = [
        f"{name}={shlex.quote(value)}"
        if isinstance(value, str)
        else f"{name}=({shlex.join(value)})"
        for name, value in settings.items()
    ]
    (payload / "job").write_bytes(os.fsencode("\n".join(lines) + "\n"))
