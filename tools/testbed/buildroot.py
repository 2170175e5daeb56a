# SPDX-License-Identifier: GPL-2.0
"""The Debian root that holds the compilers and QEMU, and is also the guest's file system."""

import functools
import os
from collections.abc import Iterable
from pathlib import Path

from . import cache, host
from .sandbox import Sandbox

SUITE = "trixie"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
CHECKOUT_INSIDE = "/src"
OUTPUT_INSIDE = f"{CHECKOUT_INSIDE}/build"

# A kernel is rebuilt when the version of one of these changes, and for no other package.
COMPILERS = ("bindgen", "clang", "gcc", "rustc")

CONFIGURE = f"""
sed -n '1s/ {SUITE} / {SUITE}-backports /p' /etc/apt/sources.list \
    > /etc/apt/sources.list.d/backports.list
printf '#!/bin/sh\\nexit 101\\n' > /usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d
echo force-unsafe-io > /etc/dpkg/dpkg.cfg.d/unsafe-io
"""

INSTALL = """
dpkg --configure -a
for package; do
    case $package in *:*) dpkg --add-architecture "${package#*:}" ;; esac
done
apt-get update
apt-get install -y --no-install-recommends --no-upgrade --fix-broken "$@"
apt-get clean
"""


def read_list(file: Path) -> set[str]:
    """The words of `file`, without its comments."""
    lines = file.read_text().splitlines()
    return {word for line in lines for word in line.partition("#")[0].split()}


def _network_files() -> dict[str, Path]:
    names = ("/etc/resolv.conf", "/etc/hosts")
    return {name: Path(name) for name in names if Path(name).exists()}


def administration(root: Path) -> Sandbox:
    """A sandbox in which apt can change the root."""
    environment = {"DEBIAN_FRONTEND": "noninteractive"}
    return Sandbox(root, _network_files(), environment, modify_root=True)


def bootstrap(root: Path) -> None:
    host.require({"debootstrap": "debootstrap", "debian-archive-keyring": KEYRING})
    # In a user namespace debootstrap cannot make device nodes; in "lxc" it does not try.
    in_container = {"container": "lxc"} if host.privilege() is host.USER_NAMESPACE else {}
    # An older debootstrap does not know the suite's name, but all suites share sid's script.
    script = """
        rm -rf --one-file-system "$1"
        debootstrap --variant=minbase --keyring="$2" "$3" "$1" "$4" sid
    """
    mirror = os.environ.get("NVMEOF_DEBIAN_MIRROR", "")
    Sandbox(None, environment=in_container, modify_root=True).step(
        f"making a Debian {SUITE} build root",
        ["sh", "-ec", script, "sh", str(root), KEYRING, SUITE, mirror],
        cache.beside(root, "log"),
    )
    administration(root).capture("configuring the build root", ["sh", "-ec", CONFIGURE])


def _add(wanted: set[str]) -> Path:
    root = cache.CACHE / f"root-{SUITE}-{host.privilege().name}"
    base, packages = cache.Stamp(root, "base"), cache.Stamp(root, "packages")

    def installed() -> set[str]:
        return set((packages.read() or "").split())

    if wanted <= installed():
        return root
    with cache.locked(root):
        if base.read() is None:
            base.clear()
            packages.clear()
            bootstrap(root)
            base.write(SUITE)
        if missing := wanted - installed():
            administration(root).step(
                f"installing {len(missing)} packages in the build root",
                ["sh", "-ec", INSTALL, "sh", *sorted(missing)],
                cache.beside(root, "log"),
            )
            packages.write("\n".join(sorted(wanted | installed())))
    return root


@functools.cache
def prepare() -> Path:
    """Make the root if there is none, and add the packages of packages.list that it lacks."""
    return _add(read_list(Path(__file__).with_name("packages.list")))


def install(packages: Iterable[str]) -> None:
    """Add packages that only some targets need. NAME:ARCHITECTURE names a foreign one."""
    prepare()
    _add(set(packages))


def download(what: str, packages: Iterable[str], directory: Path) -> None:
    """Fetch packages into `directory`, and install none."""
    root = prepare()
    script = 'apt-get update; cd /download; apt-get -o APT::Sandbox::User=root download "$@"'
    with cache.locked(root):
        administration(root).with_binds({"/download": directory}).step(
            f"downloading {what}", ["sh", "-ec", script, "sh", *packages], cache.beside(root, "log")
        )


def version_of(package: str) -> str:
    """That of an installed package."""
    query = ["dpkg-query", "--show", "--showformat=${Version}", package]
    return sandbox().capture("dpkg-query", query)


def compiler_versions() -> list[str]:
    versions = []
    for paragraph in (prepare() / "var/lib/dpkg/status").read_text("utf-8").split("\n\n"):
        lines = paragraph.splitlines()
        if lines and lines[0].removeprefix("Package: ") in COMPILERS:
            versions += [f"{lines[0]} {line}" for line in lines if line.startswith("Version: ")]
    return sorted(versions)


def sandbox() -> Sandbox:
    """The build root with the checkout as its working directory."""
    cache.directory(cache.OUTPUT)
    binds = {
        **_network_files(),
        CHECKOUT_INSIDE: cache.CHECKOUT,
        "/build/cargo": cache.directory(cache.CACHE / "cargo"),
    }
    # The host's certificates, for those behind a proxy that signs with its own.
    certificates = Path(os.environ.get("SSL_CERT_FILE") or CA_BUNDLE)
    if certificates.is_file():
        binds[CA_BUNDLE] = certificates
    environment = {
        "CARGO_HOME": "/build/cargo",
        "CARGO_TARGET_DIR": f"{OUTPUT_INSIDE}/cargo",
        # With their heaps in huge pages, the compilers run up to a fifth faster.
        "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
        "PIP_CERT": CA_BUNDLE,
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    return Sandbox(prepare(), binds, environment, CHECKOUT_INSIDE)
