// SPDX-License-Identifier: GPL-2.0

//! The forms that values take in sysfs.

use crate::base::{
    Counter,
    Subject, //
};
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
    host::fence::Mode,
    time::seconds,
    value::{
        self,
        Unit,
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

/// A write to the file `name` of `object`, which logs why it refuses a value.
pub(super) struct Written<'a, S> {
    object: &'a S,
    name: &'static str,
    text: &'a [u8],
}

pub(super) fn written<'a, S>(object: &'a S, name: &'static str, text: &'a [u8]) -> Written<'a, S> {
    Written { object, name, text }
}

impl<S: Subject> Written<'_, S> {
    fn refuse(&self, why: impl Display) -> Error {
        log_limited!(pr_warn, self.object, "{} not changed: {why}", self.name);
        EINVAL
    }

    /// Parses a time, and counts it in `unit`.
    pub(super) fn time(&self, unit: Unit) -> Result<u32> {
        value::time(self.text, unit).map_err(|error| self.refuse(error))
    }

    /// Parses a time above zero.
    pub(super) fn positive(&self, unit: Unit) -> Result<u32> {
        let count = Some(self.time(unit)?).filter(|count| *count != 0);
        count.ok_or_else(|| self.refuse("the time must be above zero"))
    }

    /// Parses a number of seconds, or `off`.
    pub(super) fn secs_or_off(&self) -> Result<Option<u32>> {
        value::time_or_off(self.text, Unit::Seconds).map_err(|error| self.refuse(error))
    }

    pub(super) fn limit(&self) -> Result<Option<Duration>> {
        Ok(self.secs_or_off()?.map(seconds))
    }

    pub(super) fn switch(&self) -> Result<bool> {
        value::boolean(self.text).map_err(|error| self.refuse(error))
    }

    pub(super) fn fencing(&self) -> Result<Mode> {
        Mode::parse(self.text).map_err(|_| self.refuse(FENCING_VALUES))
    }
}

pub(crate) const FENCING_VALUES: &str =
    "the value is not auto, range, strict, off or a time, such as 5s or 500ms";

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
