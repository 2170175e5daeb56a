// SPDX-License-Identifier: GPL-2.0

//! References to this module.
//!
//! C header: `include/linux/module.h`

use crate::bindings;
use kernel::prelude::*;

/// The owner to name in tables of operations.
pub(crate) const THIS_MODULE: *mut bindings::module = &raw mut bindings::__this_module;

/// Makes unloading fail for as long as it exists.
pub struct InUse(());

impl InUse {
    /// Takes a reference. It is too late for one once the module's exit function runs.
    pub fn new() -> Self {
        // SAFETY: The module exists, as this is its code.
        unsafe { bindings::ext_module_get() };
        Self(())
    }
}

impl Default for InUse {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        // SAFETY: `new` took this reference.
        unsafe { bindings::ext_module_put() };
    }
}

/// Whether the kernel or a loaded module has a GPL export called `name`.
pub fn is_exported(name: &CStr) -> bool {
    // SAFETY: `name` is a C string.
    unsafe { bindings::ext_symbol_is_exported(name.as_char_ptr()) }
}
