// SPDX-License-Identifier: GPL-2.0

//! Metadata that goes with each block, and the protection information in it.
//!
//! C header: `include/linux/blk-integrity.h`
//!
//! The head disk has the block layer generate and verify it, and forwards only clones. A read is
//! verified by a worker some time after its request has ended, when a path disk may be gone.

use crate::bindings;

/// The most pieces of memory that hold the metadata of one request.
const MAX_SEGMENTS: u16 = 64;

/// The checksum in protection information, which decides its size.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Guard {
    /// The T10 CRC, in 8 bytes of protection information.
    Crc16,
    /// A 64-bit CRC, in 16 bytes.
    Crc64,
}

/// The metadata of each block of a disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Integrity {
    /// Its size in bytes.
    pub metadata_size: u8,
    /// The checksum, if it holds protection information.
    pub guard: Option<Guard>,
    /// Where that information starts.
    pub offset: u8,
    /// Whether that information has a reference tag, as in types 1 and 2.
    pub reference_tags: bool,
}

impl Integrity {
    /// Whether this kernel has the integrity layer.
    pub const IS_AVAILABLE: bool = cfg!(CONFIG_BLK_DEV_INTEGRITY);

    pub(super) fn write_to(self, raw: &mut bindings::queue_limits, is_head: bool) {
        const APPLICATION_TAG_SIZE: u8 = 2;

        let (checksum, size, reference_tag_size) = match self.guard {
            None => (bindings::BLK_INTEGRITY_CSUM_NONE, 0, 0),
            Some(Guard::Crc16) => (bindings::BLK_INTEGRITY_CSUM_CRC, 8, 4),
            Some(Guard::Crc64) => (bindings::BLK_INTEGRITY_CSUM_CRC64, 16, 6),
        };
        let (mut flags, mut tag_size) = (bindings::BLK_SPLIT_INTERVAL_CAPABLE, 0);
        if self.guard.is_some() {
            flags |= bindings::BLK_INTEGRITY_DEVICE_CAPABLE;
            tag_size = APPLICATION_TAG_SIZE + u8::from(!self.reference_tags) * reference_tag_size;
        }
        if self.reference_tags {
            flags |= bindings::BLK_INTEGRITY_REF_TAG;
        }
        if !is_head {
            flags |= bindings::BLK_INTEGRITY_NOGENERATE | bindings::BLK_INTEGRITY_NOVERIFY;
        }
        raw.max_integrity_segments = MAX_SEGMENTS;
        raw.integrity = bindings::blk_integrity {
            // CAST: The flags fit the field.
            flags: flags as u8,
            csum_type: checksum,
            metadata_size: self.metadata_size,
            pi_offset: self.offset,
            // `blk_validate_integrity_limits` makes it the logical block size.
            interval_exp: 0,
            tag_size,
            pi_tuple_size: size,
        };
    }
}

/// The metadata that a request has, and what its submitter wants checked.
#[derive(Clone, Copy)]
pub struct Metadata {
    /// Its size. In the request's [`Source`](super::Source) or [`Sink`](super::Sink), each block is
    /// followed by its share.
    pub bytes: u32,
    /// The guard.
    pub check_guard: bool,
    /// The reference tag.
    pub check_reference_tag: bool,
    /// The application tag, which must be this.
    pub application_tag: Option<u16>,
}

/// The metadata of a request does not match its blocks.
pub struct MismatchedMetadata;

impl Metadata {
    /// That of `request`, whose blocks have `block_size` bytes.
    ///
    /// # Safety
    ///
    /// The caller must own `request`.
    pub(super) unsafe fn of(
        request: *mut bindings::request,
        block_size: u32,
    ) -> Result<Option<Self>, MismatchedMetadata> {
        let (mut found, shift) = (None, block_size.trailing_zeros());
        // SAFETY: The caller owns the request, and so its bios and their payloads. It holds its
        // queue.
        unsafe {
            let size = u64::from((*(*request).q).limits.integrity.metadata_size);
            let mut bio = (*request).bio;
            while !bio.is_null() {
                let payload = bindings::ext_bio_integrity(bio).as_ref();
                let (payload, data) = (payload.ok_or(MismatchedMetadata)?, (*bio).bi_iter.bi_size);
                let (bytes, blocks) = (payload.bip_iter.bi_size, data >> shift);
                if blocks << shift != data || u64::from(bytes) != u64::from(blocks) * size {
                    return Err(MismatchedMetadata);
                }
                // Only bios that ask for the same are merged.
                let asks = |flag| u32::from(payload.bip_flags) & flag != 0;
                let metadata = found.get_or_insert(Self {
                    bytes: 0,
                    check_guard: asks(bindings::BIP_CHECK_GUARD),
                    check_reference_tag: asks(bindings::BIP_CHECK_REFTAG),
                    application_tag: asks(bindings::BIP_CHECK_APPTAG).then_some(payload.app_tag),
                });
                metadata.bytes += bytes;
                bio = (*bio).bi_next;
            }
        }
        Ok(found)
    }
}

/// The contiguous piece of the metadata of `bio` that starts `offset` bytes into it.
///
/// # Safety
///
/// `bio` must be valid, and must not have ended.
pub(super) unsafe fn metadata_at(
    bio: *mut bindings::bio,
    offset: u32,
) -> Option<bindings::bio_vec> {
    // SAFETY: The bio is valid, and its payload lives as long.
    let payload = unsafe { bindings::ext_bio_integrity(bio).as_ref() }?;
    let iter = payload.bip_iter;
    let left = iter.bi_size.checked_sub(offset).filter(|left| *left != 0)?;
    let (mut index, mut within) = (iter.bi_idx as usize, iter.bi_offset + offset);
    loop {
        // SAFETY: The vectors hold all that the iterator has left, and `offset` is inside that.
        let vector = unsafe { *payload.bip_vec.add(index) };
        match within.checked_sub(vector.bv_len) {
            Some(beyond) => (index, within) = (index + 1, beyond),
            None => {
                return Some(bindings::bio_vec {
                    bv_page: vector.bv_page,
                    bv_offset: vector.bv_offset + within,
                    bv_len: left.min(vector.bv_len - within),
                })
            }
        }
    }
}
