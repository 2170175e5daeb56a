// SPDX-License-Identifier: GPL-2.0

//! The Namespace Utilization (NUSE) of a head.

use super::Head;
use crate::{
    base::now,
    multipath::{
        ops::QueueKind,
        path::Path, //
    },
    transport::{
        view,
        Data, //
    },
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    },
};
use nvmeof_proto::{
    command::{
        Command,
        Outcome, //
    },
    identify::{
        IdentifyNamespace,
        IDENTIFY_SIZE, //
    },
    opcode::cns, //
};

/// Anyone may read `nuse`, so the target is asked at most this often, and not waited for long.
const USAGE_INTERVAL_SECS: u64 = 5;
const USAGE_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Usage {
    blocks: Atomic<u64>,
    /// The second of uptime in which the target was last asked.
    asked_at: Atomic<u64>,
}

impl Usage {
    pub(super) fn new(blocks: u64) -> Self {
        Self {
            blocks: Atomic::new(blocks),
            asked_at: Atomic::new(now().0.as_secs()),
        }
    }

    pub(super) fn set(&self, blocks: u64) {
        self.blocks.store(blocks, Relaxed);
    }

    /// Gives NUSE, from `ask` if the last value is old.
    fn get(&self, ask: impl FnOnce() -> Option<u64>) -> u64 {
        let (last, second) = (self.asked_at.load(Relaxed), now().0.as_secs());
        if second >= last + USAGE_INTERVAL_SECS
            && self.asked_at.cmpxchg(last, second, Relaxed).is_ok()
        {
            if let Some(blocks) = ask() {
                self.set(blocks);
            }
        }
        self.blocks.load(Relaxed)
    }
}

impl Head {
    pub(crate) fn used_blocks(&self) -> u64 {
        self.usage.get(|| read_nuse(&*self.current_path()?))
    }
}

fn read_nuse(path: &Path) -> Option<u64> {
    let association = path.controller.ops().live_association()?;
    let command = Command::identify(cns::NAMESPACE, path.nsid, 0);
    let data = Data::from_elem(0, IDENTIFY_SIZE, GFP_KERNEL).ok()?;
    match association
        .execute(QueueKind::Admin, (command, data), false, USAGE_WAIT)
        .ok()?
    {
        (Outcome::Answered(reply), data) if reply.status.is_success() => {
            // A reply without data reads as an inactive namespace, which tells nothing.
            let raw = view::<IdentifyNamespace>(&data).ok()?;
            (raw.ncap != 0).then(|| raw.nuse.get())
        }
        _ => None,
    }
}
