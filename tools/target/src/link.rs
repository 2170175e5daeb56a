// SPDX-License-Identifier: GPL-2.0

//! What a transport does for one connection.

use std::time::Instant;

use crate::proto::command::{Direction, Sgl};
use crate::{Completion, Ending, Pdu, Request, Status};

/// Something that the host has sent.
pub(crate) enum Arrival {
    /// An ICReq or an RDMA connect request, with the ICResp or private data that would accept it.
    ConnectRequest(Vec<u8>),
    /// A command, with any data from its capsule.
    Capsule(Request),
    /// A command whose data has been fetched, or the part that was asked for.
    Data(Request),
    /// A new command that the transport must fail.
    Invalid(Request, Status),
    /// A command whose data could not be fetched intact.
    BadData(Request, Status),
}

/// Checks a new command's data pointer against its capsule. `fetchable` says whether the pointer
/// is of the kind that the transport uses for data outside the capsule.
pub(crate) fn check_data_pointer(request: Request, fetchable: bool) -> Arrival {
    let sgl = request.command().dptr;
    let inline =
        sgl.kind == Sgl::IN_CAPSULE && request.command().direction() == Direction::ToTarget;
    let status = if !inline && !fetchable && sgl.length() != 0 {
        Status::SGL_INVALID_TYPE
    } else if inline && sgl.address.get() != 0 {
        Status::SGL_INVALID_OFFSET
    } else if request.data.len() != if inline { request.transfer_len() } else { 0 } {
        Status::SGL_INVALID_LENGTH
    } else {
        return Arrival::Capsule(request);
    };
    Arrival::Invalid(request, status.with_dnr())
}

/// One connection. Only [`Link::wait`] may sleep.
pub(crate) trait Link {
    /// Sleeps until there may be work, the queue's bell rings or `deadline` passes.
    fn wait(&mut self, deadline: Option<Instant>) -> Result<(), Ending>;

    /// Returns the next arrival, or `None` when it is time to flush and wait.
    fn receive(&mut self) -> Result<Option<Arrival>, Ending>;

    /// Answers [`Arrival::ConnectRequest`].
    fn accept(&mut self, answer: Vec<u8>) -> Result<(), Ending>;

    /// Turns [`Arrival::ConnectRequest`] down. The connection is closed next.
    fn reject(&mut self, reason: &[u8]);

    /// Makes the PDU that asks for more of a command's data.
    fn solicit(&mut self, request: &Request) -> Pdu;

    /// Keeps `request` until the data that [`Link::solicit`] last asked for has come.
    fn expect(&mut self, request: Request) -> Result<(), Ending>;

    /// Appends the PDUs that carry an answer.
    fn frame(&self, request: &Request, data: Vec<u8>, completion: Completion, pdus: &mut Vec<Pdu>);

    /// Queues a PDU other than a pause or a close.
    fn push(&mut self, pdu: Pdu) -> Result<(), Ending>;

    /// Sends what it can, and returns whether that was everything.
    fn flush(&mut self) -> Result<bool, Ending>;

    /// Ends the connection in the way that suits `ending`.
    fn close(self, ending: &Ending);
}
