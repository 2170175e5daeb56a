# SPDX-License-Identifier: GPL-2.0
"""Breaks the decisions in rust/proto/host one at a time, and requires the simulation to notice.

Run it where cargo is, with the names of some mutations or with none for all. It works on a
temporary copy, and prints a line for each mutation in the format of `cargo test`.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
CRATE = "rust/proto"
SIMULATE = ("cargo", "test", "--quiet", "--test", "simulation", "every_schedule")
BROKEN_INVARIANT = re.compile(r"seed \d+ breaks \w+")
TIMEOUT_SECONDS = 900


@dataclass(frozen=True)
class Mutation:
    """Replaces `old`, which must occur exactly once in a module of rust/proto/host, by `new`."""

    name: str
    module: str
    old: str
    new: str

    def apply(self, source: str) -> str:
        count = source.count(self.old)
        if count != 1:
            sys.exit(f"{self.name}: host/{self.module}.rs has {self.old!r} {count} times, not once")
        return source.replace(self.old, self.new)


MUTATIONS = (
    Mutation(
        "no_write_fence",
        "retry",
        "Action::Fence(InDoubt::new(effect != Effect::Appends))",
        "Action::FailOver",
    ),
    Mutation(
        "append_resent_after_the_fence",
        "retry",
        "InDoubt::new(effect != Effect::Appends)",
        "InDoubt::new(true)",
    ),
    Mutation("append_retried_after_an_error", "retry", "if effect == Effect::Appends", "if false"),
    Mutation("no_reauthentication", "retry", "if has_secret &&", "if !has_secret &&"),
    Mutation("crd_ignored", "retry", "(self.count + 1, now + delay)", "(self.count + 1, now)"),
    Mutation("fence_ignores_tbkas", "fence", "{ 3 } else { 2 }", "{ 2 } else { 2 }"),
    Mutation("fence_ignores_queued_pages", "fence", "None if has_packets &&", "None if false &&"),
    Mutation("fence_outlasts_its_proof", "fence", "self.proof.get_or_insert(proof);", ""),
    Mutation(
        "deadline_ignores_the_fence", "deadline", "self.recovery + self.timeout()", "self.timeout()"
    ),
    Mutation("deadline_fails_at_once", "deadline", "age >= self.last_send(is_change)", "true"),
    Mutation("drained_path_takes_io", "path", ".filter(|_| !self.is_drained)", ""),
    Mutation("any_shutdown_is_proof", "fence", "self.trusts_shutdown() && ", ""),
    Mutation("any_path_is_a_witness", "proof", " && self.witnesses.contains(&peer.number)", ""),
    Mutation(
        "witness_is_not_confirmed",
        "proof",
        "Stage::Confirm(witness, Proof::Probe),",
        "Stage::Proved(Proof::Probe),",
    ),
    Mutation(
        "begun_reset_is_proof", "proof", "(Stage::Reset(_), Answer::Yes)", "(Stage::Reset(_), _)"
    ),
    Mutation(
        "later_change_overtakes_the_retry",
        "suspects",
        "|| self.released.overlaps(sectors)",
        "",
    ),
    Mutation("later_change_ignores_ranges", "suspects", " && origin == Origin::Path)", ")"),
    Mutation(
        "auto_retries_beside_another_host",
        "suspects",
        "group.repeat == Repeat::InLocalFileSystem,",
        "group.repeat != Repeat::AfterFence,",
    ),
    Mutation(
        "endless_drain",
        "fence",
        "(busy && !failed)) && now < until",
        "(busy && !failed))",
    ),
    Mutation(
        "old_scan_counts_after_a_reconnect",
        "recovery",
        "live_epoch() == epoch",
        "live_epoch() != NO_EPOCH",
    ),
    Mutation(
        "relapse_renews_the_deadlines",
        "recovery",
        "self.lifecycle.relapsed(now)",
        "self.lifecycle.lost(now)",
    ),
    Mutation(
        "heads_miss_fast_io_fail_tmo",
        "recovery",
        "mem::replace(&mut self.awaited, awaited) != awaited",
        "false",
    ),
    Mutation("writes_never_drain", "recovery", "=> Closing::Drain,", "=> Closing::Abort,"),
    Mutation("io_outwaits_the_backoff", "recovery", "if io_waits {", "if false {"),
    Mutation(
        "first_refusal_is_final",
        "lifecycle",
        ".is_some_and(|since| now - since >= delay)",
        ".is_none()",
    ),
    Mutation("outdated_scan_counts", "path", " && scan.changes == self.changes", ""),
    Mutation(
        "ana_state_outlives_its_association",
        "path",
        "(self.published.ana, self.search) = (None, Search::Pending);",
        "self.search = Search::Pending;",
    ),
    Mutation("faulty_path_keeps_its_rank", "path", "self.avoid(FAULTY_SECS, now);", ""),
    Mutation("lossy_path_keeps_its_rank", "path", "demotion.unwrap_or(0)", "0"),
    Mutation("scans_outlast_fast_io_fail_tmo", "path", "match too_late &&", "match false &&"),
    Mutation(
        "retry_returns_to_the_lossy_path",
        "multipath",
        "is_responsive.then(|| path.troubled_at())",
        "is_responsive.then_some(0)",
    ),
    Mutation(
        "failovers_are_counted",
        "failover",
        "Some(limit) if self.refused_for >= limit",
        "_ if self.count >= 32",
    ),
    Mutation("anatt_is_no_floor", "failover", "limit.max(", "limit.min("),
    Mutation("bios_never_back_off", "failover", "self.last + self.backoff()", "self.last"),
    Mutation("no_grace_period", "scan", "now >= self.grace_until", "true"),
    Mutation("stranded_path_scanned_seldom", "scan", "if strands_a_path {", "if false {"),
    Mutation("probe_shortens_the_timeout", "watchdog", " && has_lasted(self.last_heard)", ""),
    Mutation(
        "aborted_command_fails",
        "retry",
        "true => Disposition::FailOver,",
        "true => Disposition::Fail(BlockError::Io),",
    ),
    Mutation(
        "worst_path_decides",
        "requeue",
        "path.availability()).max()",
        "path.availability()).min()",
    ),
    Mutation(
        "head_removed_at_once",
        "requeue",
        "is_some_and(|time| time <= now)",
        "is_some()",
    ),
    Mutation(
        "silent_path_keeps_its_rank",
        "multipath",
        "_ if self.silent => Some(Rank::Silent),",
        "",
    ),
    Mutation("scans_never_back_off", "scan", " * (1 << self.failures.min(16))", ""),
    Mutation("ana_reads_never_back_off", "ana", "(self.spacing * 2)", "self.spacing"),
    Mutation("anatt_ignored", "ana", "has_lasted(self.changing_since)", "false"),
    Mutation("unreadable_ana_log_forgotten", "ana", "log.is_none_or(", "log.is_some_and("),
    Mutation("busy_path_never_probed", "watchdog", "|| quiet >= PROBE_AFTER", ""),
)


def _copy_crate(copy: Path) -> None:
    """Make a workspace that holds only the crate, with the same versions of its dependencies."""
    shutil.copytree(CHECKOUT / CRATE, copy / CRATE, ignore=shutil.ignore_patterns("fuzz"))
    shutil.copy(CHECKOUT / "Cargo.lock", copy)
    manifest = (CHECKOUT / "Cargo.toml").read_text()
    (copy / "Cargo.toml").write_text(
        re.sub(r"members = \[[^]]*]", f'members = ["{CRATE}"]', manifest)
    )


def _simulate(copy: Path) -> tuple[bool, str]:
    """Build and run the simulation's default schedules. Return their verdict and output."""
    environment = {
        **os.environ,
        "CARGO_TARGET_DIR": str(copy / "target"),
        "CARGO_INCREMENTAL": "1",
        "CARGO_PROFILE_DEV_DEBUG": "0",
        "NVMEOF_SCHEDULES": "",
        "NVMEOF_SEED": "",
        "RUST_BACKTRACE": "0",
    }
    # Unlike a timeout of subprocess.run, timeout(1) also ends the test that cargo has started.
    result = subprocess.run(
        ["timeout", str(TIMEOUT_SECONDS), *SIMULATE],
        cwd=copy,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    return result.returncode == 0, result.stdout


def _source(root: Path, mutation: Mutation) -> Path:
    return root / CRATE / "host" / f"{mutation.module}.rs"


def _is_caught(copy: Path, mutation: Mutation) -> bool:
    """Only a broken invariant counts: not a compile error, a panic or a hang."""
    file = _source(copy, mutation)
    original = file.read_text()
    file.write_text(mutation.apply(original))
    passed, output = _simulate(copy)
    file.write_text(original)
    if finding := BROKEN_INVARIANT.search(output):
        print(f"test {mutation.name} ... ok ({finding[0]})", flush=True)
    else:
        detail = "every schedule kept the invariants" if passed else output
        print(f"test {mutation.name} ... FAILED\n{detail}", flush=True)
    return finding is not None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MUTATION")
    names = parser.parse_args().names
    if unknown := set(names) - {mutation.name for mutation in MUTATIONS}:
        parser.error(f"no such mutation: {', '.join(sorted(unknown))}")
    chosen = [mutation for mutation in MUTATIONS if not names or mutation.name in names]
    for mutation in chosen:
        mutation.apply(_source(CHECKOUT, mutation).read_text())

    with tempfile.TemporaryDirectory(prefix="nvmeof-mutations-") as directory:
        copy = Path(directory)
        _copy_crate(copy)
        passed, output = _simulate(copy)
        if not passed:
            sys.exit(f"{output}\nthe simulation fails without any mutation")
        caught = sum(_is_caught(copy, mutation) for mutation in chosen)
    print(f"the simulation caught {caught} of {len(chosen)} mutations")
    return 0 if caught == len(chosen) else 1


if __name__ == "__main__":
    sys.exit(main())
