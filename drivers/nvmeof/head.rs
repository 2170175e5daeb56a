// SPDX-License-Identifier: GPL-2.0

//! A head: the disk of one namespace, which outlives any one of the paths to it.
//!
//! This file holds its life and its layout, and [`routing`] its I/O.

mod call;
mod format;
mod generic;
mod link;
mod reservations;
mod routing;
mod sysfs;
mod zones;

pub(crate) use self::{
    link::{
        HeadRef,
        PathLink, //
    },
    sysfs::{
        ATTRIBUTES,
        PATH_ATTRIBUTES, //
    },
};

use self::{
    format::Fixed,
    routing::Requeue, //
};
use crate::{
    association::{
        ControllerIdentity,
        Data, //
    },
    attributes::Counter,
    cause::InWords,
    controller::Controller,
    now,
    path::{
        NsInfo,
        Path,
        PathDisk, //
    },
    subsystem::Subsystem, //
};
use core::fmt;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            AtomicFlag,
            Relaxed, //
        },
        new_mutex,
        new_spinlock_irq,
        Arc,
        Mutex,
        SetOnce,
        SpinLockIrq, //
    },
};
use kernel_ext::{
    block::{
        HeadDisk,
        Limits,
        RequeueList, //
    },
    ida::Id,
    memalloc::with_noio,
    module::InUse,
    new_work,
    percpu::Sequence,
    published::Set,
    ratelimit::RateLimit,
    work::{
        Work,
        WorkItem, //
    },
};
use nvmeof_proto::{
    identify::{
        NamespaceIds,
        NamespaceInfo, //
    },
    multipath::{
        Patience,
        Prospect, //
    },
    opcode::csi, //
};

/// The most paths to one namespace.
const MAX_PATHS: usize = 64;

/// The directory in sysfs that links to the paths.
const LINKS: &CStr = c"multipath";

/// The size and the block size, on which a path must agree with its head to get I/O.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Geometry {
    pub(crate) sectors: u64,
    block_shift: u8,
}

impl Geometry {
    pub(crate) fn of(info: &NamespaceInfo) -> Self {
        Self {
            sectors: info.sectors(),
            block_shift: info.format.shift,
        }
    }

    /// The size in bytes fits an `i64`, so the sectors leave a byte free.
    pub(crate) fn to_bits(self) -> u64 {
        self.sectors << 8 | u64::from(self.block_shift)
    }

    pub(crate) fn from_bits(bits: u64) -> Self {
        Self {
            sectors: bits >> 8,
            // CAST: This keeps the low byte.
            block_shift: bits as u8,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Visibility {
    /// No path has been usable yet.
    Hidden,
    /// The disk is being added, or could not be.
    Appearing,
    /// The disk is in sysfs, with a link to each path.
    Visible,
}

/// What changes as paths come and go.
struct Layout {
    /// Until the head is retired and its worker removes it.
    disk: Option<Arc<HeadDisk<Head>>>,
    node: Option<generic::Node>,
    limits: Limits,
    visibility: Visibility,
}

/// What waits for a path, and for how long.
#[derive(Default)]
struct Waiting {
    bios: RequeueList<Head>,
    patience: Patience,
    /// The paths, and those that are being made.
    refs: usize,
    /// The head is no longer listed, and will get no path again.
    retired: bool,
}

#[pin_data]
pub(crate) struct Head {
    pub(crate) subsystem: Arc<Subsystem>,
    /// The H of `nvmeSnH`.
    pub(crate) number: Id,
    pub(crate) nsid: u32,
    pub(crate) ids: NamespaceIds,
    /// Whether the namespace may be reached through several controllers.
    pub(crate) shared: bool,
    pub(crate) fixed: Fixed,
    geometry: Atomic<u64>,
    /// Counts I/O for the policies that take turns.
    turn: Sequence,
    /// Whether the disk has yet to appear, to spare its worker a look at every change.
    hidden: AtomicFlag,
    /// Whether user space has yet to hear that a path is back.
    path_returned: AtomicFlag,
    used_blocks: Atomic<u64>,
    /// The second of uptime in which `used_blocks` was asked for.
    used_blocks_time: Atomic<u64>,
    pub(crate) log_passthrough_errors: AtomicFlag,
    /// The effects log of the namespace's command set.
    effects: SetOnce<Arc<Data>>,
    requeues: Counter,
    failures: Counter,
    #[pin]
    paths: Set<PathDisk, MAX_PATHS>,
    #[pin]
    layout: Mutex<Layout>,
    #[pin]
    waiting: SpinLockIrq<Waiting>,
    #[pin]
    requeue: Work<Requeue>,
    #[pin]
    disk_work: Work<DiskWork>,
    #[pin]
    log_limit: RateLimit,
    _module: InUse,
}

impl Head {
    /// Makes a head whose disk appears with its first usable path.
    pub(crate) fn create(
        subsystem: &Arc<Subsystem>,
        identity: &ControllerIdentity,
        ns: &NsInfo,
    ) -> Result<HeadRef> {
        let (host, limits) = (&subsystem.host, ns.limits(identity));
        let geometry = Geometry::of(&ns.info);
        let init = try_pin_init!(Self {
            subsystem: subsystem.clone(),
            number: subsystem.head_numbers.take(1..=i32::MAX as u32)?,
            nsid: ns.nsid,
            ids: ns.ids,
            shared: ns.info.attributes.shared,
            fixed: Fixed::of(ns),
            geometry: Atomic::new(geometry.to_bits()),
            turn: Sequence::new()?,
            hidden: AtomicFlag::new(true),
            path_returned: AtomicFlag::new(false),
            used_blocks: Atomic::new(ns.info.used_blocks),
            used_blocks_time: Atomic::new(now().0.as_secs()),
            log_passthrough_errors: AtomicFlag::new(false),
            effects: SetOnce::new(),
            requeues: Counter::new(),
            failures: Counter::new(),
            paths <- Set::new(),
            layout <- new_mutex!(Layout {
                disk: None,
                node: None,
                limits,
                visibility: Visibility::Hidden,
            }),
            waiting <- new_spinlock_irq!(Waiting {
                refs: 1,
                ..Default::default()
            }),
            requeue <- new_work!(&host.workqueues.requeue),
            disk_work <- new_work!(&host.workqueues.background),
            log_limit <- crate::log::rate_limit(),
            _module: InUse::new(),
        });
        let head = Arc::try_pin_init(init, GFP_KERNEL)?;
        let mut disk = HeadDisk::new(&*head, &host.attributes.head, limits, head.clone())?;
        if !matches!(ns.ids.csi, csi::NVM | csi::ZONED) {
            disk.hide();
        }
        disk.set_capacity(geometry.sectors);
        head.layout.lock().disk = Some(Arc::new(disk, GFP_KERNEL)?);
        Ok(HeadRef(head))
    }

    /// A seat for a path of `controller` to the same volume, or the reason that there is none.
    pub(crate) fn ref_for(
        self: &Arc<Self>,
        controller: &Controller,
        shared: bool,
    ) -> Result<HeadRef, &'static str> {
        let is_other = |disk: &PathDisk| !core::ptr::eq(&*disk.data().controller, controller);
        if !(shared && self.shared) && self.paths.read().iter().any(|disk| is_other(&disk)) {
            return Err("it is private, and another controller has it");
        }
        let mut waiting = self.waiting.lock();
        if waiting.refs == MAX_PATHS {
            return Err("it already has 64 paths");
        }
        waiting.refs += 1;
        waiting.patience.set_pathless(false, now());
        Ok(HeadRef(self.clone()))
    }

    fn put_ref(self: &Arc<Self>) {
        {
            let mut waiting = self.waiting.lock();
            waiting.refs -= 1;
            let pathless = waiting.refs == 0;
            waiting.patience.set_pathless(pathless, now());
        }
        self.check_removal();
        self.subsystem.revisit_refusals();
        self.kick_requeue();
    }

    /// Retires the head if its time has come, or has its worker do so when it does.
    fn check_removal(self: &Arc<Self>) {
        let due = self.waiting.lock().patience.removal_time();
        match due.map(|time| time - now()) {
            Some(delay) if delay.is_zero() => {
                with_noio(|| self.subsystem.retire_if(self, || self.is_due_for_removal()))
            }
            Some(delay) => {
                DiskWork::start_in(self.as_arc_borrow(), delay);
                // That may have put off the run which `retire` asked for.
                if self.is_retired() {
                    DiskWork::start(self.as_arc_borrow());
                }
            }
            None => {}
        }
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.waiting.lock().retired
    }

    pub(crate) fn is_pathless(&self) -> bool {
        self.waiting.lock().refs == 0
    }

    fn is_due_for_removal(&self) -> bool {
        let waiting = self.waiting.lock();
        !waiting.retired
            && waiting
                .patience
                .removal_time()
                .is_some_and(|time| time <= now())
    }

    /// Fails the I/O and removes the disk of a head that its subsystem no longer lists.
    pub(crate) fn retire(self: &Arc<Self>) {
        self.waiting.lock().retired = true;
        self.kick_requeue();
        DiskWork::start(self.as_arc_borrow());
    }

    /// Has the disk raise a change event, on which RAID and volume managers try it again.
    pub(crate) fn announce_return(self: &Arc<Self>) {
        self.path_returned.store(true, Relaxed);
        DiskWork::start(self.as_arc_borrow());
    }

    pub(crate) fn disk(&self) -> Option<Arc<HeadDisk<Self>>> {
        self.layout.lock().disk.clone()
    }

    #[inline]
    pub(crate) fn geometry_bits(&self) -> u64 {
        self.geometry.load(Relaxed)
    }

    pub(crate) fn block_shift(&self) -> u8 {
        Geometry::from_bits(self.geometry_bits()).block_shift
    }

    pub(crate) fn has_verified_path(&self) -> bool {
        self.paths
            .read()
            .iter()
            .any(|disk| disk.data().state().verified)
    }

    /// Takes in what `path` has just been told, and tells whether it did. Runs without I/O.
    ///
    /// A geometry that has `changed` on one path is taken as the newest. One that merely differs is
    /// taken only if no path that may yet work backs the present one.
    pub(crate) fn adopt(&self, path: &Path, ns: &NsInfo, changed: bool) -> Result<bool> {
        let mut layout = self.layout.lock();
        let disk = layout.disk.clone().ok_or(ENODEV)?;
        let geometry = Geometry::of(&ns.info);
        let is_news = geometry.to_bits() != self.geometry_bits();
        let (mut limits, mut contested) = (path.limits(), false);
        for other in self
            .paths
            .read()
            .iter()
            .filter(|other| !core::ptr::eq(&**other.data(), path))
        {
            contested |= other.data().fits_head() && other.data().prospect() != Prospect::Hopeless;
            if other.data().geometry().block_shift == geometry.block_shift {
                limits = limits.shared_with(other.data().limits());
            }
        }
        if is_news && contested && !changed {
            log_limited!(
                pr_warn,
                path,
                "not in use: its size differs from that on the other paths"
            );
            return Ok(false);
        }
        // A path that has gone may have left writes in its cache.
        limits.write_cache |= layout.limits.write_cache;
        if limits != layout.limits {
            disk.set_limits(limits)?;
            layout.limits = limits;
        }
        disk.set_read_only(ns.info.attributes.write_protected);
        self.used_blocks.store(ns.info.used_blocks, Relaxed);
        if is_news {
            self.geometry.store(geometry.to_bits(), Relaxed);
            disk.set_capacity(geometry.sectors);
            self.rescan_mismatched(path);
        }
        Ok(true)
    }

    /// Scans the controllers of the paths, other than `except`, that disagree with the head.
    fn rescan_mismatched(&self, except: &Path) {
        for disk in self.paths.read().iter() {
            let path = disk.data();
            if path.geometry().to_bits() != self.geometry_bits() && !core::ptr::eq(&**path, except)
            {
                path.controller.rescan();
            }
        }
    }

    fn link(&self, layout: &Layout, path: &PathDisk) {
        let visible = layout
            .disk
            .as_ref()
            .filter(|_| layout.visibility == Visibility::Visible);
        let linked = visible
            .and_then(|disk| disk.device())
            .map(|from| from.link_to(Some(LINKS), path.device()));
        if let Some(Err(error)) = linked {
            log_limited!(
                pr_warn,
                self,
                "cannot link to {}: {}",
                **path.data(),
                InWords(error)
            );
        }
    }

    /// Adds the disk. That reads its partition table, so no lock is held meanwhile.
    fn appear(self: &Arc<Self>) {
        let parent = self.subsystem.device();
        let disk = {
            let mut layout = self.layout.lock();
            if layout.visibility != Visibility::Hidden {
                return;
            }
            layout.visibility = Visibility::Appearing;
            layout.disk.clone()
        };
        self.hidden.store(false, Relaxed);
        // The node comes first, so whoever has waited for the disk finds both.
        parent
            .as_ref()
            .inspect(|parent| self.add_node(parent.get()));
        if let Err(error) = disk
            .zip(parent)
            .map_or(Err(ENODEV), |(disk, parent)| disk.add(parent.get()))
        {
            log!(pr_err, self, "cannot add the disk: {}", InWords(error));
            // A disk gets one try, so the paths have to move to a new head.
            with_noio(|| self.subsystem.retire_if(self, || !self.is_retired()));
            return self
                .paths
                .read()
                .iter()
                .for_each(|path| path.data().controller.rescan_later());
        }
        with_noio(|| {
            let mut layout = self.layout.lock();
            layout.visibility = Visibility::Visible;
            self.paths
                .read()
                .iter()
                .for_each(|path| self.link(&layout, &path));
        });
    }
}

impl fmt::Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "nvme{}n{}",
            self.subsystem.number.get(),
            self.number.get()
        )
    }
}

/// Adds and removes the disk. Both can wait for its I/O, so nothing that I/O needs waits for this.
struct DiskWork;

impl WorkItem for DiskWork {
    type Owner = Head;

    fn work(head: &Head) -> &Work<Self> {
        &head.disk_work
    }

    fn run(head: &Arc<Head>) {
        if !head.is_retired() {
            if head.hidden.load(Relaxed) && head.has_usable_path() && head.validate_zones() {
                head.appear();
            }
            if head.path_returned.xchg(false, Relaxed) {
                head.disk().inspect(|disk| disk.announce_change());
            }
            return head.check_removal();
        }
        head.remove_node();
        let disk = head.layout.lock().disk.take();
        if let Some(disk) = disk {
            drop(disk);
            with_noio(|| head.subsystem.head_departed());
        }
    }
}
