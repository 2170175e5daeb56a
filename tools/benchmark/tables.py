# SPDX-License-Identifier: GPL-2.0
"""Medians of the samples, as text and as JSON."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from . import plan
from .measure import Sample

DETAILS = {
    "packets_sent": "packets out",
    "packets_received": "packets in",
    "interrupts": "interrupts",
    "context_switches": "switches",
    "string_repeats": "rep rounds",
    "user_instructions": "user instr.",
}


@dataclass
class Cell:
    """The samples of one contender in one row."""

    contender: plan.Contender
    samples: list[Sample] = field(default_factory=list)

    def values(self, figure: str = "instructions") -> list[float]:
        return [sample.figures.get(figure, 0) for sample in self.samples]

    def median(self, figure: str = "instructions") -> float:
        return statistics.median(self.values(figure))

    def spread(self) -> float:
        """How far the worst sample is from the median, as a fraction of it."""
        return max(abs(value / self.median() - 1) for value in self.values())

    def profile(self) -> dict[str, float]:
        """Mean instructions per I/O in each function, costliest first."""
        names = {name for sample in self.samples for name in sample.functions}
        means = {
            name: statistics.fmean(sample.functions.get(name, 0) for sample in self.samples)
            for name in names
        }
        return dict(sorted(means.items(), key=lambda item: (-item[1], item[0])))


Results = dict[plan.Row, dict[plan.Contender, Cell]]


def _aligned(lines: Sequence[Sequence[str]], text_columns: int) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            text.ljust(width) if index < text_columns else text.rjust(width)
            for index, (text, width) in enumerate(zip(line, widths, strict=True))
        )
        for line in lines
    )


def _cost(cell: Cell | None) -> str:
    if not cell:
        return "-"
    spread = f" ±{cell.spread():.1%}" if len(cell.samples) > 1 else ""
    return f"{cell.median():,.0f}{spread}"


def _ratio(cell: Cell | None, baseline: Cell | None) -> str:
    return f"{cell.median() / baseline.median():.2f}" if cell and baseline else "-"


def headline(results: Results) -> str:
    lines = [["work", "null_blk", "C default", "C best", "Rust", "Rust/default", "Rust/best"]]
    for row, cells in results.items():
        floor, default, rust = (cells.get(who) for who in (plan.FLOOR, plan.C_DEFAULT, plan.RUST))
        in_c = (cell for who, cell in cells.items() if who.driver == "c")
        best = min(in_c, key=Cell.median, default=None)
        costs = map(_cost, (floor, default, best, rust))
        lines.append([row.name, *costs, _ratio(rust, default), _ratio(rust, best)])
    return _aligned(lines, 1)


def details(results: Results) -> str:
    lines = [["work", "contender", "instructions", *DETAILS.values()]]
    for row, cells in results.items():
        for contender, cell in cells.items():
            figures = (f"{round(cell.median(figure), 2) or 0:,.2f}" for figure in DETAILS)
            lines.append([row.name, contender.name, _cost(cell), *figures])
    return _aligned(lines, 2)


def profile(cell: Cell, count: int) -> str:
    functions = cell.profile()
    total = sum(functions.values())
    top = list(functions.items())[:count]
    return "\n".join(f"{cost:10,.0f} {cost / total:6.1%}  {name}" for name, cost in top)


def as_json(results: Results) -> dict[str, object]:
    return {
        row.name: {
            "work": vars(row),
            "contenders": {
                contender.name: {
                    "settings": vars(contender),
                    "median": {
                        figure: cell.median(figure) for figure in ("instructions", *DETAILS)
                    },
                    "spread": cell.spread(),
                    "samples": [sample.figures for sample in cell.samples],
                    "profile": cell.profile(),
                }
                for contender, cell in cells.items()
            },
        }
        for row, cells in results.items()
    }
