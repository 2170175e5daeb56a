# SPDX-License-Identifier: GPL-2.0
"""The installer's refusals and its care for what is not ours, with mock modules and tools."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

from testbed import cache

STAND_INS = ("nvme-fabrics", "nvme-tcp", "nvme-rdma")
UNIT = "root/usr/lib/systemd/system/nvmeof-shutdown.service"

CONFIG = "include/config/auto.conf"

# A mock module is a text file of FIELD=VALUE lines.
MOCK_MODINFO = """#!/bin/sh
file=$3
[ "$3" != --basedir ] || file=$4/lib/modules/$6/updates/$7.ko
sed -n "s/^$2=//p" "$file"
"""


class InstallerTest(unittest.TestCase):
    def setUp(self) -> None:
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.home = Path(directory.name)
        self.write("bin/modinfo", MOCK_MODINFO).chmod(0o755)
        self.write("bin/depmod", "#!/bin/sh\n").chmod(0o755)
        self.write(CONFIG, "CONFIG_NVME_CORE=m\nCONFIG_NVME_FABRICS=m\n")
        self.write("nvmeof.ko", "")

    def write(self, name: str, text: str) -> Path:
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def add_module(self, name: str, version: str, release: str = "7.3.1") -> Path:
        return self.write(f"root/lib/modules/{release}/updates/{name}.ko", f"version={version}\n")

    def run_installer(self, action: str, release: str = "7.3.1") -> str:
        """Return the refusal, if there is one."""
        environment = {
            "PATH": f"{self.home}/bin:{os.environ['PATH']}",
            "RELEASE": release,
            **dict.fromkeys(("MODULE_ROOT", "FILE_ROOT"), f"{self.home}/root"),
        }
        command = [f"{cache.CHECKOUT}/tools/install/installer", action, ".", "nvmeof.ko"]
        done = subprocess.run(
            command, cwd=self.home, env=environment, capture_output=True, text=True, check=False
        )
        self.assertEqual(done.returncode != 0, bool(done.stderr), done)
        return done.stderr

    def test_built_in_core_must_be_shared(self) -> None:
        self.assertEqual(self.run_installer("check"), "")
        self.write(CONFIG, "CONFIG_NVME_CORE=y\n")
        self.assertIn("with CONFIG_NVMEOF_SHARE_CORE=y", self.run_installer("check"))
        self.write("nvmeof.ko", "shares_nvme_core=Y\n")
        self.assertEqual(self.run_installer("check"), "")

    def test_built_in_fabrics_is_refused(self) -> None:
        self.write(CONFIG, "CONFIG_NVME_FABRICS=y\n")
        self.assertIn("set CONFIG_NVME_FABRICS=m", self.run_installer("check"))

    def test_module_of_another_driver_is_left_alone(self) -> None:
        theirs = self.add_module("nvme-rdma", "24.10")
        self.assertIn("belongs to another driver", self.run_installer("check"))
        self.assertEqual(self.run_installer("remove"), "")
        self.assertTrue(theirs.exists())

    def test_losing_to_another_module_is_reported(self) -> None:
        self.add_module("nvme-fabrics", "24.10")
        self.assertIn("depmod prefers another nvme-fabrics", self.run_installer("add"))

    def test_files_go_with_the_last_kernel(self) -> None:
        for release in ("7.3.1", "7.3.2"):
            for name in STAND_INS:
                self.add_module(name, "nvmeof", release)
            self.assertEqual(self.run_installer("add", release), "")
        self.assertEqual(self.run_installer("remove", "7.3.1"), "")
        self.assertTrue((self.home / UNIT).exists())
        for _ in range(2):
            self.assertEqual(self.run_installer("remove", "7.3.2"), "")
            self.assertEqual(list((self.home / "root").iterdir()), [])
