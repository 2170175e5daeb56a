// SPDX-License-Identifier: GPL-2.0

//! A fence ends as soon as the old controller is proved gone, and nothing else counts as proof.

use nvmeof_target::proto::registers::{ControllerStatus, Property};
use nvmeof_target::{Kind, Reply};

use super::{delay_write, expect_held, expect_logged, hold_write, lose_a, Pending};
use crate::fixture::Transport;
use crate::suite::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    tests.ours("fence_ends_by_probe", probe).debug();
    tests.ours("fence_ignores_another_node", another_node);
    tests.ours("fence_probes_can_be_turned_off", no_probes);
    tests.ours("fence_ends_by_reset", reset).debug();
    tests
        .tcp("fence_ends_by_immediate_abort", immediate_abort)
        .debug();
    tests.ours("fence_ignores_an_early_shutdown", early_shutdown);
    tests
        .only(
            Backend::Nvmet,
            Transport::Tcp,
            "fence_outlasts_a_slow_backing_store",
            slow_store,
        )
        .limit_secs(120);
}

fn is_probe(request: &Request) -> bool {
    request.kind() == Kind::Connect(u16::MAX)
}

/// Checks that `write` waits until the target has run the `late` command, and then no longer.
fn expect_end_after(late: Request, mut write: Pending, wait: Duration) -> Result<()> {
    ensure!(
        !write.ends_within(wait),
        "the write ended while A could still run it"
    );
    let resumed = Instant::now();
    late.resume();
    write.join("the write")??;
    wait::within("the end of the fence", resumed.elapsed(), millis(1500))
}

/// The witness's word also outranks the timer.
fn probe(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::standby_on(TestTarget::new(setup, 2)?.on_one_node(), "")?;
    connected.a().wait_for_proof("probe")?;
    connected.a().shorten_fence(stretch(secs(1)))?;
    let mut log = KernelLog::from_now()?;
    let probes = CommandCounter::watching(&connected.target.hooks(), is_probe);
    let (write, late) = delay_write(&connected)?;
    lose_a(&connected)?;
    expect_end_after(late, write, secs(8))?;
    ensure!(probes.count() <= 18, "there were {} probes", probes.count());
    expect_logged(&mut log, &["a probe found the old controller gone"])
}

fn another_node(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 2)?;
    let probes = CommandCounter::watching(&target.hooks(), is_probe);
    let connected = ConnectedDisk::standby_on(target, &short_timers())?;
    probes.wait_for(2)?;
    let hold = short_kato() * 2 + secs(1);
    connected.a().expect("fence_proof", "none")?;
    connected.a().expect("fence_time_ms", hold.as_millis())?;
    let (mut log, write) = (KernelLog::from_now()?, hold_write(&connected)?);
    let lost = lose_a(&connected)?;
    write.join("the write")??;
    expect_held(lost, Instant::now(), hold)?;
    ensure!(probes.count() == 2, "there were {} probes", probes.count());
    expect_logged(&mut log, &["its timer ran out, without proof"])
}

fn no_probes(setup: Setup) -> Result<()> {
    Driver::current().set("fence_probes", 0)?;
    let target = TestTarget::new(setup, 2)?.on_one_node();
    let probes = CommandCounter::watching(&target.hooks(), is_probe);
    let connected = ConnectedDisk::standby_on(target, "")?;
    connected.a().shorten_fence(secs(2))?;
    let write = hold_write(&connected)?;
    let lost = lose_a(&connected)?;
    write.join("the write")??;
    expect_held(lost, Instant::now(), secs(2))?;
    ensure!(probes.count() == 0, "there were {} probes", probes.count());
    Ok(())
}

/// The paths are on two nodes, and a reset that has only begun proves nothing.
fn reset(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 2)?;
    (target.subsystem()).configure_recovery(|recovery| recovery.cross_controller_reset = true);
    let connected = ConnectedDisk::standby_on(target, "keep_alive_tmo=60")?;
    connected.a().wait_for_proof("reset")?;
    let (mut log, (write, late)) = (KernelLog::from_now()?, delay_write(&connected)?);
    lose_a(&connected)?;
    expect_end_after(late, write, secs(3))?;
    expect_logged(&mut log, &["another controller has reset the old one"])
}

/// The target stops two writes when asked to, but their completions never come.
fn immediate_abort(setup: Setup) -> Result<()> {
    Driver::current().set("io_timeout", 2)?;
    let target = TestTarget::new(setup, 2)?;
    (target.subsystem()).configure_recovery(|recovery| recovery.immediate_abort = true);
    let connected = ConnectedDisk::standby_on(target, "keep_alive_tmo=60")?;
    let (first, late) = delay_write(&connected)?;
    let held = HeldCommand::set(&connected.target.port(0).hooks(), is_write);
    let second = connected
        .disk
        .start_write(PROBE + MIB, &pattern(2, 4 * KIB));
    let other = held.caught()?;
    for write in [first, second] {
        let (result, took) = write.join_timed("a write")?;
        result?;
        wait::within("a write", took, secs(6))?;
    }
    let newer = pattern(3, 4 * KIB);
    connected.disk.write(PROBE, &newer)?;
    late.resume();
    drop(other);
    connected.volume.expect(PROBE, &newer)
}

/// As nvmet does, the target confirms a shutdown while a write still runs.
fn early_shutdown(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::with_standby(setup, "")?;
    let (mut write, late) = delay_write(&connected)?;
    let is_status = |r: &Request| r.kind() == Kind::PropertyGet(Property::Status.offset());
    let done = ControllerStatus::READY | ControllerStatus::SHUTDOWN_COMPLETE;
    let claim = CommandCounter::applying(&connected.target.port(0).hooks(), is_status, move || {
        Action::Reply(Reply::result(done.into()))
    });
    connected.a().delete()?;
    claim.expect_injected("the false claim")?;
    ensure!(
        !write.ends_within(secs(4)),
        "the write ended while A could still run it"
    );
    late.resume();
    Ok(write.join("the write")??)
}

/// nvmet exports a disk of our target, which keeps one write for longer than the fence's timer.
fn slow_store(setup: Setup) -> Result<()> {
    let inner = Setup {
        backend: Backend::Userspace,
        ..setup
    };
    let store = ConnectedDisk::connect(inner, "")?;
    let target = TestTarget::new(setup, 2)?;
    target.set_ana(1, 1, Ana::NonOptimized)?;
    let connected = ConnectedDisk::on(target, Volume::on_device(store.disk.node()), "")?;
    connected.a().wait_for_proof("probe")?;

    let held = HeldCommand::set(&store.target.hooks(), is_probe_write);
    let (disk, newer) = (connected.disk.clone(), pattern(2, 4 * KIB));
    let versions = [pattern(1, 4 * KIB), newer.clone()];
    let mut writes = Task::spawn(move || versions.iter().try_for_each(|v| disk.write(PROBE, v)));
    let late = held.caught()?;
    connected.a().delete()?;
    writes.ends_within(secs(22));
    late.resume();
    writes.join("the writes")??;
    store.volume.expect(PROBE, &newer)
}
