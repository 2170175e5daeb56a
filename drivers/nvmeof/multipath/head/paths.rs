// SPDX-License-Identifier: GPL-2.0

//! The paths of a head, and the choice among them. Readers take no lock.

use crate::multipath::{
    io::PathDriver,
    path::{
        Path,
        PathDisk, //
    },
};
use core::ptr;
use kernel::{
    prelude::*,
    sync::{
        Arc,
        ArcBorrow, //
    },
};
use kernel_ext::{
    block::{
        Append,
        Submitter, //
    },
    percpu::Sequence,
    published::{
        Members,
        Set, //
    },
    system::node_distance,
};
use nvmeof_proto::host::{
    geometry::Geometry,
    multipath::{
        Availability,
        Candidate,
        PathState,
        Policy,
        Rank, //
    },
    requeue::{
        best_rank,
        has_responsive_path,
        Member,
        Outlook, //
    },
};

/// The most paths to one namespace.
pub(super) const MAX_PATHS: usize = 64;

#[pin_data]
pub(crate) struct Paths {
    /// Counts I/O for the policies that take turns.
    turn: Sequence,
    #[pin]
    set: Set<PathDisk, MAX_PATHS>,
}

impl Paths {
    pub(super) fn new() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            turn: Sequence::new()?,
            set <- Set::new(),
        })
    }

    pub(super) fn insert(&self, disk: Arc<PathDisk>) -> Result {
        self.set.insert(disk)
    }

    /// Waits until no reader has `disk`.
    pub(super) fn remove(&self, disk: &Arc<PathDisk>) {
        self.set.remove(disk);
    }

    /// The removal of any path waits for the result, so nobody may wait for I/O while holding it.
    #[inline]
    pub(super) fn read(&self) -> Members<'_, PathDisk> {
        self.set.read()
    }

    /// The one of `paths`, which are from [`read`](Self::read), that takes the next I/O.
    #[inline(always)]
    pub(super) fn choose<'a>(
        &self,
        policy: Policy,
        paths: &'a Members<'_, PathDisk>,
    ) -> Option<ArcBorrow<'a, PathDisk>> {
        let chosen = policy.select(paths.iter().map(Choice), || self.turn.advance());
        chosen.map(|choice| choice.0)
    }

    /// As [`choose`](Self::choose), for a bio from the requeue list that ends at `end_sector`.
    pub(super) fn choose_again<'a>(
        &self,
        policy: Policy,
        paths: &'a Members<'_, PathDisk>,
        end_sector: u64,
    ) -> Option<ArcBorrow<'a, PathDisk>> {
        let chosen = policy.select_again(paths.iter().map(Choice), || self.turn.advance());
        let smaller = || {
            paths
                .iter()
                .find(|disk| disk.data().is_usable_up_to(end_sector))
        };
        chosen.map(|choice| choice.0).or_else(smaller)
    }

    /// `chosen` if it takes `append`, and else the best of the `paths` that do.
    pub(super) fn choose_for_append<'a>(
        &self,
        policy: Policy,
        paths: &'a Members<'_, PathDisk>,
        chosen: Option<ArcBorrow<'a, PathDisk>>,
        append: Append<'_>,
    ) -> Option<ArcBorrow<'a, PathDisk>> {
        chosen.filter(|disk| disk.takes(append)).or_else(|| {
            let wider = paths.iter().filter(|disk| disk.takes(append));
            let chosen = policy.select(wider.map(Choice), || self.turn.advance());
            chosen.map(|choice| choice.0)
        })
    }

    pub(crate) fn any(&self, test: impl Fn(&Path) -> bool) -> bool {
        self.read().iter().any(|disk| test(disk.data()))
    }

    pub(super) fn for_each(&self, mut visit: impl FnMut(&Path)) {
        self.read().iter().for_each(|disk| visit(disk.data()));
    }

    /// A hold on the disk of `path`, unless that has been withdrawn.
    pub(crate) fn submitter_for(&self, path: &Arc<Path>) -> Option<Submitter<'_, PathDriver>> {
        let paths = self.read();
        let disk = paths.iter().find(|disk| Arc::ptr_eq(disk.data(), path));
        disk.map(|disk| disk.submitter())
    }

    /// Takes the mutex of each controller, unless some path is healthy.
    pub(super) fn outlook(&self) -> Outlook {
        Outlook::of(self.read().iter().map(Choice))
    }

    pub(crate) fn has_verified(&self) -> bool {
        self.any(|path| path.state().verified)
    }

    pub(super) fn has_usable(&self) -> bool {
        best_rank(self.read().iter().map(Choice)).is_some()
    }

    pub(crate) fn has_responsive(&self) -> bool {
        has_responsive_path(self.read().iter().map(Choice))
    }

    /// Whether `except` can be done without.
    pub(crate) fn has_responsive_besides(&self, except: &Path) -> bool {
        let paths = self.read();
        let others = paths.iter().filter(|disk| !ptr::eq(&**disk.data(), except));
        has_responsive_path(others.map(Choice))
    }

    /// The best rank of the paths other than `except`.
    pub(crate) fn best_rank_without(&self, except: &Path) -> Option<Rank> {
        let paths = self.read();
        let others = paths.iter().filter(|disk| !ptr::eq(&**disk.data(), except));
        best_rank(others.map(Choice))
    }

    /// Whether a path that is smaller than the head takes the I/O within it.
    pub(super) fn has_smaller(&self) -> bool {
        self.any(|path| path.is_usable_up_to(0))
    }

    /// Rescans the paths, other than `except`, that have not reported `geometry`.
    pub(super) fn rescan_unlike(&self, except: &Path, geometry: Geometry) {
        self.for_each(|path| {
            if path.geometry() != geometry && !ptr::eq(path, except) {
                path.controller.ops().rescan();
            }
        });
    }
}

/// A path that a head may choose.
#[derive(Clone, Copy)]
struct Choice<'a>(ArcBorrow<'a, PathDisk>);

impl Candidate for Choice<'_> {
    #[inline(always)]
    fn rank(&self) -> Option<Rank> {
        self.0.data().state().rank()
    }

    fn distance(&self) -> u32 {
        node_distance(self.0.data().controller.numa_node())
    }

    fn in_flight(&self) -> u32 {
        self.0.data().controller.in_flight.local()
    }

    fn in_flight_elsewhere(&self) -> u32 {
        self.0.data().controller.in_flight.elsewhere()
    }

    fn service_time(&self) -> u32 {
        self.0.data().service_time()
    }

    fn troubled_at(&self) -> u64 {
        self.0.data().troubled_at()
    }
}

impl Member for Choice<'_> {
    fn state(&self) -> PathState {
        self.0.data().state()
    }

    fn availability(&self) -> Availability {
        self.0.data().availability()
    }

    fn is_leaving(&self) -> bool {
        self.0.data().controller.ops().is_leaving()
    }
}
