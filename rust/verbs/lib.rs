// SPDX-License-Identifier: GPL-2.0

//! The accepting side of reliable RDMA connections, for the userspace target.
//!
//! C headers: `rdma/rdma_cma.h` and `infiniband/verbs.h` of rdma-core.
//!
//! A [`Listener`] yields [`Connection`]s. Data is copied into and out of memory that the connection
//! owns, so the adapter never touches a caller's buffer. Nothing waits: callers poll the file
//! descriptors.

mod cm;
mod connection;
mod memory;
mod queue_pair;

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
#[allow(missing_docs, unreachable_pub, unsafe_op_in_unsafe_fn)]
mod bindings {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

use std::ffi::c_int;
use std::io;
use std::ptr::NonNull;

pub use cm::Listener;
pub use connection::{Connection, Event, Remote};

/// An object of rdma-core.
///
/// # Invariants
///
/// `pointer` is valid and owned, and `destroy` is the function that frees it. Whatever holds an
/// `Owned` drops it before the objects that it was created from.
struct Owned<T> {
    pointer: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: No object of rdma-core is tied to a thread, and `Owned` is not `Sync`.
unsafe impl<T> Send for Owned<T> {}

impl<T> Owned<T> {
    /// Takes the result of a call that has just returned an object, or null with `errno` set.
    ///
    /// # Safety
    ///
    /// Unless `pointer` is null, the caller must uphold the type's invariants.
    unsafe fn new(
        pointer: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> io::Result<Self> {
        let pointer = NonNull::new(pointer).ok_or_else(io::Error::last_os_error)?;
        Ok(Self { pointer, destroy })
    }

    fn as_ptr(&self) -> *mut T {
        self.pointer.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: By the invariants, `destroy` frees this object. If it fails, the object leaks.
        unsafe { (self.destroy)(self.as_ptr()) };
    }
}

/// Converts the result of a call that reports its error in `errno`.
fn check_errno(result: c_int) -> io::Result<()> {
    match result {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Converts the result of a call that returns its error number, which some providers negate.
fn check_code(result: c_int) -> io::Result<()> {
    match result {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code.saturating_abs())),
    }
}
