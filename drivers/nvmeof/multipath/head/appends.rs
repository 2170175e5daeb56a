// SPDX-License-Identifier: GPL-2.0

//! Zone appends on a head whose paths have different limits.
//!
//! An append cannot be split, and a file system reads the limit once. So an open disk keeps its
//! limit when a narrower path joins, and each append goes to a path that takes it.

use super::Head;
use crate::multipath::{
    io::PathDriver,
    path::PathDisk, //
};
use kernel::sync::ArcBorrow;
use kernel_ext::block::{
    Append,
    RequeuedBio,
    Submitter, //
};
use nvmeof_proto::host::multipath::Availability;

/// The path for a new append, if a usable one takes it.
pub(super) fn first_path<'a>(
    head: &'a Head,
    append: Append<'_>,
) -> Option<Submitter<'a, PathDriver>> {
    let (policy, paths) = (head.subsystem.policy(), head.paths.read());
    let chosen = head.paths.choose(policy, &paths);
    let chosen = head.paths.choose_for_append(policy, &paths, chosen, append);
    chosen.map(|path| path.submitter())
}

/// The path for any `bio` from the requeue list. An append that no usable path takes gets one all
/// the same: that gives it back, so it backs off and times out like other I/O that paths refuse.
pub(super) fn next_path<'a>(
    head: &'a Head,
    bio: &RequeuedBio<Head>,
) -> Option<Submitter<'a, PathDriver>> {
    let (policy, paths) = (head.subsystem.policy(), head.paths.read());
    let chosen = head.paths.choose_again(policy, &paths, bio.end_sector());
    let fitting = |append| head.paths.choose_for_append(policy, &paths, chosen, append);
    let chosen = bio.as_append().and_then(fitting).or(chosen);
    chosen.map(|path| path.submitter())
}

/// Fails an append that no path worth waiting for takes, and gives any other bio back. Sleeps.
#[must_use]
pub(super) fn fail_if_too_large(head: &Head, bio: RequeuedBio<Head>) -> Option<RequeuedBio<Head>> {
    let may_serve = |disk: &ArcBorrow<'_, PathDisk>| {
        let path = disk.data();
        path.state().rank().is_some() || path.availability() != Availability::Failed
    };
    let has_path = |append| {
        let paths = head.paths.read();
        let mut wide = paths.iter().filter(|disk| disk.takes(append));
        wide.any(|disk| may_serve(&disk))
    };
    if bio.as_append().is_none_or(has_path) {
        return Some(bio);
    }
    log_limited!(
        pr_err,
        head,
        "failing an append that no path is able to take"
    );
    head.requeue.failures.count();
    bio.fail();
    None
}
