// SPDX-License-Identifier: GPL-2.0

//! The Get Log Page command. Each log is built whole, and the part asked for is cut from it.

use super::{
    expect_len, key_value, management, placement, put_text, stopping, Outcome, INVALID_FIELD,
};
use crate::controller::ERROR_LOG_ENTRIES;
use crate::proto::opcode::{admin, csi, log, nvm};
use crate::{discovery, Command, Controller, Reply, Request, Status, Subsystem};

const ANA_GROUPS_ONLY: u32 = 1 << 8;

pub(super) fn run(request: &Request, controller: &Controller, id: u8) -> Outcome {
    let command = request.command();
    let cdw10 = command.cdw10.get();
    let dwords = (cdw10 >> 16) as usize | ((command.cdw11.get() as usize & 0xffff) << 16);
    let len = (dwords + 1) * 4;
    expect_len(request, len)?;
    let offset = u64::from(command.cdw12.get()) | (u64::from(command.cdw13.get()) << 32);
    if offset % 4 != 0 {
        return Err(INVALID_FIELD);
    }

    // Events are unmasked before the log is built, so that no change can fall between the two.
    let mut state = controller.state();
    let changed = state.events.changed_namespaces();
    if cdw10 & Command::LOG_RETAIN_EVENT == 0 {
        state.events.unmask(id);
    }
    drop(state);

    let offset = usize::try_from(offset).unwrap_or(usize::MAX);
    let has_placement = controller.subsystem().placement().is_some();
    let page = match (id, controller.subsystem().is_discovery()) {
        (log::DISCOVERY, true) => {
            let start = offset.min(usize::MAX - len);
            let data = discovery::read_log(request, controller, start..start + len);
            return Ok(Reply::with_data(data));
        }
        (log::ERROR, false) => errors(controller),
        (log::SMART, false) => health(controller),
        (log::FIRMWARE_SLOT, false) => firmware(controller),
        (log::CHANGED_NAMESPACES, false) => changed_namespaces(&changed),
        (log::COMMAND_EFFECTS, false) => effects(command.cdw14.to_bytes()[3], has_placement),
        (log::HOST_TELEMETRY | log::CONTROLLER_TELEMETRY, false) => {
            management::telemetry(request, controller, id)
        }
        (log::CROSS_CONTROLLER_RESET, false)
            if controller.subsystem().recovery().cross_controller_reset =>
        {
            stopping::reset_log(controller, (cdw10 >> 8) as u8)
        }
        (log::FDP_CONFIGURATIONS, false) if has_placement => placement::log(request, controller)?,
        (log::ANA, false) if controller.config().ana => {
            ana(controller.subsystem(), cdw10 & ANA_GROUPS_ONLY != 0)
        }
        _ => return Err(Status::INVALID_LOG_PAGE.with_dnr()),
    };
    let mut data = match page.get(offset..) {
        Some(rest) => rest[..len.min(rest.len())].to_vec(),
        // A host sizes this by its limits, so it may ask for more.
        None if id == log::ANA => Vec::new(),
        None => return Err(INVALID_FIELD),
    };
    data.resize(len, 0);
    Ok(Reply::with_data(data))
}

fn put(page: &mut [u8], offset: usize, bytes: &[u8]) {
    page[offset..][..bytes.len()].copy_from_slice(bytes);
}

fn errors(controller: &Controller) -> Vec<u8> {
    const ENTRY: usize = 64;

    let state = controller.state();
    let mut page = vec![0; ERROR_LOG_ENTRIES * ENTRY];
    let numbered = state.errors.iter().zip((1..=state.counters.failed).rev());
    for (entry, (error, number)) in page.chunks_mut(ENTRY).zip(numbered) {
        put(entry, 0, &number.to_le_bytes());
        put(entry, 8, &error.queue.unwrap_or(0).to_le_bytes());
        put(entry, 10, &error.command.command_id.to_bytes());
        put(entry, 12, &error.status.to_wire().to_le_bytes());
        // Parameter Error Location: not specific to a parameter.
        put(entry, 14, &[0xff; 2]);
        put(entry, 24, &error.command.nsid.to_bytes());
    }
    page
}

fn health(controller: &Controller) -> Vec<u8> {
    const DATA_UNIT: u64 = 512 * 1000;
    const SPARE_PERCENT: u8 = 100;

    let counters = controller.counters();
    let mut page = vec![0; 512];
    page[3] = SPARE_PERCENT;
    for (offset, value) in [
        (32, counters.bytes_read.div_ceil(DATA_UNIT)),
        (48, counters.bytes_written.div_ceil(DATA_UNIT)),
        (64, counters.reads),
        (80, counters.writes),
        (176, counters.failed),
    ] {
        put(&mut page, offset, &value.to_le_bytes());
    }
    page
}

fn firmware(controller: &Controller) -> Vec<u8> {
    const ACTIVE_SLOT: u8 = 1;

    let mut page = vec![0; 512];
    page[0] = ACTIVE_SLOT;
    put_text(&mut page[8..16], &management::revision(controller), b' ');
    page
}

fn changed_namespaces(nsids: &[u32]) -> Vec<u8> {
    let mut page: Vec<_> = nsids.iter().flat_map(|nsid| nsid.to_le_bytes()).collect();
    page.resize(4096, 0);
    page
}

fn effects(command_set: u8, has_placement: bool) -> Vec<u8> {
    const SUPPORTED: u8 = 1 << 0;
    const CHANGES_BLOCKS: u8 = 1 << 1;
    const IO_ENTRIES: usize = 1024;

    let mut page = vec![0; 4096];
    for opcode in [
        admin::GET_LOG_PAGE,
        admin::IDENTIFY,
        admin::ABORT,
        admin::SET_FEATURES,
        admin::GET_FEATURES,
        admin::ASYNC_EVENT_REQUEST,
        admin::KEEP_ALIVE,
    ]
    .into_iter()
    .chain(management::COMMANDS)
    {
        page[4 * usize::from(opcode)] = SUPPORTED;
    }
    if command_set == csi::KEY_VALUE {
        for (opcode, changes) in key_value::COMMANDS {
            let effects = u8::from(changes) * CHANGES_BLOCKS;
            page[IO_ENTRIES + 4 * usize::from(opcode)] = SUPPORTED | effects;
        }
        return page;
    }
    for (opcode, effects) in [
        (nvm::FLUSH, 0),
        (nvm::READ, 0),
        (nvm::COMPARE, 0),
        (nvm::WRITE, CHANGES_BLOCKS),
        (nvm::WRITE_ZEROES, CHANGES_BLOCKS),
        (nvm::DATASET_MANAGEMENT, CHANGES_BLOCKS),
        (nvm::RESERVATION_REGISTER, 0),
        (nvm::RESERVATION_REPORT, 0),
        (nvm::RESERVATION_ACQUIRE, 0),
        (nvm::RESERVATION_RELEASE, 0),
        (nvm::ZONE_MANAGEMENT_SEND, CHANGES_BLOCKS),
        (nvm::ZONE_MANAGEMENT_RECEIVE, 0),
        (nvm::ZONE_APPEND, CHANGES_BLOCKS),
    ] {
        page[IO_ENTRIES + 4 * usize::from(opcode)] = SUPPORTED | effects;
    }
    if has_placement {
        page[IO_ENTRIES + 4 * usize::from(nvm::IO_MANAGEMENT_RECEIVE)] = SUPPORTED;
    }
    page
}

fn ana(subsystem: &Subsystem, groups_only: bool) -> Vec<u8> {
    let log = subsystem.ana_groups();
    let mut page = vec![0; 16];
    put(&mut page, 0, &log.changes.to_le_bytes());
    put(&mut page, 8, &(log.groups.len() as u16).to_le_bytes());
    for (group, (state, nsids)) in &log.groups {
        let nsids = if groups_only { &[] } else { nsids.as_slice() };
        let mut descriptor = [0; 32];
        put(&mut descriptor, 0, &group.to_le_bytes());
        put(&mut descriptor, 4, &(nsids.len() as u32).to_le_bytes());
        put(&mut descriptor, 8, &log.changes.to_le_bytes());
        descriptor[16] = *state as u8;
        page.extend(descriptor);
        page.extend(nsids.iter().flat_map(|nsid| nsid.to_le_bytes()));
    }
    page
}
