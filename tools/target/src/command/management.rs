// SPDX-License-Identifier: GPL-2.0

//! Looking after a subsystem: firmware updates, telemetry, and NVMe-MI sent in band.

use std::fmt::Write;
use std::time::Instant;

use super::{expect_len, Outcome, INVALID_FIELD};
use crate::events::Notice;
use crate::proto::opcode::{admin, log};
use crate::{Controller, Reply, Request, Status};

/// The admin commands that [`run`] takes.
pub(super) const COMMANDS: [u8; 4] = [
    admin::FIRMWARE_COMMIT,
    admin::FIRMWARE_DOWNLOAD,
    admin::MANAGEMENT_SEND,
    admin::MANAGEMENT_RECEIVE,
];

const MAX_IMAGE: usize = 16 << 20;
const REPLACE_AND_ACTIVATE_NOW: u32 = 0b011;
const INVALID_IMAGE: Status = Status::from_wire(0x107 << 1).with_dnr();

const PRODUCT_DATA_SIZE: usize = 256;
const PRODUCT_DATA_READ: u8 = 0x05;
const PRODUCT_DATA_WRITE: u8 = 0x06;
/// The statuses of an NVMe-MI response, which travel in the result.
const INVALID_MI_OPCODE: u64 = 0x03;
const INVALID_MI_PARAMETER: u64 = 0x04;

const CREATE_TELEMETRY: u32 = 1 << 8;
const TELEMETRY_BLOCK: usize = 512;
const TELEMETRY_RECORDS: usize = 256;

/// What the controllers of a subsystem share.
#[derive(Default)]
pub(crate) struct Management {
    image: Vec<u8>,
    /// That of the last image to be activated.
    revision: Option<String>,
    /// The vital product data, as far as it has been written.
    product_data: Vec<u8>,
    /// The first two data areas of the host-initiated telemetry log.
    telemetry: [Vec<u8>; 2],
    telemetry_generation: u8,
}

/// The revision of the firmware that runs.
pub(super) fn revision(controller: &Controller) -> String {
    let activated = controller.subsystem().management().revision.clone();
    activated.unwrap_or_else(|| controller.config().firmware.clone())
}

pub(super) fn run(request: &Request, controller: &Controller, now: Instant) -> Outcome {
    match request.command().opcode {
        admin::FIRMWARE_DOWNLOAD => download(request, controller),
        admin::FIRMWARE_COMMIT => commit(request, controller, now),
        _ => tunnel(request, controller),
    }
}

fn download(request: &Request, controller: &Controller) -> Outcome {
    let command = request.command();
    let len = (command.cdw10.get() as usize + 1) * 4;
    expect_len(request, len)?;
    let offset = command.cdw11.get() as usize * 4;
    if offset + len > MAX_IMAGE {
        return Err(INVALID_FIELD);
    }
    let image = &mut controller.subsystem().management().image;
    image.resize(image.len().max(offset + len), 0);
    image[offset..][..len].copy_from_slice(request.data());
    Ok(Reply::success())
}

/// An image is anything that starts with its revision, in 8 bytes of printable text.
fn commit(request: &Request, controller: &Controller, now: Instant) -> Outcome {
    let cdw10 = request.command().cdw10.get();
    if cdw10 & 0b111 > 1 || (cdw10 >> 3) & 0b111 != REPLACE_AND_ACTIVATE_NOW {
        return Err(INVALID_FIELD);
    }
    {
        let mut state = controller.subsystem().management();
        let image = std::mem::take(&mut state.image);
        let is_text = |bytes: &&[u8]| bytes.iter().all(|byte| (b' '..=b'~').contains(byte));
        let revision = image.get(..8).filter(is_text).ok_or(INVALID_IMAGE)?;
        state.revision = Some(String::from_utf8_lossy(revision).into());
    }
    for member in controller.subsystem().all_controllers() {
        member.state().pause(now, member.config().firmware_pause);
        member.notify(Notice::Firmware);
    }
    Ok(Reply::success())
}

/// Runs the NVMe-MI command in an NVMe-MI Send or Receive.
fn tunnel(request: &Request, controller: &Controller) -> Outcome {
    let command = request.command();
    let [offset, len] = [command.cdw12, command.cdw13].map(|dword| dword.get() as u16 as usize);
    let data = &mut controller.subsystem().management().product_data;
    data.resize(PRODUCT_DATA_SIZE, 0);
    let is_read = match (command.opcode, command.cdw11.to_bytes()[0]) {
        (admin::MANAGEMENT_RECEIVE, PRODUCT_DATA_READ) => true,
        (admin::MANAGEMENT_SEND, PRODUCT_DATA_WRITE) => false,
        _ => return Ok(Reply::result(INVALID_MI_OPCODE)),
    };
    let part = data.get_mut(offset..offset + len);
    let Some(part) = part.filter(|_| len <= request.transfer_len()) else {
        return Ok(Reply::result(INVALID_MI_PARAMETER));
    };
    if is_read {
        return Ok(Reply::with_data(part.into()));
    }
    part.copy_from_slice(&request.data()[..len]);
    Ok(Reply::success())
}

/// A telemetry log. The host-initiated one has the controller's counters and then its latest
/// commands, as text. The controller never initiates one.
pub(super) fn telemetry(request: &Request, controller: &Controller, id: u8) -> Vec<u8> {
    let mut page = vec![0; TELEMETRY_BLOCK];
    page[0] = id;
    if id != log::HOST_TELEMETRY {
        return page;
    }
    let create = request.command().cdw10.get() & CREATE_TELEMETRY != 0;
    let captured = create.then(|| capture(controller));
    let mut state = controller.subsystem().management();
    if let Some(areas) = captured {
        state.telemetry = areas;
        state.telemetry_generation = state.telemetry_generation.wrapping_add(1);
    }
    let [counters, commands] = &state.telemetry;
    // The third area is empty, so it ends where the second does.
    for (field, area) in [(8, &counters[..]), (10, commands), (12, &[])] {
        page.extend(area);
        page.resize(page.len().next_multiple_of(TELEMETRY_BLOCK), 0);
        let last_block = (page.len() / TELEMETRY_BLOCK - 1) as u16;
        page[field..][..2].copy_from_slice(&last_block.to_le_bytes());
    }
    page[381] = state.telemetry_generation;
    page
}

fn capture(controller: &Controller) -> [Vec<u8>; 2] {
    let mut commands = String::new();
    for record in controller.records().iter().rev().take(TELEMETRY_RECORDS) {
        // Writing to a string cannot fail.
        let _ = writeln!(commands, "{:?}: {}", record.kind, record.status);
    }
    [format!("{:?}\n", controller.counters()), commands].map(String::into_bytes)
}
