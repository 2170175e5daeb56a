# SPDX-License-Identifier: GPL-2.0
"""What `make KDIR=...` says and does, against mock kernel trees and mock tools."""

import os
import subprocess
import tarfile
import tempfile
import unittest
from pathlib import Path

from testbed import cache, kernel

RUSTC = "rustc 1.85.1 (4eb161250 2025-03-15)"
REQUIRED = ("RUST", "MODULES", "BLOCK", "SYSFS", "64BIT", "INET", "CRC32")
GOOD_CONFIG = {
    "CONFIG_RUSTC_VERSION_TEXT": f'"{RUSTC}"',
    "CONFIG_BINDGEN_VERSION_TEXT": '"bindgen 0.71.1"',
    **{f"CONFIG_{name}": "y" for name in REQUIRED},
    "CONFIG_NET_CRC32C": "y",
}
MOCK_KBUILD = """
modules modules_install:
\t@echo $@ O=$(O) MO=$(MO) LLVM=$(LLVM) CC=$(CC) RUSTC=$(RUSTC)
\t@echo TCP=$(CONFIG_NVMEOF_TCP) TLS=$(CONFIG_NVMEOF_TLS) KUNIT=$(CONFIG_NVMEOF_KUNIT_TEST)
"""


class MakefileTest(unittest.TestCase):
    def setUp(self) -> None:
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.home = Path(directory.name)
        self.write("linux/Makefile", MOCK_KBUILD)
        self.write("linux/Module.symvers", "")
        self.write("linux/rust/libkernel.rmeta", "")
        self.write("linux/include/config/kernel.release", "7.3.8\n")
        self.configure()
        self.tool("rustc", RUSTC)
        self.tool("bindgen", "bindgen 0.71.1")

    def write(self, name: str, text: str) -> Path:
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def tool(self, name: str, version: str) -> None:
        self.write(f"bin/{name}", f"#!/bin/sh\necho '{version}'\n").chmod(0o755)

    def configure(self, **changes: str) -> None:
        options = GOOD_CONFIG | {f"CONFIG_{name}": value for name, value in changes.items()}
        self.write("linux/.config", "\n".join(kernel.config_lines(options)) + "\n")

    def make(self, *arguments: str) -> "subprocess.CompletedProcess[str]":
        environment = {"PATH": f"{self.home}/bin:{os.environ['PATH']}", "HOME": str(self.home)}
        command = ["make", "-s", "-C", str(cache.CHECKOUT), "KDIR=~/linux", "O=~/out", *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    def assert_refused(self, message: str, *arguments: str) -> None:
        done = self.make(*arguments)
        self.assertNotEqual(done.returncode, 0)
        self.assertEqual(done.stdout, "")
        self.assertEqual(len(done.stderr.splitlines()), 1, done.stderr)
        self.assertIn(message, done.stderr)

    def assert_passed(self, words: str, *arguments: str) -> None:
        done = self.make(*arguments)
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        self.assertLessEqual(set(words.split()), set(done.stdout.split()))

    def test_defaults_reach_kbuild(self) -> None:
        self.assert_passed(f"modules O= MO={self.home}/out LLVM= TCP=y KUNIT=n")

    def test_options_reach_kbuild(self) -> None:
        self.configure(KUNIT="y", NET_CRC32C="n")
        self.assert_passed("TCP=n KUNIT=y", "CONFIG_NVMEOF_TCP=n", "CONFIG_NVMEOF_KUNIT_TEST=y")

    def test_tls_follows_the_kernel_and_tcp(self) -> None:
        self.assert_passed("TLS=n")
        self.configure(TLS="m", NET_HANDSHAKE="y")
        self.assert_refused("NVME_KEYRING=n; set CONFIG_NVME_TCP_TLS=y", "CONFIG_NVMEOF_TLS=y")
        self.configure(TLS="m", NET_HANDSHAKE="y", NVME_KEYRING="m")
        self.assert_passed("TLS=y")
        self.assert_passed("TLS=n", "CONFIG_NVMEOF_TCP=n")
        both = ("CONFIG_NVMEOF_TCP=n", "CONFIG_NVMEOF_TLS=y")
        self.assert_refused("CONFIG_NVMEOF_TLS needs CONFIG_NVMEOF_TCP=y", *both)

    def test_clang_kernel_is_detected(self) -> None:
        self.configure(CC_IS_CLANG="y", LD_IS_LLD="y", CLANG_VERSION="990100")
        self.assert_passed("LLVM=1")
        self.assert_passed("LLVM=/opt/llvm/", "LLVM=/opt/llvm/")
        self.tool("clang-99", "")
        self.tool("ld.lld-99", "")
        self.assert_passed("LLVM=-99")

    def test_clang_with_gnu_linker_is_detected(self) -> None:
        self.configure(CC_IS_CLANG="y", CLANG_VERSION="990100")
        self.assert_passed("LLVM= CC=clang")

    def test_missing_kernel_option_is_named(self) -> None:
        for name in REQUIRED:
            self.configure(**{name: "n"})
            self.assert_refused(f"enable CONFIG_{name} and rebuild the kernel")

    def test_option_without_a_prompt_names_one_that_selects_it(self) -> None:
        self.configure(NET_CRC32C="n")
        self.assert_refused("CONFIG_NET_CRC32C=n; set CONFIG_NVME_TCP=m")

    def test_trimmed_exports_are_refused(self) -> None:
        self.configure(TRIM_UNUSED_KSYMS="y")
        self.assert_refused("turn CONFIG_TRIM_UNUSED_KSYMS off")

    def test_modular_kunit_is_refused(self) -> None:
        self.configure(KUNIT="m")
        self.assert_refused("CONFIG_KUNIT=m; set CONFIG_KUNIT=y", "CONFIG_NVMEOF_KUNIT_TEST=y")

    def test_bad_option_is_refused(self) -> None:
        self.assert_refused("no option CONFIG_NVMEOF_TPC", "CONFIG_NVMEOF_TPC=y")
        self.assert_refused("must be y or n, not 'm'", "CONFIG_NVMEOF_TCP=m")

    def test_only_the_right_series_is_accepted(self) -> None:
        for release in ("6.12.48", "7.30.1", "17.3.0"):
            self.write("linux/include/config/kernel.release", release)
            self.assert_refused(f"is Linux {release}; set KDIR to a Linux 7.3")
        self.write("linux/include/config/kernel.release", "7.3.0-rc1+")
        self.assert_passed("modules")

    def test_wrong_directory_is_refused(self) -> None:
        self.assert_refused("does not exist", "KDIR=~/nothing")
        self.assert_refused("has no .config", "KDIR=~/bin")
        self.assert_refused("space in KDIR", "KDIR=my linux")

    def test_unbuilt_tree_is_refused(self) -> None:
        (self.home / "linux/Module.symvers").unlink()
        self.assert_refused("has not been built")

    def use_headers(self) -> None:
        (self.home / "linux/rust/libkernel.rmeta").unlink()
        parts = zip(("MAJOR", "PATCHLEVEL", "SUBLEVEL"), (7, 3, 8), strict=True)
        version = "".join(f"#define LINUX_VERSION_{name} {number}\n" for name, number in parts)
        self.write("linux/include/generated/uapi/linux/version.h", version)

    def source(self, sublevel: int) -> None:
        self.write("source/Makefile", f"VERSION = 7\nPATCHLEVEL = 3\nSUBLEVEL = {sublevel}\n")
        with tarfile.open(self.home / "source.tar.xz", "w:xz") as tarball:
            tarball.add(self.home / "source", "linux-7.3")

    def test_headers_need_the_source(self) -> None:
        self.use_headers()
        remedy = "set KSRC to the tarball or tree of Linux 7.3.8"
        self.assert_refused(f"no {self.home}/absent to make it from; {remedy}", "KSRC=~/absent")
        self.assert_refused(f"is not the source of Linux; {remedy}", "KSRC=~/bin")
        self.assert_refused(f"is not the source of Linux; {remedy}", "KSRC=~/bin/rustc")
        self.source(4)
        for name in ("source", "source/", "source.tar.xz"):
            self.assert_refused(f"is 7.3.4; {remedy}", f"KSRC=~/{name}")

    def test_packages_must_be_of_one_revision(self) -> None:
        self.use_headers()
        self.source(8)
        self.write("linux/.kernelvariables", "")
        query = """#!/bin/sh
            case $* in
            --search*symvers) echo "headers: $2" ;;
            --search*) echo "source: $2" ;;
            *headers) echo headers=7.3.8-2 ;;
            *) echo source=7.3.8-1 ;;
            esac"""
        self.write("bin/dpkg-query", query).chmod(0o755)
        remedy = "is 7.3.8-1; run 'apt install linux-source-7.3=7.3.8-2'"
        self.assert_refused(remedy, "KSRC=~/source.tar.xz")

    def test_headers_need_the_source_of_core(self) -> None:
        self.use_headers()
        self.source(8)
        self.assert_refused("install its rust-src", "KSRC=~/source")

    def test_metadata_never_takes_the_place_of_other_files(self) -> None:
        self.use_headers()
        self.source(8)
        self.write("linux/include/config/auto.conf", "")
        self.write("library/core/src/lib.rs", "")
        mine = self.write("out/kdir/mine", "")
        done = self.make("KSRC=~/source", f"RUST_LIB_SRC={self.home}/library")
        self.assertIn("out/kdir is in the way", done.stderr)
        self.assertTrue(mine.exists())

    def test_headers_without_a_config_file_are_accepted(self) -> None:
        (self.home / "linux/.config").rename(self.home / "linux/include/config/auto.conf")
        self.assert_passed("modules TCP=y")

    def test_shipped_metadata_needs_no_source(self) -> None:
        self.assert_passed("modules", "KSRC=~/absent")

    def test_other_rustc_is_refused(self) -> None:
        self.tool("rustc", "rustc 1.95.0")
        self.assert_refused(f"built by {RUSTC}, but this is rustc 1.95.0; set RUSTC")
        self.tool("rustc-1.85", RUSTC)
        self.assert_passed("RUSTC=rustc-1.85", "RUSTC=rustc-1.85")

    def test_missing_tool_is_named(self) -> None:
        self.assert_refused("cannot run absent; install the kernel's compiler", "RUSTC=absent")
        self.assert_refused("cannot run absent; install bindgen 0.71.1", "BINDGEN=absent")

    def test_install_needs_no_compiler_but_the_right_module(self) -> None:
        self.write("out/nvmeof.ko", "vermagic=7.3.8 SMP")
        self.assert_passed("modules_install", "install", "RUSTC=absent")
        self.write("out/nvmeof.ko", "vermagic=7.3.80 SMP")
        self.assert_refused("was not built for Linux 7.3.8", "install")

    def test_dist_without_git_leaves_out_what_was_built(self) -> None:
        for name in ("Kbuild", "tools/target/lib.rs", "build/x", "target/x", "nvmeof.ko"):
            self.write(f"tree/{name}", "")
        dist = [str(cache.CHECKOUT / "tools/testbed/dist"), "nvmeof-1"]
        subprocess.run(dist, cwd=self.home / "tree", capture_output=True, check=True)
        with tarfile.open(self.home / "tree/nvmeof-1.tar.gz") as tarball:
            self.assertEqual(
                tarball.getnames(), ["nvmeof-1/Kbuild", "nvmeof-1/tools/target/lib.rs"]
            )
