// SPDX-License-Identifier: GPL-2.0

//! Each way to end or pass on a new bio consumes it.

use kernel_ext::block::*;

pub fn after_failing<T: HeadOperations>(bio: Bio<T>) {
    bio.fail();
    bio.fail(); //~ E0382
}

pub fn after_forwarding<T: PathOperations>(bio: Bio<T::Head>, path: &PathDisk<T>) {
    bio.forward(&path.submitter())
        .unwrap_or_else(RequeuedBio::fail);
    bio.fail(); //~ E0382
}

pub fn after_requeueing<T: HeadOperations>(bio: Bio<T>) {
    bio.requeue().fail();
    bio.fail(); //~ E0382
}
