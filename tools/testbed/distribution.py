# SPDX-License-Identifier: GPL-2.0
"""What people get, a tarball or a clone, builds and runs away from the checkout."""

import subprocess
from pathlib import Path

from . import cache, kernels
from .results import Result
from .runner import Stage

# Against the headers as Debian installs them, so the metadata is made as for a user.
BUILD_AND_INSTALL = """
cd /copy
make -j2 KDIR="/usr/lib/modules/$1/build" KRUSTFLAGS=-Cdebuginfo=0
make KDIR="/usr/lib/modules/$1/build" INSTALL_MOD_PATH=/tmp/root install
modinfo --basedir /tmp/root --set-version "$1" --filename nvmeof | grep /updates/
"""


def _on_host(stage: Stage, name: str, directory: Path, *command: str) -> str:
    done = subprocess.run(
        command,
        cwd=directory,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    stage.record([Result(name, done.returncode == 0, done.stdout + done.stderr)])
    return done.stdout


def run(stage: Stage) -> None:
    stock = kernels.prepare("stock")
    with cache.scratch() as scratch:
        copy, clone = cache.directory(scratch / "copy"), scratch / "clone"
        name = _on_host(stage, "make dist", cache.CHECKOUT, "make", "--silent", "dist").strip()
        tarball = str(cache.CHECKOUT / name)
        _on_host(stage, "unpack", copy, "tar", "-xf", tarball, "--strip-components=1")
        build = ["sh", "-ec", BUILD_AND_INSTALL, "sh", stock.release]
        stage.command("build and install", stock.sandbox().with_binds({"/copy": copy}), build)
        _on_host(stage, "the tarball's demo", copy, "make", "demo")

        _on_host(stage, "git clone", scratch, "git", "clone", cache.CHECKOUT.as_uri(), clone.name)
        _on_host(stage, "the clone's demo, over RDMA", clone, "make", "demo", "TRANSPORT=rdma")
