// SPDX-License-Identifier: GPL-2.0

//! A path: one controller's way to one namespace, with its hidden disk.
//!
//! What the I/O path reads here is atomic, and is written only when something changes.

use super::{
    head::{
        Head,
        HeadRef,
        PathLink, //
    },
    io::PathDriver,
    ns_info::{
        Geometry,
        NsInfo, //
    },
    ops::{
        AssociationOps,
        ControllerRef, //
    },
};
use crate::base::{
    now,
    rate_limit,
    Counter,
    Subject, //
};
use core::{
    fmt,
    time::Duration, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            AtomicFlag,
            Full,
            Relaxed, //
        },
        new_spinlock,
        Arc,
        SpinLock, //
    },
};
use kernel_ext::{
    block::{
        self,
        Limits,
        TagSet, //
    },
    device::DeviceRef,
    nvme::trace::{
        self,
        Text, //
    },
    ratelimit::RateLimit, //
};
use nvmeof_proto::{
    ana::AnaState,
    host::multipath::{
        average_service_time,
        Availability,
        PathState,
        Policy, //
    },
    time::Instant, //
};

pub(crate) type PathDisk = block::PathDisk<PathDriver>;

/// After this many failed scans in a row, about 25 s, I/O stops waiting for an unchecked path.
const FAILED_SCANS_WAITED_FOR: u32 = 9;

/// How long other paths are preferred after a path error, in seconds of uptime.
const FAULTY_SECS: u64 = 2;

/// In `Path::ana`: the state beside it is the last one known, and may no longer hold.
const ANA_STALE: u32 = 1 << 8;

/// What a policy measures about one command.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Metering {
    #[default]
    None,
    Counted,
    Timed(Instant),
}

#[pin_data]
pub(crate) struct Path {
    pub(crate) controller: ControllerRef,
    pub(crate) head: Arc<Head>,
    pub(crate) nsid: u32,
    /// The epoch of the association on which the scan last saw the head's namespace here.
    seen_on: Atomic<u64>,
    /// The same, or 0 while there is reason to think that the namespace has been replaced since.
    verified_on: Atomic<u64>,
    /// How often there has been such a reason.
    changes: Atomic<u32>,
    /// How many scans in a row have failed to check it.
    failed_scans: Atomic<u32>,
    /// The [`Geometry`] that the scan last saw.
    geometry: Atomic<u64>,
    /// Whether the head then kept another.
    overruled: AtomicFlag,
    /// An [`AnaState`], perhaps with `ANA_STALE`.
    ana: Atomic<u32>,
    ana_group: Atomic<u32>,
    /// Whether the controller reported ANA when the path was made.
    pub(crate) has_ana: bool,
    /// The second of uptime until which the path is [`Rank::Faulty`], or 0.
    faulty_until: Atomic<u64>,
    service_time: Atomic<u32>,
    zeroes_deallocate: AtomicFlag,
    pub(crate) retries: Counter,
    pub(crate) errors: Counter,
    pub(crate) failovers: Counter,
    #[pin]
    limits: SpinLock<Limits>,
    #[pin]
    log_limit: RateLimit,
}

impl Path {
    /// Makes a path that takes no I/O until it has been verified. Runs without I/O.
    pub(crate) fn create(
        controller: &ControllerRef,
        parent: DeviceRef<'_>,
        tags: &Arc<TagSet<PathDriver>>,
        head_ref: HeadRef,
        has_ana: bool,
        ns: &NsInfo,
    ) -> Result<PathLink> {
        let (head, limits) = (head_ref.head().clone(), ns.limits);
        let init = pin_init!(Self {
            controller: controller.clone(),
            head,
            nsid: ns.nsid,
            seen_on: Atomic::new(0),
            verified_on: Atomic::new(0),
            changes: Atomic::new(0),
            failed_scans: Atomic::new(0),
            overruled: AtomicFlag::new(false),
            geometry: Atomic::new(Geometry::of(&ns.info).to_bits()),
            ana: Atomic::new(AnaState::Inaccessible as u32 | ANA_STALE),
            ana_group: Atomic::new(0),
            has_ana,
            faulty_until: Atomic::new(0),
            service_time: Atomic::new(0),
            zeroes_deallocate: AtomicFlag::new(false),
            retries: Counter::new(),
            errors: Counter::new(),
            failovers: Counter::new(),
            limits <- new_spinlock!(limits),
            log_limit <- rate_limit(),
        });
        let path = Arc::pin_init(init, GFP_KERNEL)?;
        let head_disk = path.head.disk.get().ok_or(ENODEV)?;
        let attributes = &path.head.subsystem.registry.interface.path_attributes;
        let disk = PathDisk::add(
            tags,
            &head_disk,
            (parent, &*path),
            attributes,
            Self::disk_limits(limits),
            path.clone(),
        )?;
        disk.set_timeout(controller.io_timeout());
        // The head's disk must not be left for this task to remove.
        drop(head_disk);
        head_ref.attach(Arc::new(disk, GFP_KERNEL)?)
    }

    /// Whether `ns`, seen on the association `epoch`, is still what this path's head holds.
    ///
    /// A new block size is a reformat if it happens while connected. Found after a reconnect, it
    /// means that waiting I/O was meant for something else.
    pub(crate) fn leads_to(&self, ns: &NsInfo, epoch: u64) -> bool {
        self.head.ids == ns.ids
            && self.head.format.holds_for(ns)
            && !self.head.requeue.is_retired()
            && (self.head.format.block_shift() == ns.info.format.shift
                || self.seen_on.load(Relaxed) == epoch)
    }

    /// Brings the disks in line with `ns`, and lets I/O flow on `association`. Runs without I/O.
    ///
    /// `changes` is from before `ns` was read. After a later one, I/O waits for the next scan.
    pub(crate) fn verify(
        disk: &PathDisk,
        association: &impl AssociationOps,
        ns: &NsInfo,
        changes: u32,
    ) -> Result {
        let (this, limits) = (disk.data(), ns.limits);
        let geometry = Geometry::of(&ns.info);
        let changed = this.geometry() != geometry;

        if limits != this.limits() {
            // Requests that were built for another block size must not be sent.
            this.suspend_io();
            disk.set_limits(Self::disk_limits(limits))?;
            *this.limits.lock() = limits;
        }
        disk.set_capacity(geometry.sectors);
        disk.set_read_only(ns.info.attributes.write_protected);
        this.zeroes_deallocate
            .store(ns.info.zeroes_deallocate, Relaxed);
        let adopted = this.head.adopt(this, ns, changed)?;
        this.geometry.store(geometry.to_bits(), Relaxed);

        let group = ns.info.attributes.ana_group;
        if !association.has_ana() {
            this.set_ana_state(AnaState::Optimized);
        } else if this.ana_group.xchg(group, Relaxed) != group || this.ana_state().is_none() {
            this.controller.ops().reread_ana();
        }
        let seen_before = this.seen_on.xchg(association.epoch(), Relaxed);
        this.forget_failed_scans();
        this.controller
            .quiesce
            .if_open(|| this.resume_io(association.epoch(), changes));
        this.overruled.store(!adopted, Relaxed);
        this.head.kick_requeue();
        if ![0, association.epoch()].contains(&seen_before) {
            this.head.announce_return();
        }
        Ok(())
    }

    pub(crate) fn limits(&self) -> Limits {
        *self.limits.lock()
    }

    pub(crate) fn geometry(&self) -> Geometry {
        Geometry::from_bits(self.geometry.load(Relaxed))
    }

    #[inline]
    pub(crate) fn zeroes_deallocate(&self) -> bool {
        self.zeroes_deallocate.load(Relaxed)
    }

    /// Sends no more commands until a scan has verified the path again. Any context.
    pub(crate) fn suspend_io(&self) {
        self.verified_on.xchg(0, Full);
    }

    /// As [`suspend_io`](Self::suspend_io), and a scan that is under way will not do. Any context.
    pub(crate) fn mark_changed(&self) {
        self.changes.fetch_add(1, Full);
        self.suspend_io();
    }

    pub(crate) fn changes(&self) -> u32 {
        self.changes.load(Acquire)
    }

    fn resume_io(&self, epoch: u64, changes: u32) {
        if self.changes() == changes {
            self.verified_on.xchg(epoch, Full);
            // That may have overwritten the effect of `mark_changed`.
            if self.changes() != changes {
                self.suspend_io();
            }
        }
    }

    pub(crate) fn scan_failed(&self) {
        let count = self.failed_scans.load(Relaxed);
        self.failed_scans.store(count.saturating_add(1), Relaxed);
    }

    pub(crate) fn forget_failed_scans(&self) {
        self.failed_scans.store(0, Relaxed);
    }

    /// As [`suspend_io`](Self::suspend_io), for a path that is known to lead elsewhere or nowhere.
    pub(crate) fn mark_removed(&self) {
        self.seen_on.store(0, Relaxed);
        self.suspend_io();
    }

    /// Whether the scan has found the head's namespace here on the association `epoch`.
    pub(crate) fn was_seen_on(&self, epoch: u64) -> bool {
        self.seen_on.load(Relaxed) == epoch
    }

    /// The head decides whether there are flushes. A path's disk that thought it had no cache would
    /// report as done a flush of what was written through another path.
    fn disk_limits(limits: Limits) -> Limits {
        Limits {
            write_cache: true,
            // The tag set decides.
            polling: true,
            ..limits
        }
    }

    #[inline]
    pub(crate) fn fits_head(&self) -> bool {
        self.geometry.load(Relaxed) == self.head.format.geometry_bits()
    }

    /// Whether the association `epoch` is live, and known to lead to the head's namespace.
    #[inline]
    pub(crate) fn is_verified_on(&self, epoch: u64) -> bool {
        self.verified_on.load(Acquire) == epoch
            && self.controller.is_live_on(epoch)
            && self.fits_head()
    }

    /// Any context.
    #[inline(always)]
    pub(crate) fn state(&self) -> PathState {
        PathState {
            verified: self.controller.is_live_on(self.verified_on.load(Acquire))
                && self.fits_head(),
            ana: self.ana_state(),
            faulty: self.faulty_until.load(Relaxed) != 0 && self.is_still_faulty(),
            silent: self.controller.is_silent(),
        }
    }

    /// Whether waiting for this path may help.
    pub(crate) fn availability(&self) -> Availability {
        let (state, controller) = (self.state(), &self.controller);
        let stays_apart = self.overruled.load(Relaxed) && !self.fits_head();
        let in_time = controller.ops().is_worth_waiting_for() && !stays_apart;
        let scan_has_hope = self.failed_scans.load(Relaxed) < FAILED_SCANS_WAITED_FOR;
        state.availability(in_time && (state.verified || scan_has_hope))
    }

    #[cold]
    fn is_still_faulty(&self) -> bool {
        let faulty = now().0.as_secs() < self.faulty_until.load(Relaxed);
        if !faulty {
            self.faulty_until.store(0, Relaxed);
        }
        faulty
    }

    /// Acts on a path error, which is also what a target gives while it replaces a namespace.
    pub(crate) fn mark_faulty(&self) {
        self.mark_changed();
        self.controller.ops().rescan();
        self.faulty_until
            .store(now().0.as_secs() + FAULTY_SECS, Relaxed);
    }

    /// The ANA state, unless it has to be read again.
    #[inline]
    fn ana_state(&self) -> Option<AnaState> {
        u8::try_from(self.ana.load(Relaxed))
            .ok()
            .and_then(AnaState::from_wire)
    }

    pub(crate) fn last_ana_state(&self) -> Option<AnaState> {
        // CAST: This drops `ANA_STALE`.
        AnaState::from_wire(self.ana.load(Relaxed) as u8)
    }

    pub(crate) fn set_ana_state(&self, state: AnaState) {
        if self.ana.xchg(state as u32, Relaxed) != state as u32 {
            self.trace_ana_state(state);
            self.head.kick_requeue();
        }
    }

    /// Traces a new ANA state, unless the controller does not report ANA.
    fn trace_ana_state(&self, state: AnaState) {
        if self.has_ana {
            trace::ana_state(|| trace::AnaState {
                controller: self.controller.instance(),
                path: Text::of(self),
                group: self.ana_group(),
                state: Text::of(state.name()),
            });
        }
    }

    pub(crate) fn forget_ana_state(&self) {
        self.ana.store(self.ana.load(Relaxed) | ANA_STALE, Relaxed);
    }

    /// Acts on a command that failed because of its ANA state. Any context.
    pub(crate) fn mark_ana_stale(&self, association: &(impl AssociationOps + ?Sized)) {
        if association.has_ana() {
            self.forget_ana_state();
            self.controller.ops().reread_ana();
        } else {
            self.mark_faulty();
        }
    }

    pub(crate) fn ana_group(&self) -> u32 {
        self.ana_group.load(Relaxed)
    }

    pub(crate) fn set_ana_group(&self, group: u32) {
        self.ana_group.store(group, Relaxed);
    }

    /// Begins to measure a command, if the policy needs that.
    #[inline]
    pub(crate) fn start_metering(&self) -> Option<Metering> {
        match self.head.subsystem.policy() {
            Policy::Numa | Policy::RoundRobin => None,
            Policy::QueueDepth => {
                self.controller.start_io();
                Some(Metering::Counted)
            }
            Policy::Latency => Some(Metering::Timed(now())),
        }
    }

    /// Ends what `start_metering` began. A quick refusal must not make a path look fast.
    pub(crate) fn stop_metering(&self, metering: Metering, served: bool) {
        match metering {
            Metering::Counted => self.controller.end_io(),
            Metering::Timed(start) if served => self.record_service_time(now() - start),
            Metering::Timed(_) | Metering::None => {}
        }
    }

    #[inline]
    pub(super) fn service_time(&self) -> u32 {
        self.service_time.load(Relaxed)
    }

    /// Two CPUs may race here, and lose a sample.
    fn record_service_time(&self, time: Duration) {
        let average = average_service_time(self.service_time.load(Relaxed), time);
        self.service_time.store(average, Relaxed);
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (subsystem, head) = (self.head.subsystem.number.get(), self.head.instance());
        write!(f, "nvme{subsystem}c{}n{head}", self.controller.instance())
    }
}

impl Subject for Path {
    fn log_limit(&self) -> &RateLimit {
        &self.log_limit
    }
}
