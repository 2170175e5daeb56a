// SPDX-License-Identifier: GPL-2.0

//! Failing commands on request, through `NAME/fault_inject` in debugfs.
//!
//! C header: `include/linux/fault-inject.h`
//!
//! Without `CONFIG_FAULT_INJECTION_DEBUG_FS` there are no files, and nothing is ever failed.

use crate::{
    bindings,
    debugfs::Entry, //
};
use core::fmt::Display;
use kernel::{
    prelude::*,
    str::CString,
    sync::Arc,
    types::Opaque, //
};

/// The user's choice of which commands fail, and how.
///
/// # Invariants
///
/// If it is there, the C structure is initialised.
#[derive(Clone)]
pub struct FaultInjector(Option<Arc<Settings>>);

#[pin_data]
struct Settings {
    #[pin]
    raw: Opaque<bindings::ext_fault_inject>,
}

// SAFETY: A `fault_attr` is not tied to a thread.
unsafe impl Send for Settings {}
// SAFETY: Only C touches it, and `should_fail` and debugfs allow for each other.
unsafe impl Sync for Settings {}

/// How a command is to fail.
pub struct Fault {
    /// The file `status`.
    pub status: u16,
    /// The file `dont_retry`.
    pub dont_retry: bool,
}

/// The files of a [`FaultInjector`]. Dropping it removes them, and sleeps.
pub struct FaultFiles {
    /// First, so that the files go before what they point to.
    _entry: Entry,
    _settings: Arc<Settings>,
}

impl FaultInjector {
    const IS_AVAILABLE: bool = cfg!(CONFIG_FAULT_INJECTION_DEBUG_FS);

    /// Makes one that fails nothing yet.
    pub fn new() -> Result<Self> {
        let init = pin_init!(Settings {
            // SAFETY: `slot` is valid for writes.
            raw <- Opaque::ffi_init(|slot| unsafe { bindings::ext_fault_inject_init(slot) }),
        });
        let settings = Self::IS_AVAILABLE.then(|| Arc::pin_init(init, GFP_KERNEL));
        Ok(Self(settings.transpose()?))
    }

    /// Makes the directory `name` at the top of debugfs, if that is possible. Sleeps.
    pub fn add_files(&self, name: &dyn Display) -> Option<FaultFiles> {
        let settings = self.0.clone()?;
        let name = CString::try_from_fmt(format_args!("{name}")).ok()?;
        // SAFETY: The structure is initialised, and the result keeps it until the files have gone.
        let raw =
            unsafe { bindings::ext_fault_inject_add_files(settings.raw.get(), name.as_char_ptr()) };
        Some(FaultFiles {
            _entry: Entry(raw),
            _settings: settings,
        })
    }

    /// Whether [`draw`](Self::draw) can give anything. Any context.
    #[inline]
    pub fn is_armed(&self) -> bool {
        let is_armed = |all: &Settings| {
            // SAFETY: The structure is initialised by the type invariant.
            unsafe { bindings::ext_fault_inject_is_armed(all.raw.get()) }
        };
        Self::IS_AVAILABLE && self.0.as_deref().is_some_and(is_armed)
    }

    /// Rules on a command with `opcode` that has been answered. Any context.
    pub fn draw(&self, opcode: u8) -> Option<Fault> {
        let (raw, mut status, mut dont_retry) = (self.0.as_ref()?.raw.get(), 0, false);
        // SAFETY: The structure is initialised by the type invariant.
        unsafe { bindings::ext_fault_inject_draw(raw, opcode, &mut status, &mut dont_retry) }
            .then_some(Fault { status, dont_retry })
    }
}
