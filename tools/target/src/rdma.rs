// SPDX-License-Identifier: GPL-2.0

//! The NVMe/RDMA transport.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nvmeof_verbs::{self as verbs, Event, Remote};
use rustix::event::PollFlags;
use rustix::io::Errno;
use zerocopy::{FromBytes, IntoBytes};

use crate::config::{RDMA_ADMIN_ENTRIES, RDMA_IO_ENTRIES};
use crate::link::{check_data_pointer, Arrival, Link};
use crate::port::Listener;
use crate::proto::command::Sgl;
use crate::proto::tcp::pdu::Digests;
use crate::{Command, Completion, Ending, Pdu, Port, Queue, Request};

/// The size of the private data of a request, and of an acceptance.
const PRIVATE_DATA: usize = 32;

/// A kernel that is short of memory drops a completion event and sends no other, so the completion
/// queue is also polled this often.
const LOST_SIGNAL_DELAY: Duration = Duration::from_millis(500);

/// The status in the private data of a rejection.
#[derive(Clone, Copy, Debug)]
enum Rejection {
    InvalidLength = 1,
    InvalidFormat = 2,
    InvalidSendQueueSize = 4,
    InvalidReceiveQueueSize = 5,
    NoResources = 6,
    InvalidReadDepth = 7,
}

pub(crate) fn listen(address: SocketAddr) -> io::Result<verbs::Listener> {
    verbs::Listener::bind(address).map_err(|error| match Errno::from_io_error(&error) {
        Some(Errno::NODEV | Errno::NOENT) => {
            io::Error::other("no RDMA device has this address, or rdma_ucm is not loaded")
        }
        _ => error,
    })
}

impl Listener for verbs::Listener {
    fn address(&self) -> io::Result<SocketAddr> {
        self.local_addr()
    }

    fn fd(&self) -> BorrowedFd<'_> {
        self.as_fd()
    }

    fn accept(&mut self, port: &Port) -> io::Result<()> {
        let Some(verbs) = self.next_request()? else {
            return Ok(());
        };
        port.serve(verbs.local_addr()?, verbs.peer_addr()?, |queue| {
            Connection {
                queue,
                verbs,
                asked: None,
                events: VecDeque::new(),
                polled: Instant::now(),
                buffers: HashMap::new(),
                transfers: HashMap::new(),
            }
        })
    }
}

struct Connection {
    queue: Queue,
    verbs: verbs::Connection,
    /// The host's request, once it has been read.
    asked: Option<Asked>,
    events: VecDeque<Event>,
    /// When the completions were last taken.
    polled: Instant,
    /// The host's memory for each command identifier. An entry outlives its command, so that a
    /// hook can send data late.
    buffers: HashMap<u16, Buffer>,
    /// Commands whose data is being read, by identifier.
    transfers: HashMap<u16, Request>,
}

#[derive(Clone, Copy)]
struct Asked {
    queue_id: u16,
    entries: u16,
}

struct Buffer {
    remote: Remote,
    /// Whether the next response invalidates its key.
    invalidate: bool,
}

impl Connection {
    fn hello(&mut self) -> Result<Arrival, Ending> {
        self.queue
            .set_hello(self.verbs.private_data(), Digests::NONE);
        let asked = self.check_request().map_err(|reason| {
            self.refuse(reason);
            Ending::ProtocolError(format!("the request was rejected: {reason:?}"))
        })?;
        self.asked = Some(asked);
        let granted = match asked.queue_id {
            0 => asked.entries,
            _ => asked.entries.min(self.queue.config().rdma.granted_depth),
        };
        let mut answer = vec![0; PRIVATE_DATA];
        answer[2..4].copy_from_slice(&granted.to_le_bytes());
        Ok(Arrival::ConnectRequest(answer))
    }

    fn check_request(&self) -> Result<Asked, Rejection> {
        let data = self.verbs.private_data();
        let data = data.get(..PRIVATE_DATA).ok_or(Rejection::InvalidLength)?;
        let [format, queue_id, hrqsize, hsqsize] =
            [0, 2, 4, 6].map(|at| u16::from_le_bytes([data[at], data[at + 1]]));
        let limit = match queue_id {
            0 => RDMA_ADMIN_ENTRIES,
            _ => RDMA_IO_ENTRIES,
        };
        if format != 0 {
            Err(Rejection::InvalidFormat)
        } else if !(1..limit).contains(&hsqsize) {
            Err(Rejection::InvalidSendQueueSize)
        } else if hrqsize == 0 {
            Err(Rejection::InvalidReceiveQueueSize)
        } else if self.verbs.read_depth() == 0 {
            Err(Rejection::InvalidReadDepth)
        } else {
            let entries = hsqsize + 1;
            Ok(Asked { queue_id, entries })
        }
    }

    fn refuse(&mut self, reason: Rejection) {
        self.reject(&[0, 0, reason as u8, 0]);
    }

    fn entries(&self) -> usize {
        self.asked.map_or(0, |asked| asked.entries.into())
    }

    fn capsule(&mut self, message: &[u8]) -> Result<Arrival, Ending> {
        let (command, data) = Command::read_from_prefix(message)
            .map_err(|_| Ending::ProtocolError(format!("a capsule of {} bytes", message.len())))?;
        // An answer is two operations; the rest is room for what hooks add.
        if self.verbs.backlog() > 4 * self.entries() {
            return Err(Ending::ProtocolError("the host overfills its queue".into()));
        }
        let (id, sgl) = (command.command_id.get(), command.dptr);
        let keyed = matches!(sgl.kind, Sgl::KEYED | Sgl::KEYED_INVALIDATE);
        self.buffers.remove(&id);
        if keyed && sgl.length() > 0 {
            let [_, _, _, key @ ..] = sgl.length_and_key;
            let remote = Remote {
                address: sgl.address.get(),
                key: u32::from_le_bytes(key),
            };
            let invalidate =
                sgl.kind == Sgl::KEYED_INVALIDATE && self.queue.config().rdma.remote_invalidate;
            self.buffers.insert(id, Buffer { remote, invalidate });
        }
        let request = Request::new(self.queue.clone(), command, data.into());
        Ok(check_data_pointer(request, keyed))
    }

    fn remote(&self, id: u16, offset: u32) -> Result<Remote, Ending> {
        let buffer = (self.buffers.get(&id))
            .ok_or_else(|| Ending::Failed(format!("command {id:#x} has no keyed buffer")))?;
        Ok(buffer.remote.at(offset.into()))
    }
}

impl Link for Connection {
    fn wait(&mut self, deadline: Option<Instant>) -> Result<(), Ending> {
        if self.asked.is_none() || !self.events.is_empty() {
            return Ok(());
        }
        let fds = [self.verbs.completion_fd(), self.verbs.state_fd()];
        let bell = self.queue.bell();
        let limit = self.polled + LOST_SIGNAL_DELAY;
        let deadline = deadline.map_or(limit, |deadline| deadline.min(limit));
        let [completed, changed] = bell.wait(fds.map(|fd| (fd, PollFlags::IN)), Some(deadline))?;
        let now = Instant::now();
        if completed || now >= limit {
            self.polled = now;
            self.verbs.take_completions(&mut self.events)?;
        }
        if changed {
            self.verbs.take_state_changes(&mut self.events)?;
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<Option<Arrival>, Ending> {
        if self.asked.is_none() {
            return self.hello().map(Some);
        }
        while let Some(event) = self.events.pop_front() {
            match event {
                Event::Received(message) => return self.capsule(&message).map(Some),
                Event::Read { token, mut data } => {
                    // A hook may have read for no command, or more than the command has.
                    if let Some(mut request) = self.transfers.remove(&(token as u16)) {
                        data.truncate(request.missing());
                        match request.data.is_empty() {
                            true => request.data = data,
                            false => request.data.extend(data),
                        }
                        return Ok(Some(Arrival::Data(request)));
                    }
                }
                Event::Disconnected => return Err(Ending::HostClosed),
                Event::Failed(cause) => return Err(Ending::Failed(cause)),
            }
        }
        Ok(None)
    }

    fn accept(&mut self, answer: Vec<u8>) -> Result<(), Ending> {
        let inline = match self.asked {
            Some(Asked { queue_id: 1.., .. }) => self.queue.config().in_capsule_data,
            _ => 0,
        };
        let (receives, size) = (self.entries() as u16, (Command::SIZE + inline) as u32);
        self.verbs.accept(receives, size, &answer).map_err(|error| {
            self.refuse(Rejection::NoResources);
            Ending::Failed(format!("cannot accept: {error}"))
        })
    }

    fn reject(&mut self, reason: &[u8]) {
        // Should this fail, closing the connection rejects it without the reason.
        let _ = self.verbs.reject(reason);
    }

    fn solicit(&mut self, request: &Request) -> Pdu {
        Pdu::R2t {
            command_id: request.id(),
            tag: 0,
            offset: request.data.len() as u32,
            length: request.missing() as u32,
        }
    }

    fn expect(&mut self, request: Request) -> Result<(), Ending> {
        let id = request.id();
        if self.transfers.len() >= self.entries() || self.transfers.insert(id, request).is_some() {
            return Err(Ending::ProtocolError(format!(
                "command {id:#x} is in use already, or overfills the queue"
            )));
        }
        Ok(())
    }

    fn frame(&self, request: &Request, data: Vec<u8>, completion: Completion, pdus: &mut Vec<Pdu>) {
        if !data.is_empty() {
            pdus.push(Pdu::Data {
                command_id: request.id(),
                offset: 0,
                data,
                last: true,
                success: false,
            });
        }
        pdus.push(Pdu::Response(completion));
    }

    fn push(&mut self, pdu: Pdu) -> Result<(), Ending> {
        match pdu {
            Pdu::Data {
                command_id,
                offset,
                data,
                ..
            } => self.verbs.write(self.remote(command_id, offset)?, data),
            Pdu::R2t {
                command_id,
                offset,
                length,
                ..
            } => {
                let remote = self.remote(command_id, offset)?;
                self.verbs.read(remote, length as usize, command_id.into());
            }
            Pdu::Response(completion) => {
                let buffer = self.buffers.get_mut(&completion.command_id.get());
                let key = buffer.filter(|buffer| buffer.invalidate).map(|buffer| {
                    buffer.invalidate = false;
                    buffer.remote.key
                });
                self.verbs.send(completion.as_bytes().into(), key)?;
            }
            Pdu::InvalidatingResponse { completion, key } => {
                self.verbs.send(completion.as_bytes().into(), Some(key))?;
            }
            Pdu::Raw(message) => self.verbs.send(message, None)?,
            Pdu::Terminate { .. } | Pdu::Pause(_) | Pdu::Close => {}
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<bool, Ending> {
        Ok(self.verbs.flush()?)
    }

    /// There is only one way to disconnect, and dropping the connection does it.
    fn close(self, _ending: &Ending) {}
}
