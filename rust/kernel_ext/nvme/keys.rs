// SPDX-License-Identifier: GPL-2.0

//! References to keys and keyrings, and the pre-shared keys for TLS among them.
//!
//! C headers: `include/linux/key.h`, `include/linux/nvme-keyring.h`
//!
//! Nothing here reads a key's payload. Only `tlshd` does.

use crate::bindings;
use core::ptr::{
    self,
    NonNull, //
};
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*, //
};

/// A key or a keyring. The reference does not keep it from being revoked, or from expiring.
///
/// # Invariants
///
/// We own a reference to the key.
pub struct Key(NonNull<bindings::key>);

// SAFETY: The reference may be released on any thread.
unsafe impl Send for Key {}
// SAFETY: A key has its own locks.
unsafe impl Sync for Key {}

impl Key {
    /// # Safety
    ///
    /// `key` must be an error pointer, or a reference that the caller gives up.
    unsafe fn from_result(key: *mut bindings::key) -> Result<Self> {
        Ok(Self(NonNull::new(from_err_ptr(key)?).ok_or(ENOKEY)?))
    }

    /// The key with this serial number. Fails with `ENOKEY` or `EKEYREVOKED`.
    pub fn with_serial(serial: u32) -> Result<Self> {
        let serial = serial.try_into().map_err(|_| ENOKEY)?;
        // SAFETY: The call takes any number, and returns a new reference.
        unsafe { Self::from_result(bindings::nvme_tls_key_lookup(serial)) }
    }

    /// The keyring `.nvme`.
    pub fn default_keyring() -> Result<Self> {
        // SAFETY: `nvme_keyring_id` has no preconditions.
        Self::with_serial(unsafe { bindings::nvme_keyring_id() }.unsigned_abs())
    }

    /// The best valid PSK for this host and subsystem in `keyring`, or else in `.nvme`. Fails with
    /// `ENOKEY` if there is none, and with `EAGAIN` if it went away just now. Sleeps.
    pub fn preferred_psk(keyring: Option<&Self>, host: &[u8], subsystem: &[u8]) -> Result<Self> {
        // The kernel can find the key of a subsystem whose name only starts like this one's. A
        // space rules those out, but also the identities of version 0, which end with the name.
        let mut spaced = KVec::<u8>::new();
        spaced.extend_from_slice(subsystem, GFP_KERNEL)?;
        spaced.push(b' ', GFP_KERNEL)?;
        let end = "NVMe1R01 ".len() + host.len() + " ".len() + subsystem.len();
        for name in [subsystem, spaced.as_slice()] {
            let key = Self::psk_by_prefix(keyring, host, name)?;
            if matches!(key.description().get(end).copied(), None | Some(b' ')) {
                return Ok(key);
            }
        }
        Err(ENOKEY)
    }

    fn psk_by_prefix(keyring: Option<&Self>, host: &[u8], subsystem: &[u8]) -> Result<Self> {
        let (host, subsystem) = (terminated(host)?, terminated(subsystem)?);
        // SAFETY: The keyring is valid or null, its type is checked, and the names are C strings.
        let serial = unsafe {
            bindings::nvme_tls_psk_default(raw(keyring), host.as_ptr(), subsystem.as_ptr())
        };
        if serial == 0 {
            return Err(ENOKEY);
        }
        Self::with_serial(serial.unsigned_abs()).map_err(|_| EAGAIN)
    }

    /// Puts a PSK that authentication has generated in `keyring`, or else in `.nvme`. It expires
    /// after an hour. Sleeps.
    pub fn generate_psk(
        keyring: Option<&Self>,
        host: &[u8],
        subsystem: &[u8],
        hash_id: u8,
        psk: &[u8],
        digest: &[u8],
    ) -> Result<Self> {
        let (host, subsystem) = (terminated(host)?, terminated(subsystem)?);
        let digest = terminated(digest)?;
        // SAFETY: The keyring is valid or null, and its type is checked. The texts are C strings,
        // `psk` is only read, and the result is a new reference.
        unsafe {
            Self::from_result(bindings::nvme_tls_psk_refresh(
                raw(keyring),
                host.as_ptr(),
                subsystem.as_ptr(),
                hash_id,
                psk.as_ptr().cast_mut(),
                psk.len(),
                digest.as_ptr(),
            ))
        }
    }

    /// The number by which user space knows the key, which is below 2³¹.
    pub fn serial(&self) -> u32 {
        // SAFETY: The key is valid by the type invariant.
        unsafe { bindings::ext_key_serial(self.0.as_ptr()) }.unsigned_abs()
    }

    /// The name of a keyring, or the identity of a PSK. It is whatever user space chose.
    pub fn description(&self) -> &[u8] {
        // SAFETY: The key is valid, and its description is a C string that never changes.
        unsafe { CStr::from_char_ptr(bindings::ext_key_description(self.0.as_ptr())) }.to_bytes()
    }

    /// Fails with `EKEYREVOKED`, `EKEYEXPIRED` or `ENOKEY` once the key must not be used.
    pub fn validate(&self) -> Result {
        // SAFETY: The key is valid by the type invariant.
        to_result(unsafe { bindings::key_validate(self.0.as_ptr()) })
    }

    /// Makes the key unusable for everyone. Sleeps.
    pub fn revoke(&self) {
        // SAFETY: The key is valid by the type invariant.
        unsafe { bindings::key_revoke(self.0.as_ptr()) };
    }
}

impl Clone for Key {
    fn clone(&self) -> Self {
        // SAFETY: The key is valid by the type invariant.
        unsafe { bindings::ext_key_get(self.0.as_ptr()) };
        // INVARIANT: The reference was just taken.
        Self(self.0)
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        // SAFETY: We own this reference.
        unsafe { bindings::key_put(self.0.as_ptr()) };
    }
}

fn raw(key: Option<&Key>) -> *mut bindings::key {
    key.map_or(ptr::null_mut(), |key| key.0.as_ptr())
}

/// Copies `text`, which need not be UTF-8, into a C string.
fn terminated(text: &[u8]) -> Result<KVec<u8>> {
    let mut copy = KVec::with_capacity(text.len() + 1, GFP_KERNEL)?;
    copy.extend_from_slice(text, GFP_KERNEL)?;
    copy.push(0, GFP_KERNEL)?;
    Ok(copy)
}

#[cfg(CONFIG_NVMEOF_KUNIT_TEST)]
#[kunit_tests(nvmeof_keys)]
mod tests {
    use super::*;

    #[test]
    fn a_psk_is_found_until_it_is_revoked() -> Result {
        let (host, subsystem) = (b"nqn.kunit:host", b"nqn.kunit:subsystem");
        let key = Key::generate_psk(None, host, subsystem, 1, &[7; 32], b"digest")?;
        assert!(key.description().starts_with(b"NVMe1G01 nqn.kunit:host "));
        let found = Key::preferred_psk(None, host, subsystem)?;
        assert_eq!(found.clone().serial(), key.serial());
        let shorter = Key::preferred_psk(None, host, b"nqn.kunit:sub");
        assert_eq!(shorter.err(), Some(ENOKEY));

        key.revoke();
        assert_eq!(found.validate(), Err(EKEYREVOKED));
        assert_eq!(Key::with_serial(key.serial()).err(), Some(EKEYREVOKED));
        let after = Key::preferred_psk(None, host, subsystem);
        assert_eq!(after.err(), Some(ENOKEY));
        assert_eq!(Key::default_keyring()?.description(), b".nvme");
        Ok(())
    }
}
