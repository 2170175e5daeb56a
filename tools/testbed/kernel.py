# SPDX-License-Identifier: GPL-2.0
"""A kernel that the module can be built for, and that a guest can boot."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from . import buildroot
from .sandbox import Sandbox

# In a kernel's `files`, what mounts the root over 9p if the kernel cannot by itself.
LOADER = "loader.cpio"


@dataclass(frozen=True)
class Kernel:
    flavour: str
    release: str
    # What the module's build takes as KDIR.
    tree: Path
    # Has the modules as a build leaves them, with their lists, and `image`.
    files: Path
    image: str
    # What else the tree needs to find in the build root.
    binds: Mapping[str, Path]
    architecture: str = "amd64"
    # What kbuild needs to be told, for the kernel and for a module alike.
    environment: Mapping[str, str] = field(default_factory=dict)

    @property
    def inside(self) -> str:
        return f"/build/{self.flavour}"

    @property
    def files_inside(self) -> str:
        return f"{self.inside}-files"

    def sandbox(self) -> Sandbox:
        binds = {**self.binds, self.inside: self.tree, self.files_inside: self.files}
        return buildroot.sandbox().with_binds(binds).with_environment(**self.environment)

    def option(self, name: str) -> str:
        return parse_config((self.files / ".config").read_text()).get(f"CONFIG_{name}", "n")


def parse_config(text: str) -> dict[str, str]:
    """Options and their values, later lines winning; "is not set" becomes n."""
    lines = re.finditer(r"^(?:(CONFIG_\w+)=(.*)|# (CONFIG_\w+) is not set)$", text, re.MULTILINE)
    return {line[1] or line[3]: line[2] if line[1] else "n" for line in lines}


def config_lines(options: dict[str, str]) -> list[str]:
    return [
        f"# {name} is not set" if value == "n" else f"{name}={value}"
        for name, value in sorted(options.items())
    ]
