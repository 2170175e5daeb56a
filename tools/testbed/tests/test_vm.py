# SPDX-License-Identifier: GPL-2.0
"""The parts of tools/vm that need no guest."""

import unittest
from pathlib import Path

from testbed import kernel, machine, ports, vm
from testbed.report import Failure


class CommandLineTest(unittest.TestCase):
    def test_words_for_qemu_and_the_command_are_left_alone(self) -> None:
        job = vm.parse(
            ["--qemu", "-m", "--qemu=--debug", "--qemu", "--", "--", "ls", "--cpus", "--"]
        )
        self.assertEqual(job.qemu_arguments, ["-m", "--debug", "--"])
        self.assertEqual(job.command, ["ls", "--cpus", "--"])
        self.assertEqual((job.driver, job.flavour, job.cpus), ("rust", "fast", 2))

    def test_shares_are_absolute_and_outermost_first(self) -> None:
        job = vm.parse(["--share", "/a/b/", "--share", "/a", "--share", "/a/c/.."])
        self.assertEqual(job.shares, [Path("/a"), Path("/a/b")])

    def test_impossible_jobs_are_refused(self) -> None:
        for arguments, message in (
            (["--cpus", "0"], "1 to 8 CPUs"),
            (["--cpus", "9"], "1 to 8 CPUs"),
            (["--virtual-time", "--cpus", "2"], "has 1 CPU"),
            (["--driver", "c", "--stand-ins"], "cannot go with the C driver"),
            (["--share", "/absent"], "not a directory"),
            (["--share", "/"], "needs that path"),
            (["--share", "/proc/sys"], "needs that path"),
        ):
            with self.assertRaisesRegex(Failure, message):
                machine.check(vm.parse(arguments))


class OutputTest(unittest.TestCase):
    def test_marker_is_found_wherever_the_stream_is_cut(self) -> None:
        marker = ports.new_marker()
        text = f"one{marker[:5]}two{marker[:1]}".encode()
        stream = text + f"{marker}042late".encode()
        for size in range(1, len(stream) + 1):
            received = bytearray()
            output = ports.Output(marker, received.extend)
            for start in range(0, len(stream), size):
                if output.status is None:
                    output.feed(stream[start : start + size])
            output.close()
            self.assertEqual((bytes(received), output.status), (text, 42))


class ConfigTest(unittest.TestCase):
    def test_comments_and_order_do_not_matter(self) -> None:
        text = "# Why\nCONFIG_B=m\nCONFIG_A=y\n\n# CONFIG_A is not set\n"
        lines = kernel.config_lines(kernel.parse_config(text))
        self.assertEqual(lines, ["# CONFIG_A is not set", "CONFIG_B=m"])
