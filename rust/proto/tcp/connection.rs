// SPDX-License-Identifier: GPL-2.0

//! The host's side of one NVMe/TCP queue, after ICReq and ICResp.
//!
//! A [`Connection`] owns the jobs in flight and decides which bytes go where. Its user moves them:
//!
//! - [`submit`](Connection::submit) queues a command.
//! - [`write`](Connection::write) describes what to send, and [`sent`](Connection::sent) must then
//!   be told how much of it went, before any other call.
//! - [`receive`](Connection::receive) takes bytes, cut anywhere, and gives finished jobs back.
//!
//! After an error, only [`termination`](Connection::termination) and [`drain`](Connection::drain)
//! are of any use.

mod aging;
mod receive;
mod send;
mod send_lists;
mod sharing;
mod violation;

pub use self::{
    receive::Input,
    send::Output,
    send_lists::Priority,
    violation::Violation, //
};

use self::send_lists::{
    SendListId,
    SendLists, //
};
use super::pdu::{
    CapsuleCmd,
    Digests,
    Header,
    PduError,
    PduType, //
};
use crate::{
    command::{
        Command,
        Direction,
        Outcome,
        Reply,
        Sgl, //
    },
    slots::{
        self,
        Slots, //
    },
    time::Instant,
};
use core::{
    cell::Cell,
    ops::DerefMut, //
};

/// Room for one command with a job of type `T`.
pub type Slot<T> = slots::Slot<Exchange<T>>;

/// What was agreed for a connection.
#[derive(Clone, Copy)]
pub struct Settings {
    /// The digests in use.
    pub digests: Digests,
    /// The most data to send with a command. Fabrics commands always carry theirs.
    pub in_capsule_size: u32,
    /// The most data to send in one H2CData PDU, above 0. Commands can go between two.
    pub max_data_pdu: u32,
    /// Continues a CRC32C register over some bytes, with no inversion at either end.
    pub crc32c: fn(u32, &[u8]) -> u32,
}

impl Settings {
    fn digest(&self, bytes: &[u8]) -> [u8; 4] {
        (!(self.crc32c)(!0, bytes)).to_le_bytes()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// The capsule is in a send list.
    Queued,
    /// The host has nothing to send until an R2T comes.
    Waiting,
    /// The data that an R2T asked for is in a send list.
    Solicited,
}

/// One command in flight.
pub struct Exchange<T> {
    /// `None` once a read has been abandoned.
    job: Option<T>,
    capsule: CapsuleCmd,
    direction: Direction,
    priority: Priority,
    /// It was there at the last round of [`Connection::age`].
    aged: bool,
    stage: Stage,
    length: u32,
    /// How much data has been received, or sent in whole PDUs.
    moved: u32,
    /// Where the data that may be sent now ends: that of the capsule, or of the open R2T.
    window_end: u32,
    transfer_tag: u16,
    /// The next command in the same send list.
    next: Option<u16>,
    /// Received data had a wrong digest.
    corrupt: bool,
    /// The digest of the next PDU's data, kept in case that takes several sends.
    digest: Cell<Option<u32>>,
    /// How many bytes the connection had sent when this command's last PDU ended.
    sent_through: u64,
    /// A reply that came while the network could still transmit the job's data.
    early_reply: Option<Reply>,
}

/// A PDU that must go before any other: it has been sent in part, or has waited long enough.
#[derive(Clone, Copy)]
struct Partial {
    id: u16,
    sent: u32,
}

impl Partial {
    /// Whether some of it has gone, and it is of the command `id`.
    #[inline]
    fn has_begun(self, id: u16) -> bool {
        self.id == id && self.sent != 0
    }
}

/// One queue, with its commands in storage `S`.
pub struct Connection<S> {
    settings: Settings,
    slots: Slots<S>,
    /// What [`Connection::cut_data_pdus`] cannot raise the size in `settings` beyond.
    largest_data_pdu: u32,
    send_lists: SendLists,
    partial: Option<Partial>,
    total_sent: u64,
    /// What `total_sent` was when the last data PDU ended.
    solicited_through: u64,
    /// What `total_sent` must reach for the link to count as no longer shared.
    shared_until: u64,
    backlog: u32,
    next_aging: Instant,
    early_replies: u16,
    abandoned: u16,
    expecting: receive::Expecting,
    oddity: Option<PduError>,
}

impl<T, S: DerefMut<Target = [Slot<T>]>> Connection<S> {
    /// A connection that takes as many commands at once as `storage` has slots.
    pub fn new(settings: Settings, storage: S) -> Self {
        Self {
            settings,
            slots: Slots::new(storage),
            largest_data_pdu: settings.max_data_pdu,
            send_lists: SendLists::default(),
            partial: None,
            total_sent: 0,
            solicited_through: 0,
            shared_until: 0,
            backlog: 0,
            next_aging: Instant::default(),
            early_replies: 0,
            abandoned: 0,
            expecting: Default::default(),
            oddity: None,
        }
    }

    /// Lowers the size of data PDUs to the MAXH2CDATA of the ICResp, before any command.
    pub fn limit_data_pdus(&mut self, size: u32) {
        self.largest_data_pdu = self.largest_data_pdu.min(size);
        self.settings.max_data_pdu = self.largest_data_pdu;
    }

    /// How many more commands fit.
    #[inline]
    pub fn room(&self) -> u16 {
        self.slots.free()
    }

    /// How many jobs are in flight.
    #[inline]
    pub fn jobs(&self) -> u16 {
        self.slots.used() - self.abandoned
    }

    /// Whether the target has answered every command, abandoned ones included.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.slots.used() == 0
    }

    /// How many abandoned reads the target has yet to answer.
    #[inline]
    pub fn abandoned(&self) -> u16 {
        self.abandoned
    }

    /// Queues `command`, whose data is the first `length` bytes of `job`, or gives `job` back if
    /// there is no room. The identifier and the data pointer are filled in.
    #[inline]
    pub fn submit(&mut self, command: Command, length: u32, job: T) -> Result<(), T> {
        self.submit_with(Priority::Normal, command, length, job)
    }

    /// As [`submit`](Self::submit). Commands of one priority are sent in order.
    #[inline(always)]
    pub fn submit_with(
        &mut self,
        priority: Priority,
        mut command: Command,
        length: u32,
        job: T,
    ) -> Result<(), T> {
        let direction = command.direction_of(length);
        let in_capsule = direction == Direction::ToTarget
            && (length <= self.settings.in_capsule_size || command.fabrics_type().is_some());
        command.dptr = if in_capsule {
            Sgl::in_capsule(length)
        } else {
            Sgl::transport(length)
        };
        let window_end = if in_capsule { length } else { 0 };
        let id = self.slots.insert(job, |job, id| Exchange {
            job: Some(job),
            capsule: CapsuleCmd {
                header: Header::new(PduType::CapsuleCmd, self.settings.digests, window_end),
                command: Command {
                    command_id: id.into(),
                    ..command
                },
            },
            direction,
            priority,
            aged: false,
            stage: Stage::Queued,
            length,
            moved: 0,
            window_end,
            transfer_tag: 0,
            next: None,
            corrupt: false,
            digest: Cell::new(None),
            sent_through: 0,
            early_reply: None,
        })?;
        self.send_lists
            .push(SendListId::new(priority, false), id, &mut self.slots);
        if self.backlog != 0 {
            self.delay(priority, direction, in_capsule);
        }
        Ok(())
    }

    /// Whether `test` holds for any job.
    pub fn has_job(&self, mut test: impl FnMut(&T) -> bool) -> bool {
        let mut exchanges = self.slots.iter();
        exchanges.any(|exchange| exchange.job.as_ref().is_some_and(&mut test))
    }

    /// Gives the command identifier of the job that `wanted` picks, and [reserves](Slots::reserve)
    /// it for an Abort.
    pub fn reserve_id(&mut self, mut wanted: impl FnMut(&T) -> bool) -> Option<u16> {
        let is_wanted = |(_, e): &(u16, &Exchange<T>)| e.job.as_ref().is_some_and(&mut wanted);
        let (id, _) = self.slots.identified().find(is_wanted)?;
        self.slots.reserve(id);
        Some(id)
    }

    /// Gives up the reads that `wanted` picks. Data that still comes for them is thrown away.
    pub fn abandon_reads(&mut self, mut wanted: impl FnMut(&T) -> bool, mut taken: impl FnMut(T)) {
        let reads = self
            .slots
            .iter_mut()
            .filter(|e| e.direction == Direction::ToHost);
        for job in reads.filter_map(|read| read.job.take_if(|job| wanted(job))) {
            self.abandoned += 1;
            taken(job);
        }
    }

    /// Gives every job back, once nothing more will be sent or received.
    pub fn drain(&mut self, mut ended: impl FnMut(T, Outcome)) {
        let partial = self.partial.take();
        self.send_lists = SendLists::default();
        (self.early_replies, self.abandoned) = (0, 0);
        let end = |exchange: Exchange<T>| {
            let begun =
                partial.is_some_and(|pdu| pdu.has_begun(exchange.capsule.command.command_id.get()));
            let outcome = match exchange.stage {
                Stage::Queued if !begun => Outcome::NotSent,
                _ => Outcome::Unknown,
            };
            if let Some(job) = exchange.job {
                ended(job, outcome);
            }
        };
        self.slots.take_all(|_| true, end);
    }
}
