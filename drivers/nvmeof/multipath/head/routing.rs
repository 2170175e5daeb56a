// SPDX-License-Identifier: GPL-2.0

//! A head's I/O: choosing a path for each bio, and requeueing those that have none.

use super::{
    appends,
    zones,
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
use core::{
    mem,
    time::Duration, //
};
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
        Backlog,
        Bio,
        BioTarget,
        HeadOperations,
        Openers,
        RequeueList,
        RequeuedBio, //
    },
    device::Ioctl,
    memalloc::with_noio,
    published::Members,
    system::uptime_ns,
    work::{
        Work,
        WorkItem, //
    },
};
use nvmeof_proto::host::{
    deadline::CHECK_INTERVAL,
    failover::{
        self,
        refusal_limit,
        Failovers, //
    },
    requeue::{
        Action,
        Outlook,
        SECOND_LOOK_DELAY, //
    },
    suspects::Origin,
};

impl HeadOperations for Head {
    type RetryData = Failovers;

    #[inline]
    fn submit(this: &Arc<Self>, bio: Bio<Self>) {
        if this.volume.is_fenced() {
            return this.submit_beside_fence(bio);
        }
        this.route(bio);
    }

    fn submit_append(this: &Arc<Self>, bio: Bio<Self>) {
        let is_clear = !this.volume.is_fenced() || this.volume.is_clear(bio.changed_sectors());
        let append = bio.as_append().filter(|_| is_clear);
        let kept = match append.and_then(|append| appends::first_path(this, append)) {
            Some(path) => this.forward(bio, &path).err(),
            None if is_clear => {
                this.requeue.requeues.count();
                Some(bio.requeue())
            }
            None => this.admit(bio.requeue(), Origin::Head),
        };
        if let Some(bio) = kept {
            this.park(bio, Duration::ZERO);
        }
    }

    fn returned(this: &Arc<Self>, bio: RequeuedBio<Self>) {
        let Some(mut bio) = this.admit(bio, Origin::Path) else {
            return;
        };
        if this.is_overdue(&bio) {
            return this.fail_overdue(bio);
        }
        let transition_secs = this.subsystem.info.ana.map_or(0, |ana| ana.transition_secs);
        let limit = refusal_limit(this.requeue.timer().inaccessible_limit, transition_secs);
        match bio
            .data_mut()
            .map(|failovers| failovers.returned(limit, now()))
        {
            None => this.park(bio, Duration::ZERO),
            Some(failover::Action::Requeue(delay)) => this.park(bio, delay),
            Some(failover::Action::Fail) => {
                event!(
                    pr_err,
                    this,
                    "failing I/O that the paths keep refusing: inaccessible_tmo has passed"
                );
                this.fail(bio);
            }
        }
    }

    fn tracked_bio_ended(this: &Arc<Self>) {
        this.volume.tracked_bio_ended();
    }

    fn must_not_fail(this: &Arc<Self>, bio: &RequeuedBio<Self>) -> bool {
        this.volume.may_still_change(bio.changed_sectors())
    }

    fn requeued_bio_ended(this: &Arc<Self>, submitted_ns: u64) {
        this.record_latency(uptime_ns().saturating_sub(submitted_ns));
    }

    fn closed(this: &Arc<Self>, remaining: Openers<'_>) {
        if this.volume.is_fenced() {
            this.volume.wait_after_close(remaining);
        }
        if this.format.zones.is_some() && remaining.is_empty() {
            DiskWork::start(this.as_arc_borrow());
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
    fn route(self: &Arc<Self>, bio: Bio<Self>) {
        let chosen = (self.choose(&self.paths.read())).map(|path| path.submitter());
        let forwarded = match chosen {
            Some(path) => self.forward(bio, &path),
            None => {
                self.requeue.requeues.count();
                Err(bio.requeue())
            }
        };
        if let Err(bio) = forwarded {
            self.park(bio, Duration::ZERO);
        }
    }

    #[cold]
    fn submit_beside_fence(self: &Arc<Self>, bio: Bio<Self>) {
        if self.volume.is_clear(bio.changed_sectors()) {
            self.route(bio);
        } else if let Some(bio) = self.admit(bio.requeue(), Origin::Head) {
            self.park(bio, Duration::ZERO);
        }
    }

    /// Under a deadline a new `bio` must carry the time of its submission.
    #[inline(always)]
    fn forward(&self, bio: Bio<Self>, path: &impl BioTarget) -> Result<(), RequeuedBio<Self>> {
        match self.deadline.is_set() {
            true => bio.forward_timed(path),
            false => bio.forward(path),
        }
    }

    /// Gives `bio` back unless the volume holds it.
    fn admit(
        self: &Arc<Self>,
        bio: RequeuedBio<Self>,
        origin: Origin,
    ) -> Option<RequeuedBio<Self>> {
        let admitted = self.volume.admit(bio, origin);
        if admitted.is_none() && self.deadline.is_set() {
            RequeueWork::ensure_in(self.as_arc_borrow(), CHECK_INTERVAL);
        }
        admitted
    }

    fn is_overdue(&self, bio: &RequeuedBio<Self>) -> bool {
        (self.deadline).has_passed(bio.submitted_ns(), !bio.changed_sectors().is_empty())
    }

    fn fail_overdue(self: &Arc<Self>, bio: RequeuedBio<Self>) {
        event!(pr_err, self, "failing I/O to keep io_deadline");
        self.fail(bio);
    }

    /// Fails the waiting bios that are overdue, except those that may still land.
    fn expire_waiting(self: &Arc<Self>) {
        let may_have_overdue = |backlog: Backlog| {
            let has_passed =
                |is_change| self.deadline.has_passed(Some(backlog.oldest_ns), is_change);
            has_passed(true) || has_passed(false)
        };
        if may_have_overdue(self.requeue.backlog()) {
            let mut bios = self.requeue.take();
            while let Some(bio) = bios.pop() {
                match self.is_overdue(&bio) {
                    true => self.fail_overdue(bio),
                    false => self.requeue.push(bio),
                }
            }
        }
        if self.volume.is_fenced() && may_have_overdue(self.volume.backlog().0) {
            let mut bios = self.volume.take_harmless(|bio| self.is_overdue(bio));
            while let Some(bio) = bios.pop() {
                self.fail_overdue(bio);
            }
        }
    }

    /// Fails a bio that no path takes, or holds it for as long as it could still land.
    fn fail(self: &Arc<Self>, bio: RequeuedBio<Self>) {
        let bio = match self.volume.may_still_change(bio.changed_sectors()) {
            true => self.admit(bio, Origin::Path),
            false => Some(bio),
        };
        if let Some(bio) = bio {
            self.requeue.failures.count();
            bio.fail();
        }
    }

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
        // With only smaller paths, the work may be waiting for `inaccessible_tmo`.
        match delay.is_zero() || self.paths.has_smaller() {
            true => self.kick_requeue(),
            // A run that is due sooner must not be put off.
            false => RequeueWork::ensure_in(self.as_arc_borrow(), delay),
        }
    }
}

/// Forwards the `bios` that have a path and have backed off. Leaves the others in `bios`, and tells
/// when the first of them that has a path may go.
fn forward_waiting(head: &Head, bios: &mut RequeueList<Head>) -> Option<Duration> {
    let (mut waiting, started) = (mem::take(bios), now());
    let mut soonest = None;
    while let Some(bio) = waiting.pop() {
        let admitted = head.volume.admit(bio, Origin::Head);
        let admitted = admitted.and_then(|bio| appends::fail_if_too_large(head, bio));
        let Some(mut bio) = admitted.and_then(|bio| zones::skip_what_landed(head, bio)) else {
            continue;
        };
        let wait = bio
            .data_mut()
            .map_or(Duration::ZERO, |failovers| failovers.wait(started));
        let choose = || appends::next_path(head, &bio);
        let kept = match wait.is_zero().then(choose) {
            Some(Some(_)) if bio.unanswered_sectors().is_some() => Some(bio),
            Some(Some(path)) => bio.forward(&path).err(),
            Some(None) => {
                bios.push(bio);
                continue;
            }
            None => Some(bio),
        };
        if let Some(bio) = kept {
            bios.push(bio);
            soonest = Some(wait.min(soonest.unwrap_or(wait)).max(SECOND_LOOK_DELAY));
        }
    }
    soonest
}

fn fail_waiting(head: &Arc<Head>, outlook: Outlook, mut bios: RequeueList<Head>) {
    head.note_failing(outlook);
    while let Some(bio) = bios.pop() {
        head.fail(bio);
    }
}

pub(super) struct RequeueWork;

impl WorkItem for RequeueWork {
    type Owner = Head;

    fn work(head: &Head) -> &Work<Self> {
        &head.requeue_work
    }

    fn run(head: &Arc<Head>) {
        if head.deadline.is_set() {
            head.expire_waiting();
        }
        let (has_smaller_path, outlook) = (head.paths.has_smaller(), head.paths.outlook());
        let (action, mut bios) = head.requeue.poll(outlook, has_smaller_path);
        if action == Action::Forward {
            head.note_waiting(None);
        }
        let mut again = None;
        if action == Action::Forward || has_smaller_path {
            again = with_noio(|| plugged(|| forward_waiting(head, &mut bios)));
        }
        match action {
            Action::Forward if head.disk.is_hidden() => DiskWork::start(head.as_arc_borrow()),
            Action::Forward => {}
            Action::Wait(time) => again = [again, time].into_iter().flatten().min(),
            Action::Fail if bios.is_empty() => {}
            Action::Fail => fail_waiting(head, outlook, mem::take(&mut bios)),
        }
        if action == Action::Forward && !bios.is_empty() {
            // The path that the outlook counted on may have gone.
            again = again.or(Some(SECOND_LOOK_DELAY));
        }
        while let Some(bio) = bios.pop() {
            head.requeue.push(bio);
        }
        let has_bios = head.requeue.has_bios();
        if matches!(action, Action::Wait(_)) {
            head.note_waiting(has_bios.then_some(outlook));
        }
        if action != Action::Forward && has_bios {
            head.paths.for_each(Path::io_waits);
        }
        if head.deadline.is_set() && (has_bios || head.volume.is_fenced()) {
            again = Some(again.map_or(CHECK_INTERVAL, |delay| delay.min(CHECK_INTERVAL)));
        }
        if let Some(delay) = again {
            Self::ensure_in(head.as_arc_borrow(), delay);
        }
    }
}
