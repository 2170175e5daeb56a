// SPDX-License-Identifier: GPL-2.0

//! The module's trace events, which are declared and described in C.
//!
//! Each function takes a closure that makes the event. While the event is off, the closure does not
//! run and the call is one instruction that does nothing. Any context.

#![cfg_attr(not(CONFIG_TRACEPOINTS), allow(dead_code))]

use core::fmt::{
    Display,
    Write, //
};
use kernel::{
    prelude::*,
    str::Formatter, //
};

/// Text for an event, cut off at `N - 1` bytes.
///
/// # Invariants
///
/// The last byte is zero.
pub struct Text<const N: usize>([u8; N]);

impl<const N: usize> Text<N> {
    /// Formats `value`.
    pub fn of(value: impl Display) -> Self {
        let mut bytes = [0; N];
        // What fits is kept.
        let _ = write!(Formatter::new(&mut bytes[..const { N - 1 }]), "{value}");
        Self(bytes)
    }
}

/// A field of an event.
trait Field {
    /// What C takes.
    type Raw;

    /// A pointer in the result is to a C string, and is valid for as long as `self`.
    fn as_raw(&self) -> Self::Raw;
}

impl<const N: usize> Field for Text<N> {
    type Raw = *const c_char;

    fn as_raw(&self) -> Self::Raw {
        self.0.as_ptr()
    }
}

macro_rules! plain_fields {
    ($($plain:ty),*) => {$(
        impl Field for $plain {
            type Raw = Self;

            fn as_raw(&self) -> Self {
                *self
            }
        }
    )*};
}

plain_fields!(bool, u8, u16, u32, u64, i32);

macro_rules! events {
    ($(
        $(#[$doc:meta])*
        $function:ident($event:ident { $($(#[$field_doc:meta])* $field:ident: $kind:ty,)* })
            => $point:ident, $shim:ident;
    )*) => {$(
        $(#[$doc])*
        pub struct $event {
            $($(#[$field_doc])* pub $field: $kind,)*
        }

        #[doc = concat!("Raises a [`", stringify!($event), "`], if that event is on.")]
        #[cfg(CONFIG_TRACEPOINTS)]
        #[inline]
        pub fn $function(make: impl FnOnce() -> $event) {
            #[allow(improper_ctypes)]
            extern "C" {
                static $point: kernel::bindings::tracepoint;
                fn $shim($($field: <$kind as Field>::Raw),*);
            }

            #[cold]
            #[inline(never)]
            fn raise(make: impl FnOnce() -> $event) {
                let event = make();
                // SAFETY: The shim only copies its arguments, whose strings `event` keeps.
                unsafe { $shim($(event.$field.as_raw()),*) };
            }

            // SAFETY: The tracepoint is defined in C, and has a static key.
            if unsafe { kernel::static_branch_unlikely!($point, kernel::bindings::tracepoint, key) } {
                raise(make);
            }
        }

        /// Does nothing, as this kernel has no trace events.
        #[cfg(not(CONFIG_TRACEPOINTS))]
        #[inline]
        pub fn $function(_make: impl FnOnce() -> $event) {}
    )*};
}

// The fields have the order and the types of each `TP_PROTO` in rust/helpers/nvmeof/trace.h.
events! {
    /// A queue has taken a command.
    submit(Submit {
        /// The controller's number.
        controller: u32,
        /// The queue's ID.
        queue: u16,
        /// The block request's tag, or -1.
        tag: i32,
        /// From the command.
        opcode: u8,
        /// From the command.
        nsid: u32,
        /// From the command.
        cdw10: u32,
        /// From the command.
        cdw11: u32,
        /// From the command.
        cdw12: u32,
        /// The length of its data.
        bytes: u32,
    }) => __tracepoint_nvmeof_submit, rust_do_trace_nvmeof_submit;

    /// A command has left its queue.
    complete(Complete {
        /// The controller's number.
        controller: u32,
        /// The queue's ID.
        queue: u16,
        /// The block request's tag, or -1.
        tag: i32,
        /// How it left.
        outcome: Text<16>,
        /// The status of its answer, or 0.
        status: u16,
        /// The age of the block request, or 0.
        latency_ns: u64,
    }) => __tracepoint_nvmeof_complete, rust_do_trace_nvmeof_complete;

    /// A block request has left its path unfinished.
    failover(Failover {
        /// The controller's number.
        controller: u32,
        /// The name of the path's disk.
        path: Text<32>,
        /// What the request asks for.
        operation: Text<16>,
        /// Where its range starts.
        sector: u64,
        /// The length of its range.
        bytes: u32,
        /// Whether it is held before it may go elsewhere.
        fenced: bool,
    }) => __tracepoint_nvmeof_failover, rust_do_trace_nvmeof_failover;

    /// A controller is in another state.
    state(State {
        /// The controller's number.
        controller: u32,
        /// The state before.
        from: Text<16>,
        /// The state now.
        to: Text<16>,
        /// Its latest failure.
        last_error: Text<160>,
    }) => __tracepoint_nvmeof_state, rust_do_trace_nvmeof_state;

    /// A path has learnt its access state.
    ana_state(AnaState {
        /// The controller's number.
        controller: u32,
        /// The name of the path's disk.
        path: Text<32>,
        /// The ID of its group.
        group: u32,
        /// The state now.
        state: Text<16>,
    }) => __tracepoint_nvmeof_ana_state, rust_do_trace_nvmeof_ana_state;
}
