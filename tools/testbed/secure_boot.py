# SPDX-License-Identifier: GPL-2.0
"""Starting a kernel through firmware that enforces Secure Boot, and Debian's shim and GRUB."""

from pathlib import Path

from . import buildroot, cache

INSIDE = "/boot-files"
TOOLS = ("openssl", "ovmf", "python3-virt-firmware")
# Only unpacked, as they would try to make the build root bootable.
LOADERS = ("shim-signed", "grub-efi-amd64-signed")
# Whose key it is. The firmware takes any GUID.
OWNER = "6e766d65-6f66-4000-8000-746573746264"

NEW_KEY = f"""
openssl req -new -x509 -nodes -newkey rsa:2048 -subj '/CN=nvmeof test key' \\
    -addext extendedKeyUsage=codeSigning -keyout {INSIDE}/key -outform DER -out {INSIDE}/certificate
"""

PREPARE = f"""
cd {INSIDE}
for package in *.deb; do dpkg-deb --extract "$package" /tmp/loaders; done
mkdir -p esp/EFI/BOOT esp/EFI/debian
cp /tmp/loaders/usr/lib/shim/shimx64.efi.signed esp/EFI/BOOT/BOOTX64.EFI
cp /tmp/loaders/usr/lib/grub/x86_64-efi-signed/grubx64.efi.signed esp/EFI/BOOT/grubx64.efi
cp vmlinuz initrd esp
printf 'linux /vmlinuz %s\\ninitrd /initrd\\nboot\\n' "$1" > esp/EFI/debian/grub.cfg
virt-fw-vars --loglevel error --input /usr/share/OVMF/OVMF_VARS_4M.ms.fd --output variables \\
    --add-mok {OWNER} certificate
"""

QEMU = (
    *("-M", "smm=on", "-global", "driver=cfi.pflash01,property=secure,value=on"),
    *("-drive", "if=pflash,format=raw,readonly=on,file=/usr/share/OVMF/OVMF_CODE_4M.ms.fd"),
    *("-drive", f"if=pflash,format=raw,file={INSIDE}/variables"),
    *("-drive", f"if=none,id=esp,format=raw,readonly=on,file=fat:{INSIDE}/esp"),
    *("-device", "virtio-blk-pci,drive=esp,bootindex=0"),
)


def new_key(directory: Path) -> tuple[Path, Path]:
    """A key to sign modules with, and its certificate."""
    buildroot.install(TOOLS)
    sandbox = buildroot.sandbox().with_binds({INSIDE: directory})
    sandbox.step("making a key", ["sh", "-ec", NEW_KEY], cache.beside(directory / "key", "log"))
    return directory / "key", directory / "certificate"


def prepare(directory: Path, kernel_arguments: str) -> tuple[str, ...]:
    """QEMU's arguments to boot `directory`'s vmlinuz and initrd, with its certificate enrolled."""
    buildroot.install(TOOLS)
    buildroot.download("shim and GRUB", LOADERS, directory)
    sandbox = buildroot.sandbox().with_binds({INSIDE: directory})
    sandbox.capture("preparing Secure Boot", ["sh", "-ec", PREPARE, "sh", kernel_arguments])
    return QEMU
