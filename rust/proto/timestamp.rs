// SPDX-License-Identifier: GPL-2.0

//! The Timestamp feature, by which a controller dates the entries of its logs.

use crate::identify::IdentifyController;
use core::time::Duration;

const ONCS_TIMESTAMP: u16 = 1 << 6;

/// Whether the controller has the feature.
pub fn is_offered(raw: &IdentifyController) -> bool {
    raw.oncs.get() & ONCS_TIMESTAMP != 0
}

/// The data of Set Features: 48 bits of milliseconds since 1970, and two reserved bytes.
pub fn data(since_1970: Duration) -> [u8; 8] {
    let [low @ .., _, _] = (since_1970.as_millis() as u64).to_le_bytes();
    let mut data = [0; 8];
    data[..6].copy_from_slice(&low);
    data
}
