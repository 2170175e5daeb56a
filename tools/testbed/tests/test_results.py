# SPDX-License-Identifier: GPL-2.0
"""No failure may pass for a success."""

import unittest

from testbed import results

KUNIT_SUITE = """KTAP version 1
1..1
    KTAP version 1
    # Subtest: socket
    1..2
    ok 1 connects
    {second}
{suite} 1 socket
"""


def verdicts(text: str) -> list[tuple[str, bool]]:
    ktap = results.Ktap()
    found = [result for line in text.splitlines() for result in ktap.feed(line)]
    return [(result.name, result.passed) for result in [*found, *ktap.finish()]]


class KtapTest(unittest.TestCase):
    def test_flat_document(self) -> None:
        text = "KTAP version 1\n1..2\nok 1 a::b # time=1.0s\n# why\nnot ok 2 c\n"
        self.assertEqual(verdicts(text), [("a::b", True), ("c", False)])

    def test_skip_fails(self) -> None:
        self.assertEqual(verdicts("1..1\nok 1 a # SKIP no disk"), [("a", False)])

    def test_missing_plan_fails(self) -> None:
        self.assertEqual(verdicts("ok 1 a"), [("a", True), ("KTAP plan", False)])

    def test_short_run_fails(self) -> None:
        self.assertEqual(verdicts("1..2\nok 1 a"), [("a", True), ("KTAP plan", False)])

    def test_no_test_fails(self) -> None:
        for text in ("", "KTAP version 1\n1..0", "command not found"):
            self.assertEqual(verdicts(text), [("KTAP", False)])

    def test_suites_count_by_their_cases(self) -> None:
        text = KUNIT_SUITE.format(second="ok 2 sends", suite="ok") * 2
        self.assertEqual(verdicts(text), [("socket.connects", True), ("socket.sends", True)] * 2)

    def test_suite_that_fails_outside_its_cases_fails(self) -> None:
        text = KUNIT_SUITE.format(second="ok 2 sends", suite="not ok")
        self.assertIn(("socket", False), verdicts(text))

    def test_short_suite_fails(self) -> None:
        text = KUNIT_SUITE.format(second="", suite="ok")
        self.assertIn(("KTAP plan socket", False), verdicts(text))


class OtherOutputTest(unittest.TestCase):
    def test_kernel_reports_fail(self) -> None:
        for line in (
            "WARNING: block/blk-mq.c:1 at blk_mq_start_request+0x1/0x2, CPU#0: fio/1",
            "BUG: KASAN: slab-use-after-free in f+0x1/0x2",
            "WARNING: possible circular locking dependency detected",
            "kmemleak: 2 new suspected memory leaks (see /sys/kernel/debug/kmemleak)",
            "INFO: task fio:1 blocked for more than 120 seconds.",
            "rcu: INFO: rcu_preempt detected expedited stalls on CPUs/tasks: { 1-.... }",
            "** 12 printk messages dropped **",
        ):
            self.assertFalse(results.kernel_log(f"[ 0.1] Linux\n[ 2.0] {line}\n").passed, line)
        self.assertFalse(results.kernel_log("").passed)
        self.assertTrue(results.kernel_log("[ 2.0] nvme nvme0: new ctrl\n").passed)

    def test_ignored_cargo_test_fails(self) -> None:
        text = "test a ... ok\ntest b ... ignored, slow\ntest c ... FAILED\ntest result: ok.\n"
        self.assertEqual(results.summary(results.cargo_tests(text)), "1 passed, 2 failed")

    def test_skipped_python_test_fails(self) -> None:
        text = "test_a (m.T.test_a) ... ok\ntest_b (m.T.test_b) ... skipped 'slow'\n"
        self.assertEqual(results.summary(results.python_tests(text)), "1 passed, 1 failed")
