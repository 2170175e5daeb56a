# SPDX-License-Identifier: GPL-2.0
"""Debian's own kernels, from their packages."""

import functools
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import buildroot, cache, host, source
from .kernel import LOADER, Kernel
from .report import Failure

# Our name, and Debian's flavour and architecture.
FLAVOURS = {
    "stock": ("amd64", "amd64"),
    "stock-cloud-amd64": ("cloud-amd64", "amd64"),
    "stock-arm64": ("arm64", "arm64"),
    "stock-arm64-16k": ("arm64-16k", "arm64"),
}
METADATA_SCRIPT = "tools/kbuild/rust-metadata"
IMAGE = "vmlinuz"

# Keeps the wanted modules, uncompressed, as unpacking them is slow under emulation.
UNPACK = f"""
release=$1 installed=/download/root/lib/modules/$1
shift
for package in /download/*.deb; do dpkg-deb --extract "$package" /download/root; done
ln -s usr/lib /download/root/lib
depmod --basedir /download/root "$release"
cd /result
find . -mindepth 1 -delete
cp "$installed"/{{{IMAGE},modules.builtin,modules.builtin.modinfo}} .
cp "/usr/lib/modules/$release/build/.config" .
files() {{
    for name; do
        modprobe -d /download/root -S "$release" --quiet --show-depends "$name" || true
    done | sed -n 's,^insmod .*/kernel/\\([^ ]*\\)\\.ko\\.xz.*,\\1,p' | awk '!seen[$0]++'
}}
for file in $(files "$@"); do
    mkdir -p "${{file%/*}}"
    xz -dc "$installed/kernel/$file.ko.xz" > "$file.ko"
    echo "$file.o" >> modules.order
done
files 9pnet_virtio 9p overlay > root.order
"""

# Debian leaves the software iWARP adapter out.
ADD_SIW = f"""
siw=drivers/infiniband/sw/siw
tar -xf {source.TARBALL} -C /tmp --strip-components=1 --wildcards "*/$siw"
make -C "/usr/lib/modules/$release/build" M="/tmp/$siw" CONFIG_RDMA_SIW=m KCFLAGS='-w -g0' \\
    CONFIG_DEBUG_INFO_BTF_MODULES=
install -D "/tmp/$siw/siw.ko" "/result/$siw/siw.ko"
echo "$siw/siw.o" >> /result/modules.order
"""

# The kernel has 9p as modules, and so cannot mount the root by itself.
ADD_LOADER = f"""
mkdir /tmp/loader /tmp/loader/root
cd /tmp/loader
cp /usr/bin/busybox .
echo '#!/busybox sh' > init
while read -r file; do
    cp "/result/$file.ko" .
    echo "/busybox insmod /${{file##*/}}.ko" >> init
done < /result/root.order
echo '/busybox mount -t 9p -o "ro,$root_options" root /root' >> init
echo 'exec /busybox switch_root /root "$root_init"' >> init
chmod +x init
find . | cpio --quiet --create --format newc --owner 0:0 > /result/{LOADER}
"""


@functools.cache
def abi() -> str:
    """How the releases begin that were built from the build root's source, as 7.3.8+deb13."""
    version = source.install_debians()
    stamp = cache.Stamp(buildroot.prepare(), f"abi-{version}")
    if (found := stamp.read()) is None:
        show = ["apt-cache", "show", "?name(^linux-kbuild-)"]
        listed = buildroot.sandbox().capture("apt-cache", show)
        pattern = rf"^Package: linux-kbuild-(\S+)\n(?:.+\n)*?Version: {re.escape(version)}$"
        if not (match := re.search(pattern, listed, re.MULTILINE)):
            raise Failure(
                f"Debian no longer has the kernel of {source.PACKAGE} {version}; "
                f"delete {buildroot.prepare()} to start again with its present one"
            )
        stamp.write(found := match[1])
    return found


def _make_metadata(kernel: Kernel) -> None:
    stamp = cache.Stamp(kernel.tree)
    with cache.locked(kernel.tree):
        if stamp.read() is None:
            stamp.clear()
            headers = f"/usr/lib/modules/{kernel.release}/build"
            sandbox = buildroot.sandbox().with_binds({kernel.inside: cache.directory(kernel.tree)})
            sandbox.with_environment(MAKEFLAGS=f"-j{host.cpu_count()}").step(
                f"making the Rust metadata of Linux {kernel.release}",
                [METADATA_SCRIPT, headers, source.TARBALL, kernel.inside],
                cache.beside(kernel.tree, "log"),
            )
            stamp.write(kernel.release)


def _wanted_modules() -> list[str]:
    return sorted(buildroot.read_list(Path(__file__).with_name("stock.modules")))


def _unpack(kernel: Kernel) -> None:
    stamp = cache.Stamp(kernel.files)
    with cache.locked(kernel.files):
        if stamp.read() is not None:
            return
        stamp.clear()
        parts = ("binary", "modules")
        packages = [f"linux-{part}-{kernel.release}:{kernel.architecture}" for part in parts]
        packages.append(f"linux-base-{kernel.release}:{kernel.architecture}")
        script = UNPACK + ADD_SIW + ADD_LOADER
        with cache.scratch() as download:
            buildroot.download(f"Linux {kernel.release}", packages, download)
            binds = {"/download": download, "/result": cache.directory(kernel.files)}
            buildroot.sandbox().with_binds(binds).step(
                f"unpacking Linux {kernel.release}",
                ["bash", "-ec", script, "bash", kernel.release, *_wanted_modules()],
                cache.beside(kernel.files, "log"),
            )
        stamp.write(kernel.release)


def install_headers(release: str, architecture: str) -> str:
    """Put a kernel's headers in the build root, and return their package's name."""
    package = f"linux-headers-{release}" + ("" if architecture == "amd64" else f":{architecture}")
    buildroot.install([package])
    return package


def prepare(name: str) -> Kernel:
    flavour, architecture = FLAVOURS[name]
    release = f"{abi()}-{flavour}"
    install_headers(release, architecture)
    script = (cache.CHECKOUT / METADATA_SCRIPT).read_text()
    tree_key = cache.key(release, script, *buildroot.compiler_versions())
    files_key = cache.key(release, UNPACK, ADD_SIW, ADD_LOADER, *_wanted_modules())
    tree, files = f"kernel-{name}-{tree_key}", f"image-{name}-{files_key}"
    kernel = Kernel(name, release, cache.CACHE / tree, cache.CACHE / files, IMAGE, {}, architecture)
    with ThreadPoolExecutor() as pool:
        for step in [pool.submit(make, kernel) for make in (_make_metadata, _unpack)]:
            step.result()
    return kernel
