// SPDX-License-Identifier: GPL-2.0

//! Faults of a target that endanger nothing. See Documentation/targets.md.

use core::fmt;
use kernel::sync::atomic::{
    AtomicFlag,
    Relaxed, //
};

/// A kind of fault, which is logged once for each controller.
#[derive(Clone, Copy)]
pub(crate) enum Oddity {
    FatalStatus,
    StatusRefused,
    ControllerType,
    AnaGroupCount,
    AnaState,
    ListRefused,
    ListEntry,
    Descriptors,
    StructureRefused,
    FormatIndex,
    PartialZone,
}

/// Which kinds have been logged.
pub(super) struct Oddities([AtomicFlag; Oddity::PartialZone as usize + 1]);

impl Oddities {
    pub(super) fn new() -> Self {
        Self(core::array::from_fn(|_| AtomicFlag::new(false)))
    }

    fn is_first(&self, oddity: Oddity) -> bool {
        let flag = self.0.get(oddity as usize);
        flag.is_some_and(|logged| !logged.xchg(true, Relaxed))
    }
}

impl super::Association {
    /// Logs `text`, unless the controller has shown this kind of fault before.
    pub(crate) fn tolerate(&self, oddity: Oddity, text: fmt::Arguments<'_>) {
        if self.config.oddities.is_first(oddity) {
            log!(pr_warn, self.controller, "{text}; going on");
        }
    }
}
