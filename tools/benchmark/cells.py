# SPDX-License-Identifier: GPL-2.0
"""Samples, and the arithmetic on them."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field

from . import plan

# A tuning of C that costs this many times the best one's first sample is not sampled again.
OUT_OF_THE_RUNNING = 1.10


@dataclass(frozen=True)
class Sample:
    """If there are `functions`, they add up to `figures["instructions"]`."""

    figures: dict[str, float]
    functions: dict[str, float] = field(default_factory=dict)


@dataclass
class Cell:
    """The samples of one contender in one row."""

    contender: plan.Contender
    samples: list[Sample] = field(default_factory=list)

    def has(self, figure: str) -> bool:
        return any(figure in sample.figures for sample in self.samples)

    def values(self, figure: str = "instructions") -> list[float]:
        return [sample.figures[figure] for sample in self.samples if figure in sample.figures]

    def median(self, figure: str = "instructions") -> float:
        return statistics.median(self.values(figure))

    def spread(self, figure: str = "instructions") -> float:
        """How far the worst sample is from the median, as a fraction of it."""
        median = self.median(figure)
        return max(abs(value / median - 1) for value in self.values(figure)) if median else 0

    def profile(self) -> dict[str, float]:
        """Mean instructions in each function, costliest first."""
        profiles = [sample.functions for sample in self.samples if sample.functions]
        names = {name for functions in profiles for name in functions}
        means = {name: statistics.fmean(each.get(name, 0) for each in profiles) for name in names}
        return dict(sorted(means.items(), key=lambda item: (-item[1], item[0])))

    def as_json(self) -> dict[str, object]:
        figures = dict.fromkeys(name for sample in self.samples for name in sample.figures)
        counted = {"spread": self.spread(), "profile": self.profile()} if self.profile() else {}
        return {
            "settings": vars(self.contender),
            "median": {figure: self.median(figure) for figure in figures},
            "samples": [sample.figures for sample in self.samples],
            **counted,
        }


Cells = dict[plan.Contender, Cell]
Results = dict[plan.Row, Cells]
Mixes = dict[plan.Mix, Cells]


def best_c(cells: Mapping[plan.Contender, Cell], figure: str = "instructions") -> Cell | None:
    in_c = (cell for who, cell in cells.items() if who.driver == "c" and cell.has(figure))
    return min(in_c, key=lambda cell: cell.median(figure), default=None)


def ratio(cell: Cell | None, baseline: Cell | None, figure: str = "instructions") -> float | None:
    if cell and baseline and cell.has(figure) and baseline.has(figure) and baseline.median(figure):
        return cell.median(figure) / baseline.median(figure)
    return None


def is_worth_repeating(cells: Cells, who: plan.Contender) -> bool:
    best = best_c(cells)
    if who.driver != "c" or who == plan.C_DEFAULT or not (best and cells[who].samples):
        return True
    return min(cells[who].values()) < OUT_OF_THE_RUNNING * best.median()
