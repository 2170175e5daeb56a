// SPDX-License-Identifier: GPL-2.0

//! Letting commands that are submitted one by one share a packet, and an ACK share theirs.
//!
//! Both are bets that another command is about to come, so both rest on what the queue's user has
//! just been doing, and a lost bet is not repeated.

/// More commands than this save little by sharing a packet.
const MOST_GATHERED: u16 = 16;

/// Linux probes for a lost tail once data has gone unacknowledged for 2 ms.
const PROMPT_MICROS: u64 = 1000;

/// So at most one reply in this many can make the target send a needless probe.
const PROMPT_ROUNDS: u8 = 16;

/// A target that has more to send has room for it beside so many unacknowledged bytes: TCP's
/// initial window is 14,600.
const SMALL_REPLY: u32 = 9000;

/// What to do with the commands that wait to be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Send them now.
    Send,
    /// Keep them, and start a timer that sends them when the limit has passed.
    Hold,
    /// Keep them, and leave the timer running.
    KeepHolding,
}

/// Decides whether commands wait for the next.
///
/// They do only if the target has other commands to work on, the queue is shallower than it has
/// been, and commands are coming quickly enough for another to arrive within the limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gathering {
    /// The commands that have been queued since the last send.
    unsent: u16,
    /// The number of commands in flight that the queue's user is expected to return to.
    depth: u16,
    previous_ns: u64,
    due_ns: Option<u64>,
}

impl Gathering {
    /// Reports that `count` more commands have been queued.
    #[inline]
    pub fn queued(&mut self, count: u16) {
        self.unsent = self.unsent.saturating_add(count);
    }

    /// Rules at the end of a submission. `in_flight` includes the commands that are unsent, none of
    /// which will be held for longer than `limit_ns`.
    #[inline]
    pub fn judge(
        &mut self,
        in_flight: u16,
        limit_ns: u64,
        now_ns: impl FnOnce() -> u64,
    ) -> Verdict {
        if in_flight >= self.depth {
            self.depth = in_flight;
            return Verdict::Send;
        }
        let now = now_ns();
        let gap = now.saturating_sub(core::mem::replace(&mut self.previous_ns, now));
        let due = self.due_ns.unwrap_or(now.saturating_add(limit_ns));
        // The margin is for an uneven pace, as the timer costs more than a packet.
        let next_is_late = gap.saturating_add(gap / 2) >= due.saturating_sub(now);
        if next_is_late || in_flight <= self.unsent || self.unsent >= MOST_GATHERED {
            return Verdict::Send;
        }
        match self.due_ns.replace(due) {
            None => Verdict::Hold,
            Some(_) => Verdict::KeepHolding,
        }
    }

    /// Reports a send, whatever its reason.
    #[inline]
    pub fn sent(&mut self) {
        (self.unsent, self.due_ns) = (0, None);
    }

    /// Whether commands are held, and their limit has passed.
    pub fn is_overdue(&self, now_ns: u64) -> bool {
        self.due_ns.is_some_and(|due| now_ns >= due)
    }

    /// Reports that the commands that were expected have not come in time.
    pub fn expired(&mut self, in_flight: u16) {
        self.depth = in_flight;
    }
}

/// Tells whether the ACK for a reply can go with the queue's next command.
#[derive(Clone, Copy, Debug, Default)]
pub struct Turnaround {
    /// The time of the latest reply, unless a command has been sent since.
    answered_at_micros: Option<u64>,
    /// How many times in a row a command has followed promptly.
    prompt_rounds: u8,
}

impl Turnaround {
    /// Reports that `bytes` have arrived and completed a command, and tells whether their ACK can
    /// wait. `is_idle` means that the target has nothing more to send, and so does not need it.
    #[inline]
    pub fn answered(&mut self, now_micros: u64, bytes: u32, is_idle: bool) -> bool {
        let earlier = self.answered_at_micros.replace(now_micros);
        // No command has come to carry the ACK of the earlier reply.
        if earlier.is_some_and(|time| now_micros.saturating_sub(time) >= PROMPT_MICROS) {
            self.prompt_rounds = 0;
        }
        let is_lone_and_small = earlier.is_none() && bytes <= SMALL_REPLY;
        self.prompt_rounds >= PROMPT_ROUNDS && (is_idle || is_lone_and_small)
    }

    /// Reports a send.
    #[inline]
    pub fn sent(&mut self, now_micros: u64) {
        if let Some(since) = self.answered_at_micros.take() {
            self.prompt_rounds = match now_micros.saturating_sub(since) {
                ..PROMPT_MICROS => self.prompt_rounds.saturating_add(1),
                _ => 0,
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: u64 = 40_000;

    /// A queue that has been 32 deep.
    fn deep() -> Gathering {
        let mut gathering = Gathering::default();
        assert_eq!(submit(&mut gathering, 32, 0), Verdict::Send);
        gathering
    }

    fn submit(gathering: &mut Gathering, in_flight: u16, now: u64) -> Verdict {
        gathering.queued(1);
        let verdict = gathering.judge(in_flight, LIMIT, || now);
        if verdict == Verdict::Send {
            gathering.sent();
        }
        verdict
    }

    /// Refills a queue from `in_flight` to 32, and gives the packets and the longest wait.
    fn refill(in_flight: u16, gap: u64) -> (u32, u64) {
        let (mut gathering, mut packets, mut longest, mut since) = (deep(), 0, 0, None);
        for (count, now) in (in_flight + 1..=32).zip((1_000_000..).step_by(gap as usize)) {
            longest = longest.max(now - *since.get_or_insert(now));
            if submit(&mut gathering, count, now) == Verdict::Send {
                (packets, since) = (packets + 1, None);
            }
        }
        assert_eq!(since, None, "the last command was left to the timer");
        (packets, longest)
    }

    #[test]
    fn quick_submissions_share_packets() {
        assert_eq!(refill(0, 1000), (3, 15_000));
        assert_eq!(refill(23, 10_000), (3, 30_000));
    }

    #[test]
    fn no_pace_makes_a_command_wait_for_the_limit() {
        for gap in (500..2 * LIMIT).step_by(500) {
            assert!(refill(4, gap).1 < LIMIT, "{gap}");
        }
        assert_eq!(refill(4, LIMIT), (28, 0));
    }

    #[test]
    fn a_command_that_is_alone_never_waits() {
        let mut gathering = deep();
        assert!((1..100).all(|now| submit(&mut gathering, 1, now) == Verdict::Send));
    }

    #[test]
    fn a_depth_that_is_not_reached_again_is_forgotten() {
        let mut gathering = deep();
        assert_eq!(submit(&mut gathering, 2, 1), Verdict::Hold);
        assert!(!gathering.is_overdue(LIMIT) && gathering.is_overdue(LIMIT + 1));
        gathering.expired(2);
        gathering.sent();
        assert!(!gathering.is_overdue(LIMIT + 1));
        assert_eq!(submit(&mut gathering, 2, 2), Verdict::Send);
    }

    #[test]
    fn a_limit_of_zero_holds_nothing() {
        let mut gathering = deep();
        gathering.queued(1);
        assert_eq!(gathering.judge(8, 0, || 0), Verdict::Send);
    }

    #[test]
    fn a_busy_target_waits_for_the_ack_of_one_small_reply_at_most() {
        let mut turnaround = Turnaround {
            answered_at_micros: None,
            prompt_rounds: PROMPT_ROUNDS,
        };
        assert!(!turnaround.answered(0, SMALL_REPLY + 1, false));
        turnaround.sent(1);
        assert!(turnaround.answered(2, SMALL_REPLY, false));
        assert!(!turnaround.answered(3, 24, false));
    }

    #[test]
    fn a_user_who_waits_for_a_late_second_reply_is_not_prompt() {
        let mut turnaround = Turnaround {
            answered_at_micros: None,
            prompt_rounds: PROMPT_ROUNDS,
        };
        assert!(turnaround.answered(0, 4096, false));
        assert!(!turnaround.answered(PROMPT_MICROS, 4096, true));
        turnaround.sent(PROMPT_MICROS + 1);
        assert!(!turnaround.answered(PROMPT_MICROS + 2, 4096, false));
    }

    #[test]
    fn one_pause_ends_the_withholding_of_acks() {
        let (mut turnaround, mut now) = (Turnaround::default(), 0);
        let mut round = |pause| {
            let withheld = turnaround.answered(now, 1 << 20, true);
            now += pause;
            turnaround.sent(now);
            withheld
        };
        assert!((0..PROMPT_ROUNDS).all(|_| !round(50)));
        assert!(round(50) && round(PROMPT_MICROS));
        assert!((0..PROMPT_ROUNDS).all(|_| !round(50)));
        assert!(round(50));
    }
}
