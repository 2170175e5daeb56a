// SPDX-License-Identifier: GPL-2.0

//! A bare `withhold` would tell the caller of the end before the fence has passed.

use kernel_ext::block::*;

pub fn bare<T: PathOperations>(request: Request<T>) {
    request.withhold(); //~ unused_must_use
}
