// SPDX-License-Identifier: GPL-2.0

//! Giving a closure the records that `read_sock` has decrypted.

use crate::{
    bindings,
    net::Incoming, //
};
use core::{
    ops::ControlFlow,
    ptr, //
};
use kernel::prelude::*;

/// The `read_sock` operation of a protocol.
type ReadSock = unsafe extern "C" fn(
    *mut bindings::sock,
    *mut bindings::read_descriptor_t,
    bindings::sk_read_actor_t,
) -> c_int;

/// Returns what `read` does: how many bytes were consumed, or an error.
///
/// # Safety
///
/// `sock` must be a locked socket that `read` may be called on.
#[inline]
pub(super) unsafe fn read_with<F>(
    read: ReadSock,
    sock: *mut bindings::sock,
    mut consume: F,
) -> c_int
where
    F: FnMut(&mut Incoming<'_>) -> ControlFlow<()>,
{
    /// # Safety
    ///
    /// Only `read` may call this, with the descriptor made below.
    unsafe extern "C" fn actor<F: FnMut(&mut Incoming<'_>) -> ControlFlow<()>>(
        descriptor: *mut bindings::read_descriptor_t,
        packet: *mut bindings::sk_buff,
        offset: c_uint,
        length: usize,
    ) -> c_int {
        // SAFETY: The descriptor and the closure that it points to are lent to this call alone.
        let (wanted, consume) = unsafe {
            (
                &mut (*descriptor).count,
                &mut *(*descriptor).arg.data.cast::<F>(),
            )
        };
        if *wanted == 0 {
            return 0;
        }
        // CAST: A packet is far smaller than 2 GiB.
        let length = length as u32;
        // SAFETY: The packet stays queued during the call.
        let mut incoming = unsafe { Incoming::new(packet, offset..offset + length) };
        if consume(&mut incoming).is_break() || incoming.remaining() != 0 {
            *wanted = 0;
        }
        (length - incoming.remaining()) as c_int
    }

    let mut descriptor = bindings::read_descriptor_t {
        count: 1,
        ..Default::default()
    };
    descriptor.arg.data = ptr::from_mut(&mut consume).cast();
    // SAFETY: The caller vouches for the socket, and the descriptor fits the actor.
    unsafe { read(sock, &mut descriptor, Some(actor::<F>)) }
}
