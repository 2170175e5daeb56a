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
        NamespaceFallback,
        Transport, //
    },
};
use kernel::prelude::*;
use kernel_ext::net::Namespace;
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
    let (transport, namespace) = (set_up(options, Namespace::current())?, Namespace::current());
    if namespace.is_initial() {
        return Ok(transport);
    }
    // Options that name an interface of this namespace lead nowhere in the initial one.
    let Some(Ok(initial)) = Namespace::initial().map(|initial| set_up(options, initial)) else {
        return Ok(transport);
    };
    let both = NamespaceFallback::new(namespace, transport, initial);
    Ok(KBox::new(
        both.map_err(Cause::system("set up the transport"))?,
        GFP_KERNEL,
    )?)
}

fn set_up(
    options: &ConnectOptions,
    namespace: Namespace,
) -> Result<KBox<dyn Transport<Association>>, Cause> {
    match (options.transport, Endpoints::parse(options, namespace)?) {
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
