// SPDX-License-Identifier: GPL-2.0

//! The NVMe/TCP transport: one connection for each queue.

mod bytes;
mod engine;
#[cfg(CONFIG_NVMEOF_TLS)]
mod handshake;
mod pacing;
mod queue;
#[cfg(CONFIG_NVMEOF_TLS)]
mod tls;

use self::queue::TcpQueue;
use crate::{
    association::Association,
    cause::Cause,
    transport::{
        Endpoints,
        Queue,
        QueueShape,
        Transport, //
    },
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::net::StreamOptions;
use nvmeof_proto::options::ConnectOptions;

pub(crate) struct Tcp(Endpoints);

impl Tcp {
    pub(crate) fn new(endpoints: Endpoints, options: &ConnectOptions) -> Result<Self, Cause> {
        let tcp = Self(endpoints);
        tcp.stream_options(options)?;
        Ok(tcp)
    }

    /// The interface is looked up for each connection, as it may have been created anew.
    fn stream_options(&self, options: &ConnectOptions) -> Result<StreamOptions, Cause> {
        let interface = options.host_iface.as_ref().map(|name| {
            let name = core::str::from_utf8(name.as_bytes()).map_err(|_| ENODEV)?;
            self.0.namespace.interface(name)
        });
        Ok(StreamOptions {
            remote: self.0.remote,
            local: self.0.local,
            interface: interface
                .transpose()
                .map_err(Cause::system("use host_iface"))?,
            tos: options.tos,
            priority: kernel_ext::nvme::params::so_priority(),
        })
    }
}

impl Transport for Tcp {
    fn open_queue(
        &self,
        association: &Arc<Association>,
        shape: QueueShape,
    ) -> Result<Arc<dyn Queue>, Cause> {
        let options = self.stream_options(&association.controller.options)?;
        #[cfg(CONFIG_NVMEOF_TLS)]
        if let Some(psk) = association.psk.as_ref() {
            let stream = handshake::connect(association, &self.0.namespace, &options, psk)?;
            let queue = tls::TlsQueue::new(association, stream, shape);
            let queue = queue.map_err(Cause::system("create a queue"))?;
            queue.initialize().inspect_err(|_| queue.close())?;
            return Ok(queue);
        }
        // Only the authentication that generates a key may go unprotected.
        let security = &association.controller.options.security;
        if security.starts_with_tls() || (security.concat && shape.id != 0) {
            return Err(Cause::Other("there is no key for TLS", ENOKEY));
        }
        let queue = TcpQueue::new(association, &self.0, shape);
        let queue = queue.map_err(Cause::system("create a socket"))?;
        queue.connect(&options).inspect_err(|_| queue.close())?;
        Ok(queue)
    }
}
