// SPDX-License-Identifier: GPL-2.0

//! The capacity and LBA size of a head whose paths disagree about them.
//!
//! The nodes of a target learn of a resize one after another. A path that reports more than its
//! head has takes any I/O. One that reports less takes only what lies within its size, and only
//! while no other path is usable.

/// The capacity and the LBA size that a path reports, or that a head has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// The capacity, in sectors of 512 bytes.
    pub sectors: u64,
    /// The base 2 logarithm of the LBA size.
    pub block_shift: u8,
}

impl Geometry {
    /// Packs it for an atomic. The size in bytes fits an `i64`, so the sectors leave a byte free.
    pub fn to_bits(self) -> u64 {
        (self.sectors << 8) | u64::from(self.block_shift)
    }

    /// Undoes [`to_bits`](Self::to_bits).
    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        Self {
            sectors: bits >> 8,
            // CAST: This keeps the low byte.
            block_shift: bits as u8,
        }
    }

    /// Whether a path with this geometry can take all the I/O of a `head`.
    #[inline]
    pub fn covers(self, head: Self) -> bool {
        self.block_shift == head.block_shift && self.sectors >= head.sectors
    }
}

/// What a scan has just read on one path.
#[derive(Clone, Copy, Debug)]
pub struct Report {
    /// What the path reported until now. For a new path that is the same as `found`.
    pub before: Geometry,
    /// What it reports now.
    pub found: Geometry,
    /// Whether its ANA state allows I/O.
    pub accessible: bool,
}

/// Another path of the same head.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    /// What it last reported.
    pub geometry: Geometry,
    /// Whether it takes I/O now.
    pub usable: bool,
    /// Whether I/O would wait for it.
    pub awaited: bool,
}

impl Report {
    /// Whether a head that has the geometry `head` takes the one that was found.
    pub fn prevails(self, head: Geometry, mut peers: impl Iterator<Item = Peer>) -> bool {
        let Self { before, found, .. } = self;
        if found.covers(head) {
            // Growth must not cost the head the only paths that take I/O.
            (found != before && self.accessible)
                || peers.all(|peer| !peer.usable || peer.geometry.covers(found))
        } else {
            // A node that merely lags must not cut off the end of a disk that is in use.
            !found.covers(before) || !peers.any(|peer| peer.awaited && peer.geometry.covers(head))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SERVING: (bool, bool) = (true, true);
    const RECONNECTING: (bool, bool) = (false, true);
    const GIVEN_UP: (bool, bool) = (false, false);

    fn of(sectors: u64) -> Geometry {
        Geometry {
            sectors,
            block_shift: 9,
        }
    }

    /// The head and its other path have 100 sectors.
    fn prevails(before: Geometry, found: Geometry, accessible: bool, peer: (bool, bool)) -> bool {
        let report = Report {
            before,
            found,
            accessible,
        };
        let peer = Peer {
            geometry: of(100),
            usable: peer.0,
            awaited: peer.1,
        };
        report.prevails(of(100), [peer].into_iter())
    }

    #[test]
    fn a_path_that_serves_nothing_does_not_keep_the_head_small() {
        assert!(prevails(of(200), of(200), false, RECONNECTING));
        assert!(!prevails(of(200), of(200), true, SERVING));
    }

    #[test]
    fn growth_on_an_inaccessible_path_waits_for_the_one_that_serves() {
        assert!(!prevails(of(100), of(200), false, SERVING));
        assert!(prevails(of(100), of(200), true, SERVING));
    }

    #[test]
    fn only_a_real_shrink_or_the_last_path_makes_the_head_smaller() {
        assert!(prevails(of(100), of(50), true, SERVING));
        assert!(!prevails(of(40), of(50), true, SERVING));
        assert!(!prevails(of(50), of(50), true, RECONNECTING));
        assert!(prevails(of(50), of(50), true, GIVEN_UP));
    }

    #[test]
    fn another_lba_size_counts_only_as_a_format() {
        let formatted = Geometry {
            block_shift: 12,
            ..of(200)
        };
        assert!(!formatted.covers(of(100)));
        assert_eq!(Geometry::from_bits(formatted.to_bits()), formatted);
        assert!(prevails(of(100), formatted, false, SERVING));
        assert!(!prevails(formatted, formatted, true, RECONNECTING));
    }
}
