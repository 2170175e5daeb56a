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
use core::time::Duration;

/// How often [`Watchdog::poll`] is to be called.
pub const POLL_INTERVAL: Duration = millis(250);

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
        }
    }

    /// Whether the path has ignored a probe and has sent nothing since.
    pub fn is_silent(&self) -> bool {
        self.silent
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
        let heard = core::mem::replace(&mut self.received, activity.received) != activity.received;
        if heard {
            self.last_heard = now;
        }
        if heard || !activity.busy {
            self.quiet_since = now;
        }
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
