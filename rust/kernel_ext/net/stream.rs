// SPDX-License-Identifier: GPL-2.0

//! A TCP connection whose socket lock also guards its user's state.
//!
//! C headers: `include/net/sock.h`, `include/net/tcp.h`
//!
//! The network stack holds that lock anyway to send and to deliver, so sharing it makes the state
//! free to lock, and lets received data be handled in softirq without racing a sender.
//!
//! Packets are not handled in `sk_data_ready`, but by a BH work item that follows the device's
//! poll. All that the poll has delivered then shares one ACK and one batch of completions. That
//! work item may send too, as `esp_output_tcp_finish` does from softirq.

use super::{
    connect::{
        local_address,
        prepare,
        start_connecting, //
    },
    send::ZeroCopy,
    Message,
    Namespace,
    Outbox,
    Socket,
    SocketAddress,
    StreamOptions, //
};
use crate::bindings;
use core::{
    cell::{
        Cell,
        UnsafeCell, //
    },
    ptr, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        Arc,
        ArcBorrow, //
    },
    types::Opaque,
};

/// The owner of a [`Stream`]. No callback may sleep or lock the stream.
pub trait StreamEvents: Send + Sync + Sized + 'static {
    /// What the socket lock guards.
    type State: Send;

    /// Finds the stream in its owner.
    fn stream(&self) -> &Stream<Self>;

    /// [`readable`](Self::readable) comes next, in softirq or as a task unlocks the stream. No
    /// function of TCP is running, so this may send.
    fn before_delivery(this: ArcBorrow<'_, Self>, owned: Owned<'_, Self>);

    /// Data may have arrived. Runs in softirq, or in whichever task is unlocking the stream.
    fn readable(this: ArcBorrow<'_, Self>, state: &mut Self::State, socket: &mut Socket<'_>);

    /// Softirq could not run those two, as a task had the socket locked.
    fn contended(this: ArcBorrow<'_, Self>);

    /// There is room to send again, after a send that fell short.
    fn writable(this: ArcBorrow<'_, Self>);

    /// The connection has come up, gone down or met an error.
    fn changed(this: ArcBorrow<'_, Self>);
}

type Callback = Option<unsafe extern "C" fn(*mut bindings::sock)>;

/// The callbacks of a socket: data ready, write space, state change and error report.
type Callbacks = [Callback; 4];

/// The BH work item that calls [`StreamEvents::readable`].
#[pin_data]
#[repr(C)]
struct Delivery {
    #[pin]
    work: Opaque<bindings::work_struct>,
    sock: *mut bindings::sock,
}

/// A TCP socket that keeps working when memory has run out.
///
/// Call [`connect`](Self::connect) and [`abort`](Self::abort), and drop it, in a
/// [`with_noio`](crate::memalloc::with_noio) scope. All three sleep.
///
/// # Invariants
///
/// - We own `socket`, and its lock guards every cell.
/// - While `original` holds the socket's own callbacks, ours are installed, and the socket's user
///   data owns a reference to an `Arc<T>` whose stream is this one.
/// - `delivery` is enabled only while `original` holds them, and is pending or running only while
///   that reference exists.
/// - `state` is borrowed only while `busy` is set.
pub struct Stream<T: StreamEvents> {
    socket: *mut bindings::socket,
    sock: *mut bindings::sock,
    original: Cell<Option<Callbacks>>,
    busy: Cell<bool>,
    /// `sk_data_ready` was called while `busy`, as `tcp_sendmsg_locked` may process the backlog.
    missed: Cell<bool>,
    state: UnsafeCell<T::State>,
    zero_copy: ZeroCopy,
    delivery: Pin<KBox<Delivery>>,
}

// SAFETY: A socket is not tied to a thread, and the state is `Send`.
unsafe impl<T: StreamEvents> Send for Stream<T> {}
// SAFETY: The socket lock guards every cell, and the state is `Send`.
unsafe impl<T: StreamEvents> Sync for Stream<T> {}

impl<T: StreamEvents> Stream<T> {
    /// Creates a socket that can reach addresses of the same family as `remote`.
    pub fn new(namespace: &Namespace, remote: &SocketAddress, state: T::State) -> Result<Self> {
        let zero_copy = ZeroCopy::new()?;
        let delivery = KBox::new_uninit(GFP_KERNEL)?;
        let mut socket = ptr::null_mut();
        // SAFETY: The namespace is valid and `socket` is writable.
        to_result(unsafe {
            bindings::ext_tcp_create(namespace.as_raw(), remote.family().into(), &mut socket)
        })?;
        // SAFETY: The socket is a new TCP socket, and ours alone.
        let sock = unsafe {
            let sock = (*socket).sk;
            prepare(sock);
            sock
        };
        let delivery = delivery.write_pin_init(pin_init!(Delivery {
            // SAFETY: `slot` is valid for writes.
            work <- Opaque::ffi_init(|slot| unsafe {
                bindings::ext_init_work(slot, Some(Self::deliver_in_softirq));
                bindings::disable_work(slot);
            }),
            sock,
        }));
        let Ok(delivery) = delivery;
        Ok(Self {
            socket,
            sock,
            original: Cell::new(None),
            busy: Cell::new(false),
            missed: Cell::new(false),
            state: UnsafeCell::new(state),
            zero_copy,
            delivery,
        })
    }

    /// Starts to connect the stream of `owner`, which stays alive until [`abort`](Self::abort).
    /// [`StreamEvents::changed`] tells when to look at [`Socket::is_established`].
    pub fn connect(owner: &Arc<T>, options: &StreamOptions) -> Result {
        let this = owner.stream();
        {
            let _locked = this.lock();
            if this.original.get().is_some() {
                return Err(EISCONN);
            }
            let ours: Callbacks = [
                Some(Self::data_ready),
                Some(Self::write_space),
                Some(Self::state_change),
                Some(Self::state_change),
            ];
            // SAFETY: We hold the socket lock, and the work item is initialised.
            unsafe {
                (*this.sock).sk_user_data = Arc::into_raw(owner.clone()).cast_mut().cast();
                this.original.set(Some(this.swap_callbacks(ours)));
                bindings::enable_work(this.delivery.work.get());
            }
        }
        // SAFETY: The socket is a valid TCP socket, and is not locked.
        unsafe { start_connecting(this.socket, options) }
    }

    /// Resets the connection and discards what is unsent. No callback runs afterwards.
    pub fn abort(&self) {
        let owner = {
            let _locked = self.lock();
            // SAFETY: We hold the socket lock. By the type invariant the user data owns a
            // reference. It stays set for a `state_change` that has begun, which unlocking awaits.
            self.original.take().map(|original| unsafe {
                self.swap_callbacks(original);
                bindings::disable_work(self.delivery.work.get());
                Arc::<T>::from_raw((*self.sock).sk_user_data.cast())
            })
        };
        // SAFETY: The work item is initialised. The socket is a valid TCP socket, and not locked.
        unsafe {
            bindings::cancel_work_sync(self.delivery.work.get());
            bindings::tcp_abort(self.sock, -ECONNABORTED.to_errno());
        }
        drop(owner);
    }

    /// Has softirq act as if data had arrived, unless the stream is not connected. Any context.
    pub fn raise_softirq(&self) {
        // SAFETY: The work item is initialised, and by the type invariant is disabled unless it may
        // run.
        unsafe { bindings::ext_queue_bh_work(self.delivery.work.get()) };
    }

    /// Whether some packet of a stream that has been aborted is still in a queue of this machine,
    /// or still refers to pages sent uncopied.
    pub fn has_packets_out(&self) -> bool {
        // SAFETY: The socket is valid.
        self.zero_copy.in_use() || unsafe { bindings::ext_sk_has_packets_out(self.sock) }
    }

    /// Polls the network device once, if `net.core.busy_read` allows. What has arrived goes to
    /// [`StreamEvents::readable`] as usual.
    pub fn poll_device(&self) {
        // SAFETY: The socket is valid.
        unsafe { bindings::ext_sk_busy_poll(self.sock) };
    }

    /// The CPU that handled the latest packet, if one has come.
    pub fn incoming_cpu(&self) -> Option<u32> {
        // SAFETY: The socket is valid.
        unsafe { bindings::ext_sk_incoming_cpu(self.sock) }
            .try_into()
            .ok()
    }

    /// The address that the connection comes from.
    pub fn local_address(&self) -> Result<SocketAddress> {
        // SAFETY: The socket is valid.
        unsafe { local_address(self.socket) }
    }

    /// Takes the socket lock. Sleeps.
    #[inline]
    pub fn lock(&self) -> Locked<'_, T> {
        // SAFETY: The socket is valid.
        unsafe { bindings::ext_lock_sock(self.sock) };
        self.busy.set(true);
        // SAFETY: This task has the lock until `Locked` is dropped, and has set `busy`.
        Locked(unsafe { Owned::new(self) })
    }

    /// Only for use under the socket lock.
    #[inline]
    fn locked_socket(&self) -> Socket<'_> {
        // SAFETY: The socket is a TCP socket, and every caller holds its lock meanwhile.
        unsafe { Socket::new(self.sock) }
    }

    /// # Safety
    ///
    /// The caller must hold the socket lock.
    unsafe fn swap_callbacks(&self, [data, space, state, error]: Callbacks) -> Callbacks {
        // SAFETY: The lock keeps out other writers, and a reader may use either pointer.
        unsafe {
            [
                ptr::replace(&raw mut (*self.sock).sk_data_ready, data),
                ptr::replace(&raw mut (*self.sock).sk_write_space, space),
                ptr::replace(&raw mut (*self.sock).sk_state_change, state),
                ptr::replace(&raw mut (*self.sock).sk_error_report, error),
            ]
        }
    }

    /// # Safety
    ///
    /// The caller must be one of our callbacks or `delivery`, and hold the lock of `sock`, or at
    /// least its spinlock, throughout `'a`.
    #[inline]
    unsafe fn owner<'a>(sock: *mut bindings::sock) -> ArcBorrow<'a, T> {
        // SAFETY: By the type invariant the user data owns a reference until `abort` has unlocked
        // and has waited for `delivery`.
        unsafe { ArcBorrow::from_raw((*sock).sk_user_data.cast()) }
    }

    /// # Safety
    ///
    /// The caller must hold the socket lock and have set `busy`, and `state` must not be borrowed.
    #[inline]
    unsafe fn deliver(&self, owner: ArcBorrow<'_, T>) {
        // SAFETY: The caller's promise makes this the only borrow.
        let state = unsafe { &mut *self.state.get() };
        T::readable(owner, state, &mut self.locked_socket());
    }

    /// # Safety
    ///
    /// The caller must hold the socket lock.
    #[inline]
    unsafe fn deliver_unless_busy(&self, owner: ArcBorrow<'_, T>) {
        if !self.busy.replace(true) {
            // SAFETY: The socket is locked and `busy` was clear.
            unsafe { self.deliver(owner) };
            self.busy.set(false);
        }
    }

    /// # Safety
    ///
    /// Only TCP may call this, which it does with the socket locked.
    unsafe extern "C" fn data_ready(sock: *mut bindings::sock) {
        // SAFETY: The socket is locked, and this callback is installed.
        let owner = unsafe { Self::owner(sock) };
        let this = owner.stream();
        if this.sock != sock {
            return;
        }
        // SAFETY: The socket is locked, and the work item is initialised. `abort` waits for it.
        unsafe {
            if this.busy.get() {
                this.missed.set(true);
            } else if bindings::ext_sock_owned_by_user(sock) {
                this.deliver_unless_busy(owner);
            } else {
                bindings::ext_queue_bh_work(this.delivery.work.get());
            }
        }
    }

    /// # Safety
    ///
    /// Only the work queue may call this, for the `delivery` of a `Stream<T>`.
    unsafe extern "C" fn deliver_in_softirq(work: *mut bindings::work_struct) {
        // SAFETY: `work` is first in the `Delivery`, whose stream and owner outlive this call by
        // the type invariant. While no task has the socket locked, its spinlock is its lock.
        unsafe {
            let sock = (*work.cast::<Delivery>()).sock;
            let is_free = bindings::ext_bh_lock_sock(sock);
            let owner = Self::owner(sock);
            let this = owner.stream();
            if !is_free {
                T::contended(owner);
            } else if this.sock == sock && this.original.get().is_some() && !this.busy.replace(true)
            {
                T::before_delivery(owner, Owned::new(this));
                this.deliver(owner);
                this.busy.set(false);
            }
            bindings::ext_bh_unlock_sock(sock);
        }
    }

    /// # Safety
    ///
    /// Only TCP may call this, which it does with the socket locked.
    unsafe extern "C" fn write_space(sock: *mut bindings::sock) {
        // SAFETY: The socket is locked, and this callback is installed.
        unsafe {
            if bindings::ext_sock_take_write_space(sock) {
                T::writable(Self::owner(sock));
            }
        }
    }

    /// # Safety
    ///
    /// Only TCP may call this. For an ICMP error during the connect it holds only the socket's
    /// spinlock, so a task may have the socket locked.
    unsafe extern "C" fn state_change(sock: *mut bindings::sock) {
        // SAFETY: TCP has held the lock or the spinlock since it found this callback installed.
        T::changed(unsafe { Self::owner(sock) });
    }
}

impl<T: StreamEvents> Drop for Stream<T> {
    fn drop(&mut self) {
        // SAFETY: We own the socket. Our callbacks are not installed, or the owner would be alive.
        unsafe {
            bindings::sk_clear_memalloc(self.sock);
            bindings::sock_release(self.socket);
        }
    }
}

/// A [`Stream`] whose socket lock is held, by a task or in softirq.
///
/// # Invariants
///
/// The lock is held and `busy` is set throughout `'a`, and nothing else borrows the state.
pub struct Owned<'a, T: StreamEvents> {
    stream: &'a Stream<T>,
    /// Makes it `!Send`, as whoever took the lock must release it.
    _socket: Socket<'a>,
}

impl<'s, T: StreamEvents> Owned<'s, T> {
    /// # Safety
    ///
    /// The type invariant must hold, and no function of TCP may be running on the socket.
    #[inline]
    unsafe fn new(stream: &'s Stream<T>) -> Self {
        Self {
            stream,
            _socket: stream.locked_socket(),
        }
    }

    /// The state, and the socket to receive from.
    #[inline]
    pub fn parts(&mut self) -> (&mut T::State, Socket<'_>) {
        // SAFETY: We hold the lock with `busy` set, and `self` is borrowed mutably.
        let state = unsafe { &mut *self.stream.state.get() };
        (state, self.stream.locked_socket())
    }

    /// The state, and a message to fill and send. `outbox` is scratch space within the state.
    #[inline]
    pub fn compose<'a, S>(
        &'a mut self,
        split: impl FnOnce(&'a mut T::State) -> (S, &'a mut Outbox),
    ) -> (S, Message<'a>) {
        // SAFETY: We hold the lock with `busy` set, and `self` is borrowed mutably.
        let (rest, outbox) = split(unsafe { &mut *self.stream.state.get() });
        // SAFETY: The socket lock is held throughout `'a`.
        let message = unsafe { Message::new(self.stream.sock, &self.stream.zero_copy, outbox) };
        (rest, message)
    }
}

/// A [`Stream`] that a task has locked.
pub struct Locked<'a, T: StreamEvents>(Owned<'a, T>);

impl<T: StreamEvents> Locked<'_, T> {
    /// Lends the lock.
    #[inline]
    pub fn owned(&mut self) -> Owned<'_, T> {
        // SAFETY: We hold the lock with `busy` set, and `self` is borrowed mutably.
        unsafe { Owned::new(self.0.stream) }
    }

    /// See [`Owned::parts`].
    #[inline]
    pub fn parts(&mut self) -> (&mut T::State, Socket<'_>) {
        self.0.parts()
    }

    /// Does what softirq could not while the lock was held.
    #[inline(never)]
    fn deliver_missed(&mut self) {
        let stream = self.0.stream;
        if stream.original.get().is_some() {
            // SAFETY: We hold the lock, and our callbacks are installed.
            let owner = unsafe { Stream::<T>::owner(stream.sock) };
            T::before_delivery(owner, self.owned());
            // SAFETY: We hold the lock with `busy` set, and `self` is borrowed mutably.
            unsafe { stream.deliver(owner) };
        }
        stream.missed.set(false);
    }
}

impl<T: StreamEvents> Drop for Locked<'_, T> {
    #[inline]
    fn drop(&mut self) {
        let stream = self.0.stream;
        // SAFETY: This task has the lock. With `busy` set, the backlog is delivered as one.
        unsafe { bindings::ext_sk_flush_backlog(stream.sock) };
        if stream.missed.get() {
            self.deliver_missed();
        }
        stream.busy.set(false);
        // SAFETY: This task took the lock.
        unsafe { bindings::release_sock(stream.sock) };
    }
}
