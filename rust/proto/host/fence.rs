// SPDX-License-Identifier: GPL-2.0

//! Closing an association, and holding the writes that its controller may still carry out.
//!
//! Closing a connection does not stop a write. The target may not notice the loss until KATO runs
//! out, and then needs CQT to stop what it has begun (Base Specification 2.2, section 9.6.2).
//! Retrying or failing the write before then would let its owner write the same blocks again, and
//! the old data could land on top (annex B.6.1).
//!
//! So a fence stands until there is [`Proof`] that the controller has stopped, or else until those
//! times have passed.

use super::abort::ABORT_TIME;
use crate::{
    time::{
        millis,
        seconds,
        Instant, //
    },
    value::{
        self,
        Unit,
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
pub(super) const DRAIN_TIME: Duration = seconds(2);

/// How long [`Closing::Drain`] waits. The command that gave cause for it may be among the writes.
const WRITE_DRAIN_TIME: Duration = seconds(1);

/// How often to poll for idle queues, CSTS.SHST and released pages. None of them raises an event.
pub const POLL_INTERVAL: Duration = millis(8);

/// How soon a standing fence notices that the user has changed its length.
const RECHECK_INTERVAL: Duration = millis(500);

/// How long packets may stay in the host's queues before that is reported. With `fencing=off` it is
/// all that they are waited for.
const PACKET_TIME: Duration = seconds(1);

/// How long a witness's word that the controller exists counts. It is asked once a second.
const EXISTENCE_TIME: Duration = seconds(3);

/// Packets or a witness can keep the timer from ending a fence for `ctrl_loss_tmo`, but at least
/// this.
const SHORTEST_OVERRULING: Duration = seconds(30);

/// What stands in for a `ctrl_loss_tmo` of `off` there.
const DEFAULT_OVERRULING: Duration = seconds(600);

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
    /// Parses `auto`, `on`, `off` or a [time](value::time), which without a unit is milliseconds.
    pub fn parse(text: &[u8]) -> Result<Self, ValueError> {
        if value::is_word(text, "auto") || value::is_word(text, "on") {
            return Ok(Self::Auto);
        }
        // Only the word switches the protection off, so that a stray minus sign cannot.
        if value::is_word(text, "off") {
            return Ok(Self::Off);
        }
        let count = value::time(text, Unit::Milliseconds).or_else(|_| value::unsigned(text));
        count.map(Self::Fixed)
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

/// Where a write is sent again while its fence stands. See [`suspects`](super::suspects).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RangeUse {
    /// Nowhere.
    Never,
    /// Where no other host can write the sectors.
    #[default]
    Auto,
    /// Everywhere, as the user says that no other host writes the volume.
    Always,
}

/// What `fencing` in sysfs sets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mode {
    /// The timer.
    pub fencing: Fencing,
    /// Anything but `Auto` comes with a timer of `Auto`.
    pub ranges: RangeUse,
}

impl Mode {
    /// Parses `range`, `strict`, or what [`Fencing::parse`] takes.
    pub fn parse(text: &[u8]) -> Result<Self, ValueError> {
        let (fencing, ranges) = if value::is_word(text, "range") {
            (Fencing::Auto, RangeUse::Always)
        } else if value::is_word(text, "strict") {
            (Fencing::Auto, RangeUse::Never)
        } else {
            (Fencing::parse(text)?, RangeUse::Auto)
        };
        Ok(Self { fencing, ranges })
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ranges {
            RangeUse::Never => f.write_str("strict"),
            RangeUse::Auto => self.fencing.fmt(f),
            RangeUse::Always => f.write_str("range"),
        }
    }
}

/// The user's settings for a controller's fences, which also apply to one that stands.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// `fencing` in sysfs.
    pub mode: Mode,
    /// `fence_margin_ms` in sysfs, which stands in for a CQT of 0.
    pub margin: Duration,
    /// `ctrl_loss_tmo`.
    pub loss: Option<Duration>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            mode: Mode::default(),
            margin: millis(DEFAULT_MARGIN_MS),
            loss: None,
        }
    }
}

impl Settings {
    /// How long after the close packets or a witness can keep the timer from ending a fence.
    fn overruling(self) -> Duration {
        match self.mode.fencing {
            Fencing::Off => PACKET_TIME,
            _ => SHORTEST_OVERRULING.max(self.loss.unwrap_or(DEFAULT_OVERRULING)),
        }
    }
}

/// What shows that a controller runs no more commands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    /// See [`Fence::shutdown_confirmed`].
    Shutdown,
    /// A witness has refused its CNTLID.
    Probe,
    /// A witness's node has given its CNTLID to a newer controller.
    Reuse,
    /// A Cross-Controller Reset has succeeded.
    Reset,
}

/// Why a fence has ended. It displays as the rest of a sentence in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The controller has stopped.
    Proved(Proof),
    /// The timer has run out.
    Timer,
    /// The timer has run out, without waiting any longer for packets in the host's queues.
    DespitePackets,
    /// The timer has run out, and a witness has said for too long that the controller exists.
    DespiteWitness,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Proved(Proof::Shutdown) => "the old controller has shut down",
            Self::Proved(Proof::Probe) => "a probe found the old controller gone",
            Self::Proved(Proof::Reuse) => "a new controller has the old one's ID",
            Self::Proved(Proof::Reset) => "another controller has reset the old one",
            Self::Timer => "its timer ran out, without proof",
            Self::DespitePackets => "its timer ran out, though packets were still queued here",
            Self::DespiteWitness => "its timer ran out, though the target still has the controller",
        })
    }
}

/// The longest that one lost write waits, given `io_timeout` and the fence's
/// [`timer`](Fence::timer), unless packets or a witness hold that up. Keep Alive may notice the
/// loss sooner.
pub fn longest_stall(io_timeout: Duration, timer: Duration) -> Duration {
    // blk-mq rounds its timer up to a second. The command is aborted, and after the drain the
    // others.
    let closing = seconds(1) + ABORT_TIME + WRITE_DRAIN_TIME + ABORT_TIME * 2;
    io_timeout.saturating_add(closing).saturating_add(timer)
}

/// When a fence ends at the latest, as things stand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Forecast {
    /// The time.
    pub end: Instant,
    /// Whether packets or a witness hold the timer up, so that `ctrl_loss_tmo` is the limit.
    pub is_overruled: bool,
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
    /// Log that packets of the closed connection are stuck in this host, and poll again.
    ReportPackets,
    /// Call [`Suspects::retry_ranges`](super::suspects::Suspects::retry_ranges), and poll again.
    RetryRanges(RangeUse),
    /// Let these go, and whoever else has waited, and remove the fence's suspects. The ending is
    /// given if anything has waited.
    Release(Held<L>, Option<Ending>),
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
    proof: Option<Proof>,
    /// When a witness last said that the controller exists.
    existed_at: Option<Instant>,
    closed_at: Option<Instant>,
    has_reported_packets: bool,
    /// That of the last [`Action::RetryRanges`].
    ranges: Option<RangeUse>,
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

    /// Gives the list to which the request that is in `doubt` must be added, or `None` if it goes
    /// back to its head now. It `is_listed` if its volume's [`Suspects`](super::suspects::Suspects)
    /// have it, which then hold it.
    #[must_use]
    pub fn hold(&mut self, doubt: InDoubt, is_listed: bool) -> Option<&mut L> {
        self.require();
        match doubt.may_resubmit {
            true if is_listed => None,
            true => Some(&mut self.held.resubmit),
            false => Some(&mut self.held.fail),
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
            Phase::Draining { until } if (writing || (busy && !failed)) && now < until => {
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

    /// Whether a shutdown that the target confirms is proof. nvmet confirms one while commands
    /// still run, and only a target that reports CQT has promised not to.
    pub fn trusts_shutdown(&self) -> bool {
        self.timers.is_some_and(|timers| !timers.quiesce.is_zero())
    }

    /// Reports that CSTS.SHST reads "complete". SPDK sets CSTS.CFS too if it has stopped waiting
    /// for commands, so with that the shutdown `has_failed`.
    pub fn shutdown_confirmed(&mut self, has_failed: bool) {
        if self.trusts_shutdown() && !has_failed {
            self.proved(Proof::Shutdown);
        }
    }

    /// Reports that the controller runs no more commands, and tells whether to poll now. If not,
    /// the association has yet to be closed.
    pub fn proved(&mut self, proof: Proof) -> bool {
        self.proof.get_or_insert(proof);
        self.closed_at.is_some() && !self.has_ended()
    }

    /// Reports that a witness says that the target still has the controller.
    pub fn controller_exists(&mut self, now: Instant) {
        self.existed_at = Some(now);
    }

    /// The time that the timer would run.
    pub fn timer(&self, settings: Settings) -> Duration {
        let hold = |timers| settings.mode.fencing.hold(timers, settings.margin);
        self.timers.map_or(Duration::ZERO, hold)
    }

    /// Whether the association has been closed, and something waits that proof would let go.
    pub fn awaits_proof(&self) -> bool {
        self.phase == Phase::Standing && self.required && self.proof.is_none()
    }

    /// Looks at the fence of a closed association.
    ///
    /// Its timer starts once this host no longer `has_packets` of it, which may deliver a write.
    pub fn poll(&mut self, settings: Settings, has_packets: bool, now: Instant) -> Action<L> {
        let age = now - *self.closed_at.get_or_insert(now);
        let may_overrule = age < settings.overruling();
        let ending = match self.proof {
            _ if !self.required => None,
            Some(proof) => Some(Ending::Proved(proof)),
            None if has_packets && may_overrule => {
                return match age >= PACKET_TIME
                    && !mem::replace(&mut self.has_reported_packets, true)
                {
                    true => Action::ReportPackets,
                    false => Action::Wait(POLL_INTERVAL),
                }
            }
            None => {
                let (timer, ranges) = (self.timer(settings), settings.mode.ranges);
                let end = *self.quiet_since.get_or_insert(now) + timer;
                let exists =
                    !timer.is_zero() && self.existed_at.is_some_and(|at| now - at < EXISTENCE_TIME);
                if self.ranges.replace(ranges) != Some(ranges) {
                    return Action::RetryRanges(ranges);
                } else if now < end {
                    return Action::Wait(RECHECK_INTERVAL.min(end - now));
                } else if exists && may_overrule {
                    return Action::Wait(RECHECK_INTERVAL);
                }
                Some(match (exists, has_packets) {
                    (true, _) => Ending::DespiteWitness,
                    (false, true) => Ending::DespitePackets,
                    (false, false) => Ending::Timer,
                })
            }
        };
        self.phase = Phase::Ended;
        Action::Release(mem::take(&mut self.held), ending)
    }

    /// For a fence whose [`poll`](Self::poll) has just said to wait.
    pub fn forecast(&self, settings: Settings, now: Instant) -> Forecast {
        let by_timer = self.quiet_since.map(|since| since + self.timer(settings));
        let by_timer = by_timer.filter(|end| now < *end);
        Forecast {
            end: by_timer.unwrap_or(self.closed_at.unwrap_or(now) + settings.overruling()),
            is_overruled: by_timer.is_none(),
        }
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
        for text in ["auto", "off", "2500", "range", "strict"] {
            let typed = format!("{text}\n");
            assert_eq!(Mode::parse(typed.as_bytes()).unwrap().to_string(), text);
        }
        assert!(Mode::parse(b"soon").is_err());
        assert!(Mode::parse(b"-5").is_err());
    }

    fn holding() -> Fence<u32> {
        let mut fence = Fence::default();
        fence.set_timers(TargetTimers {
            keep_alive: seconds(5),
            ..Default::default()
        });
        *fence.hold(InDoubt::new(true), false).unwrap() += 1;
        fence
    }

    #[test]
    fn a_new_keep_alive_timeout_shortens_the_fence_only_once_confirmed() {
        let (mut fence, settings) = (holding(), Settings::default());
        assert_eq!(fence.keep_alive_may_become(seconds(1)), seconds(5));
        assert_eq!(fence.timer(settings), seconds(11));
        fence.keep_alive_is(seconds(1));
        assert_eq!(fence.timer(settings), seconds(3));
        fence.keep_alive_may_become(seconds(9));
        assert_eq!(fence.timer(settings), seconds(19));
    }

    /// When and why `fence` ends. `step` gets the time, and tells whether there are packets.
    fn end_of(
        mut fence: Fence<u32>,
        mut settings: Settings,
        step: impl Fn(&mut Fence<u32>, &mut Settings, Instant) -> bool,
    ) -> (u64, Ending) {
        let mut now = Instant::default();
        loop {
            let has_packets = step(&mut fence, &mut settings, now);
            match fence.poll(settings, has_packets, now) {
                Action::Wait(time) => now = now + time,
                Action::ReportPackets | Action::RetryRanges(_) => assert!(!fence.has_ended()),
                Action::Release(held, ending) => {
                    assert!(held.resubmit == 1 && fence.has_ended());
                    return (now.0.as_secs(), ending.unwrap());
                }
            }
        }
    }

    #[test]
    fn switching_fencing_off_ends_a_fence_that_stands() {
        let ended = end_of(holding(), Settings::default(), |_, settings, now| {
            if now.0 >= seconds(2) {
                settings.mode.fencing = Fencing::Off;
            }
            false
        });
        assert_eq!(ended, (2, Ending::Timer));
    }

    #[test]
    fn stuck_packets_delay_the_timer_for_a_bounded_time() {
        let with_loss = |loss: Option<u32>| Settings {
            loss: loss.map(seconds),
            ..Settings::default()
        };
        let stuck = |settings| end_of(holding(), settings, |_, _, _| true);
        assert_eq!(stuck(with_loss(Some(100))), (111, Ending::DespitePackets));
        assert_eq!(stuck(with_loss(Some(0))).0, 41);
        assert_eq!(stuck(with_loss(None)).0, 611);
        let mut off = Settings::default();
        off.mode.fencing = Fencing::Off;
        assert_eq!(stuck(off).0, 1);
    }

    #[test]
    fn a_witness_outranks_the_timer_for_a_bounded_time() {
        let exists_for = |secs| {
            end_of(holding(), Settings::default(), |fence, _, now| {
                if now.0 <= seconds(secs) {
                    fence.controller_exists(now);
                }
                false
            })
        };
        assert_eq!(exists_for(2), (11, Ending::Timer));
        assert_eq!(exists_for(20), (23, Ending::Timer));
        assert_eq!(exists_for(9999), (600, Ending::DespiteWitness));
    }

    #[test]
    fn a_shutdown_is_proof_only_with_cqt_and_without_cfs() {
        let after_shutdown = |quiesce, has_failed| {
            let mut fence = holding();
            fence.timers.as_mut().unwrap().quiesce = millis(quiesce);
            fence.shutdown_confirmed(has_failed);
            end_of(fence, Settings::default(), |_, _, _| false).1
        };
        assert_eq!(after_shutdown(1, false), Ending::Proved(Proof::Shutdown));
        assert_eq!(after_shutdown(0, false), Ending::Timer);
        assert_eq!(after_shutdown(1, true), Ending::Timer);
    }
}
