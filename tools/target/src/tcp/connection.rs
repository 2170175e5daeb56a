// SPDX-License-Identifier: GPL-2.0

//! The NVMe/TCP protocol on one connection.

use std::collections::HashMap;
use std::mem::{self, offset_of};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::net::sockopt::set_socket_linger;
use zerocopy::IntoBytes;

use super::receive::{Frame, Inbox, Violation};
use super::send::Outbox;
use super::socket::Socket;
use crate::link::{check_data_pointer, Arrival, Link};
use crate::proto::command::Sgl;
use crate::proto::tcp::pdu::{
    CapsuleCmd, DataHeader, Digests, Header, IcReq, IcResp, PduType, TermReq, TermStatus,
    ADMIN_IN_CAPSULE_SIZE,
};
use crate::{Completion, Ending, Pdu, Queue, Request, Status};

/// No more commands are read while this many bytes wait for the host to take them.
const MAX_BACKLOG: usize = 16 << 20;

pub(super) struct Connection {
    stream: Socket,
    inbox: Inbox,
    outbox: Outbox,
    protocol: Protocol,
    /// Whether to read the socket, which is done once after each wait.
    may_read: bool,
    /// Whether the inbox may hold a whole PDU.
    may_parse: bool,
}

struct Protocol {
    queue: Queue,
    phase: Phase,
    /// Commands with an open R2T, by identifier.
    transfers: HashMap<u16, Transfer>,
    last_tag: u16,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    New,
    Asked,
    Initialized,
}

struct Transfer {
    request: Request,
    tag: u16,
    /// Where the open R2T ends.
    end: usize,
    intact: bool,
}

impl Connection {
    pub(super) fn new(queue: Queue, stream: TcpStream) -> Self {
        Self {
            stream: Socket::new(queue.clone(), stream),
            inbox: Inbox::new(),
            outbox: Outbox::default(),
            protocol: Protocol {
                queue,
                phase: Phase::New,
                transfers: HashMap::new(),
                last_tag: 0,
            },
            may_read: false,
            may_parse: false,
        }
    }

    fn is_congested(&self) -> bool {
        self.outbox.len() > MAX_BACKLOG
    }

    /// Returns the next arrival among the bytes read so far.
    fn parse(&mut self) -> Result<Option<Arrival>, Ending> {
        let protocol = &mut self.protocol;
        let violation = loop {
            let digests = protocol.queue.digests();
            let frame = match self.inbox.next(digests, |kind| protocol.max_data(kind)) {
                Ok(Some(frame)) => frame,
                Ok(None) => return Ok(None),
                Err(violation) => break violation,
            };
            let arrival = match frame.pdu_type {
                PduType::IcReq => protocol.hello(&frame).map(Some),
                PduType::CapsuleCmd => Ok(Some(protocol.capsule(&frame))),
                PduType::H2cData => protocol.data(&frame),
                _ => {
                    let request: TermReq = frame.header_as();
                    return Err(Ending::HostTerminated {
                        status: TermStatus(request.fes.get()),
                        information: request.fei.get(),
                    });
                }
            };
            match arrival {
                Ok(None) => {}
                Ok(arrival) => return Ok(arrival),
                Err(violation) => break violation,
            }
        };
        Err(self.terminate(violation))
    }

    fn terminate(&mut self, violation: Violation) -> Ending {
        let pdu = Pdu::Terminate {
            status: violation.status,
            information: violation.information,
            data: self.inbox.latest_header().into(),
        };
        self.outbox.push(pdu, Digests::NONE, |_| {});
        // The connection ends whether or not the host gets to hear why.
        let _ = self.flush();
        Ending::ProtocolError(violation.cause)
    }
}

impl Protocol {
    /// Returns how much data a PDU may have, if its type is welcome now.
    fn max_data(&self, pdu_type: PduType) -> Result<usize, Violation> {
        let config = self.queue.config();
        match (pdu_type, self.phase, self.queue.id()) {
            (PduType::IcReq, Phase::New, _) => Ok(0),
            (PduType::H2cTermReq, ..) => Ok(TermReq::MAX_DATA),
            (PduType::CapsuleCmd, Phase::Initialized, Some(1..)) => Ok(config.in_capsule_data),
            (PduType::CapsuleCmd, Phase::Initialized, _) => Ok(ADMIN_IN_CAPSULE_SIZE as usize),
            (PduType::H2cData, Phase::Initialized, _) => Ok(config.tcp.max_h2c_data),
            _ => Err(Violation::new(
                TermStatus::SEQUENCE_ERROR,
                format!("unexpected {pdu_type:?}"),
            )),
        }
    }

    fn hello(&mut self, frame: &Frame<'_>) -> Result<Arrival, Violation> {
        let request: IcReq = frame.header_as();
        for (offset, name, value) in [
            (offset_of!(IcReq, pfv), "PFV", request.pfv.get()),
            (offset_of!(IcReq, hpda), "HPDA", request.hpda.into()),
        ] {
            if value != 0 {
                return Err(Violation {
                    status: TermStatus::UNSUPPORTED_PARAMETER,
                    ..Violation::field(offset, format!("{name} {value} is not supported"))
                });
            }
        }
        let config = &self.queue.config().tcp;
        let mut digests = Digests::from_bits(request.digests);
        digests.header &= config.header_digest;
        digests.data &= config.data_digest;
        self.queue.set_hello(frame.header, digests);
        self.phase = Phase::Asked;
        let answer = IcResp::new(digests, config.max_h2c_data as u32);
        Ok(Arrival::ConnectRequest(answer.as_bytes().into()))
    }

    fn capsule(&self, frame: &Frame<'_>) -> Arrival {
        let command = frame.header_as::<CapsuleCmd>().command;
        let request = Request::new(self.queue.clone(), command, frame.data.into());
        if !frame.intact {
            return Arrival::Invalid(request, Status::TRANSIENT_TRANSPORT_ERROR);
        }
        check_data_pointer(request, command.dptr.kind == Sgl::TRANSPORT)
    }

    fn data(&mut self, frame: &Frame<'_>) -> Result<Option<Arrival>, Violation> {
        let header: DataHeader = frame.header_as();
        let id = header.command_id.get();
        let wrong = |offset, cause: &str| {
            Violation::field(offset, format!("H2CData for command {id:#x} {cause}"))
        };
        let mut transfer = (self.transfers.remove(&id))
            .ok_or_else(|| wrong(offset_of!(DataHeader, command_id), "was not asked for"))?;
        let data = &mut transfer.request.data;
        let end = data.len() + frame.data.len();
        if header.transfer_tag.get() != transfer.tag {
            return Err(wrong(
                offset_of!(DataHeader, transfer_tag),
                "has a wrong tag",
            ));
        }
        if header.length.get() as usize != frame.data.len() || frame.data.is_empty() {
            return Err(wrong(offset_of!(DataHeader, length), "has a wrong length"));
        }
        if header.offset.get() as usize != data.len() || end > transfer.end {
            return Err(Violation {
                status: TermStatus::DATA_OUT_OF_RANGE,
                ..wrong(0, "is out of order or outside its R2T")
            });
        }
        if (header.header.flags & Header::LAST != 0) != (end == transfer.end) {
            return Err(wrong(offset_of!(Header, flags), "has a wrong LAST flag"));
        }
        data.extend_from_slice(frame.data);
        transfer.intact &= frame.intact;
        if end < transfer.end {
            self.transfers.insert(id, transfer);
            return Ok(None);
        }
        Ok(Some(match transfer.intact {
            true => Arrival::Data(transfer.request),
            false => Arrival::BadData(transfer.request, Status::TRANSIENT_TRANSPORT_ERROR),
        }))
    }

    fn r2t_len(&self, request: &Request) -> usize {
        request.missing().min(self.queue.config().tcp.max_r2t)
    }
}

impl Link for Connection {
    fn wait(&mut self, deadline: Option<Instant>) -> Result<(), Ending> {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, !self.is_congested());
        flags.set(
            PollFlags::OUT,
            self.outbox.len() > 0 || self.stream.has_output(),
        );
        self.may_read = true;
        if !(self.may_parse || self.stream.has_input()) || self.is_congested() {
            let bell = self.protocol.queue.bell();
            bell.wait([(self.stream.tcp().as_fd(), flags)], deadline)?;
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<Option<Arrival>, Ending> {
        while !self.is_congested() {
            if self.may_parse {
                if let Some(arrival) = self.parse()? {
                    return Ok(Some(arrival));
                }
            }
            self.may_parse = mem::take(&mut self.may_read);
            if !self.may_parse {
                break;
            }
            self.inbox.fill(&mut self.stream)?;
        }
        Ok(None)
    }

    fn accept(&mut self, answer: Vec<u8>) -> Result<(), Ending> {
        self.protocol.phase = Phase::Initialized;
        self.push(Pdu::Raw(answer))
    }

    fn reject(&mut self, _reason: &[u8]) {}

    fn solicit(&mut self, request: &Request) -> Pdu {
        self.protocol.last_tag = self.protocol.last_tag.wrapping_add(1);
        Pdu::R2t {
            command_id: request.id(),
            tag: self.protocol.last_tag,
            offset: request.data.len() as u32,
            length: self.protocol.r2t_len(request) as u32,
        }
    }

    fn expect(&mut self, mut request: Request) -> Result<(), Ending> {
        let protocol = &mut self.protocol;
        let id = request.id();
        let entries = protocol.queue.entries().unwrap_or(1) as usize;
        if protocol.transfers.len() >= entries || protocol.transfers.contains_key(&id) {
            let cause = format!("command {id:#x} is in use already, or overfills the queue");
            return Err(self.terminate(Violation::new(TermStatus::SEQUENCE_ERROR, cause)));
        }
        request.data.reserve_exact(request.missing());
        let transfer = Transfer {
            tag: protocol.last_tag,
            end: request.data.len() + protocol.r2t_len(&request),
            intact: true,
            request,
        };
        protocol.transfers.insert(id, transfer);
        Ok(())
    }

    fn frame(&self, request: &Request, data: Vec<u8>, completion: Completion, pdus: &mut Vec<Pdu>) {
        let queue = &self.protocol.queue;
        let config = &queue.config().tcp;
        let len = data.len();
        let implied = len > 0
            && config.c2h_success
            && queue.binding().is_some_and(|binding| !binding.flow_control)
            && completion.status.get() == 0
            && completion.result.get() == 0;
        let piece = |offset: usize, data: Vec<u8>| Pdu::Data {
            command_id: request.id(),
            offset: offset as u32,
            last: offset + data.len() == len,
            success: offset + data.len() == len && implied,
            data,
        };
        let step = config.max_c2h_data;
        if len > step {
            let chunks = data.chunks(step).enumerate();
            pdus.extend(chunks.map(|(index, chunk)| piece(index * step, chunk.into())));
        } else if len > 0 {
            pdus.push(piece(0, data));
        }
        if !implied {
            pdus.push(Pdu::Response(completion));
        }
    }

    fn push(&mut self, pdu: Pdu) -> Result<(), Ending> {
        self.outbox.push(pdu, self.protocol.queue.digests(), |_| {});
        Ok(())
    }

    fn flush(&mut self) -> Result<bool, Ending> {
        Ok(self.outbox.write_to(&mut self.stream)? && self.stream.drain()?)
    }

    fn close(self, ending: &Ending) {
        if matches!(
            ending,
            Ending::Reset | Ending::KeepAliveExpired | Ending::AdminQueueClosed
        ) {
            // Should this fail, the host sees an orderly close in place of a reset.
            let _ = set_socket_linger(self.stream.tcp(), Some(Duration::ZERO));
        }
    }
}
