// SPDX-License-Identifier: GPL-2.0

//! Properties, and Identify data of the controller.

use std::fs;
use std::sync::OnceLock;

use nvmeof_target::proto::opcode::cns;
use nvmeof_target::proto::registers::{Capabilities, ControllerStatus, Property, READY_TIMEOUTS};
use nvmeof_target::{Hook, Kind, Reply};

use super::{despite, despite_warning, expect_one_warning};
use crate::suite::prelude::*;
use crate::suite::protocol::put;
use crate::system::scratch;

/// Offsets in Identify Controller.
const VER: usize = 80;
const OAES: usize = 92;

const VERSION_1_2_1: u32 = 0x1_0201;

pub(super) fn register(tests: &mut Registry) {
    tests.tcp("discard_limit_before_2_0", discard_limit);
    tests.tcp("version_only_in_property", version_in_property);
    tests.tcp("version_only_in_identify", version_in_identify);
    tests.tcp("command_sets_before_1_3", command_sets_before_1_3);
    tests.tcp("ready_with_fatal_status", fatal_status);
    tests.tcp("ready_only_within_crto", slow_to_be_ready);
    tests.tcp("status_refused_during_activation", status_refused);
    tests.tcp("wrong_controller_type", wrong_type);
    tests.tcp("largest_dmrsl_implies_discard", largest_dmrsl);
    tests.tcp("no_events_offered", no_events);
    tests.tcp("zeroing_is_not_limited_by_data", zeroing);
}

fn edit_property(
    target: &TestTarget,
    property: Property,
    edit: impl Fn(u64) -> u64 + Send + 'static,
) -> Hook {
    target.hooks().on_reply(move |request, reply| {
        if request.kind() == Kind::PropertyGet(property.offset()) {
            reply.result = edit(reply.result);
        }
        Action::Pass
    })
}

fn is_limits(request: &Request) -> bool {
    request.kind() == Kind::Identify(cns::COMMAND_SET_CONTROLLER)
}

fn discard_limit(setup: Setup) -> Result<()> {
    const VERSION_1_4: u32 = 0x1_0400;

    let target = TestTarget::new(setup, 1)?;
    let _old = CommandCounter::editing(&target.hooks(), is_identify_controller, |id| {
        put(id, VER, VERSION_1_4.to_le_bytes())
    });
    let _property = edit_property(&target, Property::Version, |_| VERSION_1_4.into());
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

/// VER promises descriptor lists, but the target is as old as VS says.
fn version_in_identify(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let _old = edit_property(&target, Property::Version, |_| VERSION_1_2_1.into());
    let _one_set = edit_property(&target, Property::Capabilities, |cap| {
        cap & !Capabilities::COMMAND_SETS
    });
    let _refusals = CommandCounter::failing(
        &target.hooks(),
        is_descriptor_list,
        Status::INVALID_FIELD.with_dnr(),
    );
    target.add(Volume {
        nguid: [0x11; 16],
        ..Volume::new(1)
    })?;
    target.connect(0, "")?;
    let wwid = format!("eui.{}", "11".repeat(16));
    Disk::open(&wait::for_value("the disk", || {
        Disk::with_wwid(&wwid).pop()
    })?)?
    .exercise()
}

/// Only the descriptor list gives a namespace's command set, and the UUID by which the disk is found.
fn command_sets_before_1_3(setup: Setup) -> Result<()> {
    despite(setup, |target| {
        edit_property(target, Property::Version, |_| VERSION_1_2_1.into()).keep();
        CommandCounter::editing(&target.hooks(), is_identify_controller, |id| {
            put(id, VER, VERSION_1_2_1.to_le_bytes())
        })
    })
    .map(drop)
}

fn fatal_status(setup: Setup) -> Result<()> {
    let (target, mut log) = (TestTarget::new(setup, 1)?, KernelLog::from_now()?);
    let _fatal = edit_property(&target, Property::Status, |status| {
        status | u64::from(ControllerStatus::FATAL)
    });
    ConnectedDisk::on(target, Volume::new(1), "")?
        .disk
        .exercise()?;
    expect_one_warning(&mut log, "fatal error, but is ready")
}

/// CAP.TO allows 0.5 s and CRTO 5 s, of which the controller takes 2.
fn slow_to_be_ready(setup: Setup) -> Result<()> {
    const TO: u64 = 0xff << 24;
    const CRWMS: u64 = 1 << 59;

    let target = TestTarget::new(setup, 1)?;
    let _short = edit_property(&target, Property::Capabilities, |cap| (cap & !TO) | CRWMS);
    let first_poll = OnceLock::new();
    let _slow = edit_property(&target, Property::Status, move |status| {
        status * u64::from(first_poll.get_or_init(Instant::now).elapsed() > secs(2))
    });
    let is_crto = |request: &Request| request.kind() == Kind::PropertyGet(READY_TIMEOUTS);
    let crto = CommandCounter::applying(&target.hooks(), is_crto, || {
        Action::Reply(Reply::result(10))
    });
    ConnectedDisk::on(target, Volume::new(1), "")?
        .disk
        .exercise()?;
    crto.expect_injected("CRTO")
}

fn status_refused(setup: Setup) -> Result<()> {
    let config = ControllerConfig {
        firmware_pause: millis(100),
        ..TestTarget::config()
    };
    let connected = ConnectedDisk::on(
        TestTarget::configured(setup, 1, config)?,
        Volume::new(1),
        "",
    )?;
    let (node, image) = (connected.a().node(), scratch::path("image"));
    fs::write(&image, [b'x'; 4 * KIB])?;
    command::run(&format!("nvme fw-download {node} --fw={}", image.display()))?;
    let is_status = |r: &Request| r.kind() == Kind::PropertyGet(Property::Status.offset());
    let refusals = CommandCounter::failing(&connected.target.hooks(), is_status, FINAL);
    let mut log = KernelLog::from_now()?;
    connected.expect_no_reconnect(|| {
        command::run(&format!("nvme fw-commit {node} --slot=1 --action=3"))?;
        refusals.wait_for(1)?;
        sleep(secs(1));
        connected.disk.exercise()
    })?;
    expect_one_warning(&mut log, "Property Get failed")
}

fn wrong_type(setup: Setup) -> Result<()> {
    const CNTRLTYPE: usize = 111;
    const DISCOVERY: u8 = 2;

    despite_warning(setup, "claims to be for discovery", |target| {
        CommandCounter::editing(&target.hooks(), is_identify_controller, |id| {
            id[CNTRLTYPE] = DISCOVERY
        })
    })
    .map(drop)
}

fn largest_dmrsl(setup: Setup) -> Result<()> {
    const ONCS: usize = 520;

    let target = TestTarget::new(setup, 1)?;
    let _oncs = CommandCounter::editing(&target.hooks(), is_identify_controller, |id| id[ONCS] = 0);
    let _dmrsl = CommandCounter::editing(&target.hooks(), is_limits, |id| put(id, 4, [0xff; 4]));
    let connected = ConnectedDisk::on(target, Volume::new(1).with_block_size(512), "")?;
    let limit = sysfs::number(connected.disk.attribute("queue/discard_max_hw_bytes"))?;
    ensure!(limit > 0, "the disk takes no discards");
    Ok(())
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
