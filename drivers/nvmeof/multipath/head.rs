// SPDX-License-Identifier: GPL-2.0

//! A head: the disk of one namespace, which outlives any one of the paths to it.
//!
//! This file holds its life. Its state is in parts that know nothing of each other: [`Format`],
//! [`Paths`], [`Disk`], [`RequeueQueue`], [`IoDeadline`], [`Streams`] and [`Usage`].

mod appends;
mod deadline;
mod disk;
mod execute;
mod format;
mod generic;
mod link;
mod paths;
mod requeue;
mod reservations;
mod routing;
mod streams;
mod usage;
mod waiting;
mod zones;

pub(crate) use self::{
    disk::PATH_LINKS,
    link::{
        HeadRef,
        PathLink, //
    },
};

use self::{
    deadline::IoDeadline,
    disk::{
        Disk,
        Layout, //
    },
    format::Format,
    generic::GenericNode,
    paths::{
        Paths,
        MAX_PATHS, //
    },
    requeue::RequeueQueue,
    routing::RequeueWork,
    streams::Streams,
    usage::Usage, //
};
use super::{
    ns_info::NsInfo,
    ops::ControllerRef,
    path::{
        Path,
        PathDisk, //
    },
    subsystem::Subsystem,
    volume::Volume, //
};
use crate::base::{
    now,
    rate_limit,
    HasHistory,
    History,
    InWords,
    Subject, //
};
use core::{
    fmt,
    ptr, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::AtomicFlag,
        Arc, //
    },
};
use kernel_ext::{
    block::HeadDisk,
    ida::Id,
    memalloc::with_noio,
    module::InUse,
    new_work,
    percpu::Histogram,
    ratelimit::RateLimit,
    work::{
        Work,
        WorkItem, //
    },
};
use nvmeof_proto::{
    host::{
        geometry::Report,
        multipath::NoPathTimer, //
    },
    identify::NamespaceIds,
    opcode::csi,
    statistics::doublings, //
};

#[pin_data]
pub(crate) struct Head {
    pub(crate) subsystem: Arc<Subsystem>,
    /// The H of `nvmeSnH`.
    number: Id,
    pub(crate) nsid: u32,
    pub(crate) ids: NamespaceIds,
    /// Whether the namespace may be attached to several controllers, as NMIC says.
    pub(super) shared: bool,
    pub(crate) volume: Arc<Volume>,
    pub(crate) format: Format,
    #[pin]
    pub(crate) paths: Paths,
    #[pin]
    pub(super) disk: Disk,
    #[pin]
    pub(crate) requeue: RequeueQueue,
    #[pin]
    pub(crate) deadline: IoDeadline,
    /// From submission to the end, waits included.
    pub(crate) latency: Histogram<{ doublings::BUCKETS }>,
    #[pin]
    pub(crate) history: History,
    pub(super) streams: Streams,
    usage: Usage,
    pub(crate) log_passthrough_errors: AtomicFlag,
    #[pin]
    requeue_work: Work<RequeueWork>,
    #[pin]
    disk_work: Work<DiskWork>,
    #[pin]
    log_limit: RateLimit,
    _module: InUse,
}

impl Head {
    /// Makes a head whose disk appears with its first usable path.
    pub(super) fn create(subsystem: &Arc<Subsystem>, ns: &NsInfo) -> Result<HeadRef> {
        let registry = &subsystem.registry;
        let init = try_pin_init!(Self {
            subsystem: subsystem.clone(),
            number: subsystem.head_numbers.take(1..=i32::MAX as u32)?,
            nsid: ns.nsid,
            ids: ns.ids,
            shared: ns.info.attributes.shared,
            volume: registry.volume(&subsystem.info.subsystem, (ns.nsid, ns.ids))?,
            format: Format::of(ns),
            paths <- Paths::new(),
            disk <- Disk::new(&ns.limits),
            requeue <- RequeueQueue::new(),
            deadline <- IoDeadline::new(),
            latency: Histogram::new()?,
            history <- History::new(),
            streams: Streams::new(),
            usage: Usage::new(ns.info.used_blocks),
            log_passthrough_errors: AtomicFlag::new(false),
            requeue_work <- new_work!(&registry.workqueues.requeue),
            disk_work <- new_work!(&registry.workqueues.background),
            log_limit <- rate_limit(),
            _module: InUse::new(),
        });
        let head = Arc::try_pin_init(init, GFP_KERNEL)?;
        let attributes = &registry.interface.head_attributes;
        let mut disk = HeadDisk::new(&*head, attributes, ns.limits, head.clone())?;
        if !matches!(ns.ids.csi, csi::NVM | csi::ZONED) {
            disk.hide();
        }
        disk.set_capacity(ns.info.sectors());
        head.disk.install(Arc::new(disk, GFP_KERNEL)?);
        Ok(HeadRef(head))
    }

    /// The H of `nvmeSnH`.
    pub(super) fn instance(&self) -> u32 {
        self.number.get()
    }

    /// A reference for a path of `controller`, or the reason that it cannot have one.
    pub(super) fn get_ref(
        self: &Arc<Self>,
        controller: &ControllerRef,
        shared: bool,
    ) -> Result<HeadRef, &'static str> {
        if !(shared && self.shared) && self.paths.any(|path| path.controller != *controller) {
            return Err("it is private, and another controller has it");
        }
        if !self.requeue.add_path(MAX_PATHS) {
            return Err("it already has 64 paths");
        }
        Ok(HeadRef(self.clone()))
    }

    fn put_ref(self: &Arc<Self>) {
        self.requeue.remove_path();
        self.check_removal();
        self.subsystem.revisit_refusals();
        self.kick_requeue();
    }

    /// Acts on a change in any path's state or availability. Any context.
    pub(crate) fn kick_requeue(self: &Arc<Self>) {
        RequeueWork::start(self.as_arc_borrow());
    }

    /// Counts an I/O that has taken so long. Any context.
    #[inline]
    pub(super) fn record_latency(&self, nanoseconds: u64) {
        self.latency
            .record(doublings::bucket_of(nanoseconds), nanoseconds);
    }

    /// Changes how long I/O waits for a path, and the disk for its removal.
    pub(crate) fn change_timer(self: &Arc<Self>, change: impl FnOnce(&mut NoPathTimer)) {
        self.requeue.change_timer(change);
        self.kick_requeue();
        DiskWork::start(self.as_arc_borrow());
    }

    /// Retires the head if `delayed_removal_secs` has passed, or has `DiskWork` do so then.
    fn check_removal(self: &Arc<Self>) {
        let due = self.requeue.timer().removal_time();
        match due.map(|time| time - now()) {
            Some(delay) if delay.is_zero() => with_noio(|| {
                self.subsystem
                    .retire_if(self, || self.requeue.is_due_for_removal())
            }),
            Some(delay) => {
                DiskWork::start_in(self.as_arc_borrow(), delay);
                // That may have put off the run which `retire` asked for.
                if self.requeue.is_retired() {
                    DiskWork::start(self.as_arc_borrow());
                }
            }
            None => {}
        }
    }

    /// Fails the I/O and removes the disk of a head that its subsystem no longer lists.
    pub(super) fn retire(self: &Arc<Self>) {
        self.requeue.retire();
        self.kick_requeue();
        DiskWork::start(self.as_arc_borrow());
    }

    /// Has the disk raise a change event, on which RAID and volume managers try it again.
    pub(super) fn announce_return(self: &Arc<Self>) {
        self.disk.note_path_returned();
        DiskWork::start(self.as_arc_borrow());
    }

    /// Takes in what `path` has just been told, and tells whether the head now has that geometry.
    /// Runs without I/O.
    pub(super) fn adopt(&self, path: &Path, ns: &NsInfo) -> Result<bool> {
        let mut layout = self.disk.lock();
        let disk = layout.disk().ok_or(ENODEV)?;
        let (present, found) = (self.format.geometry(), ns.geometry());
        let report = Report {
            before: path.geometry(),
            found,
            accessible: path.state().ana.is_some_and(|state| state.is_usable()),
        };
        let paths = self.paths.read();
        let others = || paths.iter().filter(|other| !ptr::eq(&**other.data(), path));
        let adopted = found == present
            || report.prevails(present, others().map(|other| other.data().as_peer()));
        let mut limits = others()
            .filter(|other| other.data().geometry().block_shift == found.block_shift)
            .fold(path.limits(), |limits, other| {
                limits.shared_with(other.data().limits())
            });
        drop(paths);
        if !adopted && !found.covers(present) {
            event!(
                pr_warn,
                path,
                "held back: its size differs from that on the other paths"
            );
            return Ok(false);
        }
        limits.write_streams = self.streams.limits();
        layout.set_limits(limits)?;
        disk.set_read_only(ns.info.attributes.write_protected);
        self.usage.set(ns.info.used_blocks);
        if adopted && found != present {
            self.format.set_geometry(found);
            disk.set_capacity(found.sectors);
        }
        if self.format.geometry() != present || found != report.before {
            self.paths.rescan_unlike(path, found);
        }
        Ok(adopted)
    }

    /// Takes in the Reclaim Unit Handle Status that a path has read. The disk shows the streams
    /// after the next [`adopt`](Self::adopt).
    pub(super) fn learn_streams(&self, status: &[u8], unit_bytes: u64) -> Result {
        let _one_at_a_time = self.disk.lock();
        self.streams.learn(status, unit_bytes)
    }

    /// The head is still of use without the link.
    fn link(&self, layout: &Layout, path: &PathDisk) {
        if let Err(error) = layout.link(path) {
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
        if !self.disk.begin_adding() {
            return;
        }
        // The node comes first, so whoever has waited for the disk finds both.
        match parent
            .as_ref()
            .map(|parent| GenericNode::add(self, parent.get()))
        {
            Some(Ok(node)) => self.disk.keep_node(node),
            Some(Err(error)) => log!(pr_err, self, "no generic node: {}", InWords(error)),
            None => {}
        }
        let both = self.disk.get().zip(parent);
        if let Err(error) = both.map_or(Err(ENODEV), |(disk, parent)| disk.add(parent.get())) {
            log!(pr_err, self, "cannot add the disk: {}", InWords(error));
            // `device_add_disk` can be tried only once, so the paths have to move to a new head.
            with_noio(|| {
                self.subsystem
                    .retire_if(self, || !self.requeue.is_retired())
            });
            return self
                .paths
                .for_each(|path| path.controller.ops().rescan_later());
        }
        with_noio(|| {
            let mut layout = self.disk.lock();
            layout.set_visible();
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

impl HasHistory for Head {
    fn record(&self, event: fmt::Arguments<'_>) {
        self.history.push(event);
    }
}

impl Subject for Head {
    fn log_limit(&self) -> &RateLimit {
        &self.log_limit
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
        if !head.requeue.is_retired() {
            if head.disk.is_hidden() && head.paths.has_usable() && zones::validate(head) {
                head.appear();
            }
            if head.disk.take_path_returned() {
                head.disk.get().inspect(|disk| disk.announce_change());
            }
            if head.format.zones.is_some() {
                // If this fails the limit stays, and the next close tries again.
                let _ = with_noio(|| head.disk.lock().settle_append_limit());
            }
            return head.check_removal();
        }
        if head.disk.remove() {
            event!(pr_info, head, "removed");
            let (subsystem, name): (_, &Head) = (&head.subsystem, head);
            let wwid = head.ids.wwid(&subsystem.info, head.nsid);
            (subsystem.registry.interface.removed).add(
                name,
                format_args!("wwid {wwid}"),
                &head.history,
            );
            with_noio(|| head.subsystem.head_departed());
        }
    }
}
