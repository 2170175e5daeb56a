# SPDX-License-Identifier: GPL-2.0
"""From what the plugin, the kernel, fio and perf print to a sample."""

import unittest
from collections import Counter

from benchmark import cycles, gathering, jobs, plan, scale, steering
from benchmark.measure import Counts, Symbols
from testbed.report import Failure

KALLSYMS = """\
10 T try_to_wake_up
18 d table
30 t rxe_post_send\t[rdma_rxe]
40 t rxe_post_recv\t[rdma_rxe]
50 t ib_uverbs_post_send\t[ib_uverbs]
"""


def fio_job(name: str, direction: str, **side: object) -> jobs.Job:
    idle = {"total_ios": 0, "bw_bytes": 0, "iops": 0}
    return {"jobname": name, "read": idle, "write": idle, direction: {"total_ios": 7, **side}}


class CountsTest(unittest.TestCase):
    def test_an_address_belongs_to_the_function_before_it(self) -> None:
        found = [Symbols(KALLSYMS).at(address) for address in (0x0F, 0x10, 0x2F, 0x30)]
        self.assertEqual(found, ["unknown", *["try_to_wake_up"] * 2, "rxe_post_send [rdma_rxe]"])

    def test_a_sample_is_the_difference_per_io_without_the_targets_posts(self) -> None:
        short = Counts(Counter({"10": 50, "30": 20, "user": 7, "@10": 1}))
        accounts = {"10": 150, "14": 30, "30": 10, "user": 27, "repeats": 90, "@10": 6}
        statistics = Counter(interrupts=3, microseconds=40)
        long = Counts(Counter({**accounts, "@30": 25, "@40": 2, "@50": 20}), statistics)
        row = plan.Row("row", "randread", 512, 1, 10, transport="rdma")
        sample = (long - short).sample(row, Symbols(KALLSYMS), True)
        self.assertEqual(sample.functions, {"try_to_wake_up": 13, "rxe_post_send [rdma_rxe]": -1})
        wanted = {"instructions": 12, "user_instructions": 2, "string_repeats": 9, "wake_ups": 0.5}
        wanted |= {"interrupts": 0.3, "send_posts": 0.5, "receive_posts": 0.2, "posts": 0.7}
        self.assertEqual(sample.figures, {**wanted, "waiting_us": 4})
        self.assertEqual((long - short + short).instructions(), 190)

    def test_kernel_memory_leaves_out_free_pages_files_and_processes(self) -> None:
        memory = (
            "MemTotal: 1000 kB\nMemFree:  500 kB\nActive:  100 kB\nInactive:  50 kB\n"
            "Active(anon):  70 kB\nUnevictable:  10 kB\nSlab:  90 kB Node 0, zone DMA\n"
            "    cpu: 0\n      count:    3\n      high:     9\n    cpu: 1\n      count:    7\n"
        )
        self.assertEqual(scale.kernel_kib(memory), 300)

    def test_crossings_compare_cpus(self) -> None:
        trace = """
 a-1 [000] ..... 1.0: block_rq_issue: 0,0 RS 4096 () 8 + 8 none,0,0 [a]
 a-1 [001] ..... 1.0: block_rq_issue: 0,0 RS 4096 () 16 + 8 none,0,0 [a]
 b-0 [001] ..s1. 2.0: block_rq_complete: 0,0 RS () 8 + 8 none,0,0 [0]
 b-0 [001] ..s1. 2.0: block_rq_complete: 0,0 RS () 16 + 8 none,0,0 [0]
 b-0 [001] ..s1. 2.0: block_rq_complete: 0,0 RS () 24 + 8 none,0,0 [0]
 b-0 [001] d.s2. 2.0: sched_waking: comm=a pid=1 prio=120 target_cpu=000
 b-0 [001] d.s2. 2.0: sched_waking: comm=c pid=2 prio=120 target_cpu=001
"""
        wanted = {"ios": 2, "remote_completions": 1, "remote_wake_ups": 1}
        self.assertEqual(dict(steering.crossings(trace)), wanted)
        interrupts = "LOC: 9 9 Local\nRES:   1   2   Rescheduling\n CAL: 30 40  Function call"
        self.assertEqual(steering.ipis(interrupts), 73)

    def test_a_command_waits_until_the_next_send(self) -> None:
        trace = """
 a-1 [000] ..... 1.999990: nvmeof_submit: nvme0 queue=1 tag=1
 a-1 [000] ..... 1.999995: nvmeof_submit: nvme0 queue=0 tag=-1
 a-1 [000] ..... 2.000010: nvmeof_submit: nvme0 queue=1 tag=2
 a-1 [000] ..s.. 2.000030: tcp_sendmsg_locked: skb_addr=0 skb_len=0
 a-1 [000] ..s.. 2.000090: tcp_sendmsg_locked: skb_addr=0 skb_len=0
"""
        self.assertEqual(gathering.waits(trace), [40, 20])

    def test_a_mix_adds_up_its_writers(self) -> None:
        percentiles = {"50.000000": 1000, "99.000000": 2500, "99.900000": 9000}
        small = fio_job("small", "write", iops=3, bw_bytes=999, lat_ns={"percentile": percentiles})
        writers = [fio_job("best-effort", "write", bw_bytes=3 * plan.MIB)]
        writers.append(fio_job("idle", "write", bw_bytes=plan.MIB))
        figures = jobs.mix_sample([small, *writers]).figures
        found = [figures[name] for name in ("p99_us", "writers_mib_s", "idle_share")]
        self.assertEqual(found, [2.5, 4, 0.25])

    def test_a_failed_job_gives_no_figures(self) -> None:
        with self.assertRaisesRegex(Failure, "errno 84"):
            jobs.parse('note: x\n{"jobs": [{"jobname": "a", "error": 84}]}')
        with self.assertRaisesRegex(Failure, "no such file"):
            jobs.parse("fio: no such file")

    def test_cycles_add_up_over_kinds_of_core_less_the_idle_rate(self) -> None:
        hybrid = (
            "# started on Fri\n\n700,,cpu_core/cycles/,5,100.00,,\n300,,cpu_atom/cycles/,5,,,\n"
        )
        self.assertEqual(cycles.parse(hybrid), 1000)
        self.assertIsNone(cycles.parse("<not supported>,,cycles,0,100.00,,\n"))
        self.assertEqual(cycles.Reading(1000, 10).above(cycles.Reading(20, 2)), 900)
