// SPDX-License-Identifier: GPL-2.0

//! A controller's asynchronous events.

use std::collections::{BTreeSet, VecDeque};

use crate::proto::opcode::log;
use crate::Request;

/// The most Asynchronous Event Requests that may wait.
pub(crate) const MAX_EVENT_REQUESTS: usize = 4;

/// The most NSIDs in the changed-namespace log.
const MAX_CHANGED: usize = 1024;

const TYPE_NOTICE: u8 = 2;

/// A change that hosts are told about.
#[derive(Clone, Copy)]
pub(crate) enum Notice {
    Namespace(u32),
    Firmware,
    Ana,
    Discovery,
}

impl Notice {
    /// Returns its bit in OAES and in the event configuration.
    pub(crate) fn bit(self) -> u32 {
        match self {
            Self::Namespace(_) => 1 << 8,
            Self::Firmware => 1 << 9,
            Self::Ana => 1 << 11,
            Self::Discovery => 1 << 31,
        }
    }

    /// Returns its event information and its log page.
    fn codes(self) -> (u8, u8) {
        match self {
            Self::Namespace(_) => (0x00, log::CHANGED_NAMESPACES),
            Self::Firmware => (0x01, log::FIRMWARE_SLOT),
            Self::Ana => (0x03, log::ANA),
            Self::Discovery => (0xf0, log::DISCOVERY),
        }
    }
}

#[derive(Default)]
pub(crate) struct Events {
    /// The Asynchronous Event Configuration feature.
    pub(crate) enabled: u32,
    pub(crate) requests: VecDeque<Request>,
    pub(crate) results: VecDeque<u32>,
    /// Logs that were announced and not yet read. They are not announced again.
    masked: BTreeSet<u8>,
    changed: BTreeSet<u32>,
}

impl Events {
    pub(crate) fn notify(&mut self, notice: Notice) {
        if let (Notice::Namespace(nsid), ..=MAX_CHANGED) = (notice, self.changed.len()) {
            self.changed.insert(nsid);
        }
        let (information, log) = notice.codes();
        if self.enabled & notice.bit() != 0 && self.masked.insert(log) {
            let result = u32::from_le_bytes([TYPE_NOTICE, information, log, 0]);
            self.results.push_back(result);
        }
    }

    pub(crate) fn unmask(&mut self, log: u8) {
        self.masked.remove(&log);
        if log == log::CHANGED_NAMESPACES {
            self.changed.clear();
        }
    }

    pub(crate) fn changed_namespaces(&self) -> Vec<u32> {
        if self.changed.len() > MAX_CHANGED {
            return vec![u32::MAX];
        }
        self.changed.iter().copied().collect()
    }

    /// Takes a waiting request together with the result that it is owed.
    pub(crate) fn next_due(&mut self) -> Option<(Request, u32)> {
        let result = *self.results.front()?;
        let request = self.requests.pop_front()?;
        self.results.pop_front();
        Some((request, result))
    }
}
