// SPDX-License-Identifier: GPL-2.0

//! Reporting the zones of a head. Nothing is kept: every report comes from the target.

use super::{
    DiskWork,
    Head, //
};
use crate::{
    base::InWords,
    transport::Data, //
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::{
    block::{
        ZoneCondition,
        ZoneReport,
        ZoneReports,
        SECTOR_SHIFT, //
    },
    work::WorkItem as _, //
};
use nvmeof_proto::{
    command::Outcome,
    zoned::{
        ZoneError,
        ZoneState, //
    },
};

/// The most data in one report, which is room for 2047 zones.
const MAX_REPORT: u32 = 128 << 10;

/// How long a disk whose zones could not be read stays hidden before the next try.
const VALIDATION_RETRY_DELAY: Duration = Duration::from_secs(5);

fn condition_of(state: ZoneState) -> ZoneCondition {
    match state {
        ZoneState::Empty => ZoneCondition::Empty,
        ZoneState::ImplicitlyOpen => ZoneCondition::ImplicitlyOpen,
        ZoneState::ExplicitlyOpen => ZoneCondition::ExplicitlyOpen,
        ZoneState::Closed => ZoneCondition::Closed,
        ZoneState::ReadOnly => ZoneCondition::ReadOnly,
        ZoneState::Full => ZoneCondition::Full,
        ZoneState::Offline => ZoneCondition::Offline,
    }
}

impl ZoneReports for Head {
    fn report_zones(&self, report: &mut ZoneReport) -> Result {
        let zones = self.format.zones.ok_or(EOPNOTSUPP)?;
        self.await_path()?;
        let room = self.max_transfer()?.min(MAX_REPORT);
        let (command, length) = zones.report(self.nsid, report.wanted(), room);
        let zeroes = Data::from_elem(0, length as usize, GFP_KERNEL)?;
        let (Outcome::Answered(reply), data) = self.execute(command, &zeroes)? else {
            return Err(EIO);
        };
        if !reply.status.is_success() {
            log_limited!(pr_warn, self, "a zone report failed: {reply}");
            return Err(EIO);
        }
        let malformed = |error: ZoneError| {
            log_limited!(pr_warn, self, "bad zone report: {}", error.words());
            EIO
        };
        let shift = u32::from(self.format.blocks.shift) - SECTOR_SHIFT;
        for zone in zones.reported(report.wanted(), &data).map_err(malformed)? {
            let zone = zone.map_err(malformed)?;
            let condition = condition_of(zone.state);
            report.push(condition, zone.capacity << shift, zone.written << shift)?;
        }
        Ok(())
    }
}

/// Has the zones of a disk that is still hidden checked, and tells whether it may appear.
pub(super) fn validate(head: &Arc<Head>) -> bool {
    let result = head.disk.get().map_or(Ok(()), |disk| disk.validate_zones());
    if let Err(error) = result {
        log_limited!(pr_warn, head, "cannot use the zones: {}", InWords(error));
        DiskWork::ensure_in(head.as_arc_borrow(), VALIDATION_RETRY_DELAY);
    }
    result.is_ok()
}
