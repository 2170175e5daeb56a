// SPDX-License-Identifier: GPL-2.0

//! A head's I/O: choosing a path for each bio, and keeping those that have none.

use super::{
    DiskWork,
    Head, //
};
use crate::{
    ioctl,
    now,
    path::{
        Choice,
        Path,
        PathDisk, //
    }, //
};
use core::{
    mem,
    time::Duration, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    },
};
use kernel_ext::{
    block::{
        plugged,
        Bio,
        HeadOperations,
        Limits,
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
use nvmeof_proto::{
    multipath::{
        Prospect,
        Rank,
        Verdict, //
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
            Some(path) => bio.forward(&*path.0),
            None => {
                this.requeues.count();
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
        ioctl::on_head(this, call)
    }

    fn eui(&self) -> Option<&[u8]> {
        let nguid = self.ids.nguid.as_ref().map(|id| id.0.as_slice());
        nguid.or(self.ids.eui64.as_ref().map(|id| id.0.as_slice()))
    }
}

impl Head {
    #[inline(always)]
    fn choose<'a>(&self, paths: &'a Members<'_, PathDisk>) -> Option<Choice<'a>> {
        self.subsystem
            .policy()
            .select(paths.iter().map(Choice), || self.turn.advance())
    }

    /// The path that I/O would take now.
    pub(crate) fn current_path(&self) -> Option<Arc<Path>> {
        self.choose(&self.paths.read())
            .map(|path| path.0.data().clone())
    }

    pub(crate) fn any_path_limits(&self, test: impl Fn(Limits) -> bool) -> bool {
        self.paths
            .read()
            .iter()
            .any(|disk| test(disk.data().limits()))
    }

    fn best_rank(&self) -> Option<Rank> {
        self.paths
            .read()
            .iter()
            .filter_map(|disk| disk.data().state().rank())
            .min()
    }

    pub(super) fn has_usable_path(&self) -> bool {
        self.best_rank().is_some()
    }

    pub(crate) fn has_responsive_path(&self) -> bool {
        self.best_rank().is_some_and(|rank| rank < Rank::Silent)
    }

    fn park(self: &Arc<Self>, bio: RequeuedBio<Self>, delay: Duration) {
        self.waiting.lock().bios.push(bio);
        Requeue::start_in(self.as_arc_borrow(), delay);
    }

    /// Acts on a change in any path's state or prospects. Any context.
    pub(crate) fn kick_requeue(self: &Arc<Self>) {
        Requeue::start(self.as_arc_borrow());
    }

    /// Whether the only usable paths give errors while another is on its way back.
    fn expects_better_path(&self) -> bool {
        let is_awaited =
            |path: &Path| !path.state().faulty && path.prospect() == Prospect::Returning;
        self.best_rank() >= Some(Rank::Faulty)
            && self.paths.read().iter().any(|disk| is_awaited(disk.data()))
    }

    /// Forwards the waiting bios, and tells whether all of them went.
    fn forward_waiting(&self) -> bool {
        let mut bios = {
            let mut waiting = self.waiting.lock();
            waiting.patience.served();
            mem::take(&mut waiting.bios)
        };
        let (mut all_went, spare_attempts) = (true, self.expects_better_path());
        while let Some(bio) = bios.pop() {
            let paths = self.paths.read();
            let may_go = !spare_attempts || bio.attempts() < MAX_FAILOVERS / 4;
            let forwarded = match self.choose(&paths) {
                Some(path) if may_go => bio.forward(&*path.0),
                _ => Err(bio),
            };
            if let Err(bio) = forwarded {
                self.waiting.lock().bios.push(bio);
                all_went = false;
            }
        }
        all_went
    }

    /// Fails the waiting bios or lets them wait, and tells when to ask again.
    fn wait_or_fail(&self) -> Option<Duration> {
        let mut bios = RequeueList::default();
        let (mut best, mut leaving) = (Prospect::Hopeless, true);
        for disk in self.paths.read().iter() {
            best = best.max(disk.data().prospect());
            leaving &= disk.data().controller.is_leaving();
        }
        {
            let mut waiting = self.waiting.lock();
            if waiting.bios.is_empty() {
                return None;
            }
            match waiting.patience.verdict(best, leaving, now()) {
                Verdict::Wait(until) if !waiting.retired => return until.map(|time| time - now()),
                _ => mem::swap(&mut bios, &mut waiting.bios),
            }
        }
        log_limited!(pr_warn, self, "no path: failing I/O");
        while let Some(bio) = bios.pop() {
            self.failures.count();
            bio.fail();
        }
        None
    }
}

pub(super) struct Requeue;

impl WorkItem for Requeue {
    type Owner = Head;

    fn work(head: &Head) -> &Work<Self> {
        &head.requeue
    }

    fn run(head: &Arc<Head>) {
        let again = if head.has_usable_path() {
            if head.hidden.load(Relaxed) {
                DiskWork::start(head.as_arc_borrow());
            }
            let all_went = with_noio(|| plugged(|| head.forward_waiting()));
            (!all_went).then_some(SECOND_LOOK_DELAY)
        } else {
            head.wait_or_fail()
        };
        if let Some(delay) = again {
            Self::ensure_in(head.as_arc_borrow(), delay);
        }
    }
}
