// SPDX-License-Identifier: GPL-2.0

//! A head's I/O: choosing a path for each bio, and requeueing those that have none.

use super::{
    DiskWork,
    Head, //
};
use crate::multipath::path::{
    Path,
    PathDisk, //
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
        RequeueList,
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
    requeue::{
        Action,
        Forwarding,
        SECOND_LOOK_DELAY, //
    },
    retry::{
        failover_delay,
        MAX_FAILOVERS, //
    },
};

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

/// Forwards the `bios` that may go and requeues the others. Tells whether all of them went.
fn forward_waiting(head: &Head, mut bios: RequeueList<Head>, forwarding: Forwarding) -> bool {
    let mut all_went = true;
    while let Some(bio) = bios.pop() {
        let paths = head.paths.read();
        let forwarded = match head.choose(&paths) {
            Some(path) if forwarding.admits(bio.attempts()) => bio.forward(&*path),
            _ => Err(bio),
        };
        if let Err(bio) = forwarded {
            head.requeue.push(bio);
            all_went = false;
        }
    }
    all_went
}

fn fail_waiting(head: &Head, mut bios: RequeueList<Head>) {
    log_limited!(pr_warn, head, "no path: failing I/O");
    while let Some(bio) = bios.pop() {
        head.requeue.failures.count();
        bio.fail();
    }
}

pub(super) struct RequeueWork;

impl WorkItem for RequeueWork {
    type Owner = Head;

    fn work(head: &Head) -> &Work<Self> {
        &head.requeue_work
    }

    fn run(head: &Arc<Head>) {
        let again = match head.requeue.poll(head.paths.outlook()) {
            (Action::Forward(forwarding), bios) => {
                if head.disk.is_hidden() {
                    DiskWork::start(head.as_arc_borrow());
                }
                let all_went = with_noio(|| plugged(|| forward_waiting(head, bios, forwarding)));
                (!all_went).then_some(SECOND_LOOK_DELAY)
            }
            (Action::Wait(time), _) => time,
            (Action::Fail, bios) => return fail_waiting(head, bios),
        };
        if let Some(delay) = again {
            Self::ensure_in(head.as_arc_borrow(), delay);
        }
    }
}
