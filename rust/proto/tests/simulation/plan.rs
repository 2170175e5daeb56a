// SPDX-License-Identifier: GPL-2.0

//! The settings and the faults that a seed stands for.

use crate::{random::Random, target::Order};
use nvmeof_proto::{
    ana::AnaState,
    host::{
        fence::{RangeUse, TargetTimers, DEFAULT_MARGIN_MS},
        lifecycle::Timeouts,
        multipath::Policy,
        retry::RetryRules,
    },
    status::Status,
    time::{millis, seconds, Instant},
};
use std::time::Duration;

pub(crate) const MAX_PATHS: usize = 3;

/// By now every path has connected. I/O and faults begin.
pub(crate) const START: Instant = Instant(millis(100));

/// Every fault begins within this time of [`START`].
pub(crate) const FAULT_WINDOW: Duration = seconds(3);

/// From this seed on, the user [steers](Plan::steer).
pub(crate) const FIRST_STEERED: u64 = 1 << 32;

pub(crate) const MARGIN: Duration = millis(DEFAULT_MARGIN_MS);

impl Random {
    pub(crate) fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub(crate) fn up_to(&mut self, limit: Duration) -> Duration {
        Duration::from_micros(self.below(limit.as_micros() as usize + 1) as u64)
    }
}

/// What a target does to one command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trap {
    /// Takes it and resets the connection.
    Reset,
    /// Takes it and never answers.
    Swallow,
    /// Answers it twice.
    Repeat,
    /// Demands authentication for it, if it is I/O, and for all later I/O of its session.
    Deauthenticate,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Trouble {
    /// Nothing passes either way until the fault ends.
    Silence,
    /// Commands stay in the host's transmit queue, with their pages, until the fault ends.
    Backlog,
    /// I/O is slow, and all else is not.
    Slowness,
    /// The connection is reset, and until the fault ends connects get this status or no answer.
    Outage(Option<Status>),
    /// The connection is reset, and for new ones the NSID is another volume until the fault ends.
    OtherVolume,
    /// The connection is reset, and the target has no namespace until the fault ends.
    NoNamespace,
    /// The other node takes the port over, and the host hears nothing of it. Another port resets
    /// its connection.
    Takeover,
    /// Writes get no answer until the fault ends, and all else does.
    DropsWrites,
    /// The connection is reset, and until the fault ends this admin command fails.
    Unreadable(Order),
    /// The next command is caught.
    Trap(Trap),
    /// I/O, and perhaps the ANA log and Keep Alive too, gets an error.
    Errors {
        status: Status,
        admin: bool,
    },
    /// The ANA state changes and later changes back. The first event may be missing.
    Ana {
        state: AnaState,
        announced: bool,
    },
    UserReset,
    /// The user drains the path until the fault ends.
    UserDrain,
    /// The user disconnects, and may connect again when the fault ends.
    UserDelete {
        returns: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Fault {
    pub(crate) path: usize,
    pub(crate) trouble: Trouble,
    pub(crate) from: Instant,
    pub(crate) until: Instant,
}

#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) paths: usize,
    pub(crate) policy: Policy,
    pub(crate) timers: TargetTimers,
    pub(crate) timeouts: Timeouts,
    pub(crate) rules: RetryRules,
    pub(crate) command_timeout: Duration,
    pub(crate) io_entries: u16,
    /// Whether the target aborts a stuck command when asked to.
    pub(crate) aborts: bool,
    /// Whether the ports are on two nodes, neither of which knows the other's controllers.
    pub(crate) is_clustered: bool,
    /// Whether the target gives out the lowest free CNTLID, as nvmet does.
    pub(crate) reuses_ids: bool,
    /// Whether it offers Cross-Controller Reset.
    pub(crate) resets: bool,
    /// Whether it stops a controller as soon as a connection is closed or gets H2CTermReq.
    pub(crate) stops_at_once: bool,
    /// Whether another host may write a block once this one's write has been reported as done.
    pub(crate) has_second_host: bool,
    pub(crate) ranges: RangeUse,
    /// ANATT.
    pub(crate) transition_secs: u8,
    pub(crate) inaccessible_limit: Option<Duration>,
    pub(crate) removal_delay: Duration,
    /// `io_deadline`.
    pub(crate) deadline: Option<Duration>,
    pub(crate) faults: Vec<Fault>,
}

impl Plan {
    pub(crate) fn new(random: &mut Random) -> Self {
        let paths = 1 + random.below(MAX_PATHS);
        let mut limit = |choices: &[Option<u32>]| random.pick(choices).map(seconds);
        let loss = limit(&[None, Some(600), Some(6), Some(2), Some(0)]);
        let fast_fail = limit(&[None, None, Some(3), Some(1), Some(0)]);
        let inaccessible_limit = limit(&[None, Some(4), Some(1)]);
        let has_second_host = random.one_in(2);
        let settings = [RangeUse::Never, RangeUse::Auto, RangeUse::Always];
        Self {
            is_clustered: random.one_in(2),
            reuses_ids: random.one_in(2),
            resets: random.one_in(4),
            stops_at_once: random.one_in(2),
            has_second_host,
            ranges: random.pick(&settings[..if has_second_host { 2 } else { 3 }]),
            paths,
            policy: random.pick(&Policy::ALL),
            timers: TargetTimers {
                keep_alive: seconds(random.pick(&[1, 1, 2, 5])),
                traffic_based: random.one_in(2),
                quiesce: millis(random.pick(&[0, 0, 50, 2500])),
            },
            timeouts: Timeouts {
                reconnect_delay: seconds(random.pick(&[1, 2, 10])),
                loss,
                fast_fail,
            },
            rules: RetryRules {
                max_retries: random.pick(&[0, 2, 5]),
                delays_ms: [100, 300, 1000],
            },
            command_timeout: seconds(random.pick(&[3, 3, 8, 30])),
            io_entries: random.pick(&[2, 128, 128]),
            aborts: random.one_in(2),
            transition_secs: random.pick(&[0, 1, 2]),
            inaccessible_limit,
            removal_delay: seconds(random.pick(&[0, 0, 3])),
            deadline: None,
            faults: (0..1 + random.below(6))
                .map(|_| Fault::new(random, paths))
                .collect(),
        }
    }

    /// Adds a drain, and as a rule a deadline.
    pub(crate) fn steer(&mut self, random: &mut Random) {
        let spare = random.pick(&[None, Some(2), Some(2), Some(8), Some(20)]);
        self.deadline = spare.map(|secs| self.recovery_time() + seconds(secs));
        self.faults.push(Fault {
            trouble: Trouble::UserDrain,
            ..Fault::new(random, self.paths)
        });
    }

    /// What `Documentation/fencing.md` promises.
    pub(crate) fn fence_timer(&self) -> Duration {
        let periods = if self.timers.traffic_based { 3 } else { 2 };
        let stopping = Some(self.timers.quiesce).filter(|time| !time.is_zero());
        self.timers.keep_alive * periods + stopping.unwrap_or(MARGIN)
    }

    /// That, and the time to close a connection.
    pub(crate) fn recovery_time(&self) -> Duration {
        self.fence_timer() + seconds(8)
    }
}

impl Fault {
    fn new(random: &mut Random, paths: usize) -> Self {
        let from = START + random.up_to(FAULT_WINDOW);
        let trouble = Trouble::new(random);
        let longest = match trouble {
            Trouble::Unreadable(_) | Trouble::DropsWrites => seconds(random.pick(&[1, 10, 50])),
            Trouble::NoNamespace | Trouble::Errors { .. } | Trouble::Outage(_) => {
                seconds(random.pick(&[1, 3, 9, 25]))
            }
            _ => millis(random.pick(&[100, 1000, 3000, 3000, 9000])),
        };
        Self {
            path: random.below(paths),
            trouble,
            from,
            until: from + random.up_to(longest),
        }
    }
}

impl Trouble {
    fn new(random: &mut Random) -> Self {
        match random.below(24) {
            0..=2 => Self::Silence,
            3 => Self::Slowness,
            4..=5 => Self::Outage(random.pick(&[
                None,
                None,
                Some(Status::CONNECT_BUSY),
                Some(Status::CONNECT_BUSY),
                Some(Status::CONNECT_INVALID_HOST.with_dnr()),
            ])),
            6..=8 => Self::Trap(random.pick(&[
                Trap::Reset,
                Trap::Reset,
                Trap::Swallow,
                Trap::Repeat,
                Trap::Deauthenticate,
            ])),
            9..=10 => Self::Errors {
                status: match random.below(7) {
                    6 => Status::ANA_TRANSITION,
                    5 => Status::WRITE_PROTECTED.with_dnr(),
                    0..=1 => Status::INTERNAL_PATH_ERROR,
                    2..=3 => Status::NAMESPACE_NOT_READY.with_crd(random.below(4) as u8),
                    _ => Status::WRITE_FAULT.with_dnr(),
                },
                admin: random.one_in(4),
            },
            11..=13 => Self::Ana {
                state: random.pick(&[
                    AnaState::NonOptimized,
                    AnaState::Inaccessible,
                    AnaState::PersistentLoss,
                    AnaState::Change,
                ]),
                announced: random.one_in(2),
            },
            14 => Self::UserReset,
            15..=16 => Self::Backlog,
            17 => Self::OtherVolume,
            18 => Self::Unreadable(random.pick(&[Order::Identify, Order::AnaLog])),
            19 => Self::NoNamespace,
            20 => Self::DropsWrites,
            21..=22 => Self::Takeover,
            _ => Self::UserDelete {
                returns: random.one_in(2),
            },
        }
    }
}
