# SPDX-License-Identifier: GPL-2.0
"""The rate of the host's time stamp counter, which QEMU shows to a guest unscaled.

The guest cannot be left to measure it. If the host preempts QEMU during the PIT calibration, the
result can be many times too high, and every clock in the guest then runs that much too slowly.
"""

import functools

from . import buildroot

SOURCE = "tools/testbed/tsc_khz.c"


@functools.cache
def khz() -> int:
    script = f"gcc -Wall -Werror -o /tmp/tsc_khz {SOURCE} && /tmp/tsc_khz"
    return int(buildroot.sandbox().capture("measuring the TSC", ["sh", "-c", script]))
