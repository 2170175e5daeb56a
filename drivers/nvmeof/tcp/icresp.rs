// SPDX-License-Identifier: GPL-2.0

//! The first bytes of a connection, and what they say of a port that gives no ICResp.

use crate::base::Cause;
use core::ops::ControlFlow;
use kernel::prelude::*;
use kernel_ext::net::Incoming;
use nvmeof_proto::tcp::pdu::{
    IcResp,
    PduType, //
};

/// The bytes of the ICResp that have arrived.
pub(super) struct IcRespBuffer {
    bytes: [u8; IcResp::SIZE],
    filled: usize,
}

impl IcRespBuffer {
    pub(super) fn new() -> Self {
        Self {
            bytes: [0; IcResp::SIZE],
            filled: 0,
        }
    }

    /// Reads as much of `packet` as belongs to the ICResp.
    pub(super) fn take(&mut self, packet: &mut Incoming<'_>) -> ControlFlow<()> {
        let end = IcResp::SIZE.min(self.filled + packet.remaining() as usize);
        let rest = self.bytes.get_mut(self.filled..end);
        if rest.is_some_and(|rest| packet.read(rest).is_ok()) {
            self.filled = end;
        }
        ControlFlow::Continue(())
    }

    pub(super) fn is_whole(&self) -> bool {
        self.filled == IcResp::SIZE
    }

    pub(super) fn pdu(&self) -> IcResp {
        zerocopy::transmute!(self.bytes)
    }

    /// What to tell the user if the bytes are not those of NVMe/TCP at all.
    pub(super) fn foreign_protocol(&self) -> Option<&'static str> {
        match self.bytes.get(..self.filled)? {
            // An alert or a handshake record, with the major version that all of TLS has.
            [0x15 | 0x16, 0x03, ..] => Some("the port answers with TLS: connect with --tls"),
            [first, ..] if PduType::from_wire(*first).is_none() => {
                Some("the port does not speak NVMe/TCP: check traddr and trsvcid")
            }
            _ => None,
        }
    }

    /// Adds the likely reason to the `cause` for which the ICResp has not come. The errno stays.
    pub(super) fn explain(&self, cause: Cause) -> Cause {
        match (cause, self.foreign_protocol()) {
            (Cause::Timeout(_) | Cause::System(..), Some(text)) => {
                Cause::Other(text, cause.errno())
            }
            (Cause::Timeout(_), None) if self.filled == 0 => {
                Cause::Timeout("the target's greeting: the port may not speak NVMe/TCP")
            }
            (Cause::System(_, error), None)
                if self.filled == 0 && [EPIPE, ECONNRESET].contains(&error) =>
            {
                Cause::Other(
                    "the port closed the connection without a greeting: it may require --tls, or \
                     not speak NVMe/TCP",
                    error,
                )
            }
            _ => cause,
        }
    }
}
