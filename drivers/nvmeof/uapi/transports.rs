// SPDX-License-Identifier: GPL-2.0

//! The transports of this build.

#[cfg(CONFIG_NVMEOF_RDMA)]
use crate::rdma::Rdma;
#[cfg(CONFIG_NVMEOF_TCP)]
use crate::tcp::Tcp;
use crate::{
    association::Association,
    base::Cause,
    transport::{
        Endpoints,
        Transport, //
    },
};
use kernel::prelude::*;
use nvmeof_proto::options::{
    self,
    ConnectOptions, //
};

/// Checks the addresses in `options`, and sets up the transport that they name.
pub(super) fn select(options: &ConnectOptions) -> Result<KBox<dyn Transport<Association>>, Cause> {
    // The options stay listed as supported, so that no tool drops them and connects unprotected.
    if options.security.mentions_tls() && !cfg!(CONFIG_NVMEOF_TLS) {
        return Err(Cause::Other("this build has no TLS", EOPNOTSUPP));
    }
    match (options.transport, Endpoints::parse(options)?) {
        #[cfg(CONFIG_NVMEOF_TCP)]
        (options::Transport::Tcp, endpoints) => {
            Ok(KBox::new(Tcp::new(endpoints, options)?, GFP_KERNEL)?)
        }
        #[cfg(not(CONFIG_NVMEOF_TCP))]
        (options::Transport::Tcp, _) => {
            Err(Cause::Other("this build has no TCP transport", EINVAL))
        }
        #[cfg(CONFIG_NVMEOF_RDMA)]
        (options::Transport::Rdma, endpoints) => {
            Ok(KBox::new(Rdma::new(endpoints, options)?, GFP_KERNEL)?)
        }
        #[cfg(not(CONFIG_NVMEOF_RDMA))]
        (options::Transport::Rdma, _) => {
            Err(Cause::Other("this build has no RDMA transport", EINVAL))
        }
    }
}
