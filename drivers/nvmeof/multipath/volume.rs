// SPDX-License-Identifier: GPL-2.0

//! A volume: the medium behind a namespace, and the changes to it that are in doubt.
//!
//! Those outlive the disk through which they were sent, so a new disk of the same volume inherits
//! them. [`Suspects`] decides what waits.

use super::head::Head;
use core::{
    ops::Range,
    time::Duration, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            AtomicFlag,
            Relaxed,
            Release, //
        },
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    },
};
use kernel_ext::{
    block::{
        Backlog,
        Openers,
        RequeueList,
        RequeuedBio, //
    },
    new_work,
    wait::WaitQueue,
    work::{
        Work,
        WorkItem,
        Workqueue, //
    },
};
use nvmeof_proto::{
    host::{
        fence::{
            Forecast,
            RangeUse, //
        },
        ranges::Memory,
        requeue::SECOND_LOOK_DELAY,
        suspects::{
            Changes,
            Origin,
            Repeat,
            Suspects, //
        },
    },
    identify::NamespaceIds,
    text::Nqn,
};

/// Lends [`Suspects`] the kernel's vectors and bios.
struct Kernel;

impl Memory for Kernel {
    type Vector<T> = KVec<T>;

    fn try_push<T>(vector: &mut KVec<T>, item: T) -> bool {
        vector.push(item, GFP_ATOMIC | __GFP_NOWARN).is_ok()
    }

    fn truncate<T>(vector: &mut KVec<T>, length: usize) {
        vector.truncate(length);
    }
}

impl Changes for Kernel {
    type Change = RequeuedBio<Head>;
    type List = RequeueList<Head>;

    fn push(list: &mut Self::List, bio: Self::Change) {
        list.push(bio);
    }

    fn pop(list: &mut Self::List) -> Option<Self::Change> {
        list.pop()
    }

    fn sectors(bio: &Self::Change) -> Range<u64> {
        bio.changed_sectors()
    }

    fn is_tracked(bio: &Self::Change) -> bool {
        bio.is_tracked()
    }

    fn track(bio: &mut Self::Change) -> bool {
        bio.track()
    }

    fn untrack(bio: &mut Self::Change) {
        bio.untrack();
    }
}

/// Its methods may be called in any context, unless they wait.
#[pin_data]
pub(crate) struct Volume {
    /// A copy of [`Suspects::is_active`], which is all that I/O reads while there is no fence.
    is_fenced: AtomicFlag,
    /// Whether anything has shown that hosts share the volume by reservations.
    has_reservations: AtomicFlag,
    pub(super) subsystem: Nqn,
    nsid: u32,
    ids: NamespaceIds,
    #[pin]
    suspects: SpinLockIrq<Suspects<Kernel>>,
    /// Woken by `ReleaseWork`.
    #[pin]
    changed: WaitQueue,
    #[pin]
    release_work: Work<ReleaseWork>,
}

impl Volume {
    pub(super) fn new(
        subsystem: &Nqn,
        (nsid, ids): (u32, NamespaceIds),
        workers: &Arc<Workqueue>,
    ) -> Result<Arc<Self>> {
        let init = pin_init!(Self {
            is_fenced: AtomicFlag::new(false),
            has_reservations: AtomicFlag::new(false),
            subsystem: *subsystem,
            nsid,
            ids,
            suspects <- new_spinlock_irq!(Suspects::default()),
            changed <- WaitQueue::new(),
            release_work <- new_work!(workers),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// A namespace without identifiers can be recognised only by its NSID.
    pub(super) fn is(&self, subsystem: &Nqn, (nsid, ids): (u32, NamespaceIds)) -> bool {
        self.subsystem == *subsystem && self.ids == ids && (self.nsid == nsid || !ids.is_empty())
    }

    /// Whether some change is in doubt, or waits for one that was.
    #[inline]
    pub(crate) fn is_fenced(&self) -> bool {
        self.is_fenced.load(Acquire)
    }

    fn update<R>(&self, event: impl FnOnce(&mut Suspects<Kernel>) -> R) -> R {
        let mut suspects = self.suspects.lock();
        let action = event(&mut suspects);
        self.is_fenced.store(suspects.is_active(), Release);
        action
    }

    pub(crate) fn note_reservations(&self) {
        self.has_reservations.store(true, Relaxed);
    }

    pub(super) fn has_reservations(&self) -> bool {
        self.has_reservations.load(Relaxed)
    }

    /// See [`Suspects::add`].
    #[must_use]
    pub(crate) fn add_suspect(&self, fence: u64, sectors: Range<u64>, repeat: Repeat) -> bool {
        self.update(|suspects| suspects.add(fence, sectors, repeat))
    }

    /// See [`Suspects::retry_ranges`].
    pub(crate) fn retry_ranges(self: &Arc<Self>, fence: u64, ranges: RangeUse) {
        self.update(|suspects| suspects.retry_ranges(fence, ranges));
        ReleaseWork::start(self.as_arc_borrow());
    }

    pub(crate) fn set_forecast(&self, fence: u64, forecast: Forecast) {
        self.suspects.lock().set_forecast(fence, forecast);
    }

    /// The changes that are held, and when the last of the fences is expected to end.
    pub(super) fn backlog(&self) -> (Backlog, Option<Forecast>) {
        let suspects = self.suspects.lock();
        let lists = suspects.lists().map(RequeueList::backlog);
        (
            lists.into_iter().fold(Backlog::NONE, Backlog::and),
            suspects.forecast(),
        )
    }

    /// See [`Suspects::take_harmless`].
    pub(super) fn take_harmless(
        self: &Arc<Self>,
        is_wanted: impl Fn(&RequeuedBio<Head>) -> bool,
    ) -> RequeueList<Head> {
        let taken = self.update(|suspects| suspects.take_harmless(is_wanted));
        if !taken.is_empty() {
            ReleaseWork::start(self.as_arc_borrow());
        }
        taken
    }

    pub(crate) fn fence_ended(self: &Arc<Self>, fence: u64) {
        self.update(|suspects| suspects.remove(fence));
        ReleaseWork::start(self.as_arc_borrow());
    }

    /// Whether a change of `sectors` must not fail yet. See [`Suspects::hold_retries`].
    pub(super) fn may_still_change(&self, sectors: Range<u64>) -> bool {
        self.is_fenced() && self.update(|suspects| suspects.hold_retries(&sectors))
    }

    pub(super) fn is_clear(&self, sectors: Range<u64>) -> bool {
        sectors.is_empty() || self.suspects.lock().is_clear(&sectors)
    }

    /// Gives `bio` back if it may be sent. If not, it later returns to its head as from a path.
    #[must_use]
    pub(super) fn admit(
        self: &Arc<Self>,
        bio: RequeuedBio<Head>,
        origin: Origin,
    ) -> Option<RequeuedBio<Head>> {
        if !self.is_fenced() {
            return Some(bio);
        }
        let is_new = origin == Origin::Head && !bio.is_tracked();
        let admitted = self.update(|suspects| suspects.admit(bio, origin));
        // A new change waits for something whose end starts the work.
        if admitted.is_none() && !is_new {
            ReleaseWork::start(self.as_arc_borrow());
        }
        admitted
    }

    pub(super) fn tracked_bio_ended(self: &Arc<Self>) {
        if self.update(Suspects::ended) {
            ReleaseWork::start(self.as_arc_borrow());
        }
    }

    /// Waits until the suspects are dead, and then up to `limit` for their retries and the changes
    /// behind those. Fails with `EBUSY` after that. Can be killed.
    pub(crate) fn wait_for_fence(&self, limit: Duration) -> Result {
        let are_dead = || (!self.suspects.lock().has_suspects()).then_some(());
        self.changed.wait_for(Duration::MAX, are_dead)?;
        let has_ended = || (!self.is_fenced()).then_some(());
        match self.changed.wait_for(limit, has_ended) {
            Err(error) if error == ETIMEDOUT => Err(EBUSY),
            other => other,
        }
    }

    /// Waits for as long as [`Suspects::delays_close`] says. A program that is killed closes too.
    pub(super) fn wait_after_close(&self, remaining: Openers<'_>) {
        let is_mounted = |sectors| remaining.has_local_file_system(sectors);
        let may_close = || {
            let suspects = self.suspects.lock();
            (!suspects.delays_close(remaining.is_empty(), is_mounted)).then_some(())
        };
        // It has no limit, and so cannot fail.
        let _ = self.changed.wait_unkillably(Duration::MAX, may_close);
    }
}

/// Gives the changes that may go back to their heads.
struct ReleaseWork;

impl WorkItem for ReleaseWork {
    type Owner = Volume;

    fn work(volume: &Volume) -> &Work<Self> {
        &volume.release_work
    }

    fn run(volume: &Arc<Volume>) {
        let mut released = volume.update(Suspects::release);
        while let Some(bio) = released.changes.pop() {
            bio.give_back();
        }
        if released.lacked_memory {
            Self::ensure_in(volume.as_arc_borrow(), SECOND_LOOK_DELAY);
        }
        volume.changed.wake_all();
    }
}
