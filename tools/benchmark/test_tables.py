# SPDX-License-Identifier: GPL-2.0
"""The arithmetic between the counts and the published table."""

import unittest

from benchmark import plan, tables
from benchmark.measure import Sample, Symbols


class TablesTest(unittest.TestCase):
    def test_headline_compares_medians_with_default_and_best(self) -> None:
        costs = {
            "null_blk": (1, 1, 1),
            "c": (990, 1000, 1100),
            "c-tuned": (100, 900, 900),
            "c-tuned-unbound": (800, 800, 800),
            "rust": (400, 400, 400),
        }
        cells = {
            who: tables.Cell(who, [Sample({"instructions": n}, {}) for n in costs[who.name]])
            for who in plan.CONTENDERS
        }
        line = tables.headline({plan.ROWS[0]: cells}).splitlines()[1]
        self.assertEqual(
            " ".join(line.split()[1:]), "1 ±0.0% 1,000 ±10.0% 800 ±0.0% 400 ±0.0% 0.40 0.50"
        )

    def test_an_address_belongs_to_the_function_before_it(self) -> None:
        symbols = Symbols("30 t send\t[nvmeof]\n10 T schedule\n18 d table\n")
        found = [symbols.at(address) for address in (0x0F, 0x10, 0x2F, 0x30)]
        self.assertEqual(found, ["unknown", "schedule", "schedule", "send [nvmeof]"])
