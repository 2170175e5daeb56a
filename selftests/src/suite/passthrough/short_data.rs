// SPDX-License-Identifier: GPL-2.0

//! Replies that succeed with less data than the user's buffer has room for.

use nvmeof_target::proto::command::LogRequest;
use nvmeof_target::proto::opcode::log;
use nvmeof_target::{Kind, Reply};

use super::*;

/// What the user's buffer holds beforehand.
const OWN: u8 = 0xa5;

pub(super) fn register(tests: &mut Registry) {
    tests.ours("short_data_succeeds", succeeds).debug();
    tests.tcp("short_data_fails_a_block_read", block_read);
}

fn succeeds(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let (namespace, controller) = (generic(&connected)?, open(&connected.a().node())?);
    let errors = LogRequest {
        log: log::ERROR,
        len: BLOCK as u32,
        ..LogRequest::default()
    };
    let commands = [
        (Command::identify(cns::CONTROLLER, 0, 0), true),
        (Command::get_log_page(errors).context("no command")?, true),
        (on_probe(nvm::READ, BLOCK), false),
    ];
    let is_chosen = |request: &Request| {
        is_identify_controller(request)
            || request.kind() == Kind::GetLog(log::ERROR)
            || is_probe_read(request)
    };
    let (room, mut ring) = (Region::new(2 * BLOCK), Ring::new()?);
    // At an odd address the data goes through the kernel's memory. A whole reply comes first, and
    // leaves its bytes there.
    for (command, is_admin) in commands {
        for (start, by_ring) in [(0, false), (0, true), (1, false), (1, true)] {
            for length in [BLOCK, 512, 0] {
                let case = format!("opcode {}, {start}, {by_ring}, {length}", command.opcode);
                let data = pattern(fastrand::u64(..), length);
                let reply = Reply::with_data(data.clone());
                let answer = move || Action::Reply(reply.clone());
                let short = CommandCounter::applying(&connected.target.hooks(), is_chosen, answer);
                room.write(&[OWN; 2 * BLOCK]);
                let buffer = room.part(start..start + BLOCK);
                let order = Order::flat(command, buffer);
                let ended = match (is_admin, by_ring) {
                    (true, false) => run(&controller, Form::Admin64, order)?,
                    (false, false) => run(&namespace, Form::Io64, order)?,
                    (true, true) => ring
                        .start_admin(&controller, &order)
                        .map(|()| reap(&mut ring))??,
                    (false, true) => ring
                        .start_io(&namespace, &order)
                        .map(|()| reap(&mut ring))??,
                };
                succeeded(ended).context(case.clone())?;
                short.expect_injected("the short reply")?;
                let found = buffer.read();
                expect_same(&found[..length], &data).context(case.clone())?;
                let is_clean = [0, OWN].map(|clean| found[length..].iter().all(|b| *b == clean));
                ensure!(
                    is_clean.contains(&true),
                    "stale bytes follow the data: {case}"
                );
            }
        }
    }
    Ok(())
}

fn block_read(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let hooks = connected.target.hooks();
    let short = CommandCounter::editing(&hooks, is_probe_read, |data| data.truncate(512));
    let read = connected.disk.start_read(PROBE, BLOCK).join("the read")?;
    ensure!(read.is_err(), "a read succeeded with data missing");
    short.expect_injected("the short reply")
}
