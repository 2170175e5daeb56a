// SPDX-License-Identifier: GPL-2.0

//! The addresses in a request to connect.

use crate::base::Cause;
use kernel::prelude::*;
use kernel_ext::net::{
    Namespace,
    SocketAddress, //
};
use nvmeof_proto::options::{
    Address,
    ConnectOptions, //
};

/// Where a controller's connections start and end.
pub(crate) struct Endpoints {
    pub(crate) namespace: Namespace,
    pub(crate) remote: SocketAddress,
    pub(crate) local: Option<SocketAddress>,
}

impl Endpoints {
    pub(crate) fn parse(options: &ConnectOptions, namespace: Namespace) -> Result<Self, Cause> {
        let port = core::str::from_utf8(options.trsvcid.as_bytes()).ok();
        let port = port.and_then(|port| port.parse().ok());
        let port = port.ok_or(Cause::Other("trsvcid is not a port number", EINVAL))?;
        let parse = |address: &Address, port, complaint| {
            let text = core::str::from_utf8(address.as_bytes()).map_err(Error::from);
            text.and_then(|text| SocketAddress::parse(&namespace, text, port))
                .map_err(|error| Cause::Other(complaint, error))
        };
        let remote = parse(&options.traddr, port, "traddr is not a numeric IP address")?;
        let local = options.host_traddr.as_ref();
        let local = local.map(|local| parse(local, 0, "host_traddr is not a numeric IP address"));
        let local = local.transpose()?;
        if local.is_some_and(|local| !local.same_family(&remote)) {
            return Err(Cause::Other(
                "traddr and host_traddr mix IPv4 and IPv6",
                EINVAL,
            ));
        }
        Ok(Self {
            namespace,
            remote,
            local,
        })
    }
}
