# SPDX-License-Identifier: GPL-2.0
"""How often controllers without I/O wake the machine, in virtual time."""

import re
from collections.abc import Sequence

from testbed.report import Failure, say

from . import disks, isolation, plan, rig
from .cells import Cell, Cells, Sample

CONTROLLERS = 60
SECONDS = 20
# The last of the two wins, and this is the default of both drivers.
OPTIONS = ("duplicate_connect", "keep_alive_tmo=5")
# In one piece: `read` seeks back after each line, and the file has changed by then.
SAMPLE = f'first=$(< /proc/stat); pause {SECONDS}; echo "$first$(< /proc/stat)"'
STATES = "for file in /sys/class/nvme/*/state; do read -r state < $file; echo $state; done"


def _switches_a_second(guest: rig.Guest) -> float:
    printed = guest.run(f"pause 5; {SAMPLE}")
    start, end = map(int, re.findall(r"^ctxt (\d+)$", printed, re.MULTILINE))
    return (end - start) / SECONDS


def measure(contenders: Sequence[plan.Contender]) -> Cells:
    """The target is the guest's own nvmet, so its switches count too, alike for both drivers."""
    results: Cells = {}
    for who in contenders:
        with rig.timed_guest(who == plan.RUST) as guest:
            guest.run(isolation.SET_UP)
            disks.load(guest, who.modules)
            without = _switches_a_second(guest)
            # Spread over the keep-alive interval, as connections of different ages are.
            connect = isolation.PORTAL.request(rig.NQN, OPTIONS)
            guest.run(f"for _ in {{1..{CONTROLLERS}}}; do {connect}; pause 0.04; done")
            switches = (_switches_a_second(guest) - without) / CONTROLLERS
            if guest.run(STATES).split() != ["live"] * CONTROLLERS:
                raise Failure(f"{who.name} did not keep {CONTROLLERS} controllers live")
        results[who] = Cell(who, [Sample({"context_switches": switches})])
        say(f"{plan.IDLE}, {who.name}: {switches:.2f} context switches a second each")
    return results
