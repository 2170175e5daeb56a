// SPDX-License-Identifier: GPL-2.0

//! Keeps a connection alive, and notices when the target has stopped answering (Base Specification
//! 2.2, section 3.9).
//!
//! A Keep Alive command also serves as the probe of a path that has I/O outstanding and sends
//! nothing. A target that is only slow answers it.

use crate::time::{
    millis,
    seconds,
    Instant, //
};
use core::{
    mem,
    time::Duration, //
};

/// How often [`Watchdog::poll`] is to be called, but see [`Watchdog::idle_until`].
pub const POLL_INTERVAL: Duration = millis(250);

/// How often it is called for an idle connection that has no keep-alive timeout.
const LONGEST_IDLE: Duration = seconds(60);

/// How long a busy path may be quiet before it is probed.
const PROBE_AFTER: Duration = millis(500);

/// How long a probe may go unanswered before the path counts as silent.
const PROBE_TIMEOUT: Duration = millis(750);

/// What the queues of a connection have been doing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    /// A count that changes whenever anything arrives, on any queue.
    pub received: u32,
    /// Whether some I/O command is outstanding.
    pub busy: bool,
    /// Whether the target still owes the answer to a read that has moved to another path.
    pub abandoned: bool,
}

/// What [`Watchdog::poll`] asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alarm {
    /// Send a Keep Alive, and report its reply to [`Watchdog::answered`].
    SendKeepAlive,
    /// Fail the connection: a Keep Alive has gone unanswered for the keep-alive timeout, and
    /// nothing else has come for half as long again.
    KeepAliveUnanswered,
    /// Fail the connection: the target has refused Keep Alive for that long, and no I/O is
    /// outstanding.
    KeepAliveRefused,
    /// Fail the connection: abandoned reads have gone unanswered for the I/O timeout.
    ReadUnanswered,
}

impl Alarm {
    /// Whether the alarm counts while the controller activates firmware, and may answer nothing.
    pub fn applies_during_activation(self) -> bool {
        self == Self::SendKeepAlive
    }
}

/// The range of a target's keep-alive timeout, which need not be the KATO that it was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeepAliveBounds {
    /// Decides how often to send Keep Alive.
    pub shortest: Duration,
    /// Decides how long to fence.
    pub longest: Duration,
}

impl KeepAliveBounds {
    /// Takes KATO, what Get Features has `reported` if anything, and the granularity (KAS).
    pub fn new(asked_secs: u32, reported: Option<Duration>, granularity_ms: u32) -> Self {
        let step = granularity_ms.max(1);
        let steps = asked_secs.saturating_mul(1000).div_ceil(step);
        let (asked, rounded) = (seconds(asked_secs), millis(steps.saturating_mul(step)));
        Self {
            shortest: reported.map_or(asked, |time| time.max(seconds(1)).min(asked)),
            longest: reported.map_or(rounded, |time| time.max(rounded)),
        }
    }
}

/// The keep-alive timer and the silence probe of one association.
#[derive(Clone, Debug)]
pub struct Watchdog {
    /// The keep-alive timeout (KATO), or zero for none. Keep Alive is sent at half of it.
    pub timeout: Duration,
    last_sent: Instant,
    awaiting_reply: bool,
    /// When the first of the Keep Alive commands was sent that have all been refused.
    refused_since: Option<Instant>,
    received: u32,
    last_heard: Instant,
    /// When the path was last seen idle or receiving.
    quiet_since: Instant,
    abandoned_since: Option<Instant>,
    silent: bool,
    /// How many replies have been [heard](Self::heard) since the last poll, and when the latest.
    replies: (u32, Instant),
    last_poll: Instant,
    is_idle: bool,
    /// How many polls in a row have found no I/O, with none between them.
    idle_polls: u8,
}

impl Watchdog {
    /// Watches a connection whose keep-alive timer started at `now`.
    pub fn new(timeout: Duration, now: Instant) -> Self {
        Self {
            timeout,
            last_sent: now,
            awaiting_reply: false,
            refused_since: None,
            received: 0,
            last_heard: now,
            quiet_since: now,
            abandoned_since: None,
            silent: false,
            replies: (0, now),
            last_poll: now,
            is_idle: false,
            idle_polls: 0,
        }
    }

    /// Whether the last poll found no I/O. From then on new I/O, a refused Keep Alive and a new
    /// `timeout` must each be followed by [`woken`](Self::woken) and a poll, at
    /// [`poll_after`](Self::poll_after).
    pub fn is_idle(&self) -> bool {
        self.is_idle
    }

    /// When to poll after an event at `now`. It must not put off a Keep Alive.
    pub fn poll_after(&self, now: Instant) -> Instant {
        (now + POLL_INTERVAL).min(self.next_keep_alive().max(now))
    }

    fn next_keep_alive(&self) -> Instant {
        match self.timeout.is_zero() {
            true => self.last_poll + LONGEST_IDLE,
            false => self.last_sent + self.timeout / 2,
        }
    }

    /// Reports that something has happened since the last poll.
    pub fn woken(&mut self) {
        self.idle_polls = 0;
    }

    /// When the next poll is due, if there is nothing to watch until then.
    ///
    /// It takes two idle polls, as I/O that begins during the first may not know to wake it.
    pub fn idle_until(&self) -> Option<Instant> {
        let is_calm = self.idle_polls >= 2 && !self.silent && self.refused_since.is_none();
        Some(self.next_keep_alive()).filter(|due| is_calm && *due > self.last_poll)
    }

    /// Whether the path has ignored a probe and has sent nothing since.
    pub fn is_silent(&self) -> bool {
        self.silent
    }

    /// Reports a reply to any command other than I/O.
    pub fn heard(&mut self, now: Instant) {
        self.replies = (self.replies.0.saturating_add(1), now);
    }

    /// Reports the reply to a Keep Alive.
    pub fn answered(&mut self, success: bool) {
        self.awaiting_reply = false;
        self.refused_since = (!success).then(|| self.refused_since.unwrap_or(self.last_sent));
    }

    /// Looks at the connection.
    pub fn poll(
        &mut self,
        now: Instant,
        activity: Activity,
        io_timeout: Duration,
    ) -> Option<Alarm> {
        let arrivals = activity.received.wrapping_sub(self.received);
        let (heard, (replies, reply_at)) = (arrivals != 0, mem::take(&mut self.replies));
        self.received = activity.received;
        if heard {
            // The last poll of an idle connection may be long ago, and so may be what it has heard.
            let is_known = self.is_idle && arrivals <= replies;
            self.last_heard = if is_known { reply_at } else { now };
            self.quiet_since = self.quiet_since.max(self.last_heard);
        }
        if !activity.busy {
            self.quiet_since = now;
        } else if self.is_idle {
            let began = Instant(now.0.saturating_sub(POLL_INTERVAL));
            self.quiet_since = self.quiet_since.max(began);
        }
        (self.last_poll, self.is_idle) = (now, !activity.busy && !activity.abandoned);
        self.idle_polls = match self.is_idle {
            true => self.idle_polls.saturating_add(1),
            false => 0,
        };
        let (quiet, since_sent) = (now - self.quiet_since, now - self.last_sent);
        let ignored = self.awaiting_reply && since_sent >= PROBE_TIMEOUT;
        self.silent = !heard && (self.silent || (ignored && quiet >= PROBE_AFTER + PROBE_TIMEOUT));
        self.abandoned_since = activity
            .abandoned
            .then(|| self.abandoned_since.unwrap_or(now));

        // Without the probe, a Keep Alive might have gone only half a timeout after the last word.
        // Probing must not make the host give up sooner than that.
        let has_lasted = |since| now - since >= self.timeout.saturating_add(self.timeout / 2);
        if self
            .abandoned_since
            .is_some_and(|since| now - since >= io_timeout)
        {
            Some(Alarm::ReadUnanswered)
        } else if self.timeout.is_zero() {
            None
        } else if self.refused_since.is_some_and(has_lasted) && !activity.busy {
            Some(Alarm::KeepAliveRefused)
        } else if self.awaiting_reply {
            (since_sent >= self.timeout && has_lasted(self.last_heard))
                .then_some(Alarm::KeepAliveUnanswered)
        } else if since_sent >= self.timeout / 2
            || self.refused_since.is_some()
            || quiet >= PROBE_AFTER
        {
            (self.awaiting_reply, self.last_sent) = (true, now);
            Some(Alarm::SendKeepAlive)
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Polls for 20 s and gives the first time that the path was silent, and the first fatal alarm.
    fn watch(busy: bool, reply: Option<bool>) -> (Option<u32>, Option<(u32, Alarm)>) {
        let mut dog = Watchdog::new(millis(5000), Instant::default());
        let mut activity = Activity {
            busy,
            ..Default::default()
        };
        let mut silent_at = None;
        for now in (0..20_000).step_by(250) {
            match (
                dog.poll(Instant(millis(now)), activity, millis(30_000)),
                reply,
            ) {
                (Some(Alarm::SendKeepAlive), Some(success)) => {
                    activity.received += 1;
                    dog.answered(success);
                }
                (Some(Alarm::SendKeepAlive) | None, _) => {}
                (Some(alarm), _) => return (silent_at, Some((now, alarm))),
            }
            silent_at = silent_at.or(dog.is_silent().then_some(now));
        }
        (silent_at, None)
    }

    #[test]
    fn a_busy_path_that_ignores_its_probe_is_silent() {
        assert_eq!(
            watch(true, None),
            (Some(1250), Some((7500, Alarm::KeepAliveUnanswered)))
        );
    }

    #[test]
    fn an_idle_path_is_left_to_the_keep_alive_timeout() {
        assert_eq!(
            watch(false, None),
            (None, Some((7500, Alarm::KeepAliveUnanswered)))
        );
    }

    /// Polls only when that is due. The target answers Keep Alive until `dies_at`, and I/O begins
    /// at `io_at`. Gives the polls before either, the time of silence and the time of failure.
    fn watch_lazily(dies_at: u32, io_at: Option<u32>) -> (usize, Option<Instant>, Instant) {
        let mut dog = Watchdog::new(millis(5000), Instant::default());
        let (mut activity, mut now) = (Activity::default(), Instant::default());
        let (mut polls, mut silent_at) = (0, None);
        let mut io_at = io_at.map(|at| Instant(millis(at)));
        loop {
            let is_alive = now < Instant(millis(dies_at));
            polls += usize::from(is_alive);
            match dog.poll(now, activity, millis(30_000)) {
                Some(Alarm::SendKeepAlive) if is_alive => {
                    activity.received += 1;
                    dog.heard(now);
                    dog.answered(true);
                }
                Some(Alarm::SendKeepAlive) | None => {}
                Some(_) => return (polls, silent_at, now),
            }
            silent_at = silent_at.or(dog.is_silent().then_some(now));
            now = dog.idle_until().unwrap_or(now + POLL_INTERVAL);
            if let Some(at) = io_at.take_if(|at| *at < now) {
                dog.woken();
                (activity.busy, now) = (true, dog.poll_after(at));
            }
        }
    }

    #[test]
    fn an_idle_path_is_polled_only_to_send_keep_alive() {
        let failed_at = Instant(millis(97_500 + 7500));
        assert_eq!(watch_lazily(100_000, None), (2 + 39, None, failed_at));
    }

    #[test]
    fn silence_is_timed_from_the_io_that_ends_an_idle_spell() {
        let (_, silent_at, _) = watch_lazily(1000, Some(1100));
        assert_eq!(silent_at, Some(Instant(millis(1100 + 1250))));
    }

    #[test]
    fn an_old_keep_alive_reply_is_not_taken_for_news() {
        let (_, silent_at, failed_at) = watch_lazily(3000, Some(4000));
        assert_eq!(silent_at, Some(Instant(millis(4000 + 1250))));
        assert_eq!(failed_at, Instant(millis(2500 + 7500)));
    }

    #[test]
    fn io_does_not_put_off_a_keep_alive() {
        let dog = Watchdog::new(millis(1000), Instant::default());
        let after = |now| dog.poll_after(Instant(millis(now))).0.as_millis();
        assert_eq!([100, 490, 600].map(after), [350, 500, 600]);
    }

    #[test]
    fn a_slow_target_that_answers_is_left_alone() {
        assert_eq!(watch(true, Some(true)), (None, None));
    }

    #[test]
    fn a_stalled_admin_queue_is_harmless_while_io_is_answered() {
        let mut dog = Watchdog::new(millis(5000), Instant::default());
        let alarms = (0..240).filter_map(|received| {
            let activity = Activity {
                received,
                busy: true,
                abandoned: false,
            };
            dog.poll(Instant(POLL_INTERVAL * received), activity, millis(30_000))
        });
        assert!(alarms.eq([Alarm::SendKeepAlive]));
    }

    #[test]
    fn refusals_end_only_an_idle_connection() {
        assert_eq!(watch(true, Some(false)), (None, None));
        assert_eq!(
            watch(false, Some(false)),
            (None, Some((10_000, Alarm::KeepAliveRefused)))
        );
    }

    #[test]
    fn the_bounds_cover_both_what_was_asked_and_what_is_reported() {
        let bounds = |reported: Option<u32>| {
            let bounds = KeepAliveBounds::new(5, reported.map(millis), 2000);
            (bounds.shortest.as_millis(), bounds.longest.as_millis())
        };
        assert_eq!(bounds(None), (5000, 6000));
        assert_eq!(bounds(Some(10_000)), (5000, 10_000));
        assert_eq!(bounds(Some(1)), (1000, 6000));
    }
}
