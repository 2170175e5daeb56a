// SPDX-License-Identifier: GPL-2.0

//! References to this module, and a notifier that can refuse to load others.
//!
//! C header: `include/linux/module.h`

use crate::bindings;
use kernel::{
    container_of,
    error::to_result,
    prelude::*,
    types::Opaque, //
};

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

/// Gives a task that was preempted just after dropping the last [`InUse`] time to leave our code.
pub fn wait_for_last_user() {
    // SAFETY: This only sleeps.
    unsafe { bindings::ext_synchronize_rcu_tasks() };
}

/// Whether the kernel or a loaded module has a GPL export called `name`.
pub fn is_exported(name: &CStr) -> bool {
    // SAFETY: `name` is a C string.
    unsafe { bindings::ext_symbol_is_exported(name.as_char_ptr()) }
}

/// Runs modprobe for `name` and waits for it. Whether that found anything is not reported.
pub fn request(name: &CStr) {
    // SAFETY: The format takes one C string, which `name` is.
    unsafe { bindings::__request_module(true, c"%s".as_char_ptr(), name.as_char_ptr()) };
}

/// A module in `MODULE_STATE_COMING`: linked, and about to be initialised.
pub struct ComingModule<'a> {
    /// Its name, with underscores for dashes.
    pub name: &'a CStr,
    /// Its `MODULE_VERSION`.
    pub version: Option<&'a CStr>,
}

/// Decides whether a module may load. It may sleep, but must not drop a [`ModuleNotifier`].
pub type Admit = fn(&ComingModule<'_>) -> Result;

struct Notifier {
    block: Opaque<bindings::notifier_block>,
    admit: Admit,
}

/// Checks every module that is loaded until this is dropped, which sleeps.
///
/// # Invariants
///
/// The notifier is registered.
pub struct ModuleNotifier(KBox<Notifier>);

// SAFETY: A notifier is not tied to a thread.
unsafe impl Send for ModuleNotifier {}
// SAFETY: A shared reference gives access to nothing.
unsafe impl Sync for ModuleNotifier {}

impl ModuleNotifier {
    /// An error of `admit` becomes that of the load.
    pub fn new(admit: Admit) -> Result<Self> {
        let block = Opaque::new(bindings::notifier_block {
            notifier_call: Some(Self::callback),
            ..Default::default()
        });
        let notifier = KBox::new(Notifier { block, admit }, GFP_KERNEL)?;
        // SAFETY: The block is on the heap, and stays there until `drop` has unregistered it.
        to_result(unsafe { bindings::register_module_notifier(notifier.block.get()) })?;
        // INVARIANT: It was just registered.
        Ok(Self(notifier))
    }

    /// # Safety
    ///
    /// Only the module loader may call this, for the block of a `Notifier`.
    unsafe extern "C" fn callback(
        block: *mut bindings::notifier_block,
        state: c_ulong,
        module: *mut c_void,
    ) -> c_int {
        let mut verdict = Ok(());
        if state == bindings::MODULE_STATE_COMING as c_ulong {
            // SAFETY: The block is in a live `Notifier`. The loader passes a module whose name is
            // a C string, as is its version unless that is null, and both outlast the call.
            let (admit, coming) = unsafe {
                let notifier = container_of!(Opaque::cast_from(block), Notifier, block);
                let version = bindings::ext_module_version(module.cast());
                let coming = ComingModule {
                    name: CStr::from_char_ptr(bindings::ext_module_name(module.cast())),
                    version: (!version.is_null()).then(|| CStr::from_char_ptr(version)),
                };
                ((*notifier).admit, coming)
            };
            verdict = admit(&coming);
        }
        // SAFETY: This only computes.
        unsafe { bindings::ext_notifier_from_errno(verdict.map_or_else(Error::to_errno, |()| 0)) }
    }
}

impl Drop for ModuleNotifier {
    fn drop(&mut self) {
        // SAFETY: By the type invariant it is registered. This waits for callbacks to return.
        unsafe { bindings::unregister_module_notifier(self.0.block.get()) };
    }
}
