// SPDX-License-Identifier: GPL-2.0

//! System calls as 64-bit and 32-bit programs make them.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use crate::Region;

const COMPAT_IOCTL: u32 = 54;

/// The kind of program that calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    /// A 64-bit one.
    Native,
    /// A 32-bit x86 one. The kernel tells them apart by the way in which they enter it.
    Compat,
}

impl Abi {
    /// The address of `region` in a 64-bit field. A 32-bit program may leave junk in the high half.
    pub(crate) fn pointer(self, region: Region) -> u64 {
        match self {
            Self::Native => region.address(),
            Self::Compat => region.address() | (0xffff_ffff << 32),
        }
    }

    /// Makes an array of `struct iovec`.
    pub(crate) fn vectors(self, pieces: &[Region]) -> Region {
        let width = if self == Self::Native { 8 } else { 4 };
        let bytes: Vec<u8> = (pieces.iter())
            .flat_map(|piece| [piece.address(), piece.size() as u64])
            .flat_map(|word| word.to_le_bytes().into_iter().take(width))
            .collect();
        Region::copy_of(&bytes)
    }

    /// # Safety
    ///
    /// The request must touch no memory but that of regions.
    pub(crate) unsafe fn ioctl(self, node: &File, request: u32, at: Region) -> io::Result<u32> {
        let (node, address) = (node.as_raw_fd(), at.address() as u32);
        match self {
            // SAFETY: The caller vouches for the request.
            Self::Native => u32::try_from(unsafe { libc::ioctl(node, request as _, at.start()) })
                .map_err(|_| io::Error::last_os_error()),
            // SAFETY: As above.
            Self::Compat => unsafe { compat_call(COMPAT_IOCTL, [node as u32, request, address]) },
        }
    }
}

/// # Safety
///
/// The call must touch no memory but that of regions.
#[cfg(target_arch = "x86_64")]
unsafe fn compat_call(number: u32, [first, second, third]: [u32; 3]) -> io::Result<u32> {
    let result: i32;
    // SAFETY: The caller vouches for the call. `rbx`, which Rust reserves, is put back.
    unsafe {
        std::arch::asm!(
            "xchg rsi, rbx",
            "int 0x80",
            "xchg rsi, rbx",
            inout("rsi") u64::from(first) => _,
            inout("eax") number => result,
            in("ecx") second,
            in("edx") third,
            out("r8") _,
            out("r9") _,
            out("r10") _,
            out("r11") _,
        );
    }
    u32::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result))
}

/// # Safety
///
/// Nothing is required.
#[cfg(not(target_arch = "x86_64"))]
unsafe fn compat_call(_number: u32, _arguments: [u32; 3]) -> io::Result<u32> {
    Err(io::ErrorKind::Unsupported.into())
}
