// SPDX-License-Identifier: GPL-2.0

//! Whether the writes on a path may carry a Placement Identifier.
//!
//! A stream is only a hint. Where a controller has no Flexible Data Placement, or has lost it in a
//! restart, the write goes without.

use super::Path;
use crate::{
    base::Cause,
    multipath::ops::{
        AssociationOps,
        Placement, //
    },
};
use kernel::sync::atomic::{
    Atomic,
    AtomicFlag,
    Relaxed, //
};
use kernel_ext::block::WriteStreams;

pub(super) struct PlacementState {
    is_enabled: AtomicFlag,
    /// The epoch that has given a final answer, which holds for as long as it lasts; or 0.
    answered_on: Atomic<u64>,
}

impl PlacementState {
    pub(super) fn new() -> Self {
        Self {
            is_enabled: AtomicFlag::new(false),
            answered_on: Atomic::new(0),
        }
    }
}

impl Path {
    /// Asks `association` about placement unless it has answered, and gives the streams of the
    /// path's disk. No failure keeps the path from being used. Sleeps, in the scan.
    #[inline(never)]
    pub(super) fn find_streams(&self, association: &impl AssociationOps) -> WriteStreams {
        let (state, epoch) = (&self.placement, association.epoch());
        if state.answered_on.load(Relaxed) != epoch {
            let (is_enabled, is_final) = match association.placement(self.nsid) {
                Ok(Placement::Disabled) => (false, true),
                Ok(Placement::Unlisted) => (true, false),
                Ok(Placement::Listed { status, unit_bytes }) => {
                    (true, self.head.learn_streams(&status, unit_bytes).is_ok())
                }
                Err(cause) => {
                    log_limited!(pr_warn, self, "no write streams: {cause}");
                    let is_final = cause.is_final() || matches!(cause, Cause::Unsupported(_));
                    (false, is_final)
                }
            };
            state.is_enabled.store(is_enabled, Relaxed);
            state
                .answered_on
                .store(if is_final { epoch } else { 0 }, Relaxed);
        }
        match state.is_enabled.load(Relaxed) {
            true => self.head.streams.limits(),
            false => WriteStreams::default(),
        }
    }

    /// Whether the head has no streams only because no path has been able to list them.
    pub(super) fn owes_streams(&self) -> bool {
        self.placement.is_enabled.load(Relaxed)
            && self.placement.answered_on.load(Relaxed) == 0
            && self.head.streams.limits().count == 0
    }

    /// The Placement Identifier for a write of `stream`. Any context.
    pub(crate) fn placement_of(&self, stream: u8) -> Option<u16> {
        let is_enabled = self.placement.is_enabled.load(Relaxed);
        is_enabled.then(|| self.head.streams.identifier(stream))?
    }
}
