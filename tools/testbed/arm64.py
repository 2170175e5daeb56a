# SPDX-License-Identifier: GPL-2.0
"""What an arm64 guest needs besides its kernel: our tools, and a root file system."""

from collections.abc import Sequence
from pathlib import Path

from . import buildroot, cache, initramfs, products

TRIPLE = "aarch64-linux-gnu"
RUST_TARGET = "aarch64-unknown-linux-gnu"
LIBRARIES = ("libc6-dev", "libibverbs-dev", "librdmacm-dev", "libssl-dev", "libstd-rust-dev")
PACKAGES = (
    *("mmdebstrap", "qemu-system-arm", f"gcc-{TRIPLE}"),
    *(f"{name}:arm64" for name in LIBRARIES),
)

# The N1 has 16 KiB and 64 KiB pages, and none of the features that are slow to emulate.
QEMU = ("qemu-system-aarch64", "-M", "virt", "-cpu", "neoverse-n1")
CONSOLE = "ttyAMA0"

# No maintainer script can run, so this does the little of their work that a guest needs.
PACK_ROOT = f"""
mmdebstrap --variant=extract --architectures=arm64 --skip=check/qemu --include='?essential' \\
    --include="$*" {buildroot.SUITE} /tmp/root - < /etc/apt/sources.list
trap "rm -rf /tmp/root" EXIT
cd /tmp/root
rm -rf usr/share/doc usr/share/info usr/share/locale usr/share/man var/cache/* var/lib/apt
cp usr/share/base-passwd/passwd.master etc/passwd
cp usr/share/base-passwd/group.master etc/group
ln -s mawk usr/bin/awk
mkdir -p media mnt
find . | cpio --quiet --create --format newc --owner 0:0 > /result/root.cpio
"""


def tools(names: Sequence[str]) -> list[Path]:
    buildroot.install(PACKAGES)
    environment = {
        f"CARGO_TARGET_{RUST_TARGET.upper().replace('-', '_')}_LINKER": f"{TRIPLE}-gcc",
        f"PKG_CONFIG_LIBDIR_{RUST_TARGET}": f"/usr/lib/{TRIPLE}/pkgconfig",
        f"PKG_CONFIG_ALLOW_CROSS_{RUST_TARGET}": "1",
    }
    return products.cargo_build([*products.programs(names), "--target", RUST_TARGET], environment)


def root_archive() -> Path:
    buildroot.install(PACKAGES)
    packages = [*initramfs.PACKAGES.split(), "base-passwd", "libgcc-s1", "mawk"]
    directory = cache.CACHE / f"initramfs-arm64-{cache.key(PACK_ROOT, *packages)}"
    stamp = cache.Stamp(directory)
    with cache.locked(directory):
        if stamp.read() is None:
            stamp.clear()
            # Only root can unpack files that belong to others.
            sandbox = buildroot.administration(buildroot.prepare())
            with cache.scratch() as work:
                sandbox.with_binds({"/result": cache.directory(directory), "/tmp": work}).step(
                    "packing a root file system for arm64",
                    ["bash", "-eo", "pipefail", "-c", PACK_ROOT, "bash", *packages],
                    cache.beside(directory, "log"),
                )
            stamp.write(" ".join(packages))
    return directory / "root.cpio"
