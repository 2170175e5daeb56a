// SPDX-License-Identifier: GPL-2.0

//! The pages of a write cannot be read once it has ended.

use kernel_ext::block::*;

pub fn after_completing<T: PathOperations>(request: Request<T>, done: &mut Completions) -> bool {
    let source = request.source();
    done.push(request); //~ E0505
    source.is_some_and(|source| source.copy_to(&mut [0]))
}

pub fn after_stealing<T: PathOperations>(request: Request<T>) -> bool {
    let source = request.source();
    request.steal().resubmit(); //~ E0505
    source.is_some_and(|source| source.copy_to(&mut [0]))
}
