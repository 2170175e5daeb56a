// SPDX-License-Identifier: GPL-2.0

//! The Firmware Slot Information log.

use crate::text::Padded;

/// Returns the revision that runs, unless `log` says that another waits for a reset, or is malformed.
pub fn active_revision(log: &[u8]) -> Option<Padded<8>> {
    let (active, next) = (log.first()? & 0b111, (log.first()? >> 4) & 0b111);
    if active == 0 || (next != 0 && next != active) {
        return None;
    }
    // The slots count from 1, and follow a header of the same size.
    let revision = log.chunks_exact(8).nth(active.into())?;
    revision.try_into().ok().map(Padded)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_active_slot_names_the_revision() {
        let mut log = *b"\0_______old     new     ";
        for (slots, wanted) in [
            (0x01, Some(*b"old     ")),
            (0x22, Some(*b"new     ")),
            (0x21, None),
            (0x00, None),
            (0x07, None),
        ] {
            log[0] = slots;
            assert_eq!(active_revision(&log).map(|found| found.0), wanted);
        }
        assert!(active_revision(&[]).is_none());
    }
}
