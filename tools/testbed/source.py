# SPDX-License-Identifier: GPL-2.0
"""The kernel's source: Debian's, or the tarball or tree that NVMEOF_KERNEL_SOURCE names."""

import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path

from . import buildroot, cache
from .report import Failure

SERIES = "7.3"
VARIABLE = "NVMEOF_KERNEL_SOURCE"
INSIDE = "/build/linux"
PACKAGE = f"linux-source-{SERIES}"
TARBALL = f"/usr/src/{PACKAGE}.tar.xz"

UNPACK = f"""
find {INSIDE} -mindepth 1 -delete
tar -xf /build/tarball -C {INSIDE} --strip-components=1 --no-same-owner
"""


@dataclass(frozen=True)
class Source:
    tree: Path
    identity: str
    may_change: bool = False


def _check_series(tree: Path, origin: object) -> None:
    try:
        makefile = (tree / "Makefile").read_text(errors="replace")
    except OSError:
        makefile = ""
    found = re.search(r"^VERSION = (\d+)\nPATCHLEVEL = (\d+)$", makefile, re.MULTILINE)
    if not found or not (tree / "Kconfig").exists():
        raise Failure(f"{origin} is not a Linux source tree; set {VARIABLE} to one")
    if (series := ".".join(found.groups())) != SERIES:
        raise Failure(f"{origin} is Linux {series}; set {VARIABLE} to a Linux {SERIES} source")


def _unpack(tarball: Path, tree: Path, origin: object) -> None:
    binds = {"/build/tarball": tarball, INSIDE: cache.directory(tree)}
    buildroot.sandbox().with_binds(binds).step(
        f"unpacking {origin}", ["sh", "-ec", UNPACK], cache.beside(tree, "log")
    )
    _check_series(tree, origin)


@functools.cache
def install_debians() -> str:
    """Put Debian's source at TARBALL in the build root, and return the package's version."""
    try:
        buildroot.install([PACKAGE])
    except Failure as failure:
        remedy = f"If Debian has moved on, set {VARIABLE} to a {SERIES} tarball or tree."
        raise Failure(f"{failure}\n{remedy}") from failure
    return buildroot.version_of(PACKAGE)


def _from_debian() -> Source:
    tree = cache.CACHE / f"source-{SERIES}-debian"
    stamp = cache.Stamp(tree)
    with cache.locked(tree):
        if (identity := stamp.read()) is None:
            stamp.clear()
            identity = f"{PACKAGE} {install_debians()}"
            _unpack(buildroot.prepare() / TARBALL.lstrip("/"), tree, PACKAGE)
            stamp.write(identity)
    return Source(tree, identity)


def _from_tarball(tarball: Path) -> Source:
    status = tarball.stat()
    identity = f"{tarball.name} {status.st_size} {status.st_mtime_ns}"
    tree = cache.CACHE / f"source-{SERIES}-{cache.key(identity)}"
    stamp = cache.Stamp(tree)
    with cache.locked(tree):
        if stamp.read() is None:
            stamp.clear()
            _unpack(tarball, tree, tarball)
            stamp.write(identity)
    return Source(tree, identity)


def _from_tree(tree: Path) -> Source:
    _check_series(tree, tree)
    if (tree / ".config").exists():
        raise Failure(f"{tree} has been built in; run 'make mrproper' there, or name a clean tree")
    return Source(tree, str(tree), may_change=True)


def named() -> str | None:
    return os.environ.get(VARIABLE) or None


@functools.cache
def prepare() -> Source:
    if (name := named()) is None:
        return _from_debian()
    path = Path(name).expanduser().resolve()
    if path.is_dir():
        return _from_tree(path)
    if path.is_file():
        return _from_tarball(path)
    raise Failure(f"{VARIABLE} names {name}, which does not exist")
