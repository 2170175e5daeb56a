// SPDX-License-Identifier: GPL-2.0

//! What takes the place of `credentials.rs` in a build without authentication.

use crate::base::Cause;
use kernel::prelude::*;
use nvmeof_proto::options::Secrets;

pub(crate) enum Credentials {}

impl Credentials {
    /// Refuses any secret. The options stay listed, or libnvme would connect without them.
    pub(super) fn new(secrets: Secrets<'_>) -> Result<Option<Pin<KBox<Self>>>, Cause> {
        match secrets.host.or(secrets.controller) {
            None => Ok(None),
            Some(_) => Err(Cause::Other("this build has no authentication", EOPNOTSUPP)),
        }
    }

    pub(crate) fn changes(&self) -> u64 {
        match *self {}
    }
}
