// SPDX-License-Identifier: GPL-2.0

//! Authentication and encryption.

mod auth;
mod auth_scripted;
mod concat;
mod tls;

use super::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    auth::register(tests);
    auth_scripted::register(tests);
    concat::register(tests);
    tls::register(tests);
}
