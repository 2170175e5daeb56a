// SPDX-License-Identifier: GPL-2.0

//! DH-HMAC-CHAP against our own target, scripted to do what nvmet does not.

use rustix::io::Errno;

use super::auth::expect_failure;
use crate::fixture::dhchap::{message::*, *};
use crate::suite::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    tests.ours("auth_every_queue", every_queue);
    tests.ours("auth_bad_messages", bad_messages).debug();
    tests.tcp("auth_not_demanded", not_demanded);
    tests.tcp("auth_hang_ups", hang_ups);
    tests.tcp("auth_lapses", lapses);
    tests.tcp("auth_secret_changes_in_a_reconnect", changes_in_a_reconnect);
    tests.ours("auth_cut_short", cut_short).debug();
}

fn all_queues(controller: Controller) -> Result<Vec<u16>> {
    Ok((0..controller.number("queue_count")?.try_into()?).collect())
}

/// Reauthentication must get its commands through while writers keep the queues full.
fn every_queue(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let authenticator = Authenticator::on(&target);
    let options = format!(
        "{},queue_size=16,nr_io_queues=1,nr_poll_queues=1",
        one_way(HOST)
    );
    let connected = ConnectedDisk::on(target, Volume::new(1), &options)?;
    let queues = authenticator.take_queues(REPLY);
    ensure!(queues == [0, 1, 2], "the queues {queues:?} authenticated");

    let mut load = Load::with_workers(&connected.disk, 20, Duration::ZERO)?;
    connected.expect_no_reconnect(|| {
        authenticator.script().host = NEXT_HOST;
        connected.a().set("dhchap_secret", NEXT_HOST.text)?;
        let queues = authenticator.take_queues(REPLY);
        ensure!(queues == [0, 1, 2], "the queues {queues:?} did so again");
        load.advance()
    })?;
    load.finish()
}

fn bad_messages(setup: Setup) -> Result<()> {
    const REJECTED: Errno = Errno::KEYREJECTED;
    const UNUSABLE: Errno = Errno::PROTO;
    /// The AUTH_ID, the damage, the errno, words of `last_error`, and RCODEEX in AUTH_Failure2.
    type Case = (u8, fn(&mut Vec<u8>), Errno, &'static str, u8);
    let cases: [Case; 12] = [
        (CHALLENGE, |m| m[1] = SUCCESS1, REJECTED, "unexpected", 7),
        (CHALLENGE, |m| m[4] ^= 1, REJECTED, "another transaction", 6),
        (CHALLENGE, |m| m[6] = 0xff, UNUSABLE, "255 bytes", 4),
        (CHALLENGE, |m| m[8] = 0, UNUSABLE, "hash 0", 4),
        (CHALLENGE, |m| m[9] = 6, UNUSABLE, "group 6", 5),
        (CHALLENGE, |m| m[11] = 0, UNUSABLE, "unsafe", 6),
        (CHALLENGE, |m| m[11] = 0xff, UNUSABLE, "shorter", 6),
        (CHALLENGE, |m| m[303] = 1, UNUSABLE, "unsafe", 6),
        (SUCCESS1, |m| m[8] = 0, REJECTED, "not prove itself", 1),
        (SUCCESS1, |m| m[6] = 0, REJECTED, "0 bytes", 4),
        (SUCCESS1, |m| m[47] ^= 1, REJECTED, "not match", 1),
        (SUCCESS1, |m| m.truncate(16), REJECTED, "not match", 1),
    ];
    let target = TestTarget::new(setup, 1)?;
    let authenticator = Authenticator::on(&target);
    let options = format!(
        "{},nr_io_queues=1,keep_alive_tmo=60",
        mutual(HOST, CONTROLLER)
    );
    authenticator.script().with_group = true;
    target.connect(0, &options)?.delete()?;

    let step = scaled(1, 5);
    for (index, (kind, damage, errno, words, explanation)) in
        cases.into_iter().enumerate().step_by(step)
    {
        // Every other case spares the admin queue, and hits the I/O queue.
        let (queue, mut seen) = (index as u16 % 2, 0);
        authenticator.script().edit = Box::new(move |message| {
            if message[1] == kind {
                if seen == queue {
                    damage(message);
                }
                seen += 1;
            }
        });
        expect_failure(&target, &options, errno, words)?;
        let mut told = Vec::new();
        wait::until("the host to say why it gives up", || {
            told = authenticator.take(FAILURE2);
            !told.is_empty()
        })?;
        ensure!(
            (told[0].0, told[0].1[7]) == (queue, explanation),
            "{words}: the target was told {told:?}"
        );
    }
    Ok(())
}

/// With `dhchap_ctrl_secret` the host authenticates the controller even if ATR is clear.
fn not_demanded(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let options = format!("{},reconnect_delay=1", mutual(HOST, CONTROLLER));
    expect_failure(&target, &options, Errno::KEYREJECTED, "not prove itself")?;

    let authenticator = Authenticator::on(&target);
    authenticator.script().authreq = ASCR;
    expect_failure(&target, &options, Errno::OPNOTSUPP, "secure concatenation")?;

    authenticator.script().authreq = 0;
    target.connect(0, &one_way(HOST))?.delete()?;
    ensure!(
        authenticator.take(NEGOTIATE).is_empty(),
        "the host had no need to"
    );
    let controller = target.connect(0, &options)?;
    let queues = authenticator.take_queues(SUCCESS2);
    ensure!(
        queues == all_queues(controller)?,
        "only {queues:?} are proven"
    );

    drop(authenticator);
    target.set_port_up(0, false)?;
    target.set_port_up(0, true)?;
    controller.wait_until_gone()
}

/// A target that disconnects in place of DH-HMAC-CHAP_Success1 ends reconnecting only the third
/// time in a row.
fn hang_ups(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let _target = Authenticator::on(&target);
    let hang_up = |mut times: u32| {
        target.hooks().on_reply(move |request, reply| {
            let chosen = is_auth_receive(request) && reply.data[1] == SUCCESS1 && times > 0;
            times -= u32::from(chosen);
            when(chosen, Action::Disconnect)
        })
    };
    let options = format!("{},reconnect_delay=1,ctrl_loss_tmo=-1", one_way(HOST));
    let once = hang_up(1);
    expect_failure(&target, &options, Errno::KEYREJECTED, "hung up")?;
    drop(once);

    let controller = target.connect(0, &options)?;
    let reset = || {
        let written = sysfs::try_write(controller.attribute("reset_controller"), 1);
        fabrics::expect_errno(written, Errno::NETRESET)
    };
    for _ in 0..2 {
        let _twice = hang_up(2);
        reset()?;
        controller.wait_for("live")?;
    }
    let _thrice = hang_up(3);
    reset()?;
    controller.wait_until_gone()
}

/// The target asks for reauthentication by failing I/O with Authentication Required.
fn lapses(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let authenticator = Authenticator::on(&target);
    let connected = ConnectedDisk::on(target, Volume::new(1), &one_way(HOST))?;
    let (data, lapsed) = (connected.fill_probe(4096)?, connected.a().number("cntlid")?);
    authenticator.take(REPLY);
    let is_stale = move |request: &Request| {
        is_read(request)
            && request
                .controller()
                .is_some_and(|c| u64::from(c.id()) == lapsed)
    };
    let _lapse =
        CommandCounter::failing(&connected.target.hooks(), is_stale, Status::AUTH_REQUIRED);
    expect_same(
        &connected.disk.start_read(PROBE, 4096).join("the read")??,
        &data,
    )?;
    let queues = authenticator.take_queues(REPLY);
    ensure!(
        queues == all_queues(connected.a())?,
        "only {queues:?} did so again"
    );
    Ok(())
}

/// The secret changes after the new admin queue has authenticated, which must then do so again.
fn changes_in_a_reconnect(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let authenticator = Authenticator::on(&target);
    let controller = target.connect(0, &format!("{},reconnect_delay=1", one_way(HOST)))?;
    let held = HeldCommand::set(&target.hooks(), is_identify_controller);
    target.port(0).reset_connections();
    let request = held.caught()?;

    authenticator.script().host = NEXT_HOST;
    authenticator.take(REPLY);
    controller.set("dhchap_secret", NEXT_HOST.text)?;
    drop(held);
    request.resume();
    wait::until("the admin queue to authenticate again", || {
        authenticator.take_queues(REPLY).contains(&0)
    })?;
    controller.wait_for("live")
}

/// A deletion ends a transaction that the target never answers.
fn cut_short(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let holder = nvmeof_target::Holder::new();
    let caught = || {
        holder
            .take(wait::default_timeout())
            .context("nothing was held")
    };
    let hold = || {
        let holder = holder.clone();
        target
            .hooks()
            .on_capsule(move |request| when(is_auth_receive(request), Action::Hold(holder.clone())))
    };
    let _target = Authenticator::on(&target);

    let holding = hold();
    let connect = target.start_connect(0, &one_way(HOST));
    let _request = caught()?;
    Controller::delete_together(&Controller::all());
    ensure!(connect.join("the connect")??.is_err(), "it connected");
    drop(holding);

    let controller = target.connect(0, &one_way(HOST))?;
    let _holding = hold();
    let write = Task::spawn(move || controller.set("dhchap_secret", HOST.text));
    let _request = caught()?;
    controller.delete()?;
    write.join("the write of the secret")?
}
