// SPDX-License-Identifier: GPL-2.0

//! The forms that values take in sysfs.

use crate::base::Counter;
use core::{
    fmt::{
        Display,
        Write, //
    },
    time::Duration, //
};
use kernel::{
    prelude::*,
    sync::atomic::{
        AtomicFlag,
        Relaxed, //
    },
};
use nvmeof_proto::{
    time::seconds,
    value::{
        self,
        ValueError, //
    },
};

pub(super) fn show(out: &mut dyn Write, value: impl Display) -> Result {
    Ok(write!(out, "{value}")?)
}

/// Shows `value`, or else `absent`.
pub(super) fn show_or(out: &mut dyn Write, value: Option<impl Display>, absent: &str) -> Result {
    match value {
        Some(value) => show(out, value),
        None => show(out, absent),
    }
}

/// Shows a limit in seconds, or `off`.
pub(super) fn show_limit(out: &mut dyn Write, limit: Option<Duration>) -> Result {
    show_or(out, limit.map(|limit| limit.as_secs()), "off")
}

pub(super) fn show_switch(out: &mut dyn Write, switch: &AtomicFlag) -> Result {
    show(out, if switch.load(Relaxed) { "on" } else { "off" })
}

pub(super) fn store_switch(switch: &AtomicFlag, text: &[u8]) -> Result {
    switch.store(valid(value::boolean(text))?, Relaxed);
    Ok(())
}

pub(super) fn valid<T>(parsed: Result<T, ValueError>) -> Result<T> {
    parsed.map_err(|_| EINVAL)
}

/// Parses a number above zero.
pub(super) fn positive(text: &[u8]) -> Result<u32> {
    value::unsigned(text)
        .ok()
        .filter(|number| *number != 0)
        .ok_or(EINVAL)
}

/// Parses a limit in seconds, or `off`.
pub(super) fn limit(text: &[u8]) -> Result<Option<Duration>> {
    Ok(valid(value::unsigned_or_off(text))?.map(seconds))
}

pub(super) fn store_counter(counter: &Counter, text: &[u8]) -> Result {
    counter.set(valid(value::unsigned(text))?.into());
    Ok(())
}

/// The attribute for the [`Counter`] at the field path `$field`.
macro_rules! counter_attribute {
    ($name:literal, $($field:ident).+) => {
        kernel_ext::sysfs::Attribute::read_write(
            $name,
            |object, out| super::values::show(out, object.$($field).+.get()),
            |object, text| super::values::store_counter(&object.$($field).+, text),
        )
    };
}
