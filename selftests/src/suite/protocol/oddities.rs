// SPDX-License-Identifier: GPL-2.0

//! Targets that are odd but endanger nothing. The C driver takes each, but with no MDTS it
//! zeroes only part of a long range.

use nvmeof_target::proto::opcode::cns;
use nvmeof_target::{Kind, Pdu};

use super::put;
use crate::suite::prelude::*;

/// Offsets in Identify Controller.
const VER: usize = 80;
const OAES: usize = 92;

pub(super) fn register(tests: &mut Registry) {
    tests.tcp("discard_limit_before_2_0", discard_limit);
    tests.tcp("version_only_in_property", version_in_property);
    tests.tcp("unsorted_namespace_list", unsorted_list);
    tests.tcp("short_logs_and_lists", short_structures);
    tests.tcp("unknown_state_of_another_group", unknown_state);
    tests.tcp("no_independent_identify", no_independent_identify);
    tests.tcp("data_offset_of_zero", data_offset);
    tests.tcp("no_events_offered", no_events);
    tests.tcp("zeroing_is_not_limited_by_data", zeroing);
}

fn is_limits(request: &Request) -> bool {
    request.kind() == Kind::Identify(cns::COMMAND_SET_CONTROLLER)
}

/// Connects to a target with the fault that `inject` sets, which must be met and do no harm.
fn despite(
    setup: Setup,
    inject: impl FnOnce(&TestTarget) -> CommandCounter,
) -> Result<(ConnectedDisk, CommandCounter)> {
    let target = TestTarget::new(setup, 1)?;
    let fault = inject(&target);
    let connected = ConnectedDisk::on(target, Volume::new(1), "")?;
    connected.expect_no_reconnect(|| connected.disk.exercise())?;
    fault.expect_injected("the oddity")?;
    Ok((connected, fault))
}

fn discard_limit(setup: Setup) -> Result<()> {
    const VERSION_1_4: u32 = 0x1_0400;

    let target = TestTarget::new(setup, 1)?;
    let _old = CommandCounter::editing(&target.hooks(), is_identify_controller, |id| {
        put(id, VER, VERSION_1_4.to_le_bytes())
    });
    let _property = target.hooks().on_reply(|request, reply| {
        if request.kind() == Kind::PropertyGet(8) {
            reply.result = VERSION_1_4.into();
        }
        Action::Pass
    });
    let _dmrsl = CommandCounter::editing(&target.hooks(), is_limits, |limits| {
        put(limits, 4, 2048_u32.to_le_bytes())
    });
    let connected = ConnectedDisk::on(target, Volume::new(1).with_block_size(512), "")?;
    sysfs::expect(connected.disk.attribute("queue/discard_max_hw_bytes"), MIB)
}

/// The disk is found by its UUID, which only a controller of version 1.3 or later is asked for.
fn version_in_property(setup: Setup) -> Result<()> {
    let (connected, _fault) = despite(setup, |target| {
        CommandCounter::editing(&target.hooks(), is_identify_controller, |id| {
            put(id, VER, [0; 4])
        })
    })?;
    let wwid = sysfs::read(connected.disk.attribute("wwid"))?;
    ensure!(wwid.starts_with("uuid."), "the wwid is {wwid}");
    Ok(())
}

fn unsorted_list(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let volumes = [1, 2, 7].map(|nsid| target.add(Volume::new(nsid)));
    let fault = CommandCounter::editing(&target.hooks(), is_namespace_list, |list| {
        for (index, nsid) in [7_u32, 1, 2].into_iter().enumerate() {
            put(list, 4 * index, nsid.to_le_bytes());
        }
    });
    target.connect(0, "")?;
    for volume in volumes {
        volume?.disk()?.exercise()?;
    }
    fault.expect_injected("an unsorted list")
}

/// The target sends what it has to say, and not the zeros that would fill the buffer.
fn short_structures(setup: Setup) -> Result<()> {
    let is_list = |r: &Request| is_ana_log(r) || is_namespace_list(r) || is_descriptor_list(r);
    let cut = |data: &mut Vec<u8>| {
        let used = data.iter().rposition(|byte| *byte != 0).unwrap_or(0) + 1;
        data.truncate(used.next_multiple_of(4));
    };
    despite(setup, |target| {
        CommandCounter::editing(&target.hooks(), is_list, cut)
    })
    .map(drop)
}

fn unknown_state(setup: Setup) -> Result<()> {
    // After the header, and the first group with its one namespace.
    const SECOND_GROUP: usize = 16 + 32 + 4;

    let (connected, _fault) = despite(setup, |target| {
        CommandCounter::editing(&target.hooks(), is_ana_log, |log| {
            log[SECOND_GROUP..].fill(0);
            put(log, 8, 2_u16.to_le_bytes());
            put(log, SECOND_GROUP, 2_u32.to_le_bytes());
            log[SECOND_GROUP + 16] = 9;
        })
    })?;
    connected.set_ana(0, Ana::NonOptimized)
}

fn no_independent_identify(setup: Setup) -> Result<()> {
    despite(setup, |target| {
        CommandCounter::failing(
            &target.hooks(),
            is_identify_independent,
            Status::INVALID_OPCODE,
        )
    })
    .map(drop)
}

fn data_offset(setup: Setup) -> Result<()> {
    const PDO: usize = 3;

    despite(setup, |target| {
        CommandCounter::tampering(&target.hooks(), is_read, |request, pdus| {
            if let Some(pdu @ Pdu::Data { .. }) = pdus.first_mut() {
                pdu.edit_header(request.queue(), |header| header[PDO] = 0);
            }
        })
    })
    .map(drop)
}

fn no_events(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let _none = CommandCounter::editing(&target.hooks(), is_identify_controller, |id| {
        put(id, OAES, [0; 4])
    });
    let requests =
        CommandCounter::failing(&target.hooks(), is_event_request, Status::INVALID_OPCODE);
    let connected = ConnectedDisk::on(target, Volume::new(1), "")?;
    connected.disk.exercise()?;
    ensure!(requests.count() == 0, "events were asked for");
    Ok(())
}

/// With no MDTS, only the 16 bits of NLB limit a Write Zeroes: to 32 MiB of 512-byte blocks.
fn zeroing(setup: Setup) -> Result<()> {
    const SIZE: usize = 128 * MIB;

    let config = ControllerConfig {
        mdts: 0,
        ..TestTarget::config()
    };
    let target = TestTarget::configured(setup, 1, config)?;
    let _no_wzsl = CommandCounter::editing(&target.hooks(), is_limits, |limits| limits[1] = 0);
    let commands = CommandCounter::watching(&target.hooks(), |r| r.kind() == Kind::WriteZeroes);
    let volume = Volume::new(1).with_block_size(512).with_size(SIZE);
    let connected = ConnectedDisk::on(target, volume, "")?;
    let places = || (4 * MIB..SIZE).step_by(8 * MIB);
    places().try_for_each(|at| connected.volume.poke(at, &pattern(1, 4 * KIB)))?;
    let node = connected.disk.node();
    command::run(&format!("blkdiscard --zeroout --force {}", node.display()))?;
    for at in places() {
        let zeroed = connected.disk.expect(at, &[0; 4 * KIB]);
        zeroed
            .with_context(|| format!("at {} MiB after {} commands", at / MIB, commands.count()))?;
    }
    ensure!(commands.count() == 4, "{} commands", commands.count());
    Ok(())
}
