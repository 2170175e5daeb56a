// SPDX-License-Identifier: GPL-2.0

//! The cryptography of DH-HMAC-CHAP, from the kernel's nvme-auth library.
//!
//! C header: `include/linux/nvme-auth.h`
//!
//! Hashes and groups are named by their identifiers on the wire. Everything here may sleep.

use crate::{
    bindings,
    secret::Wiped, //
};
use core::{
    mem::MaybeUninit,
    ptr::{
        self,
        NonNull, //
    },
    slice, //
};
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*, //
};

/// Returns whether the two are equal, in a time that does not depend on where they differ.
pub fn equal(a: &[u8], b: &[u8]) -> bool {
    let (left, right) = (a.as_ptr().cast(), b.as_ptr().cast());
    // SAFETY: Both slices have that length.
    a.len() == b.len() && unsafe { bindings::ext_crypto_memneq(left, right, a.len()) } == 0
}

/// Fills `bytes` from the kernel's generator, after waiting for that to be seeded.
pub fn fill_random(bytes: &mut [u8]) -> Result {
    let (start, length) = (bytes.as_mut_ptr().cast(), bytes.len());
    // SAFETY: The pointer and length come from one slice.
    to_result(unsafe { bindings::ext_get_random_bytes_wait(start, length) })
}

/// Returns the next sequence number, which is never 0.
pub fn next_sequence() -> u32 {
    // SAFETY: `nvme_auth_get_seqnum` has no preconditions.
    unsafe { bindings::nvme_auth_get_seqnum() }
}

/// Allocates room for one digest of `hash`.
fn digest_buffer(hash: u8) -> Result<Wiped> {
    // SAFETY: The function takes any identifier.
    match unsafe { bindings::nvme_auth_hmac_hash_len(hash) } {
        0 => Err(EINVAL),
        size => Ok(Wiped::zeroed(size)?),
    }
}

/// Copies `text`, and adds a terminator.
fn terminated(text: &[u8]) -> Result<Wiped> {
    if text.contains(&0) {
        return Err(EINVAL);
    }
    let mut copy = Wiped::zeroed(text.len() + 1)?;
    copy[..text.len()].copy_from_slice(text);
    Ok(copy)
}

/// A decoded secret. Dropping it wipes it.
///
/// # Invariants
///
/// The pointer is to a key from nvme-auth that this value owns, and that is never changed.
pub struct Secret(NonNull<bindings::nvme_dhchap_key>);

// SAFETY: A key is plain memory.
unsafe impl Send for Secret {}
// SAFETY: A key is never changed.
unsafe impl Sync for Secret {}

impl Secret {
    /// Decodes `DHHC-1:<hash>:<base64>:`. Fails with `EKEYREJECTED` if the checksum is wrong, and
    /// with `EINVAL` if anything else is.
    pub fn parse(text: &[u8]) -> Result<Self> {
        let (text, mut key) = (terminated(text)?, ptr::null_mut());
        // SAFETY: `text` is a C string, and `key` is valid for a write.
        let parsed = to_result(unsafe { bindings::nvme_auth_parse_key(text.as_ptr(), &mut key) });
        // The library passes the -1 of the base64 decoder on as if it were an errno.
        parsed.map_err(|error| if error == EPERM { EINVAL } else { error })?;
        // INVARIANT: On success the key is the caller's.
        let secret = Self(NonNull::new(key).ok_or(EINVAL)?);
        // SAFETY: The key is valid by the type invariant.
        let transform = unsafe { (*secret.0.as_ptr()).hash };
        if transform != 0 {
            digest_buffer(transform)?;
        }
        Ok(secret)
    }

    /// Computes the HMAC of `challenge` followed by `context`, with the key that this secret gives
    /// for the name `prover`.
    pub fn respond(
        &self,
        hash: u8,
        prover: &[u8],
        challenge: &[u8],
        context: &[&[u8]],
    ) -> Result<Wiped> {
        let (mut response, prover) = (digest_buffer(hash)?, terminated(prover)?);
        // SAFETY: The key is valid by the type invariant, and `prover` is a C string.
        let key = unsafe { bindings::nvme_auth_transform_key(self.0.as_ptr(), prover.as_ptr()) };
        // INVARIANT: On success the new key is the caller's.
        let transformed = Self(NonNull::new(from_err_ptr(key)?).ok_or(EINVAL)?);
        let key = transformed.0.as_ptr();

        let mut state = MaybeUninit::<bindings::nvme_auth_hmac_ctx>::uninit();
        let state = state.as_mut_ptr();
        // SAFETY: `state` is valid for writes, and `len` bytes follow the key's header.
        to_result(unsafe {
            bindings::nvme_auth_hmac_init(state, hash, (&raw const (*key).key).cast(), (*key).len)
        })?;
        for part in [&[challenge], context].into_iter().flatten() {
            // SAFETY: `state` is initialised, and the pointer and length come from one slice.
            unsafe { bindings::nvme_auth_hmac_update(state, part.as_ptr(), part.len()) };
        }
        // SAFETY: `state` is initialised, and `response` has room for a digest of its hash. The
        // call wipes `state`.
        unsafe { bindings::nvme_auth_hmac_final(state, response.as_mut_ptr()) };
        Ok(response)
    }
}

impl Drop for Secret {
    fn drop(&mut self) {
        // SAFETY: We own the key.
        unsafe { bindings::nvme_auth_free_key(self.0.as_ptr()) };
    }
}

/// A transform for key agreement.
///
/// # Invariants
///
/// The pointer is to a transform that this value owns.
struct Transform(NonNull<bindings::crypto_kpp>);

// SAFETY: A transform is not tied to a thread.
unsafe impl Send for Transform {}
// SAFETY: The type has no methods that take a reference.
unsafe impl Sync for Transform {}

impl Transform {
    fn new(name: &CStr, mask: u32) -> Result<Self> {
        // SAFETY: `name` is a C string.
        let transform = unsafe { bindings::crypto_alloc_kpp(name.as_char_ptr(), 0, mask) };
        // INVARIANT: The transform was just allocated.
        Ok(Self(NonNull::new(from_err_ptr(transform)?).ok_or(ENOMEM)?))
    }
}

impl Drop for Transform {
    fn drop(&mut self) {
        // SAFETY: We own the transform.
        unsafe { bindings::ext_crypto_free_kpp(self.0.as_ptr()) };
    }
}

/// Keeps the kernel's Diffie-Hellman code loaded, which asking for a group would not even load.
pub struct DiffieHellman {
    _loaded: Transform,
}

impl DiffieHellman {
    /// Runs modprobe if it has to, and so may wait for a file system.
    pub fn load() -> Result<Self> {
        Transform::new(c"dh", 0).map(|_loaded| Self { _loaded })
    }

    /// Makes a private key in `group`, and combines it with the peer's public value. Gives our
    /// public value and the session key; the private key is gone. Loads no module.
    ///
    /// Outside FIPS mode the kernel does not check that `peer` is a safe value.
    pub fn agree(&self, group: u8, hash: u8, peer: &[u8]) -> Result<(Wiped, SessionKey)> {
        // SAFETY: The function takes any identifier.
        let name = unsafe { bindings::nvme_auth_dhgroup_kpp(group) };
        if name.is_null() || peer.is_empty() {
            return Err(EINVAL);
        }
        // SAFETY: The name is a static C string.
        let name = unsafe { CStr::from_char_ptr(name) };
        let owned = Transform::new(name, bindings::CRYPTO_NOLOAD)?;
        let transform = owned.0.as_ptr();
        // SAFETY: The transform is valid, and nobody else uses it.
        to_result(unsafe { bindings::nvme_auth_gen_privkey(transform, group) })?;
        // SAFETY: The transform has a key.
        let size = unsafe { bindings::ext_crypto_kpp_maxsize(transform) } as usize;
        if peer.len() > size {
            return Err(EINVAL);
        }

        let (mut public, peer) = (Wiped::zeroed(size)?, Wiped::copy_of(peer)?);
        let mut key = digest_buffer(hash)?;
        // SAFETY: The transform has a key. `public` has `size` contiguous bytes.
        to_result(unsafe { bindings::nvme_auth_gen_pubkey(transform, public.as_mut_ptr(), size) })?;
        // SAFETY: The transform has a key. Each pointer and length come from one `Wiped`.
        to_result(unsafe {
            bindings::nvme_auth_gen_session_key(
                transform,
                peer.as_ptr(),
                peer.len(),
                key.as_mut_ptr(),
                key.len(),
                hash,
            )
        })?;
        // INVARIANT: `key` is from `digest_buffer(hash)`.
        Ok((public, SessionKey { hash, key }))
    }
}

/// What the two sides of a Diffie-Hellman exchange share.
///
/// # Invariants
///
/// `key` is as long as a digest of `hash`.
pub struct SessionKey {
    hash: u8,
    key: Wiped,
}

impl SessionKey {
    /// Binds `challenge`, which is as long as a digest, to this session.
    pub fn augment(&self, challenge: &[u8]) -> Result<Wiped> {
        let (size, mut augmented) = (self.key.len(), digest_buffer(self.hash)?);
        if challenge.len() != size {
            return Err(EINVAL);
        }
        // SAFETY: All three buffers are as long as a digest of the hash.
        to_result(unsafe {
            bindings::nvme_auth_augmented_challenge(
                self.hash,
                self.key.as_ptr(),
                size,
                challenge.as_ptr(),
                augmented.as_mut_ptr(),
                size,
            )
        })?;
        Ok(augmented)
    }

    /// Derives the key for TLS from the controller's challenge and the host's. Gives it with the
    /// digest that goes into its identity.
    pub fn tls_psk(
        &self,
        [first, second]: [&[u8]; 2],
        host_nqn: &[u8],
        subsystem_nqn: &[u8],
    ) -> Result<(Wiped, Wiped)> {
        let (hash, key, size) = (self.hash, self.key.as_ptr(), self.key.len());
        if first.len() != size || second.len() != size {
            return Err(EINVAL);
        }
        let (host, subsystem) = (terminated(host_nqn)?, terminated(subsystem_nqn)?);
        let [mut generated, mut digest, mut derived] = [const { Returned(ptr::null_mut()) }; 3];
        let (first, second, mut length) = (first.as_ptr(), second.as_ptr(), 0);
        // SAFETY: The key and the challenges have `size` bytes, and the results can be written.
        to_result(unsafe {
            let psk = &mut generated.0;
            bindings::nvme_auth_generate_psk(hash, key, size, first, second, size, psk, &mut length)
        })?;
        let (psk, host, subsystem) = (generated.0, host.as_ptr(), subsystem.as_ptr());
        // SAFETY: `psk` has `length` bytes, the names are C strings, and the result can be written.
        to_result(unsafe {
            bindings::nvme_auth_generate_digest(hash, psk, length, subsystem, host, &mut digest.0)
        })?;
        // SAFETY: `psk` has `length` bytes, the digest is a C string, and the result can be
        // written.
        to_result(unsafe {
            bindings::nvme_auth_derive_tls_psk(hash.into(), psk, length, digest.0, &mut derived.0)
        })?;
        // SAFETY: The derived key is as long as the one it came from, and outlives the slice.
        let psk = Wiped::copy_of(unsafe { slice::from_raw_parts(derived.0, length) })?;
        // SAFETY: The digest is a C string, which outlives the reference.
        let digest = Wiped::copy_of(unsafe { CStr::from_char_ptr(digest.0) }.to_bytes())?;
        Ok((psk, digest))
    }
}

/// Where the library leaves memory that it has allocated for its caller.
///
/// # Invariants
///
/// The pointer is null, or is from `kmalloc` and belongs to this value.
struct Returned(*mut u8);

impl Drop for Returned {
    fn drop(&mut self) {
        // SAFETY: By the type invariant the pointer is null or ours to free.
        unsafe { bindings::kfree_sensitive(self.0.cast()) };
    }
}
