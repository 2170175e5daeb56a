// SPDX-License-Identifier: GPL-2.0

//! The keep-alive timeout, which sets both how often to send and how long to fence.

use super::Association;
use crate::cause::Cause;
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        new_spinlock,
        Mutex,
        SpinLock, //
    },
};
use nvmeof_proto::{
    command::Command,
    fence::TargetTimers,
    identify::ControllerInfo,
    opcode::feature,
    retry::Reply,
    time::{
        millis,
        seconds, //
    },
    watchdog::Watchdog, //
};

/// A target may use another timeout than it was asked for.
#[derive(Clone, Copy)]
struct Bounds {
    /// Decides how often to send.
    shortest: Duration,
    /// Decides how long to fence.
    longest: Duration,
}

impl Bounds {
    fn new(asked_secs: u32, reported: Option<Duration>, info: &ControllerInfo) -> Self {
        let step = info.keep_alive_granularity_ms.max(1);
        let steps = asked_secs.saturating_mul(1000).div_ceil(step);
        let (asked, rounded) = (seconds(asked_secs), millis(steps.saturating_mul(step)));
        Self {
            shortest: reported.map_or(asked, |time| time.max(seconds(1)).min(asked)),
            longest: reported.map_or(rounded, |time| time.max(rounded)),
        }
    }
}

/// What users have done to the timeout of one association.
#[pin_data]
pub(super) struct Changes {
    /// Held throughout a change, as two at once could reach the target in either order.
    #[pin]
    turn: Mutex<()>,
    /// The longest timeout that the target may be using, once a change has been tried.
    #[pin]
    longest: SpinLock<Option<Duration>>,
}

impl Changes {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            turn <- new_mutex!(()),
            longest <- new_spinlock!(None),
        })
    }
}

impl Association {
    /// Asks what the target has made of a timeout of `asked_secs`.
    fn keep_alive_bounds(&self, asked_secs: u32, info: &ControllerInfo) -> Result<Bounds, Cause> {
        let mut reported = None;
        if asked_secs != 0 && info.is_io {
            let question = Command::get_features(feature::KEEP_ALIVE_TIMER);
            match self.ask("Get Features", question) {
                Err(Cause::Command(..)) => {}
                // CAST: The result has 32 bits.
                answer => reported = Some(millis(answer? as u32)).filter(|time| !time.is_zero()),
            }
        }
        Ok(Bounds::new(asked_secs, reported, info))
    }

    pub(super) fn start_keep_alive(&self, info: &ControllerInfo) -> Result<TargetTimers, Cause> {
        let bounds = self.keep_alive_bounds(self.controller.keep_alive_secs(), info)?;
        // The target's timer has been running since the Connect command.
        *self.watchdog.lock() = Some(Watchdog::new(bounds.shortest, self.began));
        Ok(TargetTimers {
            keep_alive: bounds.longest,
            traffic_based: info.traffic_based_keep_alive,
            quiesce: millis(info.quiesce_time_ms),
        })
    }

    /// The timers that the fence must outlast, given those `at_connect`.
    pub(super) fn current_timers(&self, at_connect: TargetTimers) -> TargetTimers {
        let changed = *self.keep_alive.longest.lock();
        TargetTimers {
            keep_alive: changed.unwrap_or(at_connect.keep_alive),
            ..at_connect
        }
    }

    /// Has `send` run a user's command that sets the timeout, which reconnects then ask for too.
    ///
    /// The fence grows before the command is sent, and shrinks only once the target has confirmed.
    pub(crate) fn change_keep_alive(
        &self,
        milliseconds: u32,
        send: impl FnOnce() -> Result<Reply>,
    ) -> Result<Reply> {
        let identity = self.identity.as_ref().ok_or(ENOTCONN)?;
        let (info, secs) = (&identity.info, milliseconds.div_ceil(1000));
        if secs == 0 && info.is_io {
            log_limited!(
                pr_warn,
                self.controller,
                "the keep-alive timer cannot be stopped: nothing else ends a lost write"
            );
            return Err(EINVAL);
        }
        let _turn = self.keep_alive.turn.lock();
        let fence_for = |time| *self.keep_alive.longest.lock() = Some(time);
        let send_for = |time| {
            if let Some(watchdog) = &mut *self.watchdog.lock() {
                watchdog.timeout = time;
            }
        };
        let before = self.current_timers(identity.timers).keep_alive;
        let expected = Bounds::new(secs, None, info);
        fence_for(before.max(expected.longest));

        let reply = send()?;
        if !reply.status.is_success() {
            fence_for(before);
            return Ok(reply);
        }
        self.controller.set_keep_alive_secs(secs);
        send_for(expected.shortest);
        if let Ok(bounds) = self.keep_alive_bounds(secs, info) {
            send_for(bounds.shortest);
            fence_for(bounds.longest);
        }
        log_limited!(
            pr_info,
            self.controller,
            "the keep-alive timeout is now {secs} s"
        );
        Ok(reply)
    }
}
