# SPDX-License-Identifier: GPL-2.0
"""Who does which work, from the names that the user gave."""

from collections.abc import Collection
from dataclasses import dataclass, field

from testbed.report import Failure

from . import plan


@dataclass(frozen=True)
class Selection:
    rows: dict[plan.Row, list[plan.Contender]]
    mixes: dict[plan.Mix, list[plan.Contender]]
    scale: list[plan.Contender]
    layouts: dict[plan.Layout, list[plan.Contender]] = field(default_factory=dict)
    idle: list[plan.Contender] = field(default_factory=list)
    gathering: bool = False


def select(work_names: Collection[str], contender_names: Collection[str] | None) -> Selection:
    names = {name for given in work_names for name in plan.GROUPS.get(given, [given])}

    def entrants(work: plan.Row | plan.Mix | plan.Layout) -> list[plan.Contender]:
        if work.name not in names:
            return []
        if contender_names is None:
            return [who for who in plan.CONTENDERS if plan.can_matter(who, work)]
        named = (who for who in plan.CONTENDERS if who.name in contender_names)
        return [who for who in named if who != plan.FLOOR or plan.can_matter(who, work)]

    def drivers(work_name: str) -> list[plan.Contender]:
        both = (plan.C_DEFAULT, plan.RUST) if work_name in names else ()
        return [who for who in both if contender_names is None or who.name in contender_names]

    selection = Selection(
        {row: entrants(row) for row in plan.ROWS if entrants(row)},
        {mix: entrants(mix) for mix in plan.MIXES if entrants(mix)},
        drivers(plan.SCALE),
        {layout: entrants(layout) for layout in plan.LAYOUTS if entrants(layout)},
        drivers(plan.IDLE),
        plan.RUST in drivers(plan.GATHERING),
    )
    if not any(vars(selection).values()):
        raise Failure("none of those contenders takes part in those rows")
    return selection
