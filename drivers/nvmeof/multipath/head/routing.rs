// SPDX-License-Identifier: GPL-2.0

//! A head's I/O: choosing a path for each bio, and requeueing those that have none.

use super::{
    paths::Paths,
    DiskWork,
    Head, //
};
use crate::{
    base::now,
    multipath::path::{
        Path,
        PathDisk, //
    },
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::{
        Arc,
        ArcBorrow, //
    },
};
use kernel_ext::{
    block::{
        plugged,
        Bio,
        HeadOperations,
        RequeuedBio, //
    },
    device::Ioctl,
    memalloc::with_noio,
    published::Members,
    work::{
        Work,
        WorkItem, //
    },
};
use nvmeof_proto::host::{
    multipath::{
        Availability,
        Rank, //
    },
    retry::{
        failover_delay,
        MAX_FAILOVERS, //
    },
};

/// How long bios wait that had a path and could not be forwarded to it yet.
const SECOND_LOOK_DELAY: Duration = Duration::from_millis(10);

impl HeadOperations for Head {
    #[inline]
    fn submit(this: &Arc<Self>, bio: Bio<Self>) {
        let paths = this.paths.read();
        let forwarded = match this.choose(&paths) {
            Some(path) => bio.forward(&*path),
            None => {
                this.requeue.requeues.count();
                Err(bio.requeue())
            }
        };
        if let Err(bio) = forwarded {
            this.park(bio, Duration::ZERO);
        }
    }

    fn returned(this: &Arc<Self>, bio: RequeuedBio<Self>) {
        match failover_delay(bio.attempts()) {
            Some(delay) => this.park(bio, delay),
            None => {
                log_limited!(
                    pr_err,
                    this,
                    "failing I/O that {MAX_FAILOVERS} attempts did not finish"
                );
                bio.fail();
            }
        }
    }

    fn ioctl(this: &Arc<Self>, call: &Ioctl) -> Result<i32> {
        (this.subsystem.registry.interface.head_ops.ioctl)(this, call)
    }

    fn eui(&self) -> Option<&[u8]> {
        let nguid = self.ids.nguid.as_ref().map(|id| id.0.as_slice());
        nguid.or(self.ids.eui64.as_ref().map(|id| id.0.as_slice()))
    }
}

impl Head {
    #[inline(always)]
    fn choose<'a>(&self, paths: &'a Members<'_, PathDisk>) -> Option<ArcBorrow<'a, PathDisk>> {
        self.paths.choose(self.subsystem.policy(), paths)
    }

    /// The path that I/O would take now.
    pub(crate) fn current_path(&self) -> Option<Arc<Path>> {
        self.choose(&self.paths.read())
            .map(|path| path.data().clone())
    }

    fn park(self: &Arc<Self>, bio: RequeuedBio<Self>, delay: Duration) {
        self.requeue.push(bio);
        RequeueWork::start_in(self.as_arc_borrow(), delay);
    }
}

/// Whether the only usable paths give errors while another is on its way back.
fn expects_better_path(paths: &Paths) -> bool {
    let is_awaited =
        |path: &Path| !path.state().faulty && path.availability() == Availability::Reconnecting;
    paths.best_rank() >= Some(Rank::Faulty) && paths.any(is_awaited)
}

/// Forwards the waiting bios, and tells whether all of them went.
fn forward_waiting(head: &Head) -> bool {
    let mut bios = head.requeue.take_to_forward();
    let (mut all_went, spare_attempts) = (true, expects_better_path(&head.paths));
    while let Some(bio) = bios.pop() {
        let paths = head.paths.read();
        let may_go = !spare_attempts || bio.attempts() < MAX_FAILOVERS / 4;
        let forwarded = match head.choose(&paths) {
            Some(path) if may_go => bio.forward(&*path),
            _ => Err(bio),
        };
        if let Err(bio) = forwarded {
            head.requeue.push(bio);
            all_went = false;
        }
    }
    all_went
}

/// Fails the waiting bios or lets them wait, and tells when to ask again.
fn wait_or_fail(head: &Head) -> Option<Duration> {
    let (mut best, mut leaving) = (Availability::Failed, true);
    head.paths.for_each(|path| {
        best = best.max(path.availability());
        leaving &= path.controller.ops().is_leaving();
    });
    let mut bios = match head.requeue.take_to_fail(best, leaving) {
        Ok(bios) => bios,
        Err(until) => return until.map(|time| time - now()),
    };
    log_limited!(pr_warn, head, "no path: failing I/O");
    while let Some(bio) = bios.pop() {
        head.requeue.failures.count();
        bio.fail();
    }
    None
}

pub(super) struct RequeueWork;

impl WorkItem for RequeueWork {
    type Owner = Head;

    fn work(head: &Head) -> &Work<Self> {
        &head.requeue_work
    }

    fn run(head: &Arc<Head>) {
        let again = if head.paths.has_usable() {
            if head.disk.is_hidden() {
                DiskWork::start(head.as_arc_borrow());
            }
            let all_went = with_noio(|| plugged(|| forward_waiting(head)));
            (!all_went).then_some(SECOND_LOOK_DELAY)
        } else {
            wait_or_fail(head)
        };
        if let Some(delay) = again {
            Self::ensure_in(head.as_arc_borrow(), delay);
        }
    }
}
