# SPDX-License-Identifier: GPL-2.0
"""Who does which work, from the names that the user gave."""

from collections.abc import Collection
from dataclasses import dataclass

from testbed.report import Failure

from . import plan


@dataclass(frozen=True)
class Selection:
    rows: dict[plan.Row, list[plan.Contender]]
    mixes: dict[plan.Mix, list[plan.Contender]]
    scale: list[plan.Contender]


def select(work_names: Collection[str], contender_names: Collection[str] | None) -> Selection:
    names = {name for given in work_names for name in plan.GROUPS.get(given, [given])}

    def field(work: plan.Row | plan.Mix) -> list[plan.Contender]:
        if contender_names is None:
            return [who for who in plan.CONTENDERS if plan.can_matter(who, work)]
        named = (who for who in plan.CONTENDERS if who.name in contender_names)
        return [who for who in named if who != plan.FLOOR or plan.can_matter(who, work)]

    drivers = (plan.C_DEFAULT, plan.RUST) if plan.SCALE in names else ()
    selection = Selection(
        {row: field(row) for row in plan.ROWS if row.name in names and field(row)},
        {mix: field(mix) for mix in plan.MIXES if mix.name in names and field(mix)},
        [who for who in drivers if contender_names is None or who.name in contender_names],
    )
    if not (selection.rows or selection.mixes or selection.scale):
        raise Failure("none of those contenders takes part in those rows")
    return selection
