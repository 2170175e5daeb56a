// SPDX-License-Identifier: GPL-2.0

//! Temperatures in the SMART / Health Information log, and their thresholds. All are in kelvins,
//! and 0 means that there is none.

use crate::{
    command::{
        Command,
        LogRequest,
        NSID_ALL, //
    },
    identify::IdentifyController,
    opcode::{
        feature,
        log, //
    },
    registers::Version,
};
use zerocopy::little_endian::U16;

/// Sensor 0 is the composite temperature.
pub const SENSORS: usize = 9;

wire_struct! {
    /// The SMART / Health Information log.
    pub struct HealthLog[512] {
        /// What is wrong, a bit for each condition.
        pub critical_warning: u8,
        /// The composite temperature.
        pub composite: U16,
        /// Of no use to this host.
        pub unused3: [u8; 197],
        /// Sensors 1 to 8.
        pub sensors: [U16; SENSORS - 1],
        /// Reserved, or of no use to this host.
        pub unused216: [u8; 296],
    }
}

impl HealthLog {
    /// Reads the log of a controller of `version`. RAE, which came with 1.3, leaves a health event
    /// for the program that handles its uevent.
    pub fn request(version: Version) -> LogRequest {
        LogRequest {
            log: log::SMART,
            nsid: NSID_ALL,
            retain_event: version >= Version::new(1, 3, 0),
            len: Self::SIZE as u32,
            ..Default::default()
        }
    }

    /// The reading of `sensor`.
    pub fn temperature(&self, sensor: usize) -> u16 {
        let index = sensor.checked_sub(1);
        let reading = index.map_or(Some(&self.composite), |index| self.sensors.get(index));
        reading.map_or(0, |reading| reading.get())
    }

    /// Whether some temperature has passed a threshold.
    pub fn has_alarm(&self) -> bool {
        self.critical_warning & (1 << 1) != 0
    }
}

/// The composite temperatures at which a controller overheats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// WCTEMP.
    pub warning: u16,
    /// CCTEMP.
    pub critical: u16,
}

impl Limits {
    /// Reads them from Identify Controller.
    pub fn of(raw: &IdentifyController) -> Self {
        let [_, _, _, warning @ .., low, high] = raw.unused263;
        Self {
            warning: u16::from_le_bytes(warning),
            critical: u16::from_le_bytes([low, high]),
        }
    }
}

/// One of the two thresholds of a sensor.
#[derive(Clone, Copy, Debug)]
pub struct Threshold {
    /// Below [`SENSORS`].
    pub sensor: u8,
    /// Whether it is the under temperature threshold.
    pub is_under: bool,
}

impl Threshold {
    fn selector(self) -> u32 {
        (u32::from(self.is_under) << 20) | (u32::from(self.sensor & 0xf) << 16)
    }

    /// The Get Features whose result has the threshold in its low 16 bits.
    pub fn get(self) -> Command {
        let mut command = Command::get_features(feature::TEMPERATURE_THRESHOLD);
        command.cdw11 = self.selector().into();
        command
    }

    /// The Set Features that changes it.
    pub fn set(self, kelvins: u16) -> Command {
        let value = self.selector() | u32::from(kelvins);
        Command::set_features(feature::TEMPERATURE_THRESHOLD, value)
    }
}

const ZERO_CELSIUS_IN_MILLIKELVINS: i64 = 273_150;

/// Converts to the unit of hwmon.
pub fn to_millicelsius(kelvins: u16) -> i64 {
    i64::from(kelvins) * 1000 - ZERO_CELSIUS_IN_MILLIKELVINS
}

/// The nearest temperature that a threshold can hold.
pub fn from_millicelsius(millicelsius: i64) -> u16 {
    let kelvins = millicelsius.saturating_add(ZERO_CELSIUS_IN_MILLIKELVINS + 500) / 1000;
    u16::try_from(kelvins.max(0)).unwrap_or(u16::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_is_some_temperature() {
        assert_eq!(to_millicelsius(310), 36_850);
        let kelvins = [i64::MIN, -273_150, 36_349, 36_350, 36_850, i64::MAX].map(from_millicelsius);
        assert_eq!(kelvins, [0, 0, 309, 310, 310, u16::MAX]);
    }
}
