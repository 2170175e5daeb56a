// SPDX-License-Identifier: GPL-2.0

//! How long a controller may take to shut down (section 3.6.1).

use crate::{
    identify::IdentifyController,
    time::seconds, //
};
use core::time::Duration;

/// A reset keeps I/O waiting meanwhile, so a controller cannot ask for more.
const LONGEST: Duration = seconds(60);

/// The time that the controller asks for in RTD3E, which is zero if it does not say.
pub fn time_needed(raw: &IdentifyController) -> Duration {
    let [_, _, _, _, rtd3e @ ..] = raw.unused84;
    LONGEST.min(Duration::from_micros(u32::from_le_bytes(rtd3e).into()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use zerocopy::FromBytes;

    #[test]
    fn rtd3e_is_in_microseconds_and_is_limited() {
        for (rtd3e, wanted) in [(0, 0), (8_000_000, 8), (u32::MAX, 60)] {
            let mut bytes = [0; 4096];
            bytes[88..92].copy_from_slice(&rtd3e.to_le_bytes());
            let raw = IdentifyController::ref_from_bytes(&bytes).unwrap();
            assert_eq!(time_needed(raw), seconds(wanted));
        }
    }
}
