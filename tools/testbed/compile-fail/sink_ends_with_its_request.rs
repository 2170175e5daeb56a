// SPDX-License-Identifier: GPL-2.0

//! The pages of a read cannot be written once it has ended.

use kernel_ext::block::*;

pub fn after_completing<T: PathOperations>(mut read: Request<T>, done: &mut Completions) -> bool {
    let sink = read.sink();
    done.push(read); //~ E0505
    sink.is_some_and(|sink| sink.copy_from(&[0]))
}

pub fn after_failing<T: PathOperations>(mut read: Request<T>) -> bool {
    let sink = read.sink();
    read.fail(Failure::Io); //~ E0505
    sink.is_some_and(|sink| sink.copy_from(&[0]))
}
