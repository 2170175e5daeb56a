// SPDX-License-Identifier: GPL-2.0

//! A QEMU TCG plugin that counts an x86-64 guest's instructions.
//!
//! Load it with `-plugin FILE,socket=PATH`. Whoever connects to the Unix socket at PATH is sent
//! the counts so far, one `NAME COUNT` to a line. NAME is one of:
//!
//! - the hexadecimal address of a block of kernel code;
//! - `@` and such an address, for the times that the block was entered. Only addresses at which a
//!   function can begin have this count;
//! - `user`, for all of user space;
//! - `repeats`, for the further rounds of the kernel's `rep` instructions. QEMU executes those
//!   once for each element, which would make a page's copy look like 4,096 instructions.

#[allow(unsafe_code)]
mod qemu;

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fmt, thread};

use qemu::{Block, Counter};

const FIRST_KERNEL_ADDRESS: u64 = 1 << 63;
const FUNCTION_ALIGNMENT: u64 = 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Account {
    Kernel(u64),
    Entries(u64),
    Repeats,
    User,
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kernel(address) => write!(f, "{address:x}"),
            Self::Entries(address) => write!(f, "@{address:x}"),
            Self::Repeats => f.write_str("repeats"),
            Self::User => f.write_str("user"),
        }
    }
}

fn counters() -> MutexGuard<'static, BTreeMap<Account, Counter>> {
    static COUNTERS: Mutex<BTreeMap<Account, Counter>> = Mutex::new(BTreeMap::new());
    COUNTERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether `code` is `movs`, `cmps`, `stos`, `lods` or `scas` with a `rep` prefix.
fn is_repeated(code: &[u8]) -> bool {
    let is_prefix = |byte: &u8| matches!(byte, 0x40..=0x4f | 0x66 | 0x67 | 0xf2 | 0xf3);
    let Some((opcode, prefixes)) = code.split_last() else {
        return false;
    };
    matches!(opcode, 0xa4..=0xa7 | 0xaa..=0xaf)
        && prefixes.iter().all(is_prefix)
        && prefixes.iter().any(|byte| matches!(byte, 0xf2 | 0xf3))
}

fn on_translation(block: &Block<'_>) {
    let address = block.address();
    let mut counters = counters();
    for (index, instruction) in block.instructions().enumerate() {
        let account = if address < FIRST_KERNEL_ADDRESS {
            Account::User
        } else if index == 0 && is_repeated(&instruction.code()) {
            // Each further round jumps back to the instruction, and so begins a block.
            Account::Repeats
        } else {
            Account::Kernel(address)
        };
        instruction.count_in(counters.entry(account).or_insert_with(Counter::new));
        if index == 0 && address >= FIRST_KERNEL_ADDRESS && address % FUNCTION_ALIGNMENT == 0 {
            let entries = counters.entry(Account::Entries(address));
            instruction.count_in(entries.or_insert_with(Counter::new));
        }
    }
}

fn send_counts(client: UnixStream) -> io::Result<()> {
    // Copied first, so that a slow reader cannot hold up the guest.
    let counts: Vec<_> = counters()
        .iter()
        .map(|(account, counter)| (*account, counter.sum()))
        .collect();
    let mut client = BufWriter::new(client);
    for (account, count) in counts {
        writeln!(client, "{account} {count}")?;
    }
    client.flush()
}

fn install(arguments: &[String]) -> Result<(), String> {
    let path = match arguments {
        [argument] => argument.strip_prefix("socket="),
        _ => None,
    }
    .ok_or("the only argument is socket=PATH")?;
    let listener = UnixListener::bind(path).map_err(|error| format!("{path}: {error}"))?;
    thread::spawn(move || {
        for client in listener.incoming() {
            if let Err(error) = client.and_then(send_counts) {
                eprintln!("tcg_counter: {error}");
            }
        }
    });
    Ok(())
}
