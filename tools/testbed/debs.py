# SPDX-License-Identifier: GPL-2.0
"""Building the Debian packages in the build root. The results go to build/deb."""

import functools
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from . import buildroot, cache, host, kernels, products, source, stock
from .report import Failure

DIRECTORY = cache.OUTPUT / "deb"
RESULT = "/result"
BUILDERS = ("build-essential", "debhelper", "dh-dkms")
RELEASE = re.compile(rf"{re.escape(source.SERIES)}[.+-][\w.+-]*?-(amd64|arm64)(-\w+)?")

# In a copy, as dpkg-buildpackage writes into the tree and above it.
BUILD = f"""
mkdir /tmp/nvmeof
tar -c --anchored --exclude=./build --exclude=./target --exclude=./.git . | tar -x -C /tmp/nvmeof
cd /tmp/nvmeof
dpkg-buildpackage --build=binary --no-sign
cp ../*.deb {RESULT}
"""


@dataclass(frozen=True)
class Signer:
    key: Path
    certificate: Path


def signer(key: str, certificate: str) -> Signer | None:
    """From the Makefile's variables."""
    if not (key or certificate):
        return None
    if not (key and certificate):
        raise Failure("signing needs both SIGN_KEY and SIGN_CERT")
    files = [Path(name).expanduser().resolve() for name in (key, certificate)]
    for file in files:
        if not file.is_file():
            raise Failure(f"cannot sign with {file}: there is no such file")
    return Signer(*files)


def _publish(result: Path, directory: Path) -> list[Path]:
    """Each takes the place of its other versions, so that NAME_*.deb is one file."""
    packages = []
    for new in sorted(result.glob("*.deb")):
        package = directory / new.name
        Path(shutil.copy(new, cache.beside(package, "new"))).replace(package)
        for old in set(directory.glob(f"{new.name.partition('_')[0]}_*.deb")) - {package}:
            old.unlink()
        packages.append(package)
    return packages


@functools.cache
def build() -> list[Path]:
    """The packages of debian/control."""
    buildroot.install(BUILDERS)
    with cache.locked(DIRECTORY), cache.scratch() as result:
        # Debian's compiler flags would make cargo rebuild what the tests use.
        target = f"{buildroot.OUTPUT_INSIDE}/cargo-deb"
        sandbox = buildroot.sandbox().with_environment(CARGO_TARGET_DIR=target)
        log = cache.beside(cache.LOGS / "make-deb", "log")
        sandbox.with_binds({RESULT: result}).step(
            "building the packages", ["sh", "-ec", BUILD], log
        )
        return _publish(result, DIRECTORY)


def _source_of(headers: str) -> Path:
    """The build root can have only one version installed, and its kernels need that."""
    version = buildroot.version_of(headers)
    tarball = cache.CACHE / f"source-{version}.tar.xz"
    with cache.locked(tarball):
        if not tarball.exists():
            with cache.scratch() as download:
                package = f"{source.PACKAGE}={version}"
                buildroot.download(package, [package], download)
                unpack = ["sh", "-c", "dpkg-deb --extract /download/*.deb /download"]
                buildroot.sandbox().with_binds({"/download": download}).capture("dpkg-deb", unpack)
                (download / source.TARBALL.lstrip("/")).replace(tarball)
    return tarball


def _modules(release: str) -> Path:
    """Build the module and its stand-ins for one of Debian's kernels, and return where they are."""
    if not (match := RELEASE.fullmatch(release)):
        raise Failure(
            f"RELEASE must be what 'uname -r' prints on Debian's Linux {source.SERIES} for amd64 "
            f"or arm64, such as {stock.abi()}-amd64, not '{release}'"
        )
    # The tests' kernels have their Rust metadata in the cache.
    for name, (flavour, _) in stock.FLAVOURS.items():
        if release == f"{stock.abi()}-{flavour}":
            return products.stand_ins(kernels.prepare(name))[0].parents[1]
    headers = stock.install_headers(release, match[1])
    output = cache.OUTPUT / f"module-{release}"
    tarball = _source_of(headers)
    with cache.locked(output):
        make = [
            *("make", f"-j{host.cpu_count()}", f"KDIR=/usr/lib/modules/{release}/build"),
            *(f"O={products.inside(output)}", "KSRC=/source", *products.WITHOUT_DEBUG_INFO),
        ]
        buildroot.sandbox().with_binds({"/source": tarball}).step(
            f"building the module for Linux {release}",
            [*make, "all", "stand-ins"],
            cache.beside(output, "log"),
        )
    return output


def build_prebuilt(release: str, signer: Signer | None, directory: Path = DIRECTORY) -> Path:
    """The package with the module for `release`, or else for the kernel that the tests use."""
    release = release or f"{stock.abi()}-amd64"
    modules = _modules(release)
    buildroot.install(BUILDERS)
    with cache.locked(modules), cache.scratch() as result:
        sandbox = buildroot.sandbox().with_binds({RESULT: result})
        if signer:
            sandbox = sandbox.with_binds({"/key": signer.key, "/certificate": signer.certificate})
            sandbox = sandbox.with_environment(SIGN_KEY="/key", SIGN_CERT="/certificate")
        command = ["tools/install/prebuilt-package", release, products.inside(modules), RESULT]
        log = cache.beside(cache.LOGS / "make-deb-kernel", "log")
        sandbox.step(f"packaging the module for Linux {release}", command, log)
        (package,) = _publish(result, directory)
    return package
