// SPDX-License-Identifier: GPL-2.0

//! What every structure on the wire has in common.

/// Defines a structure that converts to and from unaligned bytes, and checks at build time that it
/// has the size in brackets, which is the specification's.
macro_rules! wire_struct {
    ($(#[$attribute:meta])* pub struct $name:ident[$size:literal] { $($fields:tt)* }) => {
        $(#[$attribute])*
        #[derive(
            Clone,
            zerocopy_derive::FromBytes,
            zerocopy_derive::Immutable,
            zerocopy_derive::IntoBytes,
            zerocopy_derive::KnownLayout,
            zerocopy_derive::Unaligned,
        )]
        #[repr(C)]
        pub struct $name { $($fields)* }

        impl $name {
            /// The size in bytes.
            pub const SIZE: usize = $size;
        }

        const _: () = assert!(core::mem::size_of::<$name>() == $size);
    };
}
