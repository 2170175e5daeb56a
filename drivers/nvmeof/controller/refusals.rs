// SPDX-License-Identifier: GPL-2.0

//! The record of first connects that failed. No controller is left to keep it.

use super::uevents::announce_failure;
use crate::base::{
    rate_limit,
    Cause,
    Subject, //
};
use core::fmt;
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    },
};
use kernel_ext::{
    device::{
        self,
        DeviceRef, //
    },
    ratelimit::RateLimit, //
};
use nvmeof_proto::options::ConnectOptions;

#[pin_data]
pub(crate) struct Refusals {
    #[pin]
    last: Mutex<Option<Cause>>,
    #[pin]
    log_limit: RateLimit,
}

impl Refusals {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let init = pin_init!(Self {
            last <- new_mutex!(None),
            log_limit <- rate_limit(),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    pub(crate) fn last(&self) -> Option<Cause> {
        *self.last.lock()
    }

    /// Says why a request to connect failed: in sysfs, in the log and in a uevent of `device`.
    pub(crate) fn report(
        &self,
        device: DeviceRef<'_>,
        cause: Cause,
        request: Option<&ConnectOptions>,
    ) {
        *self.last.lock() = Some(cause);
        match request {
            None => log_limited!(pr_warn, self, "{cause}"),
            Some(ConnectOptions {
                transport,
                traddr,
                trsvcid,
                nqn,
                host,
                ..
            }) => log_limited!(
                pr_warn,
                self,
                "{cause} ({} {traddr} port {trsvcid}, subsystem {nqn}, host {})",
                transport.name(),
                host.nqn
            ),
        }
        announce_failure(device, "connect_failed", cause);
    }
}

impl fmt::Display for Refusals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("connect failed")
    }
}

impl Subject for Refusals {
    fn log_limit(&self) -> &RateLimit {
        &self.log_limit
    }
}

impl device::Operations for Refusals {}
