// SPDX-License-Identifier: GPL-2.0

//! How long a lost controller may go on running commands.
//!
//! Closing a connection does not stop a write. The target may not notice the loss until its
//! keep-alive timer runs out, and then needs time to stop what it has begun.

use crate::{
    time::millis,
    value::{
        self,
        ValueError, //
    },
};
use core::{
    fmt,
    time::Duration, //
};

/// The time allowed for stopping commands when the target does not report its own.
pub const DEFAULT_MARGIN_MS: u32 = 1000;

/// How long writes of unknown outcome are held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fencing {
    /// As long as the target's timers require.
    #[default]
    Auto,
    /// Not at all.
    Off,
    /// For this many milliseconds.
    Fixed(u32),
}

/// What decides when a target stops running the commands of a host that has gone.
#[derive(Clone, Copy, Debug, Default)]
pub struct TargetTimers {
    /// The keep-alive timeout that the target uses.
    pub keep_alive: Duration,
    /// Whether any command restarts that timer, which lets it run a period longer.
    pub traffic_based: bool,
    /// The time that it needs to stop commands, or zero if it does not say.
    pub quiesce: Duration,
}

impl Fencing {
    /// Parses `auto`, `on`, `off` or a number of milliseconds.
    pub fn parse(text: &[u8]) -> Result<Self, ValueError> {
        if value::is_word(text, "auto") || value::is_word(text, "on") {
            return Ok(Self::Auto);
        }
        // Only the word switches the protection off, so that a stray minus sign cannot.
        if value::is_word(text, "off") {
            return Ok(Self::Off);
        }
        value::unsigned(text).map(Self::Fixed)
    }

    /// The hold, counted from when the host can no longer reach the old controller.
    pub fn hold(self, timers: TargetTimers, margin: Duration) -> Duration {
        match self {
            Self::Off => Duration::ZERO,
            Self::Fixed(count) => millis(count),
            Self::Auto => {
                let periods = if timers.traffic_based { 3 } else { 2 };
                let stopping = Some(timers.quiesce).filter(|time| !time.is_zero());
                let noticing = timers.keep_alive.saturating_mul(periods);
                noticing.saturating_add(stopping.unwrap_or(margin))
            }
        }
    }
}

impl fmt::Display for Fencing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Off => f.write_str("off"),
            Self::Fixed(count) => count.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hold_follows_the_target() {
        let mut timers = TargetTimers {
            keep_alive: millis(5000),
            ..Default::default()
        };
        assert_eq!(Fencing::Auto.hold(timers, millis(1000)), millis(11_000));
        timers.traffic_based = true;
        timers.quiesce = millis(40);
        assert_eq!(Fencing::Auto.hold(timers, millis(1000)), millis(15_040));
        assert_eq!(Fencing::Fixed(7).hold(timers, millis(1000)), millis(7));
        assert_eq!(Fencing::Off.hold(timers, millis(1000)), Duration::ZERO);
    }

    #[test]
    fn settings_read_back() {
        for text in ["auto", "off", "2500"] {
            let typed = format!("{text}\n");
            assert_eq!(Fencing::parse(typed.as_bytes()).unwrap().to_string(), text);
        }
        assert!(Fencing::parse(b"soon").is_err());
        assert!(Fencing::parse(b"-5").is_err());
    }
}
