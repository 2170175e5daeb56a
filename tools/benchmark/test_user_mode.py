# SPDX-License-Identifier: GPL-2.0
"""What runs in User-Mode Linux, and the ratios that come of it."""

import unittest

from benchmark import plan, tables, user_mode
from benchmark.cells import Cell, Cells, Sample
from benchmark.selection import select
from testbed.report import Failure


def narrowed(*names: str) -> list[plan.Row]:
    return list(user_mode.narrow(select(names, None), names))


def timed(times: dict[plan.Contender, list[float]]) -> Cells:
    return {who: Cell(who, [Sample({"cpu_ns": ns}) for ns in times[who]]) for who in times}


class UserModeTest(unittest.TestCase):
    def test_every_default_row_runs(self) -> None:
        self.assertCountEqual([row.name for row in narrowed(*user_mode.ROWS)], user_mode.ROWS)

    def test_what_the_kernel_lacks_is_left_out_of_a_group_and_refused_by_name(self) -> None:
        rows = narrowed("all")
        self.assertTrue(rows)
        self.assertFalse([row for row in rows if row.tls or row.digests or row.transport != "tcp"])
        for name in ("read-4k-b32-tls", plan.MIXES[0].name, plan.SCALE):
            with self.assertRaisesRegex(Failure, f"cannot run {name}"):
                narrowed("read-4k-b32", name)
        with self.assertRaises(Failure):
            narrowed("rdma")

    def test_only_the_best_tuning_goes_on_and_the_order_alternates(self) -> None:
        costs = {plan.FLOOR: 1, plan.C_DEFAULT: 5, plan.C_TUNED: 9, plan.C_UNBOUND: 7, plan.RUST: 6}
        cells, rounds = timed({who: [] for who in costs}), []
        for repeat in range(4):
            rounds.append(user_mode.entrants_of_round(cells, repeat))
            for who in rounds[-1]:
                cells[who].samples.append(Sample({"cpu_ns": costs[who]}))
        everyone, finalists = list(costs), [plan.C_DEFAULT, plan.C_UNBOUND, plan.RUST]
        self.assertEqual(rounds, [everyone, finalists[::-1], finalists, finalists[::-1]])

    def test_a_slow_round_does_not_widen_the_ratio(self) -> None:
        cells = timed({plan.C_DEFAULT: [100, 400, 100, 100, 100], plan.RUST: [40, 200, 60, 45, 55]})
        self.assertIn("0.50 (0.45 to 0.55)", tables.cpu_time({plan.ROWS[0]: cells}))
