// SPDX-License-Identifier: GPL-2.0

//! Which queues authenticate in band (section 8.3.4), and when. [`transaction`] does it.

#[cfg(CONFIG_NVMEOF_TLS)]
mod concat;
mod transaction;

use self::transaction::Exchange;
use super::{
    credentials::Credentials,
    queues::ADMIN,
    Association, //
};
use crate::base::Cause;
use kernel::prelude::*;
use nvmeof_proto::auth::{
    AuthError,
    Purpose, //
};

impl Association {
    /// Authenticates a queue that has just connected, if either side wants that.
    pub(super) fn authenticate(&self, index: usize, is_demanded: bool) -> Result<(), Cause> {
        let (controller, config) = (&self.controller, &self.config);
        let credentials = config.credentials.as_deref();
        // With `concat` both sides have shown who they are by having the key for TLS.
        if !is_demanded && config.options.security.concat {
            return Ok(());
        }
        // A target that does not ask has to prove itself all the same.
        let insists = credentials.is_some_and(Credentials::is_mutual);
        if !is_demanded && !insists {
            if credentials.is_some() && index == ADMIN && !config.options.discovery {
                log_limited!(
                    pr_info,
                    controller,
                    "the target does not ask for dhchap_secret"
                );
            }
            return Ok(());
        }
        let credentials = credentials.ok_or(Cause::NO_SECRET)?;
        let exchange = Exchange::new(self, credentials, index, Purpose::Authenticate);
        exchange.run().map_err(|cause| match cause {
            Cause::Command(..) if !is_demanded && cause.is_final() => {
                Cause::Authentication(AuthError::NoProof)
            }
            _ => credentials.excuse(cause),
        })?;
        Ok(self.authenticated.lock().push(index, GFP_KERNEL)?)
    }

    /// Authenticates each queue that has done so before, while I/O goes on.
    ///
    /// A failure ends the association: the target would end it anyway, and a controller that does
    /// not know its secret must not be used.
    pub(crate) fn reauthenticate(&self, credentials: &Credentials) {
        let queues = self.authenticated.lock();
        let result = queues.iter().try_for_each(|&index| {
            let exchange = Exchange::new(self, credentials, index, Purpose::Authenticate);
            exchange.run().map(drop)
        });
        if let Err(cause) = result {
            event!(pr_warn, self.controller, "cannot re-authenticate: {cause}");
            self.fail(cause);
        }
    }
}
