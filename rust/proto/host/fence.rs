// SPDX-License-Identifier: GPL-2.0

//! Closing an association, and holding the writes that its controller may still carry out.
//!
//! Closing a connection does not stop a write. The target may not notice the loss until KATO runs
//! out, and then needs CQT to stop what it has begun (Base Specification 2.2, section 9.6.2).
//! Retrying or failing the write before then would let its owner write the same blocks again, and
//! the old data could land on top (annex B.6.1).

use crate::{
    time::{
        millis,
        seconds,
        Instant, //
    },
    value::{
        self,
        ValueError, //
    },
};
use core::{
    fmt,
    mem,
    time::Duration, //
};

/// The time allowed for stopping commands when the target reports no CQT.
pub const DEFAULT_MARGIN_MS: u32 = 1000;

/// How long an orderly close waits for outstanding I/O.
const DRAIN_TIME: Duration = seconds(2);

/// How long [`Closing::Drain`] waits. The command that gave cause for it may be among the writes.
const WRITE_DRAIN_TIME: Duration = seconds(1);

/// How often to poll for idle queues, CSTS.SHST and released pages. None of them raises an event.
pub const POLL_INTERVAL: Duration = millis(8);

/// How soon a standing fence notices that the user has changed its length.
const RECHECK_INTERVAL: Duration = millis(500);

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
    /// The keep-alive timeout that the target uses, which may exceed the KATO asked for.
    pub keep_alive: Duration,
    /// Whether any command restarts that timer, which lets it run a period longer (TBKAS).
    pub traffic_based: bool,
    /// The time that it needs to stop commands, or zero if it does not say (CQT).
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

/// The user's settings for a controller's fences, which also apply to one that stands.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// `fencing` in sysfs.
    pub fencing: Fencing,
    /// `fence_margin_ms` in sysfs, which stands in for a CQT of 0.
    pub margin: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            fencing: Fencing::default(),
            margin: millis(DEFAULT_MARGIN_MS),
        }
    }
}

/// The ruling that a request may still run. Only [`Fence::hold`] takes it.
#[derive(Debug, PartialEq, Eq)]
#[must_use = "a write that is not fenced can overwrite a later one"]
pub struct InDoubt {
    may_resubmit: bool,
}

impl InDoubt {
    pub(super) fn new(may_resubmit: bool) -> Self {
        Self { may_resubmit }
    }

    /// Whether the request is sent again after the fence, rather than failed.
    pub fn may_resubmit(&self) -> bool {
        self.may_resubmit
    }
}

/// What a fence holds, in lists of type `L`.
#[derive(Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Held<L> {
    /// These go back to their heads.
    pub resubmit: L,
    /// These fail, as a second Zone Append would store their data twice.
    pub fail: L,
}

/// How an association ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closing {
    /// At once, as its connection is broken or silent.
    Abort,
    /// Its writes may finish first, so that they need no fence. It is not shut down: a target that
    /// has a command stuck may confirm that all the same.
    Drain,
    /// All I/O may finish first, and the controller is shut down.
    ShutDown,
}

/// What the I/O queues that still work have outstanding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outstanding {
    /// No command.
    Nothing,
    /// Only commands that need no fence.
    Reads,
    /// Some command that would have to be fenced.
    Writes,
}

/// A step in closing an association.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum CloseStep {
    /// Sleep for this time.
    Drain(Duration),
    /// Close the I/O queues, which gives their requests back. No data may follow a shutdown.
    CloseIoQueues,
    /// Set CC.SHN, and call [`Fence::shutdown_confirmed`] if CSTS.SHST reads "complete" in time
    /// (Base Specification 2.2, section 3.6.2).
    ShutDown,
    /// Fail the association and close its admin queue. Then start calling [`Fence::poll`].
    CloseAdminQueue,
}

/// The answer of [`Fence::poll`].
#[derive(Debug, PartialEq, Eq)]
#[must_use]
pub enum Action<L> {
    /// Poll again after this time.
    Wait(Duration),
    /// The old controller runs no more commands. Let these go, and whoever else has waited.
    Release(Held<L>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Open,
    Draining {
        until: Instant,
    },
    DrainingWrites {
        until: Instant,
    },
    Aborting,
    Drained,
    IoClosed,
    Standing,
    Ended,
}

/// The end of one association. It keeps the requests in doubt, so only its verdict frees them.
#[derive(Debug, Default)]
pub struct Fence<L> {
    phase: Phase,
    held: Held<L>,
    /// Whether anything waits for the fence.
    required: bool,
    /// Known from Identify Controller on.
    timers: Option<TargetTimers>,
    shut_down: bool,
    /// When the network let go of the last of the data.
    quiet_since: Option<Instant>,
}

impl<L: Default> Fence<L> {
    /// Reports the target's timers, before any I/O.
    pub fn set_timers(&mut self, timers: TargetTimers) {
        self.timers = Some(timers);
    }

    /// Reports that Set Features is about to ask for a keep-alive timeout of up to `longest`.
    ///
    /// The fence grows at once, as the answer may be lost. Gives the timeout that was in force.
    pub fn keep_alive_may_become(&mut self, longest: Duration) -> Duration {
        let before = self.timers.unwrap_or_default().keep_alive;
        self.keep_alive_is(before.max(longest));
        before
    }

    /// Reports the keep-alive timeout that the target has confirmed.
    pub fn keep_alive_is(&mut self, longest: Duration) {
        if let Some(timers) = &mut self.timers {
            timers.keep_alive = longest;
        }
    }

    /// Gives the list to which the request that is in `doubt` must be added.
    #[must_use]
    pub fn hold(&mut self, doubt: InDoubt) -> &mut L {
        self.require();
        match doubt.may_resubmit {
            true => &mut self.held.resubmit,
            false => &mut self.held.fail,
        }
    }

    /// Reports a command in doubt that the caller keeps until [`Action::Release`].
    pub fn require(&mut self) {
        self.required = true;
    }

    /// Begins to close.
    pub fn close(&mut self, closing: Closing, now: Instant) {
        self.phase = match closing {
            Closing::Abort => Phase::Aborting,
            Closing::Drain => Phase::DrainingWrites {
                until: now + WRITE_DRAIN_TIME,
            },
            Closing::ShutDown => Phase::Draining {
                until: now + DRAIN_TIME,
            },
        };
    }

    /// The next step of closing, given whether the association has failed.
    pub fn next_close_step(
        &mut self,
        outstanding: Outstanding,
        failed: bool,
        now: Instant,
    ) -> Option<CloseStep> {
        let (busy, writing) = (
            outstanding != Outstanding::Nothing,
            outstanding == Outstanding::Writes,
        );
        let (phase, step) = match self.phase {
            Phase::Draining { until } if busy && !failed && now < until => {
                (self.phase, CloseStep::Drain(POLL_INTERVAL))
            }
            Phase::DrainingWrites { until } if writing && now < until => {
                (self.phase, CloseStep::Drain(POLL_INTERVAL))
            }
            Phase::Draining { .. } => (Phase::Drained, CloseStep::CloseIoQueues),
            Phase::DrainingWrites { .. } | Phase::Aborting => {
                (Phase::IoClosed, CloseStep::CloseIoQueues)
            }
            Phase::Drained if !failed => (Phase::IoClosed, CloseStep::ShutDown),
            Phase::Drained | Phase::IoClosed => (Phase::Standing, CloseStep::CloseAdminQueue),
            Phase::Open | Phase::Standing | Phase::Ended => return None,
        };
        self.phase = phase;
        Some(step)
    }

    /// Reports that CSTS.SHST reads "complete", after which no command runs.
    pub fn shutdown_confirmed(&mut self) {
        self.shut_down = true;
    }

    /// How long the fence stands, if anything waits for it.
    pub fn length(&self, settings: Settings) -> Option<Duration> {
        let timers = self.timers.filter(|_| !self.shut_down);
        let length = timers.map(|timers| settings.fencing.hold(timers, settings.margin));
        self.required.then(|| length.unwrap_or(Duration::ZERO))
    }

    /// Looks at the fence of a closed association.
    ///
    /// Its time starts once no queue `holds_pages`: until then the network may yet deliver a write.
    pub fn poll(&mut self, settings: Settings, holds_pages: bool, now: Instant) -> Action<L> {
        if let Some(length) = self.length(settings) {
            if holds_pages {
                return Action::Wait(POLL_INTERVAL);
            }
            let end = *self.quiet_since.get_or_insert(now) + length;
            if now < end {
                return Action::Wait(RECHECK_INTERVAL.min(end - now));
            }
        }
        self.phase = Phase::Ended;
        Action::Release(mem::take(&mut self.held))
    }

    /// Whether [`Action::Release`] has been given.
    pub fn has_ended(&self) -> bool {
        self.phase == Phase::Ended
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

    fn holding() -> Fence<u32> {
        let mut fence = Fence::default();
        fence.set_timers(TargetTimers {
            keep_alive: seconds(5),
            ..Default::default()
        });
        *fence.hold(InDoubt::new(true)) += 1;
        fence
    }

    #[test]
    fn a_new_keep_alive_timeout_shortens_the_fence_only_once_confirmed() {
        let (mut fence, settings) = (holding(), Settings::default());
        assert_eq!(fence.keep_alive_may_become(seconds(1)), seconds(5));
        assert_eq!(fence.length(settings), Some(seconds(11)));
        fence.keep_alive_is(seconds(1));
        assert_eq!(fence.length(settings), Some(seconds(3)));
        fence.keep_alive_may_become(seconds(9));
        assert_eq!(fence.length(settings), Some(seconds(19)));
    }

    #[test]
    fn switching_fencing_off_ends_a_fence_that_stands() {
        let (mut fence, mut settings, now) = (holding(), Settings::default(), Instant::default());
        assert_eq!(
            fence.poll(settings, false, now),
            Action::Wait(RECHECK_INTERVAL)
        );
        assert!(!fence.has_ended());
        settings.fencing = Fencing::Off;
        assert_eq!(
            fence.poll(settings, false, now),
            Action::Release(Held {
                resubmit: 1,
                fail: 0
            })
        );
        assert!(fence.has_ended());
    }
}
