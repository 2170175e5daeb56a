# SPDX-License-Identifier: GPL-2.0
"""Small I/O beside large writes over a slow link, in virtual time.

The target is the guest's own nvmet, in a network namespace behind a veth pair.
"""

import shlex
from collections.abc import Mapping

from testbed.report import Failure, say

from . import disks, jobs, plan, rig
from .cells import Cell, Mixes, Sample

LINK = "1gbit"
SECONDS = 3
RAMP_MILLISECONDS = 200
PORTAL = disks.Portal("tcp", "192.0.2.2", 4420)

# The bucket holds one 64 KiB packet. TCP's own limits bound the queue, so nothing is dropped.
SHAPING = f"root tbf rate {LINK} burst 72kb limit 16mb"
SET_UP = f"""
modprobe -a null_blk nvmet_tcp sch_tbf
ip netns add target
ip link add near up type veth peer name far netns target
ip address add 192.0.2.1/24 dev near
ip -n target address add {PORTAL.address}/24 dev far
ip -n target link set far up
tc qdisc add dev near {SHAPING}
tc -n target qdisc add dev far {SHAPING}
cd /sys/kernel/config/nvmet
mkdir subsystems/{rig.NQN}{{,/namespaces/1}} ports/1
echo 1 > subsystems/{rig.NQN}/attr_allow_any_host
echo /dev/nullb0 > subsystems/{rig.NQN}/namespaces/1/device_path
echo 1 > subsystems/{rig.NQN}/namespaces/1/enable
echo tcp > ports/1/addr_trtype
echo ipv4 > ports/1/addr_adrfam
echo {PORTAL.address} > ports/1/addr_traddr
echo {PORTAL.port} > ports/1/addr_trsvcid
nsenter --net=/run/netns/target ln -s $PWD/subsystems/{rig.NQN} ports/1/subsystems/
"""

# The clock would race ahead during a page fault that waited for the host.
PRELOAD = "cat /usr/bin/fio /usr/lib/x86_64-linux-gnu/{libc.so.6,libm.so.6,ld-linux*} > /dev/null"


def _sample(guest: rig.Guest, node: str, mix: plan.Mix) -> Sample:
    timing = ["--time_based", f"--runtime={SECONDS}", f"--ramp_time={RAMP_MILLISECONDS}ms"]
    command = [*jobs.command(node), "--thread", *timing, *jobs.mix(mix)]
    report = jobs.parse(guest.run(shlex.join(command)))
    milliseconds = report[0]["job_runtime"]
    if not 0.9 < milliseconds / (1000 * SECONDS) < 1.5:
        raise Failure(f"{mix.name} ran for {milliseconds} ms of the guest's time, not {SECONDS} s")
    return jobs.mix_sample(report)


def measure(entrants: Mapping[plan.Mix, list[plan.Contender]]) -> Mixes:
    """One sample of each, as the host's load has no part in it."""
    results = {mix: {who: Cell(who) for who in field} for mix, field in entrants.items()}
    with rig.timed_guest(any(plan.RUST in field for field in entrants.values())) as guest:
        guest.run(SET_UP)
        guest.run(PRELOAD)
        for who in plan.CONTENDERS:
            if mixes := [mix for mix in results if who in results[mix]]:
                with disks.loaded(guest, who.modules), disks.connected(guest, who, PORTAL) as node:
                    for mix in mixes:
                        sample = _sample(guest, node, mix)
                        results[mix][who].samples.append(sample)
                        say(f"{mix.name}, {who.name}: P99 {sample.figures['p99_us']:,.0f} µs")
    return results
