# SPDX-License-Identifier: GPL-2.0
"""The arithmetic between the samples and the published tables and plot."""

import unittest
from xml.etree import ElementTree

from benchmark import cells, plan, plot, scale, tables
from benchmark.cells import Cell, Sample

ROWS = {row.name: row for row in plan.ROWS}


def counted(costs: dict[str, tuple[float, ...]], figure: str = "instructions") -> cells.Cells:
    return {
        who: Cell(who, [Sample({figure: cost}) for cost in costs[who.name]])
        for who in plan.CONTENDERS
        if who.name in costs
    }


def single(who: plan.Contender, **figures: float) -> cells.Cells:
    return {who: Cell(who, [Sample(figures)])}


def last_line(table: str) -> list[str]:
    return [text.strip() for text in table.splitlines()[-1].strip("|").split("|")]


class TablesTest(unittest.TestCase):
    def test_headline_compares_medians_with_default_and_best(self) -> None:
        costs = {
            "null_blk": (1, 1, 1),
            "c": (990, 1000, 1100),
            "c-tuned": (100, 900, 900),
            "c-tuned-unbound": (800, 800, 800),
            "rust": (400, 400, 400),
        }
        line = last_line(tables.headline({ROWS["read-4k-b32"]: counted({**costs})}))
        figures = ["1 ±0.0%", "1,000 ±10.0%", "800 ±0.0%", "400 ±0.0%", "0.40", "0.50"]
        self.assertEqual(line, ["`read-4k-b32`", *figures, "0.50, 0.75", "met"])

    def test_a_row_is_met_only_if_both_of_its_targets_are(self) -> None:
        def result(name: str, costs: dict[str, tuple[float, ...]]) -> str:
            return last_line(tables.headline({ROWS[name]: counted(costs)}))[-1]

        for tuned, rust, wanted in ((900, 500, "met"), (900, 501, "missed"), (660, 500, "missed")):
            costs: dict[str, tuple[float, ...]] = {"c-tuned": (tuned,), "rust": (rust,)}
            self.assertEqual(result("read-4k-b32", {"c": (1000,), **costs}), wanted)
        self.assertEqual(result("read-4k-b32", {"rust": (1,)}), "-")
        self.assertEqual(result("read-4k-b32", {"c-tuned": (9,), "rust": (1,)}), "-")
        self.assertEqual(result("mixed-4k-d32", {"c": (9,), "rust": (1,)}), "-")

    def test_only_a_tuning_far_behind_is_dropped(self) -> None:
        row = counted({"c": (200,), "c-tuned": (109,), "c-tuned-unbound": (100,), "rust": (300,)})
        row |= counted({"c-tuned-deadline": (111,), "c-read-queues": ()})
        dropped = [who.name for who in row if not cells.is_worth_repeating(row, who)]
        self.assertEqual(dropped, ["c-tuned-deadline"])

    def test_isolation_needs_both_latency_and_throughput(self) -> None:
        def result(p99: float, moved: float) -> list[str]:
            mix = single(plan.C_DEFAULT, p99_us=1000, writers_mib_s=100)
            mix |= single(plan.RUST, p99_us=p99, writers_mib_s=moved)
            return last_line(tables.isolation({plan.MIXES[0]: mix}))[-3:]

        self.assertEqual(result(200, 90), ["0.20", "0.90", "met"])
        self.assertEqual(result(210, 99), ["0.21", "0.99", "missed"])
        self.assertEqual(result(10, 89), ["0.01", "0.89", "missed"])

    def test_posts_are_sends_and_receives_together(self) -> None:
        row = single(plan.C_DEFAULT, send_posts=1, receive_posts=1, posts=2)
        row |= single(plan.RUST, send_posts=0.1, receive_posts=0.5, posts=0.6)
        line = last_line(tables.posts({ROWS["rdma-read-4k-b32"]: row}))
        self.assertEqual(line[1:], ["1.000", "1.000", "0.100", "0.500", "0.30", "0.25", "missed"])

    def test_growth_compares_the_cost_of_one_among_many_and_among_few(self) -> None:
        results = {step: single(plan.RUST, kib=10) for step in scale.CONTROLLERS}
        few, many = scale.NAMESPACES
        results |= {few: single(plan.RUST, kib=10), many: single(plan.RUST, kib=13)}
        self.assertEqual(last_line(tables.growth(results))[4:], ["10", "13", "-", "1.30", "missed"])

    def test_a_profile_is_the_mean_of_the_samples_that_have_one(self) -> None:
        profiles: list[dict[str, float]] = [{"a": 2, "b": 8}, {"a": 4}, {}]
        cell = Cell(plan.RUST, [Sample({}, functions) for functions in profiles])
        self.assertEqual(list(cell.profile().items()), [("b", 4), ("a", 3)])

    def test_bars_are_to_scale_and_the_stricter_target_is_marked(self) -> None:
        row = counted({"c": (1000,), "c-tuned": (500,), "rust": (250,)})
        group = plot.group("a<b", row, "instructions", plan.Goal(0.5, 0.7))
        picture = ElementTree.fromstring(plot.svg([plot.Panel("title", [group])]))
        *bars, mark = picture.findall("{*}rect")[-4:]
        self.assertEqual([float(bar.attrib["width"]) / plot.UNIT for bar in bars], [1, 0.5, 0.25])
        self.assertAlmostEqual(float(mark.attrib["x"]) + 1, plot.LEFT + 0.35 * plot.UNIT)
