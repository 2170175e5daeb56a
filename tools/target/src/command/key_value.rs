// SPDX-License-Identifier: GPL-2.0

//! The Key Value command set, without List.

use std::collections::BTreeMap;
use std::fmt;

use super::{expect_len, Outcome, INVALID_OPCODE};
use crate::proto::opcode::{key_value, nvm};
use crate::sync::Shared;
use crate::{Command, Namespace, Reply, Request, Status};

const MAX_KEY: usize = 16;
const MAX_VALUE: u32 = 1 << 20;

/// In dword 11 of Store.
const MUST_EXIST: u32 = 1 << 8;
const MUST_NOT_EXIST: u32 = 1 << 9;

const INVALID_VALUE_SIZE: Status = generic_status(0x85);
const INVALID_KEY_SIZE: Status = generic_status(0x86);
const NO_SUCH_KEY: Status = generic_status(0x87);
const KEY_EXISTS: Status = generic_status(0x89);

/// Each opcode, and whether it changes the namespace.
pub(super) const COMMANDS: [(u8, bool); 5] = [
    (nvm::FLUSH, false),
    (key_value::STORE, true),
    (key_value::RETRIEVE, false),
    (key_value::DELETE, true),
    (key_value::EXIST, false),
];

const fn generic_status(code: u16) -> Status {
    Status::from_wire(code << 1).with_dnr()
}

/// The contents of a Key Value namespace, in memory. Clones share them.
#[derive(Clone, Default)]
pub struct KeyValueStore(std::sync::Arc<Shared<Pairs>>);

#[derive(Default)]
struct Pairs {
    values: BTreeMap<Vec<u8>, Vec<u8>>,
    /// The bytes of all keys and values.
    used: u64,
}

impl KeyValueStore {
    /// Returns the value of `key`.
    pub fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.0.lock().values.get(key).cloned()
    }
}

impl fmt::Debug for KeyValueStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} pairs", self.0.lock().values.len())
    }
}

fn key_of(command: &Command) -> Result<Vec<u8>, Status> {
    let dwords = [command.cdw2, command.cdw3, command.cdw14, command.cdw15];
    let bytes = dwords.into_iter().flat_map(|dword| dword.to_bytes());
    match usize::from(command.cdw11.to_bytes()[0]) {
        len @ 1..=MAX_KEY => Ok(bytes.take(len).collect()),
        _ => Err(INVALID_KEY_SIZE),
    }
}

pub(super) fn run(request: &Request, namespace: &Namespace, store: &KeyValueStore) -> Outcome {
    let command = request.command();
    match COMMANDS.iter().find(|known| known.0 == command.opcode) {
        None => return Err(INVALID_OPCODE),
        Some((nvm::FLUSH, _)) => return Ok(Reply::success()),
        Some((_, true)) if namespace.write_protected => {
            return Err(Status::WRITE_PROTECTED.with_dnr());
        }
        Some(_) => {}
    }
    let (key, size, options) = (key_of(command)?, command.cdw10.get(), command.cdw11.get());
    let mut pairs = store.0.lock();
    let old = pairs.values.get(&key);
    let freed = old.map_or(0, |value| (key.len() + value.len()) as u64);
    match (command.opcode, old) {
        (key_value::STORE, _) if size > MAX_VALUE => return Err(INVALID_VALUE_SIZE),
        (key_value::STORE, Some(_)) if options & MUST_NOT_EXIST != 0 => return Err(KEY_EXISTS),
        (key_value::STORE, None) if options & MUST_EXIST != 0 => return Err(NO_SUCH_KEY),
        (key_value::STORE, _) => {
            expect_len(request, size as usize)?;
            let used = pairs.used - freed + key.len() as u64 + u64::from(size);
            if used > namespace.size {
                return Err(Status::CAPACITY_EXCEEDED.with_dnr());
            }
            pairs.used = used;
            pairs.values.insert(key, request.data().into());
        }
        (_, None) => return Err(NO_SUCH_KEY),
        (key_value::RETRIEVE, Some(value)) => {
            expect_len(request, size as usize)?;
            return Ok(Reply {
                data: value[..value.len().min(size as usize)].into(),
                ..Reply::result(value.len() as u64)
            });
        }
        (key_value::DELETE, _) => {
            pairs.used -= freed;
            pairs.values.remove(&key);
        }
        _ => {}
    }
    Ok(Reply::success())
}

/// The start of the command set's Identify Namespace structure, with one format.
pub(super) fn describe(namespace: &Namespace, store: &KeyValueStore) -> Vec<u8> {
    let mut data = vec![0; 88];
    data[..8].copy_from_slice(&namespace.size.to_le_bytes());
    data[16..24].copy_from_slice(&store.0.lock().used.to_le_bytes());
    data[72] = MAX_KEY as u8;
    data[76..80].copy_from_slice(&MAX_VALUE.to_le_bytes());
    data
}
