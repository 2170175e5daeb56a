// SPDX-License-Identifier: GPL-2.0

//! Each way to end or pass on a requeued bio consumes it.

use kernel_ext::block::*;

pub fn after_failing<T: HeadOperations>(bio: RequeuedBio<T>) {
    bio.fail();
    bio.fail(); //~ E0382
}

pub fn after_forwarding<T: PathOperations>(bio: RequeuedBio<T::Head>, path: &PathDisk<T>) {
    bio.forward(&path.submitter())
        .unwrap_or_else(RequeuedBio::fail);
    bio.fail(); //~ E0382
}

pub fn after_listing<T: HeadOperations>(bio: RequeuedBio<T>, list: &mut RequeueList<T>) {
    list.push(bio);
    bio.fail(); //~ E0382
}
