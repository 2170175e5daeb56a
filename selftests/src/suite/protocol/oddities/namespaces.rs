// SPDX-License-Identifier: GPL-2.0

//! The list of namespaces, and their Identify data.

use nvmeof_target::proto::opcode::{cns, csi};
use nvmeof_target::{Kind, Zones};

use super::{despite, despite_warning, expect_one_warning};
use crate::fixture::dashed;
use crate::suite::prelude::*;
use crate::suite::protocol::put;

/// A descriptor list has the UUID and the CSI, which end here.
const DESCRIPTORS_END: usize = 20 + 5;

pub(super) fn register(tests: &mut Registry) {
    tests.tcp("unsorted_namespace_list", unsorted_list);
    tests.tcp("reserved_nsid_in_the_list", reserved_nsid);
    tests.tcp("no_namespace_list", no_list);
    tests.tcp("descriptor_of_a_wrong_length", wrong_length);
    tests.tcp("descriptor_of_type_zero", type_zero);
    tests.tcp("two_uuids", two_uuids);
    tests.tcp("format_beyond_nlbaf", format_beyond_nlbaf);
    tests.tcp("no_independent_identify", no_independent_identify);
    tests.tcp("independent_identify_keeps_failing", independent_fails);
    tests.tcp("no_nvm_identify", no_nvm_identify);
    tests.tcp("no_zone_append_limit", no_append_limit);
    tests.tcp("partial_last_zone", partial_zone);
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

fn reserved_nsid(setup: Setup) -> Result<()> {
    despite_warning(setup, "is out of place", |target| {
        CommandCounter::editing(&target.hooks(), is_namespace_list, |list| {
            put(list, 4, [0xff; 4])
        })
    })
    .map(drop)
}

/// Namespaces are found up to the highest NSID, and they still come and go.
fn no_list(setup: Setup) -> Result<()> {
    let config = ControllerConfig {
        max_nsid: 60,
        ..TestTarget::config()
    };
    let (target, mut log) = (
        TestTarget::configured(setup, 1, config)?,
        KernelLog::from_now()?,
    );
    let refusals = CommandCounter::failing(
        &target.hooks(),
        is_namespace_list,
        Status::INVALID_FIELD.with_dnr(),
    );
    let last = target.add(Volume::new(60))?;
    let connected = ConnectedDisk::on(target, Volume::new(1), "")?;
    last.disk()?.exercise()?;
    connected.target.add(Volume::new(28))?.disk()?.exercise()?;
    connected.target.remove(&last)?;
    // The C driver takes the failure of the descriptor list for a passing one, and keeps the disk.
    if Driver::current() == Driver::Rust {
        wait::until("the disk to go", || !last.has_disk())?;
    }
    connected.disk.exercise()?;
    refusals.expect_injected("the refusal")?;
    expect_one_warning(&mut log, "does not list its namespaces")
}

fn wrong_length(setup: Setup) -> Result<()> {
    despite_warning(setup, "type 2 has a wrong length", |target| {
        CommandCounter::editing(&target.hooks(), is_descriptor_list, |list| {
            put(list, DESCRIPTORS_END, [2, 8, 0, 0, 1])
        })
    })
    .map(drop)
}

fn type_zero(setup: Setup) -> Result<()> {
    despite(setup, |target| {
        CommandCounter::editing(&target.hooks(), is_descriptor_list, |list| {
            list.rotate_right(8);
            list[1] = 4;
        })
    })
    .map(drop)
}

/// The disk is found by the later one.
fn two_uuids(setup: Setup) -> Result<()> {
    let (connected, _fault) = despite_warning(setup, "two different identifiers", |target| {
        CommandCounter::editing(&target.hooks(), is_descriptor_list, |list| {
            list.copy_within(..20, DESCRIPTORS_END);
            list[4..20].fill(0x55);
        })
    })?;
    sysfs::expect(
        connected.disk.attribute("uuid"),
        dashed(&connected.volume.uuid),
    )
}

fn format_beyond_nlbaf(setup: Setup) -> Result<()> {
    const FLBAS: usize = 26;
    const LBAF: usize = 128;

    despite_warning(setup, "format 1 is in use but not offered", |target| {
        CommandCounter::editing(&target.hooks(), is_identify_namespace, |id| {
            id[LBAF..LBAF + 8].rotate_right(4);
            id[FLBAS] = 1;
        })
    })
    .map(drop)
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

fn independent_fails(setup: Setup) -> Result<()> {
    despite_warning(setup, "CNS 08h failed", |target| {
        CommandCounter::failing(&target.hooks(), is_identify_independent, RETRYABLE)
    })
    .map(drop)
}

fn refuse_identify(target: &TestTarget, cns: u8, csi: u8) -> CommandCounter {
    let is_chosen = move |request: &Request| {
        request.kind() == Kind::Identify(cns) && request.command().cdw11.to_bytes()[3] == csi
    };
    CommandCounter::failing(&target.hooks(), is_chosen, Status::INVALID_FIELD.with_dnr())
}

/// NSFEAT of version 2.1 refers to the discard sizes in that structure.
fn no_nvm_identify(setup: Setup) -> Result<()> {
    const MINOR_VERSION: usize = 81;
    const NSFEAT: usize = 24;

    despite_warning(setup, "CNS 05h failed", |target| {
        let hook = target.hooks().on_reply(|request, reply| {
            match request.kind() {
                Kind::Identify(cns::CONTROLLER) => reply.data[MINOR_VERSION] = 1,
                Kind::Identify(cns::NAMESPACE) => reply.data[NSFEAT] |= 0x20,
                _ => {}
            }
            Action::Pass
        });
        hook.keep();
        refuse_identify(target, cns::COMMAND_SET_NAMESPACE, csi::NVM)
    })
    .map(drop)
}

/// Connects to 16 zones of 1 MiB, writes to the second and expects one line with `words`.
fn with_zones(target: &TestTarget, words: &str) -> Result<Disk> {
    let (volume, mut log) = (target.add(Volume::new(1))?, KernelLog::from_now()?);
    let divide = |namespace: &mut nvmeof_target::Namespace| namespace.zones = Some(Zones::new(256));
    target.subsystem().change_namespace(1, divide)?;
    target.connect(0, "")?;
    let (disk, data) = (volume.disk()?, pattern(1, 4 * KIB));
    disk.write(MIB, &data)?;
    volume.expect(MIB, &data)?;
    expect_one_warning(&mut log, words)?;
    Ok(disk)
}

fn no_append_limit(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let refusals = refuse_identify(&target, cns::COMMAND_SET_CONTROLLER, csi::ZONED);
    with_zones(&target, "CNS 06h failed")?;
    refusals.expect_injected("the refusal")
}

fn partial_zone(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let _odd = CommandCounter::editing(&target.hooks(), is_identify_namespace, |id| {
        put(id, 0, (15 * 256 + 100_u64).to_le_bytes())
    });
    let size = with_zones(&target, "ends in part of a zone")?.size()?;
    ensure!(
        size == 15 * MIB || Driver::current() == Driver::C,
        "the disk has {size} bytes"
    );
    Ok(())
}
