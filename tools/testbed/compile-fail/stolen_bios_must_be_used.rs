// SPDX-License-Identifier: GPL-2.0

//! A bare `steal` would skip the fence.

use kernel_ext::block::*;

pub fn bare<T: PathOperations>(request: Request<T>) {
    request.steal(); //~ unused_must_use
}
