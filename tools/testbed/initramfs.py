# SPDX-License-Identifier: GPL-2.0
"""A root file system that is all in memory, for a guest that cannot use the build root over 9p.

In virtual time a guest skips to its next timer whenever it is idle. Waiting for a file over 9p
counts as idle, so starting one program from the host's disk could use up any timeout.
"""

from pathlib import Path

from . import buildroot, cache, payload
from .sandbox import Sandbox

# With Debian's essential packages and what they all depend on. The compilers would not fit.
PACKAGES = (
    "cryptsetup-bin e2fsprogs fdisk fio ibverbs-providers iproute2 jq keyutils kmod ktls-utils "
    "lvm2 mdadm mount nvme-cli procps python3 rdma-core udev xfsprogs"
)

# It leaves out the files of other packages, and so keeps those that maintainer scripts made.
PACK_ROOT = r"""
cd /
export LC_ALL=C
dpkg-query -Wf '${Essential} ${Package}\n' | sed -n 's/^yes //p' |
    xargs apt-cache depends --recurse --installed --important "$@" |
    sed -n 's/^[^ <:]*$/&:all\n&:amd64/p' | sort -u > /tmp/wanted
files() {
    dpkg-query -Wf '${Package}:${Architecture}\n' | sort | comm "$1" - /tmp/wanted |
        xargs dpkg -L | sort -u
}
comm -23 <(files -23) <(files -12) > /tmp/other
{
    find /etc /usr /var \( -regex '/usr/share/\(doc\|info\|locale\|man\)' \
        -o -regex '/usr/\(include\|src\)' -o -regex '/var/\(cache\|lib\|log\)/.*' \) -prune \
        -o -readable \( -type d -fprint /tmp/directories -o -print \) | sort | comm -23 - /tmp/other
    cat /tmp/directories
    find / -mindepth 1 -maxdepth 1 ! -name result
} | sort -u | cut -c 2- | cpio --quiet --create --format newc --owner 0:0 > /result/root.cpio
"""

NAME = "initramfs"
# A command for the sandbox that has the payload. The kernel unpacks one archive after the other.
ADD_PAYLOAD = (
    f"(cd / && find {payload.INSIDE[1:]} ! -type s ! -name {NAME} | "
    f"cpio --quiet --create --format newc --owner 0:0 >> {payload.INSIDE}/{NAME})"
)


def root_archive() -> Path:
    root = buildroot.prepare()
    directory = cache.CACHE / f"initramfs-{cache.key(root.name, PACKAGES, PACK_ROOT)}"
    installed = cache.key((root / "var/lib/dpkg/status").read_text("utf-8"))
    stamp = cache.Stamp(directory)
    with cache.locked(directory):
        if stamp.read() != installed:
            stamp.clear()
            Sandbox(root, {"/result": cache.directory(directory)}).step(
                "packing the root file system for virtual time",
                ["bash", "-eo", "pipefail", "-c", PACK_ROOT, "bash", *PACKAGES.split()],
                cache.beside(directory, "log"),
            )
            stamp.write(installed)
    return directory / "root.cpio"
