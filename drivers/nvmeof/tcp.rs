// SPDX-License-Identifier: GPL-2.0

//! The NVMe/TCP transport: one connection for each queue.

mod bytes;
mod engine;
mod gathering;
#[cfg(CONFIG_NVMEOF_TLS)]
mod handshake;
mod icresp;
mod pacing;
mod plain;
mod queue;
#[cfg(CONFIG_NVMEOF_TLS)]
mod tls;

use self::plain::TcpQueue;
use crate::{
    base::Cause,
    transport::{
        Core,
        Endpoints,
        Queue,
        QueueConfig,
        Transport, //
    },
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::net::StreamOptions;
use nvmeof_proto::{
    options::ConnectOptions,
    tcp::pdu::Digests,
    text::Text, //
};

pub(crate) struct Tcp {
    endpoints: Endpoints,
    interface: Option<Text<15>>,
    tos: Option<u8>,
    digests: Digests,
}

impl Tcp {
    pub(crate) fn new(endpoints: Endpoints, options: &ConnectOptions) -> Result<Self, Cause> {
        let has_interface = options.host_iface.is_some() || endpoints.local.is_some();
        if endpoints.remote.lacks_scope() && !has_interface {
            return Err(Cause::Other(
                "traddr is link-local: name its interface, as in fe80::1%eth0, or give host_iface",
                EINVAL,
            ));
        }
        let tcp = Self {
            endpoints,
            interface: options.host_iface,
            tos: options.tos,
            digests: options.digests,
        };
        tcp.stream_options()?;
        Ok(tcp)
    }

    /// The interface is looked up for each connection, as it may have been created anew.
    fn stream_options(&self) -> Result<StreamOptions, Cause> {
        let interface = self.interface.as_ref().map(|name| {
            let name = core::str::from_utf8(name.as_bytes()).map_err(|_| ENODEV)?;
            self.endpoints.namespace.interface(name)
        });
        Ok(StreamOptions {
            remote: self.endpoints.remote,
            local: self.endpoints.local,
            interface: interface
                .transpose()
                .map_err(Cause::system("use host_iface"))?,
            tos: self.tos,
            priority: kernel_ext::nvme::params::so_priority(),
            // TCP's back-off would go on stalling I/O for as long again as packets were lost.
            rto_max_ms: 1000,
        })
    }
}

impl<C: Core> Transport<C> for Tcp {
    fn open_queue(
        &self,
        core: &Arc<C>,
        config: &QueueConfig<'_>,
    ) -> Result<Arc<dyn Queue<C::Driver>>, Cause> {
        let options = self.stream_options()?;
        #[cfg(CONFIG_NVMEOF_TLS)]
        if let Some(psk) = config.psk {
            let stream = handshake::connect(
                core,
                &self.endpoints.namespace,
                &options,
                psk,
                config.keyring,
            )?;
            let queue = tls::TlsQueue::new(core, stream, config, self.digests);
            let queue = queue.map_err(Cause::system("create a queue"))?;
            queue.initialize().inspect_err(|_| queue.close())?;
            return Ok(queue);
        }

        let queue = TcpQueue::new(core, &self.endpoints, config, self.digests);
        let queue = queue.map_err(Cause::system("create a socket"))?;
        queue.connect(&options).inspect_err(|_| queue.close())?;
        Ok(queue)
    }
}
