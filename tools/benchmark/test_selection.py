# SPDX-License-Identifier: GPL-2.0
"""What runs for a given command line."""

import argparse
import contextlib
import io
import unittest

from benchmark import hardware, plan
from benchmark.selection import Selection, select
from testbed.report import Failure

READ_ONLY = hardware.Settings("127.0.0.1", "nqn.2026-01.org.example:disk")


def on_hardware(*names: str) -> Selection:
    with contextlib.redirect_stderr(io.StringIO()):
        return hardware.narrow(select(names, None), READ_ONLY, names)


class SelectionTest(unittest.TestCase):
    def test_naming_a_row_and_a_contender_runs_nothing_else(self) -> None:
        selection = select([plan.ROWS[1].name], ["rust"])
        self.assertEqual(selection, Selection({plan.ROWS[1]: [plan.RUST]}, {}, []))
        with self.assertRaises(Failure):
            select(["isolation", "scale"], ["null_blk"])

    def test_both_drivers_do_everything_by_default(self) -> None:
        selection = select(["all"], None)
        fields = [*selection.rows.values(), *selection.mixes.values(), selection.scale]
        fields += [*selection.layouts.values(), selection.idle]
        self.assertTrue(selection.gathering)
        self.assertEqual(len(fields), len({*plan.GROUPS["all"]} - {plan.GATHERING}))
        for field in fields:
            self.assertLessEqual({plan.C_DEFAULT, plan.RUST}, {*field})

    def test_without_scratch_no_job_writes(self) -> None:
        selection = on_hardware("all")
        self.assertTrue(selection.rows)
        self.assertFalse(selection.mixes)
        for row in selection.rows:
            command = hardware.fio_command("/dev/disk", READ_ONLY, row)
            self.assertIn("--readonly", command)
            self.assertEqual([word for word in command if "--rw" in word], ["--rw=randread"])
        for name in ("write-1m-b1", "isolation-reader", "isolation"):
            with self.assertRaisesRegex(Failure, "--scratch"):
                on_hardware(name)

    def test_cpu_lists(self) -> None:
        self.assertEqual(hardware.cpu_list("8, 0-2,1"), [0, 1, 2, 8])
        for text in ("", "3-1", "a", "1,,2", "-1", "0-9999999999"):
            with self.assertRaises(argparse.ArgumentTypeError):
                hardware.cpu_list(text)
