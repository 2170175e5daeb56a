// SPDX-License-Identifier: GPL-2.0

//! Memory keys and their invalidation, and malformed responses.

use nvmeof_target::proto::command::Sgl;
use nvmeof_target::{Completion, Pdu};

use super::expect_reason;
use crate::fixture::Transport::{Rxe, Siw};
use crate::suite::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    let ours = Backend::Userspace;
    tests.only(ours, Rxe, "inline_writes", inline_writes);
    for transport in [Rxe, Siw] {
        tests
            .only(ours, transport, "local_invalidation", local_invalidation)
            .debug();
    }
    tests.only(ours, Rxe, "stale_key", stale_key).debug();
    tests.only(ours, Rxe, "wrong_key", wrong_key).debug();
    tests.only(ours, Rxe, "bad_replies", bad_replies).debug();
}

fn key_of(request: &Request) -> u32 {
    let [_, _, _, key @ ..] = request.command().dptr.length_and_key;
    u32::from_le_bytes(key)
}

fn inline_writes(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let room = connected.target.port(0).config().in_capsule_data;
    for (length, kind) in [
        (room, Sgl::IN_CAPSULE),
        (room + 4 * KIB, Sgl::KEYED_INVALIDATE),
    ] {
        let chosen = move |request: &Request| request.command().dptr.kind == kind;
        let writes = CommandCounter::watching(&connected.target.hooks(), move |r: &Request| {
            is_write(r) && chosen(r)
        });
        let data = pattern(length as u64, length);
        connected.disk.write(PROBE, &data)?;
        connected.volume.expect(PROBE, &data)?;
        ensure!(
            writes.count() == 1,
            "a write of {length} bytes had no descriptor of kind {kind:#x}"
        );
    }
    Ok(())
}

/// A target that takes nothing in a capsule, and leaves every key for the host to invalidate.
fn connect_without_inline_or_invalidate(setup: Setup) -> Result<ConnectedDisk> {
    let target = TestTarget::new(setup, 1)?;
    target.port(0).configure(|port| {
        port.in_capsule_data = 0;
        port.rdma.remote_invalidate = false;
    })?;
    ConnectedDisk::on(target, Volume::new(1), "nr_io_queues=1,reconnect_delay=1")
}

fn local_invalidation(setup: Setup) -> Result<()> {
    let connected = connect_without_inline_or_invalidate(setup)?;
    connected.expect_no_reconnect(|| {
        let mut load = Load::start(&connected.disk)?;
        load.advance()?;
        load.finish()?;
        command::run(&format!(
            "blkdiscard -f -l 1M {}",
            connected.disk.node().display()
        ))
        .map(drop)
    })
}

/// Once a read has completed, an RDMA Write with its rkey must fail.
fn stale_key(setup: Setup) -> Result<()> {
    let connected = connect_without_inline_or_invalidate(setup)?;
    let (data, id) = (
        connected.fill_probe(4 * KIB)?,
        connected.a().number("cntlid")?,
    );
    let held = HeldCommand::set(&connected.target.hooks(), is_probe_read);
    let read = connected.disk.start_read(PROBE, data.len());
    let request = held.caught()?;
    let (queue, command_id) = (request.queue().clone(), request.id());
    request.resume();
    expect_same(&read.join("the read")??, &data)?;
    queue.send(vec![Pdu::Data {
        command_id,
        offset: 0,
        data: vec![0xee; data.len()],
        last: true,
        success: false,
    }]);
    connected
        .a()
        .wait_for_reconnect(id)
        .context("the adapter accepted a write with the old key")?;
    connected.disk.expect(PROBE, &data)
}

/// One read is answered without data, by a reply that invalidates the key of another.
fn wrong_key(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "nr_io_queues=1,reconnect_delay=1")?;
    let data = connected.fill_probe(4 * KIB)?;
    let hold_a_read = || -> Result<_> {
        let held = HeldCommand::set(&connected.target.hooks(), is_probe_read);
        Ok((connected.disk.start_read(PROBE, data.len()), held.caught()?))
    };
    let ((first, answered), (second, other)) = (hold_a_read()?, hold_a_read()?);
    answered.queue().send(vec![Pdu::InvalidatingResponse {
        completion: Completion::new(answered.id(), Status::SUCCESS, 0),
        key: key_of(&other),
    }]);
    expect_reason(connected.a(), "invalidates another key")?;
    expect_same(&first.join("the first read")??, &data)?;
    expect_same(&second.join("the second read")??, &data)
}

fn bad_replies(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "nr_io_queues=1,reconnect_delay=1")?;
    let data = connected.fill_probe(4 * KIB)?;
    let stranger = Completion::new(0xffff, Status::SUCCESS, 0);
    for (reply, words) in [
        (Pdu::Raw(vec![0; 15]), "only 15 bytes"),
        (Pdu::Response(stranger), "0xffff, which awaits none"),
        (Pdu::Raw(vec![0; 17]), "RDMA"),
    ] {
        let replace = move |_: &Request, pdus: &mut Vec<Pdu>| *pdus = vec![reply.clone()];
        let before = connected.a().number("cntlid")?;
        let _fault =
            CommandCounter::tampering_once(&connected.target.hooks(), is_probe_read, replace);
        connected.disk.expect(PROBE, &data)?;
        connected.a().wait_for_reconnect(before)?;
        expect_reason(connected.a(), words)?;
    }
    Ok(())
}
