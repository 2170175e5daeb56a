// SPDX-License-Identifier: GPL-2.0

//! A path: one controller's way to one namespace, with its hidden disk.
//!
//! What the I/O path reads here is atomic, and is written only when something changes.

mod health;
mod placement;

use self::{
    health::Health,
    placement::PlacementState, //
};
use super::{
    head::{
        Head,
        HeadRef,
        PathLink, //
    },
    io::PathDriver,
    load::ServiceTime,
    ns_info::NsInfo,
    ops::{
        AssociationOps,
        ControllerRef, //
    },
};
use crate::base::{
    now,
    rate_limit,
    Counter,
    HasHistory,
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
            Atomic,
            AtomicFlag,
            Relaxed, //
        },
        new_spinlock, Arc, SpinLock,
    },
};
use kernel_ext::{
    block::{
        self,
        Limits,
        TagSet, //
    },
    device::DeviceRef,
    nvme::{
        fault_inject::FaultInjector,
        trace::{
            self,
            Text, //
        },
    },
    ratelimit::RateLimit,
};
use nvmeof_proto::{
    ana::AnaState,
    host::{
        geometry::{
            Geometry,
            Peer, //
        },
        multipath::{
            Availability,
            PathState,
            Policy,
            Rank, //
        },
        path::{
            ChangeCount,
            Identified,
            Loss,
            PathHealth,
            Remedy,
            Transfer, //
        },
        retry::PathFault,
    },
    time::Instant,
};

pub(crate) type PathDisk = block::PathDisk<PathDriver>;

/// What a policy measures about one command, with the CPU that submitted it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Metering {
    #[default]
    None,
    Counted(u32),
    Timed(u32, Instant),
}

#[pin_data]
pub(crate) struct Path {
    pub(crate) controller: ControllerRef,
    pub(crate) head: Arc<Head>,
    pub(crate) nsid: u32,
    #[pin]
    health: Health,
    /// The [`Geometry`] that the scan last saw.
    geometry: Atomic<u64>,
    /// Whether the controller reported ANA when the path was made.
    pub(crate) has_ana: bool,
    service_time: ServiceTime,
    zeroes_deallocate: AtomicFlag,
    pub(super) faults: FaultInjector,
    placement: PlacementState,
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
        let init = try_pin_init!(Self {
            controller: controller.clone(),
            head,
            nsid: ns.nsid,
            health <- Health::new(),
            geometry: Atomic::new(ns.geometry().to_bits()),
            has_ana,
            service_time: ServiceTime::new()?,
            zeroes_deallocate: AtomicFlag::new(false),
            faults: FaultInjector::new()?,
            placement: PlacementState::new(),
            retries: Counter::new(),
            errors: Counter::new(),
            failovers: Counter::new(),
            limits <- new_spinlock!(limits),
            log_limit <- rate_limit(),
        });
        let path = Arc::try_pin_init(init, GFP_KERNEL)?;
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
        disk.set_timeout(path.timeout());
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
            && (self.head.format.block_shift() == ns.info.format.shift || self.was_seen_on(epoch))
    }

    /// Brings the disks in line with `ns`, and lets I/O flow on `association`. Runs without I/O.
    ///
    /// `changes` is from before `ns` was read. After a later one, I/O waits for the next scan.
    pub(crate) fn verify(
        disk: &PathDisk,
        association: &impl AssociationOps,
        ns: &NsInfo,
        changes: ChangeCount,
    ) -> Result {
        let (this, mut limits) = (disk.data(), ns.limits);
        let geometry = ns.geometry();
        if geometry.sectors != 0 {
            limits.write_streams = this.find_streams(association);
        }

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
        let adopted = this.head.adopt(this, ns)?;
        this.geometry.store(geometry.to_bits(), Relaxed);
        this.head.refit_deadline();

        let group = ns.info.attributes.ana_group;
        if !association.has_ana() {
            this.set_ana_state(Some(AnaState::Optimized));
        } else if this
            .health
            .update(|health| health.identified_ana_group(group))
        {
            this.controller.ops().reread_ana();
        }
        let has_returned = this.controller.quiesce.with_closed(|paused| {
            let scan = Identified {
                epoch: association.epoch(),
                changes,
                paused,
                overruled: !adopted,
            };
            this.health.update(|health| health.identified(scan))
        });
        this.head.kick_requeue();
        if has_returned {
            record!(this, "is back");
            this.head.announce_return();
        }
        Ok(())
    }

    pub(crate) fn limits(&self) -> Limits {
        *self.limits.lock()
    }

    #[inline]
    pub(crate) fn geometry(&self) -> Geometry {
        Geometry::from_bits(self.geometry.load(Relaxed))
    }

    #[inline]
    pub(crate) fn zeroes_deallocate(&self) -> bool {
        self.zeroes_deallocate.load(Relaxed)
    }

    /// Sends no more commands until a scan has verified the path again. Any context.
    pub(crate) fn suspend_io(&self) {
        self.health.update(PathHealth::suspend_io);
    }

    /// As [`suspend_io`](Self::suspend_io), and a scan that is under way will not do. Any context.
    pub(crate) fn mark_changed(&self) {
        self.health.update(PathHealth::mark_changed);
    }

    pub(crate) fn changes(&self) -> ChangeCount {
        self.health.get().changes()
    }

    /// See [`PathHealth::not_identified`].
    pub(crate) fn not_identified(&self, epoch: u64, too_late: bool) -> bool {
        self.health
            .update(|health| health.not_identified(epoch, too_late))
    }

    /// Reports that the head has no usable path for its I/O.
    pub(super) fn io_waits(&self) {
        if !self.is_identified() {
            self.controller.ops().scan_first(self.nsid);
        }
    }

    /// Forgets what held only for the association that has been closed.
    pub(crate) fn disconnected(&self) {
        self.health.update(PathHealth::disconnected);
    }

    /// As [`suspend_io`](Self::suspend_io), for a path that is known to lead elsewhere or nowhere.
    pub(crate) fn mark_removed(&self) {
        self.health.update(PathHealth::mark_removed);
    }

    /// Whether the scan has found the head's namespace here on the association `epoch`.
    pub(crate) fn was_seen_on(&self, epoch: u64) -> bool {
        self.health.get().was_seen_on(epoch)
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
        self.geometry().covers(self.head.format.geometry())
    }

    /// Whether a scan has verified the path on the live association, whatever its size.
    #[inline]
    pub(crate) fn is_identified(&self) -> bool {
        self.controller.takes_io_on(self.health.verified_on())
    }

    /// Whether the path has the head's LBA size, and the sectors below `end_sector`.
    fn reaches(&self, end_sector: u64) -> bool {
        self.geometry().covers(Geometry {
            sectors: end_sector,
            ..self.head.format.geometry()
        })
    }

    /// Whether the path is smaller than its head, but takes I/O that ends by `end_sector`.
    pub(super) fn is_usable_up_to(&self, end_sector: u64) -> bool {
        let state = PathState {
            verified: self.is_identified() && self.reaches(end_sector),
            ..self.state()
        };
        !self.fits_head() && state.rank().is_some()
    }

    /// As [`is_verified_on`](Self::is_verified_on), for I/O that ends by `end_sector`.
    pub(super) fn is_verified_up_to(&self, epoch: u64, end_sector: u64) -> bool {
        self.health.verified_on() == epoch
            && self.controller.takes_io_on(epoch)
            && self.reaches(end_sector)
    }

    pub(super) fn as_peer(&self) -> Peer {
        Peer {
            geometry: self.geometry(),
            usable: self.state().rank().is_some(),
            awaited: self.availability() != Availability::Failed,
        }
    }

    /// Whether the association `epoch` is live, and known to lead to the head's namespace.
    #[inline]
    pub(crate) fn is_verified_on(&self, epoch: u64) -> bool {
        self.health.verified_on() == epoch && self.controller.takes_io_on(epoch) && self.fits_head()
    }

    /// Any context.
    #[inline(always)]
    pub(crate) fn state(&self) -> PathState {
        PathState {
            verified: self.is_identified() && self.fits_head(),
            ana: self.health.ana_state(),
            faulty: self.health.is_faulty(),
            silent: self.controller.is_silent(),
        }
    }

    /// Whether waiting for this path may help.
    pub(crate) fn availability(&self) -> Availability {
        let (state, in_time) = (self.state(), self.controller.ops().is_worth_waiting_for());
        self.health
            .get()
            .availability(state, self.fits_head(), in_time)
    }

    /// Stops I/O after a Path Related Status, and starts what ends that. Any context.
    pub(super) fn command_failed(
        &self,
        fault: PathFault,
        association: &(impl AssociationOps + ?Sized),
    ) {
        let (has_ana, now) = (association.has_ana(), now());
        match self
            .health
            .update(|health| health.command_failed(fault, has_ana, now))
        {
            Remedy::ReadAna => self.controller.ops().reread_ana(),
            Remedy::Rescan => self.controller.ops().rescan(),
        }
    }

    /// Has other paths preferred for I/O like a command that this one has lost. Any context.
    pub(super) fn command_lost(&self, transfer: Transfer, loss: Loss) {
        let now = now();
        if let Some(secs) = self
            .health
            .update(|health| health.command_lost(transfer, loss, now))
        {
            event!(pr_info, self, "lost I/O: other paths go first for {secs} s");
        }
    }

    /// Whether the path has lost I/O, and has not carried the like since.
    #[inline]
    pub(super) fn is_unproven(&self) -> bool {
        self.health.lost().is_some()
    }

    /// Reports a success while the path [`is_unproven`](Self::is_unproven). Any context.
    pub(super) fn command_succeeded(&self, transfer: Transfer) {
        if self.health.lost().is_some_and(|lost| transfer.proves(lost)) {
            self.health
                .update(|health| health.command_succeeded(transfer));
        }
    }

    #[inline]
    pub(super) fn troubled_at(&self) -> u64 {
        self.health.troubled_at()
    }

    pub(crate) fn last_ana_state(&self) -> AnaState {
        self.health.get().last_ana_state()
    }

    /// Takes the state from an ANA log, or `None` if the path's group is not in it. Tells whether it
    /// differs from the last that was known.
    pub(crate) fn set_ana_state(&self, state: Option<AnaState>) -> bool {
        let update =
            |health: &mut PathHealth| (health.known_ana_state(), health.set_ana_state(state));
        let (before, is_news) = self.health.update(update);
        let Some(state) = state.filter(|_| is_news) else {
            return false;
        };
        self.trace_ana_state(state);
        if state.is_usable() && self.owes_streams() {
            self.controller.ops().rescan();
        }
        match before.map(AnaState::name).zip(Some(state.name())) {
            Some((old, new)) if old == new => {}
            Some((old, new)) => event!(pr_info, self, "ANA state {new}, was {old}"),
            None if self.has_ana => record!(self, "ANA state {}", state.name()),
            None => {}
        }
        self.head.kick_requeue();
        before.is_some_and(|before| before != state)
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.health.get().is_drained()
    }

    pub(crate) fn set_drained(&self, is_drained: bool) {
        if self.health.update(|health| health.set_drained(is_drained)) {
            record!(self, "{}", if is_drained { "drained" } else { "undrained" });
            self.head.kick_requeue();
        }
    }

    /// How the head uses the path, or why it does not, in a word.
    pub(crate) fn state_name(&self) -> &'static str {
        let state = self.state();
        match (state.rank(), state.ana) {
            (Some(Rank::Silent), _) => "silent",
            (Some(Rank::Faulty), _) => "demoted",
            _ if self.controller.is_down() => "down",
            _ if self.is_drained() => "drained",
            _ if self.is_identified() && !self.fits_head() => "too-small",
            (_, Some(ana)) if state.verified => ana.name(),
            _ => "identifying",
        }
    }

    /// How long a request may take.
    pub(crate) fn timeout(&self) -> Duration {
        let own = self.controller.io_timeout();
        (self.head.deadline.get()).map_or(own, |deadline| deadline.timeout().min(own))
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

    pub(crate) fn ana_group(&self) -> u32 {
        self.health.get().ana_group()
    }

    pub(crate) fn set_ana_group(&self, group: u32) {
        self.health.update(|health| health.set_ana_group(group));
    }

    /// Begins to measure a command, if the policy needs that.
    #[inline]
    pub(crate) fn start_metering(&self) -> Option<Metering> {
        match self.head.subsystem.policy() {
            Policy::Numa | Policy::RoundRobin => None,
            Policy::QueueDepth => Some(Metering::Counted(self.controller.in_flight.start())),
            Policy::Latency => Some(Metering::Timed(self.service_time.start(), now())),
        }
    }

    /// Ends what `start_metering` began. A quick refusal must not make a path look fast.
    pub(crate) fn stop_metering(&self, metering: Metering, served: bool) {
        match metering {
            Metering::Counted(cpu) => self.controller.in_flight.end(cpu),
            Metering::Timed(cpu, start) if served => self.service_time.record(cpu, now() - start),
            Metering::Timed(..) | Metering::None => {}
        }
    }

    #[inline]
    pub(super) fn service_time(&self) -> u32 {
        self.service_time.local()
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

impl HasHistory for Path {
    fn record(&self, event: fmt::Arguments<'_>) {
        self.head.record(format_args!("path {self}: {event}"));
    }
}
