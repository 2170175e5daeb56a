// SPDX-License-Identifier: GPL-2.0

//! A controller's paths, with the subsystem and the tag set that they belong to.

use crate::{
    association::Association,
    base::Cause,
    multipath::{
        Path,
        PathDisk,
        PathDriver,
        PathLink,
        Route,
        Subsystem, //
    },
};
use core::mem;
use kernel::{
    alloc::AllocError,
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_mutex,
        Arc,
        Mutex,
        SetOnce, //
    },
};
use kernel_ext::block::{
    TagSet,
    TagSetShape, //
};
use nvmeof_proto::{
    ana::{
        AnaLog,
        AnaState, //
    },
    command::NSID_ALL,
    host::ana::Unsettled,
};

#[pin_data]
pub(crate) struct Namespaces {
    /// Set by the first connect.
    subsystem: SetOnce<Arc<Subsystem>>,
    /// Set by the first connect of a controller that has I/O queues.
    tags: SetOnce<Arc<TagSet<PathDriver>>>,
    /// How many Changed Namespace Lists have been acted on.
    notices: Atomic<u64>,
    /// By NSID. Only the scan and the controller's removal change it.
    #[pin]
    paths: Mutex<RBTree<u32, PathLink>>,
}

impl Namespaces {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            subsystem: SetOnce::new(),
            tags: SetOnce::new(),
            notices: Atomic::new(0),
            paths <- new_mutex!(RBTree::new()),
        })
    }

    pub(super) fn subsystem(&self) -> Option<&Arc<Subsystem>> {
        self.subsystem.as_ref()
    }

    pub(super) fn set_subsystem(&self, subsystem: Arc<Subsystem>) {
        self.subsystem.populate(subsystem);
    }

    pub(crate) fn tags(&self) -> Option<&Arc<TagSet<PathDriver>>> {
        self.tags.as_ref()
    }

    /// Sends requests to `route`. The first call makes the tag set, in `shape`, and a later one
    /// may add to its queues. No request stays on a path meanwhile, as there is no route.
    pub(super) fn route_to(&self, route: Route, shape: TagSetShape) -> Result<(), Cause> {
        if self.tags().is_none() {
            self.tags
                .populate(TagSet::new(shape).map_err(Cause::system("allocate tags"))?);
        }
        let route = Arc::new(route, GFP_KERNEL)?;
        if let Some(tags) = self.tags() {
            tags.grow(shape);
            tags.route_to(Some(route));
        }
        Ok(())
    }

    pub(super) fn get(&self, nsid: u32) -> Option<Arc<PathDisk>> {
        self.paths.lock().get(&nsid).map(|link| Arc::clone(link))
    }

    /// The NSIDs that have a path, in ascending order.
    pub(super) fn nsids(&self) -> Result<KVVec<u32>, AllocError> {
        let mut nsids = KVVec::new();
        for nsid in self.paths.lock().keys() {
            nsids.push(*nsid, GFP_KERNEL)?;
        }
        Ok(nsids)
    }

    /// The only path, if there is exactly one.
    pub(crate) fn sole_path(&self) -> Result<Arc<Path>> {
        let paths = self.paths.lock();
        let mut paths = paths.values();
        match (paths.next(), paths.next()) {
            (Some(disk), None) => Ok(disk.data().clone()),
            (None, _) => Err(ENOTTY),
            _ => Err(EINVAL),
        }
    }

    /// Takes `node`, so that a path that has been made is not lost for want of memory.
    pub(super) fn insert(&self, node: RBTreeNodeReservation<u32, PathLink>, link: PathLink) {
        let (mut paths, path) = (self.paths.lock(), link.data());
        path.set_drained(path.controller.is_drained.load(Relaxed));
        paths.insert(node.into_node(path.nsid, link));
    }

    pub(super) fn remove(&self, nsid: u32) {
        let link = self.paths.lock().remove(&nsid);
        drop(link);
    }

    pub(super) fn remove_all(&self) {
        let paths = mem::replace(&mut *self.paths.lock(), RBTree::new());
        // Every head hears first, as deleting a disk is slow.
        paths.values().for_each(|path| path.withdraw());
    }

    pub(super) fn for_each(&self, visit: impl Fn(&Path)) {
        self.paths
            .lock()
            .values()
            .for_each(|disk| visit(disk.data()));
    }

    pub(super) fn any(&self, test: impl Fn(&Path) -> bool) -> bool {
        self.any_disk(|disk| test(disk.data()))
    }

    pub(super) fn any_disk(&self, test: impl Fn(&PathDisk) -> bool) -> bool {
        self.paths.lock().values().any(|disk| test(disk))
    }

    /// Has the heads look again at the I/O that waits for a path.
    pub(super) fn kick_requeue(&self) {
        self.for_each(|path| path.head.kick_requeue());
    }

    pub(super) fn set_timeouts(&self) {
        self.paths
            .lock()
            .values()
            .for_each(|disk| disk.set_timeout(disk.data().timeout()));
    }

    pub(super) fn notices(&self) -> u64 {
        self.notices.load(Relaxed)
    }

    /// Stops I/O to the NSIDs of a Changed Namespace List until a scan finds them the same.
    pub(super) fn mark_changed(&self, changed: impl Iterator<Item = u32>) {
        // The mutex orders this before the count that follows an `insert` which is missed below.
        self.notices.add(1, Relaxed);
        for nsid in changed.take_while(|nsid| *nsid != 0) {
            let paths = self.paths.lock();
            if nsid == NSID_ALL {
                paths.values().for_each(|disk| disk.data().mark_changed());
                break;
            }
            paths.get(&nsid).inspect(|disk| disk.data().mark_changed());
        }
    }

    /// Gives each path its ANA group and state from `log`, which was read on `association`. One
    /// whose group is not there gets the state `unlisted`.
    pub(super) fn apply_ana(
        &self,
        association: &Association,
        log: AnaLog<'_>,
        unlisted: Option<AnaState>,
    ) -> Unsettled {
        let mut unsettled = Unsettled::default();
        let paths = self.paths.lock();
        // Closing forgets the states under this lock, and they must then stay forgotten.
        if association.failure().is_some() {
            return unsettled;
        }
        for group in log.clone() {
            for disk in group.nsids().filter_map(|nsid| paths.get(&nsid)) {
                disk.data().set_ana_group(group.id);
            }
        }
        // Neighbours are mostly in one group, so its search is seldom repeated.
        let mut last: Option<(u32, Option<AnaState>)> = None;
        let (mut changes, mut example) = (0, None);
        for path in paths.values().map(|disk| disk.data()) {
            let id = path.ana_group();
            let find = || {
                (
                    id,
                    log.clone()
                        .find(|group| group.id == id)
                        .map(|group| group.state),
                )
            };
            let (_, state) = *last.insert(last.filter(|last| last.0 == id).unwrap_or_else(find));
            let state = state.or(unlisted);
            if path.set_ana_state(state) {
                (changes, example) = (changes + 1, state.map(|state| (path, state.name())));
            }
            unsettled.note(state);
        }
        if let Some((path, state)) = example {
            let path: &Path = path;
            record!(
                path.controller,
                "paths with a new ANA state: {changes}; {path} is {state}"
            );
        }
        unsettled
    }
}
