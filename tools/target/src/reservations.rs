// SPDX-License-Identifier: GPL-2.0

//! Who is registered with a namespace, and who holds it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, MutexGuard};

use crate::proto::reservation::{Action, EXTENDED_REPORT, IGNORE_KEY};
use crate::sync::Shared;
use crate::{Command, Status};

type HostId = [u8; 16];

const CONFLICT: Status = Status::RESERVATION_CONFLICT.with_dnr();
const INVALID_FIELD: Status = Status::INVALID_FIELD.with_dnr();

/// The reservations of a namespace. Clones share them. They end with the process.
#[derive(Clone, Default)]
pub struct Reservations(Arc<Shared<State>>);

#[derive(Default)]
pub(crate) struct State {
    generation: u32,
    keys: BTreeMap<HostId, u64>,
    /// Who acquired the reservation, and its type.
    held: Option<(HostId, u8)>,
}

impl Reservations {
    /// A command keeps this while it runs, so that none that was admitted outlasts a preemption.
    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }
}

impl fmt::Debug for Reservations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Reservations")
    }
}

/// Whether every registrant holds a reservation of this type.
fn is_held_by_all(kind: u8) -> bool {
    kind >= 5
}

impl State {
    fn is_holder(&self, host: &HostId) -> bool {
        self.held.is_some_and(|(holder, kind)| {
            self.keys.contains_key(host) && (holder == *host || is_held_by_all(kind))
        })
    }

    /// Checks that `host` may read, or else change, the namespace.
    pub(crate) fn admit(&self, host: &HostId, only_reads: bool) -> Result<(), Status> {
        let allowed = match self.held {
            None => true,
            // The odd types are exclusive only for writing.
            Some((_, kind)) if only_reads && kind % 2 == 1 => true,
            Some((_, 1 | 2)) => self.is_holder(host),
            Some(_) => self.keys.contains_key(host),
        };
        allowed.then_some(()).ok_or(CONFLICT)
    }

    /// Runs Reservation Register, Acquire or Release.
    pub(crate) fn change(
        &mut self,
        host: &HostId,
        command: &Command,
        data: &[u8],
    ) -> Result<(), Status> {
        let [number, kind, ..] = command.cdw10.to_bytes();
        let is_asked = |action: &Action| action.codes() == (command.opcode, number & 0b111);
        let action = Action::ALL
            .into_iter()
            .find(is_asked)
            .ok_or(INVALID_FIELD)?;
        let key_at = |offset: usize| {
            let bytes = data.get(offset..).and_then(<[u8]>::first_chunk);
            bytes
                .map(|bytes| u64::from_le_bytes(*bytes))
                .ok_or(Status::SGL_INVALID_LENGTH.with_dnr())
        };
        let (given, own) = (key_at(0)?, self.keys.get(host).copied());
        let is_known = match (command.cdw10.get() & IGNORE_KEY != 0, action) {
            (_, Action::Register) => own.is_none() || own == Some(key_at(8)?),
            (true, Action::Replace) => true,
            (true, Action::Unregister) => own.is_some(),
            (true, _) => return Err(INVALID_FIELD),
            (false, _) => own == Some(given),
        };
        if !is_known {
            return Err(CONFLICT);
        }
        let kind = Some(kind)
            .filter(|kind| (1..=6).contains(kind))
            .ok_or(INVALID_FIELD);
        match action {
            Action::Acquire => return self.acquire(host, kind?),
            Action::Release => return self.release(host, kind?),
            Action::Register | Action::Replace => drop(self.keys.insert(*host, key_at(8)?)),
            Action::Unregister => drop(self.keys.remove(host)),
            Action::Preempt | Action::PreemptAndAbort => self.preempt(host, key_at(8)?, kind?)?,
            Action::Clear => self.keys.clear(),
        }
        if !self.keys.keys().any(|host| self.is_holder(host)) {
            self.held = None;
        }
        self.generation = self.generation.wrapping_add(1);
        Ok(())
    }

    fn acquire(&mut self, host: &HostId, kind: u8) -> Result<(), Status> {
        let (_, held_kind) = *self.held.get_or_insert((*host, kind));
        (held_kind == kind && self.is_holder(host))
            .then_some(())
            .ok_or(CONFLICT)
    }

    fn release(&mut self, host: &HostId, kind: u8) -> Result<(), Status> {
        if self.is_holder(host) {
            self.held
                .take_if(|(_, held)| *held == kind)
                .ok_or(INVALID_FIELD)?;
        }
        Ok(())
    }

    fn preempt(&mut self, host: &HostId, victim: u64, kind: u8) -> Result<(), Status> {
        let (takes_over, everyone) = match self.held {
            Some((_, held)) if is_held_by_all(held) => (victim == 0, victim == 0),
            Some((holder, _)) => (self.keys.get(&holder) == Some(&victim), false),
            None => (false, false),
        };
        if !takes_over && !self.keys.values().any(|key| *key == victim) {
            return Err(CONFLICT);
        }
        let stays = |other: &HostId, key: &mut u64| other == host || !(everyone || *key == victim);
        self.keys.retain(stays);
        if takes_over {
            self.held = Some((*host, kind));
        }
        Ok(())
    }

    /// Runs Reservation Report.
    pub(crate) fn report(&self, command: &Command) -> Result<Vec<u8>, Status> {
        const ANY_CONTROLLER: [u8; 2] = [0xff; 2];

        if command.cdw11.get() & EXTENDED_REPORT == 0 {
            return Err(Status::HOST_ID_INCONSISTENT.with_dnr());
        }
        let mut data = self.generation.to_le_bytes().to_vec();
        data.push(self.held.map_or(0, |(_, kind)| kind));
        data.extend((self.keys.len() as u16).to_le_bytes());
        data.resize(64, 0);
        for (host, key) in &self.keys {
            let mut entry = [0; 64];
            entry[..2].copy_from_slice(&ANY_CONTROLLER);
            entry[2] = self.is_holder(host).into();
            entry[8..16].copy_from_slice(&key.to_le_bytes());
            entry[16..32].copy_from_slice(host);
            data.extend(entry);
        }
        Ok(data)
    }
}
