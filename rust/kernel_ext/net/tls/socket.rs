// SPDX-License-Identifier: GPL-2.0

//! A TCP socket that can be lent to user space, and watching it.

use crate::{
    bindings,
    net::{
        connect,
        Namespace,
        Socket,
        SocketAddress,
        StreamOptions, //
    },
};
use core::ptr::{
    self,
    NonNull, //
};
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    fs::File,
    prelude::*,
    sync::{
        aref::ARef,
        Arc,
        ArcBorrow, //
    },
    types::Opaque, //
};

/// A TCP socket that keeps working when memory has run out, and that has a file.
///
/// `tlshd` can hold the file for longer than we do, so the socket never points to our code or data
/// except through a [`Watch`]. Dropping it aborts the connection, and sleeps.
///
/// # Invariants
///
/// `socket` is the TCP socket that `file` keeps alive.
pub struct SharedSocket {
    file: ARef<File>,
    socket: *mut bindings::socket,
}

// SAFETY: A socket is not tied to a thread.
unsafe impl Send for SharedSocket {}
// SAFETY: A socket has its own locks.
unsafe impl Sync for SharedSocket {}

impl SharedSocket {
    /// Starts to connect. A [`Watch`] tells when to look at [`Socket::is_established`].
    pub fn connect(namespace: &Namespace, options: &StreamOptions) -> Result<Self> {
        let mut socket = ptr::null_mut();
        let (net, family) = (namespace.as_raw(), options.remote.family().into());
        // SAFETY: The namespace is valid and `socket` is writable.
        to_result(unsafe { bindings::ext_tcp_create_unclassified(net, family, &mut socket) })?;
        // SAFETY: The socket is new and ours. It passes to the file, or is released on an error.
        let file = from_err_ptr(unsafe { bindings::sock_alloc_file(socket, 0, ptr::null()) })?;
        // SAFETY: The file is not null, we own its reference, and it has no position to guard.
        let file = unsafe { ARef::from_raw(NonNull::new_unchecked(file).cast()) };
        let this = Self { file, socket };
        // SAFETY: The socket is a new TCP socket, and ours alone.
        unsafe {
            connect::prepare(this.sock());
            connect::start_connecting(socket, options)?;
        }
        Ok(this)
    }

    #[inline]
    pub(super) fn as_raw(&self) -> *mut bindings::socket {
        self.socket
    }

    #[inline]
    pub(super) fn sock(&self) -> *mut bindings::sock {
        // SAFETY: The socket is valid, and this field changes only when its file is released.
        unsafe { (*self.socket).sk }
    }

    /// Runs `f` with the socket locked. Sleeps.
    #[inline]
    pub fn locked<R>(&self, f: impl FnOnce(&Socket<'_>) -> R) -> R {
        // SAFETY: The socket is valid, and this task holds its lock for as long as `f` runs.
        unsafe {
            bindings::ext_lock_sock(self.sock());
            let result = f(&Socket::new(self.sock()));
            bindings::release_sock(self.sock());
            result
        }
    }

    /// Tells `watcher` of every event on the socket, until the result is dropped.
    pub fn watch<T: Watcher>(&self, watcher: Arc<T>) -> Result<Watch<T>> {
        let entry = Entry {
            raw: Opaque::new(bindings::wait_queue_entry {
                func: Some(Entry::<T>::wake),
                ..Default::default()
            }),
            watcher,
        };
        let entry = KBox::pin(entry, GFP_KERNEL)?;
        // SAFETY: The socket is valid. The entry stays in place until `Watch` takes it off again.
        let queue = unsafe {
            let queue = bindings::ext_sock_wait_queue(self.socket);
            bindings::add_wait_queue(queue, entry.raw.get());
            queue
        };
        Ok(Watch {
            entry,
            queue,
            _file: self.file.clone(),
        })
    }

    /// Resets the connection and discards what is unsent. Sleeps.
    pub fn abort(&self) {
        // SAFETY: The socket is a valid TCP socket.
        unsafe { bindings::tcp_abort(self.sock(), -ECONNABORTED.to_errno()) };
    }

    /// Whether some packet of a socket that has been aborted is still in a queue of this machine.
    pub fn has_packets_out(&self) -> bool {
        // SAFETY: The socket is valid.
        unsafe { bindings::ext_sk_has_packets_out(self.sock()) }
    }

    /// Polls the network device once, if `net.core.busy_read` allows. Does not sleep.
    pub fn poll_device(&self) {
        // SAFETY: The socket is valid.
        unsafe { bindings::ext_sk_busy_poll(self.sock()) };
    }

    /// The CPU that handled the latest packet, if one has come.
    pub fn incoming_cpu(&self) -> Option<u32> {
        // SAFETY: The socket is valid.
        unsafe { bindings::ext_sk_incoming_cpu(self.sock()) }
            .try_into()
            .ok()
    }

    /// The address that the connection comes from.
    pub fn local_address(&self) -> Result<SocketAddress> {
        // SAFETY: The socket is valid.
        unsafe { connect::local_address(self.socket) }
    }
}

impl Drop for SharedSocket {
    /// `fput` releases the socket later, and `tlshd` may still hold it, so it is aborted here.
    fn drop(&mut self) {
        self.abort();
        // SAFETY: The socket is valid and not locked, and `connect` called `sk_set_memalloc`.
        unsafe { bindings::ext_sk_clear_memalloc_shared(self.sock()) };
    }
}

/// Whoever waits for a [`SharedSocket`].
pub trait Watcher: Send + Sync + 'static {
    /// Something may have happened: a record has arrived, there is room to send, or the connection
    /// or its handshake has changed state. Any context.
    fn socket_event(this: ArcBorrow<'_, Self>);
}

#[repr(C)]
struct Entry<T> {
    raw: Opaque<bindings::wait_queue_entry>,
    watcher: Arc<T>,
}

impl<T: Watcher> Entry<T> {
    /// # Safety
    ///
    /// Only a wait queue may call this, for an `Entry<T>` that is on it.
    unsafe extern "C" fn wake(
        raw: *mut bindings::wait_queue_entry,
        _mode: c_uint,
        _flags: c_int,
        _events: *mut c_void,
    ) -> c_int {
        // SAFETY: `raw` is first in the entry, which cannot leave while the queue's lock is held.
        T::socket_event(unsafe { (*raw.cast::<Self>()).watcher.as_arc_borrow() });
        0
    }
}

/// A place on a socket's wait queue, such as `epoll` has. No call is running once it is dropped.
///
/// # Invariants
///
/// `entry` is on `queue`, which `_file` keeps alive.
pub struct Watch<T> {
    entry: Pin<KBox<Entry<T>>>,
    queue: *mut bindings::wait_queue_head,
    _file: ARef<File>,
}

// SAFETY: The entry may be taken off the queue on any thread, and the watcher is `Send` and `Sync`.
unsafe impl<T: Watcher> Send for Watch<T> {}

impl<T> Drop for Watch<T> {
    fn drop(&mut self) {
        // SAFETY: The entry is on the queue by the type invariant.
        unsafe { bindings::remove_wait_queue(self.queue, self.entry.raw.get()) };
    }
}
