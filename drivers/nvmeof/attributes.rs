// SPDX-License-Identifier: GPL-2.0

//! The forms that values take in sysfs.

use core::fmt::{
    Display,
    Write, //
};
use kernel::{
    prelude::*,
    sync::atomic::{
        Atomic,
        AtomicFlag,
        Relaxed, //
    },
};
use nvmeof_proto::{
    text::Padded,
    value::{
        self,
        ValueError, //
    },
};

pub(crate) fn show(out: &mut dyn Write, value: impl Display) -> Result {
    Ok(write!(out, "{value}")?)
}

/// Shows `value`, or else `absent`.
pub(crate) fn show_or(out: &mut dyn Write, value: Option<impl Display>, absent: &str) -> Result {
    match value {
        Some(value) => show(out, value),
        None => show(out, absent),
    }
}

/// Shows a limit in seconds, or `off`.
pub(crate) fn show_limit(out: &mut dyn Write, limit: Option<core::time::Duration>) -> Result {
    show_or(out, limit.map(|limit| limit.as_secs()), "off")
}

pub(crate) fn show_switch(out: &mut dyn Write, switch: &AtomicFlag) -> Result {
    show(out, if switch.load(Relaxed) { "on" } else { "off" })
}

pub(crate) fn store_switch(switch: &AtomicFlag, text: &[u8]) -> Result {
    switch.store(valid(value::boolean(text))?, Relaxed);
    Ok(())
}

pub(crate) fn valid<T>(parsed: Result<T, ValueError>) -> Result<T> {
    parsed.map_err(|_| EINVAL)
}

/// Parses a number above zero.
pub(crate) fn positive(text: &[u8]) -> Result<u32> {
    value::unsigned(text)
        .ok()
        .filter(|number| *number != 0)
        .ok_or(EINVAL)
}

/// Parses a limit in seconds, or `off`.
pub(crate) fn limit(text: &[u8]) -> Result<Option<core::time::Duration>> {
    Ok(valid(value::unsigned_or_off(text))?.map(nvmeof_proto::time::seconds))
}

/// A count of events, which the user may set.
pub(crate) struct Counter(Atomic<u64>);

impl Counter {
    pub(crate) const fn new() -> Self {
        Self(Atomic::new(0))
    }

    pub(crate) fn count(&self) {
        self.0.add(1, Relaxed);
    }

    pub(crate) fn show(&self, out: &mut dyn Write) -> Result {
        show(out, self.0.load(Relaxed))
    }

    pub(crate) fn store(&self, text: &[u8]) -> Result {
        self.0.store(valid(value::unsigned(text))?.into(), Relaxed);
        Ok(())
    }
}

/// The attribute for the [`Counter`] in `$field`.
macro_rules! counter_attribute {
    ($name:literal, $field:ident) => {
        kernel_ext::sysfs::Attribute::read_write(
            $name,
            |object, out| object.$field.show(out),
            |object, text| object.$field.store(text),
        )
    };
}
pub(crate) use counter_attribute;

/// A firmware revision, which an activation changes.
pub(crate) struct Revision(Atomic<u64>);

impl Revision {
    pub(crate) fn new(revision: Padded<8>) -> Self {
        Self(Atomic::new(u64::from_ne_bytes(revision.0)))
    }

    pub(crate) fn get(&self) -> Padded<8> {
        Padded(self.0.load(Relaxed).to_ne_bytes())
    }

    pub(crate) fn set(&self, revision: Padded<8>) {
        self.0.store(u64::from_ne_bytes(revision.0), Relaxed);
    }
}
