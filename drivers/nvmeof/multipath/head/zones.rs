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
use core::{
    ops::Range,
    time::Duration, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::{
    block::{
        RequeuedBio,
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
        Zone,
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

impl Head {
    /// Gives `take` each zone of one report, which has at least the first of `wanted`. Fails with
    /// `EAGAIN` if there is no path, and with `unserved` if the paths that were tried gave no answer.
    fn read_zones(
        &self,
        wanted: Range<u32>,
        unserved: Error,
        mut take: impl FnMut(Zone) -> Result,
    ) -> Result {
        let zones = self.format.zones.ok_or(EOPNOTSUPP)?;
        let room = self.max_transfer()?.min(MAX_REPORT);
        let (command, length) = zones.report(self.nsid, wanted.clone(), room);
        let zeroes = Data::from_elem(0, length as usize, GFP_KERNEL)?;
        let (reply, data) = match self.execute(command, &zeroes)? {
            (Outcome::Answered(reply), data) if !reply.status.is_ana_error() => (reply, data),
            _ => return Err(unserved),
        };
        if !reply.status.is_success() {
            log_limited!(pr_warn, self, "a zone report failed: {reply}");
            return Err(EIO);
        }
        let malformed = |error: ZoneError| {
            log_limited!(pr_warn, self, "bad zone report: {}", error.words());
            EIO
        };
        for zone in zones.reported(wanted, &data).map_err(malformed)? {
            take(zone.map_err(malformed)?)?;
        }
        Ok(())
    }

    fn sectors_per_block_shift(&self) -> u32 {
        u32::from(self.format.blocks.shift) - SECTOR_SHIFT
    }

    /// The write pointer of the zone that has `sector`, if the zone has one.
    fn write_pointer(&self, sector: u64) -> Result<Option<u64>> {
        let (zones, shift) = (
            self.format.zones.ok_or(EOPNOTSUPP)?,
            self.sectors_per_block_shift(),
        );
        let size = u64::from(zones.blocks) << shift;
        let number = u32::try_from(sector.checked_div(size).ok_or(EINVAL)?)?;
        let mut written = None;
        self.read_zones(number..number.saturating_add(1), EAGAIN, |zone| {
            written = match zone.state {
                ZoneState::ReadOnly | ZoneState::Offline => None,
                ZoneState::Full => Some(zone.capacity),
                _ => Some(zone.written),
            };
            Ok(())
        })?;
        Ok(written.map(|blocks| u64::from(number) * size + (u64::from(blocks) << shift)))
    }
}

impl ZoneReports for Head {
    fn report_zones(&self, report: &mut ZoneReport) -> Result {
        self.await_path()?;
        let shift = self.sectors_per_block_shift();
        self.read_zones(report.wanted(), EIO, |zone| {
            let condition = condition_of(zone.state);
            report.push(condition, zone.capacity << shift, zone.written << shift)
        })
    }
}

/// Ends or shortens a zoned write whose fence has ended, by what its zone's write pointer says has
/// landed. The target would refuse that part. While there is no path, the bio stays as it is.
#[must_use]
pub(super) fn skip_what_landed(head: &Head, bio: RequeuedBio<Head>) -> Option<RequeuedBio<Head>> {
    match bio
        .unanswered_sectors()
        .map(|sent| head.write_pointer(sent.start))
    {
        None => Some(bio),
        Some(Err(error)) if error == EAGAIN || error == ENOMEM => Some(bio),
        Some(found) => bio.resume_at(found.ok().flatten()),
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
