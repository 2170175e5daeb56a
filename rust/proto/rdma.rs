// SPDX-License-Identifier: GPL-2.0

//! NVMe/RDMA: the private data that sets a connection up, what a target can get wrong, and when to
//! coalesce interrupts.

use core::{
    fmt,
    mem, //
};
use zerocopy::little_endian::U16;

/// The only format of private data.
const FORMAT: u16 = 0;

wire_struct! {
    /// The private data of a request to connect.
    #[derive(Copy, Debug, Default, PartialEq, Eq)]
    pub struct ConnectRequest[32] {
        format: U16,
        queue_id: U16,
        receive_entries: U16,
        last_send_entry: U16,
        controller_id: U16,
        reserved: [u8; 22],
    }
}

impl ConnectRequest {
    /// Asks for queue `queue_id` with `entries` entries. The admin queue has no controller yet.
    pub fn new(queue_id: u16, entries: u16, controller_id: Option<u16>) -> Self {
        Self {
            format: FORMAT.into(),
            queue_id: queue_id.into(),
            receive_entries: entries.into(),
            last_send_entry: entries.saturating_sub(1).into(),
            controller_id: controller_id.unwrap_or(0).into(),
            ..Self::default()
        }
    }
}

/// The one field of an acceptance or a rejection, unless it is absent or zero. Fabrics pad private
/// data with zeroes, so the two cannot be told apart.
fn field(data: &[u8]) -> Option<u16> {
    let [f0, f1, low, high] = *data.first_chunk()?;
    let value = u16::from_le_bytes([low, high]);
    (u16::from_le_bytes([f0, f1]) == FORMAT && value != 0).then_some(value)
}

/// The entries of a queue that asked for `asked` and was accepted with `data`.
///
/// One entry always stays empty, so two are the least, and suit a target that has room for one.
pub fn granted_entries(asked: u16, data: &[u8]) -> u16 {
    field(data).map_or(asked, |granted| granted.max(2).min(asked))
}

/// Why a connection was turned down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// The target gave this status.
    Status(u16),
    /// There is only the fabric's reason.
    Fabric(&'static str),
}

impl Rejection {
    const NO_RESOURCES: u16 = 6;

    /// Decodes the private data of a rejection, for which the fabric gave `reason`.
    pub fn new(reason: &'static str, data: &[u8]) -> Self {
        field(data).map_or(Self::Fabric(reason), Self::Status)
    }

    /// Whether the target has no room for another queue.
    pub fn is_shortage(self) -> bool {
        self == Self::Status(Self::NO_RESOURCES)
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::Fabric(reason) => return write!(f, "{reason}; is a target listening there?"),
            Self::Status(1) => "the private data has the wrong length",
            Self::Status(2) => "the private data has an unknown format",
            Self::Status(3) => "the queue ID is invalid",
            Self::Status(4) => "the host's send queue size is invalid",
            Self::Status(5) => "the host's receive queue size is invalid",
            Self::Status(Self::NO_RESOURCES) => "the target is out of resources",
            Self::Status(7) => "the inbound RDMA Read depth is invalid",
            Self::Status(8) => "the outbound RDMA Read depth is invalid",
            Self::Status(9) => "the controller ID is invalid",
            Self::Status(other) => return write!(f, "status {other:#x}"),
        })
    }
}

/// A reply that breaks the rules, and so ends the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    /// It has this many bytes, too few for a completion.
    Short(usize),
    /// No command with this identifier awaits one.
    UnknownCommand(u16),
    /// It invalidated a key that is not that of the command with this identifier.
    WrongKey(u16),
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Short(length) => write!(f, "a reply of only {length} bytes"),
            Self::UnknownCommand(id) => write!(f, "a reply to command {id:#x}, which awaits none"),
            Self::WrongKey(id) => write!(f, "the reply to command {id:#x} invalidates another key"),
        }
    }
}

/// Decides when a worker takes a queue's next replies, in place of an interrupt for each.
///
/// That pays only if replies come in bursts. Where they do not, it is tried just now and then.
#[derive(Clone, Copy, Debug, Default)]
pub struct Coalescing {
    received: u32,
    is_deferred: bool,
    /// How many more interrupts to take before the next try.
    pause: u8,
    /// What `pause` is after the next try, if that fails.
    backoff: u8,
}

impl Coalescing {
    /// The fewest replies that save as much as waking a worker costs.
    const BURST: u16 = 4;
    const LONGEST_PAUSE: u8 = 63;

    /// Reports that the completion queue has been emptied, with `received` replies in all and
    /// `outstanding` commands left. Tells whether to start the worker rather than arm the queue.
    pub fn defers(&mut self, received: u32, outstanding: u16) -> bool {
        let replies = received.wrapping_sub(mem::replace(&mut self.received, received));
        if mem::take(&mut self.is_deferred) {
            if replies < Self::BURST.into() {
                self.pause = self.backoff;
                self.backoff = Self::LONGEST_PAUSE.min(self.backoff * 2 + 1);
            } else {
                self.backoff = 0;
            }
        } else if replies != 0 && outstanding >= Self::BURST {
            self.is_deferred = self.pause == 0;
            self.pause = self.pause.saturating_sub(1);
        }
        self.is_deferred
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use zerocopy::IntoBytes;

    #[test]
    fn the_rest_of_a_burst_is_left_to_the_worker() {
        let mut coalescing = Coalescing::default();
        for start in [0, 32, 64] {
            // The completion of the send, the first reply, and the others.
            let runs = [(0, 32), (1, 31), (32, 0)];
            let deferred = runs.map(|(replies, left)| coalescing.defers(start + replies, left));
            assert_eq!(deferred, [false, true, false]);
        }
    }

    #[test]
    fn single_replies_seldom_wake_the_worker() {
        let wakes = |outstanding| {
            let mut coalescing = Coalescing::default();
            let defers = |received: &u32| coalescing.defers(*received, outstanding);
            (1..=1000).filter(defers).count()
        };
        assert_eq!((wakes(3), wakes(31)), (0, 21));
    }

    #[test]
    fn a_request_counts_receives_from_one_and_sends_from_zero() {
        let request = ConnectRequest::new(3, 128, Some(0x1234));
        let (fields, reserved) = request.as_bytes().split_at(10);
        assert_eq!(fields, [0, 0, 3, 0, 128, 0, 127, 0, 0x34, 0x12]);
        assert_eq!(reserved, [0; 22]);
    }

    #[test]
    fn a_grant_only_lowers_the_depth() {
        for (data, entries) in [
            (&[0, 0, 16, 0, 9][..], 16),
            (&[0, 0, 0, 1], 128),
            (&[0, 0, 1, 0], 2),
            (&[0, 0, 0, 0], 128),
            (&[1, 0, 16, 0], 128),
            (&[0, 0, 16], 128),
        ] {
            assert_eq!(granted_entries(128, data), entries, "{data:?}");
        }
    }

    #[test]
    fn rejections_are_put_into_words() {
        let words = |data| Rejection::new("refused", data).to_string();
        assert_eq!(words(&[0, 0, 3, 0]), "the queue ID is invalid");
        assert_eq!(words(&[0, 0, 0, 1]), "status 0x100");
        for silent in [&[][..], &[0, 0, 6], &[0; 148]] {
            assert_eq!(words(silent), "refused; is a target listening there?");
        }
        assert!(Rejection::new("", &[0, 0, 6, 0]).is_shortage());
        assert!(!Rejection::new("", &[0, 0, 5, 0]).is_shortage());
    }
}
