# SPDX-License-Identifier: GPL-2.0
"""fio's arguments for each kind of work, and what its report says."""

import json
from typing import Any

from testbed.report import Failure

from . import plan
from .cells import Sample

WRITER_DEPTH = 2
READ_PERCENT = 70
WRITES_PER_FSYNC = 8
PRIORITY_CLASSES = {"realtime": 1, "best-effort": 2, "idle": 3}
PERCENTILES = {"p50_us": "50.000000", "p99_us": "99.000000", "p99.9_us": "99.900000"}

Job = dict[str, Any]


def command(node: str) -> list[str]:
    """The start of the command line. Options hold for all jobs until the first --name."""
    return [
        *("fio", "--output-format=json", "--eta=never", "--disk_util=0"),
        *(f"--filename={node}", "--allow_file_create=0", "--ioengine=io_uring", "--direct=1"),
        *("--lat_percentiles=1", "--percentile_list=50:99:99.9"),
    ]


def batches(row: plan.Row, depth: int) -> list[str]:
    if row.file_system:
        buffered = ["--ioengine=psync", "--direct=0", f"--fsync={WRITES_PER_FSYNC}"]
        new_file = ["--allow_file_create=1", "--create_on_open=1", "--fallocate=none", "--unlink=1"]
        return [f"--bs={row.size}", *buffered, *new_file]
    batch = min(row.batch, depth)
    return [
        *(f"--bs={row.size}", f"--iodepth={depth}", f"--iodepth_batch_submit={batch}"),
        *(f"--iodepth_batch_complete_min={batch}", f"--iodepth_batch_complete_max={batch}"),
        *["--hipri=1"] * (row.queues == plan.POLL_QUEUES),
        *[f"--rwmixread={READ_PERCENT}"] * (row.pattern == "randrw"),
    ]


def mix(work: plan.Mix) -> list[str]:
    """The small job, and then the writers."""

    def job(name: str, pattern: str, size: int, depth: int, priority: str) -> list[str]:
        # The default class is left unset, as programs leave it.
        classes = [f"--prioclass={PRIORITY_CLASSES[priority]}"] * (priority != "best-effort")
        return [f"--name={name}", f"--rw={pattern}", f"--bs={size}", f"--iodepth={depth}", *classes]

    arguments = ["--norandommap", *job("small", work.pattern, 4 * plan.KIB, 1, work.priority)]
    arguments.append("--thinktime=1ms")
    for priority in work.writers:
        arguments += job(priority, "randwrite", plan.MIB, WRITER_DEPTH, priority)
    return arguments


def parse(report: str) -> list[Job]:
    try:
        # fio's notes come before the JSON.
        jobs: list[Job] = json.loads(report[report.index("{") :])["jobs"]
    except (ValueError, KeyError):
        raise Failure(f"fio gave no report:\n{report}") from None
    for job in jobs:
        if job["error"]:
            raise Failure(f"fio's job {job['jobname']} failed with errno {job['error']}")
    return jobs


def ios(job: Job) -> int:
    return int(job["read"]["total_ios"] + job["write"]["total_ios"])


def _direction(job: Job) -> Job:
    if not ios(job):
        raise Failure(f"fio's job {job['jobname']} did no I/O")
    direction: Job = job["read" if job["read"]["total_ios"] else "write"]
    return direction


def speed(job: Job) -> dict[str, float]:
    """Latency runs from submission to completion, and is that of the reads if there are any."""
    side = _direction(job)
    latency = {name: side["lat_ns"]["percentile"][key] / 1000 for name, key in PERCENTILES.items()}
    return {"ios": ios(job), "iops": job["read"]["iops"] + job["write"]["iops"], **latency}


def mix_sample(jobs: list[Job]) -> Sample:
    small, *writers = jobs
    total = sum(job["write"]["bw_bytes"] for job in writers)
    idle = sum(job["write"]["bw_bytes"] for job in writers if job["jobname"] == "idle")
    if not total:
        raise Failure("the writers wrote nothing")
    figures = {**speed(small), "writers_mib_s": total / plan.MIB, "idle_share": idle / total}
    return Sample(figures)
