// SPDX-License-Identifier: GPL-2.0

//! Network namespaces and the IP addresses in them.
//!
//! C headers: `include/net/net_namespace.h`, `include/linux/inet.h`

use crate::{
    bindings,
    system::display_c_text, //
};
use core::{
    fmt,
    ptr, //
};
use kernel::{
    error::to_result,
    prelude::*,
    str::CString, //
};

/// A reference that keeps a network namespace alive.
///
/// # Invariants
///
/// We own a reference to the namespace.
pub struct Namespace(*mut bindings::net);

// SAFETY: The reference may be released on any thread.
unsafe impl Send for Namespace {}
// SAFETY: The network stack locks a namespace itself.
unsafe impl Sync for Namespace {}

impl Namespace {
    /// The namespace of the current task.
    pub fn current() -> Self {
        // SAFETY: A task holds its namespace.
        Self(unsafe { bindings::ext_get_current_net() })
    }

    /// The initial namespace, if the current task has `CAP_NET_ADMIN` there.
    pub fn initial() -> Option<Self> {
        // SAFETY: The argument is a valid capability, and the initial namespace always exists.
        unsafe {
            bindings::capable(bindings::CAP_NET_ADMIN as i32)
                .then(|| Self(bindings::ext_get_initial_net()))
        }
    }

    /// Whether it is the initial namespace.
    pub fn is_initial(&self) -> bool {
        // SAFETY: The initial namespace always exists.
        Self(unsafe { bindings::ext_get_initial_net() }).0 == self.0
    }

    /// Whether user space still holds it, by a task, a descriptor or a mount.
    pub fn is_active(&self) -> bool {
        // SAFETY: The namespace is valid by the type invariant.
        unsafe { bindings::ext_net_is_active(self.0) }
    }

    /// The index of the interface called `name`, or `ENODEV`.
    pub fn interface(&self, name: &str) -> Result<i32> {
        let name = CString::try_from_fmt(fmt!("{name}"))?;
        // SAFETY: The namespace is valid and `name` is a C string.
        let index = unsafe { bindings::ext_ifindex_by_name(self.0, name.as_char_ptr()) };
        to_result(index).map(|()| index)
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::net {
        self.0
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // SAFETY: We own this reference.
        unsafe { bindings::ext_put_net(self.0) };
    }
}

/// An IPv4 or IPv6 address with a port. It is displayed without the port.
#[derive(Clone, Copy)]
pub struct SocketAddress(pub(super) bindings::__kernel_sockaddr_storage);

// SAFETY: The pointer in the C type only aligns it; the contents are plain bytes.
unsafe impl Send for SocketAddress {}
// SAFETY: As above.
unsafe impl Sync for SocketAddress {}

impl SocketAddress {
    pub(crate) const SIZE: i32 = size_of::<Self>() as i32;

    /// Parses a numeric address, which for IPv6 may name a scope in `namespace`.
    pub fn parse(namespace: &Namespace, host: &str, port: u16) -> Result<Self> {
        let host = CString::try_from_fmt(fmt!("{host}"))?;
        let port = CString::try_from_fmt(fmt!("{port}"))?;
        let mut address = Self(Default::default());
        // SAFETY: The namespace is valid, both texts are C strings, and the storage is writable.
        to_result(unsafe {
            bindings::inet_pton_with_scope(
                namespace.0,
                bindings::AF_UNSPEC as u16,
                host.as_char_ptr(),
                port.as_char_ptr(),
                &mut address.0,
            )
        })?;
        Ok(address)
    }

    /// Whether both are IPv4 or both are IPv6.
    pub fn same_family(&self, other: &Self) -> bool {
        self.family() == other.family()
    }

    /// The port, which `sockaddr_in` and `sockaddr_in6` both have after the family.
    pub fn port(&self) -> u16 {
        // SAFETY: The storage is initialised, and larger than either.
        u16::from_be(unsafe { (*self.as_raw::<bindings::sockaddr_in>()).sin_port })
    }

    /// Whether it is in `fe80::/10` and names no interface, without which it has no route.
    pub fn lacks_scope(&self) -> bool {
        // SAFETY: The storage is initialised.
        unsafe { bindings::ext_sockaddr_lacks_scope(&self.0) }
    }

    pub(crate) fn family(&self) -> u16 {
        // SAFETY: The storage is initialised, and any bytes are a valid family.
        unsafe { self.0.__bindgen_anon_1.__bindgen_anon_1.ss_family }
    }

    /// The address, for C functions that only read it.
    pub(crate) fn as_raw<T>(&self) -> *mut T {
        ptr::from_ref(&self.0).cast_mut().cast()
    }
}

impl fmt::Display for SocketAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (format, address) = (c"%pISc".as_char_ptr(), self.as_raw::<c_void>());
        // SAFETY: The buffer is as long as stated, and `%pISc` takes a socket address.
        display_c_text(f, |text| unsafe {
            bindings::scnprintf(text.as_mut_ptr(), text.len(), format, address);
        })
    }
}

#[cfg(CONFIG_NVMEOF_KUNIT_TEST)]
#[kunit_tests(nvmeof_address)]
mod tests {
    use super::*;

    fn shown(host: &str) -> Result<CString> {
        let address = SocketAddress::parse(&Namespace::current(), host, 4420)?;
        CString::try_from_fmt(format_args!("{address}"))
    }

    #[test]
    fn parses_numeric_addresses_only() -> Result {
        assert_eq!(shown("127.0.0.1")?.to_bytes(), b"127.0.0.1");
        assert_eq!(shown("0:0:0:0:0:0:0:1")?.to_bytes(), b"::1");
        for wrong in ["", "localhost", "1.2.3", "1.2.3.4\0"] {
            assert_eq!(shown(wrong).err(), Some(EINVAL));
        }
        Ok(())
    }

    #[test]
    fn finds_interfaces_by_name() {
        assert_eq!(Namespace::current().interface("lo"), Ok(1));
        assert_eq!(Namespace::current().interface("absent"), Err(ENODEV));
    }
}
