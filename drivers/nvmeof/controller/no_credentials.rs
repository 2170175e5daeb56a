// SPDX-License-Identifier: GPL-2.0

//! What takes the place of `credentials.rs` in a build without authentication.

use super::Controller;
use crate::cause::Cause;
use kernel::prelude::*;
use kernel_ext::sysfs::Attribute;
use nvmeof_proto::options::Secrets;

pub(super) const ATTRIBUTES: &[Attribute<Controller>] = &[];

pub(crate) enum Credentials {}

impl Credentials {
    /// Refuses any secret. The options stay listed, or libnvme would connect without them.
    pub(super) fn new(secrets: Secrets<'_>) -> Result<Option<Pin<KBox<Self>>>, Cause> {
        match secrets.host.or(secrets.controller) {
            None => Ok(None),
            Some(_) => Err(Cause::Other("this build has no authentication", EOPNOTSUPP)),
        }
    }

    pub(super) fn changes(&self) -> u64 {
        match *self {}
    }
}
