// SPDX-License-Identifier: GPL-2.0

//! One reliable connection.
//!
//! Operations wait in a list until the staging ring and the send queue have room. The ring is freed
//! in the order that it was taken. Reads complete in order among themselves, but on siw a later
//! send may overtake one, so a completion says nothing about other work requests.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::{io, mem};

use crate::cm::{CmEvent, Endpoint, Offer};
use crate::queue_pair::{CompletionChannel, Done, QueuePair, Verb, Work, SEND_DEPTH, STAGING_SIZE};
use crate::{bindings as c, check_errno};

/// The longest work request. Longer reads and writes are split.
const MAX_PIECE: usize = STAGING_SIZE / 4;

/// The RNR retry count that means no limit.
const RETRY_FOR_EVER: u8 = 7;

/// A place in the peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// The address.
    pub address: u64,
    /// The key of the region that it lies in.
    pub key: u32,
}

impl Remote {
    /// Returns the place `offset` bytes further on.
    #[must_use]
    pub fn at(self, offset: u64) -> Self {
        let address = self.address.wrapping_add(offset);
        Self { address, ..self }
    }
}

/// Something that has happened on a connection.
#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// The peer sent a message.
    Received(Vec<u8>),
    /// A [`Connection::read`] has finished.
    Read {
        /// The caller's name for it.
        token: u64,
        /// The peer's bytes.
        data: Vec<u8>,
    },
    /// The peer has disconnected, or has withdrawn its request.
    Disconnected,
    /// The connection has failed, in the way described.
    Failed(String),
}

struct Operation {
    verb: Verb,
    /// Empty for a read.
    data: Vec<u8>,
    len: usize,
    /// How many bytes have been posted.
    posted: usize,
    token: u64,
}

struct Posted {
    id: u64,
    staged: Range<usize>,
    is_read: bool,
    is_done: bool,
    /// The token of the read that this finishes.
    finishes: Option<u64>,
}

/// A connection request, and after [`Connection::accept`] the connection. Dropping it disconnects.
pub struct Connection {
    // Dropped in this order: each needs those after it.
    pair: Option<QueuePair>,
    channel: CompletionChannel,
    endpoint: Endpoint,
    offer: Offer,
    waiting: VecDeque<Operation>,
    posted: VecDeque<Posted>,
    last_id: u64,
    /// The finished pieces of the oldest read.
    reading: Vec<u8>,
}

impl Connection {
    /// Wraps the endpoint that a connection request has brought.
    pub(crate) fn new(endpoint: Endpoint, offer: Offer) -> io::Result<Self> {
        Ok(Self {
            pair: None,
            // SAFETY: A request's endpoint has a device, and `Self` drops the channel first.
            channel: unsafe { CompletionChannel::new(&endpoint) }?,
            endpoint,
            offer,
            waiting: VecDeque::new(),
            posted: VecDeque::new(),
            last_id: 0,
            reading: Vec::new(),
        })
    }

    /// Returns this side's address.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.endpoint.local_addr()
    }

    /// Returns the peer's address.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.endpoint.peer_addr()
    }

    /// Returns the request's private data, which the fabric may have padded.
    pub fn private_data(&self) -> &[u8] {
        &self.offer.private_data
    }

    /// Returns how many RDMA Reads at once the peer will answer.
    pub fn read_depth(&self) -> u8 {
        self.offer.read_depth
    }

    /// Accepts the request, with room for `receives` messages of up to `message_size` bytes.
    pub fn accept(
        &mut self,
        receives: u16,
        message_size: u32,
        private_data: &[u8],
    ) -> io::Result<()> {
        if self.pair.is_some() {
            return Err(io::Error::other("the request was accepted already"));
        }
        let private_data_len = private_len(private_data)?;
        let (endpoint, channel) = (&self.endpoint, &self.channel);
        // SAFETY: The endpoint has a device and no queue pair, and the channel was made from it.
        // `Self` drops the pair before them.
        let pair = unsafe { QueuePair::new(endpoint, channel, receives, message_size) }?;
        let mut parameters = c::rdma_conn_param {
            private_data: private_data.as_ptr().cast(),
            private_data_len,
            initiator_depth: pair.read_depth.min(self.offer.read_depth),
            flow_control: 1,
            rnr_retry_count: RETRY_FOR_EVER,
            ..Default::default()
        };
        // SAFETY: The identifier is valid, and the private data is as long as stated.
        check_errno(unsafe { c::rdma_accept(self.endpoint.as_ptr(), &mut parameters) })?;
        self.pair = Some(pair);
        Ok(())
    }

    /// Rejects the request.
    pub fn reject(&mut self, private_data: &[u8]) -> io::Result<()> {
        let (data, len) = (private_data.as_ptr().cast(), private_len(private_data)?);
        // SAFETY: The identifier is valid, and the private data is as long as stated.
        check_errno(unsafe { c::rdma_reject(self.endpoint.as_ptr(), data, len) })
    }

    /// Queues a message of at most 256 KiB, which may invalidate one of the peer's keys.
    pub fn send(&mut self, message: Vec<u8>, invalidate: Option<u32>) -> io::Result<()> {
        if message.len() > MAX_PIECE {
            return Err(io::Error::other("the message is longer than 256 KiB"));
        }
        self.queue(Verb::Send { invalidate }, message.len(), message, 0);
        Ok(())
    }

    /// Queues a write to the peer's memory.
    pub fn write(&mut self, remote: Remote, data: Vec<u8>) {
        self.queue(Verb::Write(remote), data.len(), data, 0);
    }

    /// Queues a read of the peer's memory, which ends in an [`Event::Read`] with `token`.
    pub fn read(&mut self, remote: Remote, len: usize, token: u64) {
        self.queue(Verb::Read(remote), len, Vec::new(), token);
    }

    /// Returns how many operations have not been handed to the adapter in full.
    pub fn backlog(&self) -> usize {
        self.waiting.len()
    }

    /// Makes room for new messages, then posts what fits of the queued operations in one chain.
    /// Returns whether all of them have completed.
    pub fn flush(&mut self) -> io::Result<bool> {
        let Some(pair) = &mut self.pair else {
            return Ok(self.waiting.is_empty());
        };
        pair.post_receives()?;
        let mut works = Vec::new();
        while let Some(operation) = self.waiting.front_mut() {
            let done = operation.posted;
            let len = MAX_PIECE.min(operation.len - done);
            let Some(staged) = find_room(&self.posted, len) else {
                break;
            };
            let verb = match operation.verb {
                Verb::Write(remote) => Verb::Write(remote.at(done as u64)),
                Verb::Read(remote) => Verb::Read(remote.at(done as u64)),
                send => send,
            };
            let is_read = matches!(verb, Verb::Read(_));
            if !is_read {
                (pair.staging).store(staged.start, &operation.data[done..done + len]);
            }
            operation.posted += len;
            let is_last = operation.posted == operation.len;
            let finishes = (is_read && is_last).then_some(operation.token);
            self.last_id += 1;
            works.push(Work {
                id: self.last_id,
                verb,
                staged: staged.clone(),
            });
            self.posted.push_back(Posted {
                id: self.last_id,
                staged,
                is_read,
                is_done: false,
                finishes,
            });
            if is_last {
                self.waiting.pop_front();
            }
        }
        pair.post(&works)?;
        Ok(self.posted.is_empty())
    }

    /// Becomes readable when [`Connection::take_completions`] is due.
    pub fn completion_fd(&self) -> BorrowedFd<'_> {
        self.channel.fd()
    }

    /// Becomes readable when [`Connection::take_state_changes`] is due.
    pub fn state_fd(&self) -> BorrowedFd<'_> {
        self.endpoint.fd()
    }

    /// Appends the messages, finished reads and failures so far to `events`.
    pub fn take_completions(&mut self, events: &mut VecDeque<Event>) -> io::Result<()> {
        let Some(pair) = &mut self.pair else {
            return Ok(());
        };
        // Arming comes first, so that no completion can fall between the two.
        pair.rearm()?;
        for done in pair.poll()? {
            match done {
                Done::Received(message) => events.push_back(Event::Received(message)),
                Done::Flushed => events.push_back(Event::Disconnected),
                Done::Failed(cause) => events.push_back(Event::Failed(cause)),
                Done::Work(id) => {
                    let Ok(index) = self.posted.binary_search_by_key(&id, |work| work.id) else {
                        continue;
                    };
                    let work = &mut self.posted[index];
                    work.is_done = true;
                    if work.is_read {
                        pair.staging.load(work.staged.clone(), &mut self.reading);
                    }
                    if let Some(token) = work.finishes {
                        let data = mem::take(&mut self.reading);
                        events.push_back(Event::Read { token, data });
                    }
                }
            }
        }
        while self.posted.front().is_some_and(|work| work.is_done) {
            self.posted.pop_front();
        }
        Ok(())
    }

    /// Appends the end of the connection to `events`, if it has come.
    pub fn take_state_changes(&mut self, events: &mut VecDeque<Event>) -> io::Result<()> {
        while let Some(CmEvent::Other(kind)) = self.endpoint.next_event()? {
            events.push_back(match kind {
                c::RDMA_CM_EVENT_ESTABLISHED => continue,
                c::RDMA_CM_EVENT_DISCONNECTED | c::RDMA_CM_EVENT_REJECTED => Event::Disconnected,
                c::RDMA_CM_EVENT_DEVICE_REMOVAL => Event::Failed("the device was removed".into()),
                c::RDMA_CM_EVENT_UNREACHABLE => Event::Failed("the peer is unreachable".into()),
                kind => Event::Failed(format!("connection manager event {kind}")),
            });
        }
        Ok(())
    }

    fn queue(&mut self, verb: Verb, len: usize, data: Vec<u8>, token: u64) {
        self.waiting.push_back(Operation {
            verb,
            data,
            len,
            posted: 0,
            token,
        });
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.pair.is_some() {
            // SAFETY: The identifier is valid. If the peer has gone first, the call just fails.
            unsafe { c::rdma_disconnect(self.endpoint.as_ptr()) };
        }
    }
}

fn private_len(private_data: &[u8]) -> io::Result<u8> {
    u8::try_from(private_data.len()).map_err(|_| io::Error::other("too much private data"))
}

/// Returns the next `len` bytes of the staging ring, if they and a send queue entry are free.
fn find_room(posted: &VecDeque<Posted>, len: usize) -> Option<Range<usize>> {
    let (Some(oldest), Some(newest)) = (posted.front(), posted.back()) else {
        return Some(0..len);
    };
    let (tail, head) = (oldest.staged.start, newest.staged.end);
    // The head never catches up with the tail, so equal ends always mean an empty ring.
    let start = match head < tail {
        true => (head + len < tail).then_some(head),
        false if head + len <= STAGING_SIZE => Some(head),
        false => (len < tail).then_some(0),
    };
    let start = start.filter(|_| posted.len() < SEND_DEPTH)?;
    Some(start..start + len)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn staged_ranges_never_overlap() {
        let mut posted = VecDeque::<Posted>::new();
        let mut seed = 1u32;
        for id in 0..20_000 {
            seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let len = [0, 16, 4096, MAX_PIECE / 2, MAX_PIECE][(seed >> 16) as usize % 5];
            let staged = loop {
                match find_room(&posted, len) {
                    Some(staged) => break staged,
                    None => posted.pop_front().expect("an empty ring has room"),
                };
            };
            assert!(staged.len() == len && staged.end <= STAGING_SIZE);
            for Posted { staged: other, .. } in &posted {
                assert!(staged.start.max(other.start) >= staged.end.min(other.end));
            }
            posted.push_back(Posted {
                id,
                staged,
                is_read: false,
                is_done: false,
                finishes: None,
            });
        }
    }
}
