# SPDX-License-Identifier: GPL-2.0
"""The stages that test the Debian packages. Each step needs those before it to have passed."""

import re
from pathlib import Path

from . import buildroot, cache, debs, fresh_boot, fresh_root, products, secure_boot
from .results import equal
from .runner import Stage

LINTIAN = ("lintian", "--allow-root", "--fail-on", "error,warning", "--tag-display-limit", "0")
WORKS = ("nvmeof_is_the_default", "data_comes_back")
SECURE = ("only_signed_modules_load", "key_is_seen_to_be_trusted")


def _lintian(stage: Stage, package: Path) -> None:
    buildroot.install(["lintian"])
    sandbox = buildroot.sandbox().with_binds({"/debs": package.parent})
    stage.command(f"lintian accepts {package.name}", sandbox, [*LINTIAN, f"/debs/{package.name}"])


def _options(text: str) -> list[str]:
    return sorted(set(re.findall(r"--[a-z][a-z0-9-]*", text.replace("\\-", "-"))))


def _manual(stage: Stage, package: Path, tool: str) -> None:
    def run(script: str) -> str:
        unpack = f'dpkg-deb --extract "$1" /tmp/tools; cd /tmp/tools/usr; {script}'
        return buildroot.sandbox().capture(
            tool, ["sh", "-ec", unpack, "sh", products.inside(package)]
        )

    manual, usage = run(f"zcat share/man/man1/{tool}.1.gz"), run(f"bin/{tool} --help")
    stage.record([equal(f"{tool}'s manual has its options", _options(manual), _options(usage))])


def lint(stage: Stage) -> None:
    packages = debs.build()
    for package in packages:
        _lintian(stage, package)
    (tools,) = (package for package in packages if package.name.startswith("nvmeof-tools_"))
    for tool in ("nvmeof-target", "nvmeof-top"):
        _manual(stage, tools, tool)


def with_dkms(stage: Stage) -> None:
    with fresh_root.make("with-dkms", debs.build()) as root:
        local, certificate = (*WORKS, "root_is_local"), root.path / "var/lib/dkms/mok.pub"
        _ = (
            root.step(stage, "prepare", "a host with two of Debian's kernels")
            and root.step(
                stage, "install_module", "nvmeof-dkms builds for one, and names the other"
            )
            and root.step(stage, "install_default", "nvmeof-default reaches the initramfs")
            and fresh_boot.run(stage, root, "after a reboot", local)
            and root.step(stage, "upgrade_kernel", "a kernel upgrade in one run of apt")
            and fresh_boot.run(stage, root, "with Secure Boot", (*local, *SECURE), certificate)
            and root.step(stage, "skip_kernel", "a kernel without its source keeps the C driver")
            and root.step(stage, "fail_to_build", "a full disk fails the build, and not apt")
            and root.step(stage, "use_dkms_directly", "the default follows the dkms command")
            and root.step(stage, "purge", "purging leaves nothing")
        )


def with_prebuilt(stage: Stage) -> None:
    with cache.scratch() as private:
        key, certificate = secure_boot.new_key(private)
        module = debs.build_prebuilt("", debs.Signer(key, certificate), private)
        _lintian(stage, module)
        with fresh_root.make("with-prebuilt", [*debs.build(), module]) as root:
            tests = (*WORKS, "root_is_remote", *SECURE)
            _ = (
                root.step(stage, "prepare", "a host with dracut")
                and root.step(stage, "refuse_fibre_channel", "Fibre Channel is refused cleanly")
                and root.step(stage, "install_default", "the default needs no compiler")
                and fresh_boot.run(stage, root, "a remote root", tests, certificate, remote=True)
                and root.step(stage, "step_back", "the C driver returns where nvmeof would harm")
                and root.step(stage, "add_other_kernel", "a kernel without a package is named")
                and root.step(stage, "purge", "purging leaves nothing")
            )
