// SPDX-License-Identifier: GPL-2.0

//! The Keep Alive Timeout (KATO, section 3.9), which sets both how often to send Keep Alive and how
//! long to fence.

use super::{
    identified::Identified,
    Association, //
};
use crate::base::{
    now,
    Cause, //
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        new_spinlock,
        new_spinlock_irq,
        Mutex,
        SpinLock,
        SpinLockIrq, //
    },
};
use nvmeof_proto::{
    command::{
        Command,
        Reply, //
    },
    host::{
        fence::TargetTimers,
        watchdog::{
            Activity,
            Alarm,
            Watchdog, //
        },
    },
    identify::ControllerInfo,
    opcode::feature,
    time::{
        millis,
        seconds,
        Instant, //
    },
};

/// A controller rounds KATO up to a multiple of KAS, and may use yet another value.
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

    /// Asks with Get Features what the controller has made of a KATO of `asked_secs`.
    fn read(
        association: &Association,
        asked_secs: u32,
        info: &ControllerInfo,
    ) -> Result<Self, Cause> {
        let mut reported = None;
        if asked_secs != 0 && info.is_io {
            let question = Command::get_features(feature::KEEP_ALIVE_TIMER);
            match association.ask("Get Features", question) {
                Err(Cause::Command(..)) => {}
                // CAST: The result has 32 bits.
                answer => reported = Some(millis(answer? as u32)).filter(|time| !time.is_zero()),
            }
        }
        Ok(Self::new(asked_secs, reported, info))
    }
}

#[pin_data]
pub(super) struct KeepAlive {
    /// The controller's timer runs from the Connect command, which comes after this.
    began: Instant,
    #[pin]
    watchdog: SpinLockIrq<Option<Watchdog>>,
    /// Held throughout a user's change, as two at once could reach the target in either order.
    #[pin]
    change: Mutex<()>,
    /// The longest timeout that the controller may be using, once a change has been tried.
    #[pin]
    longest: SpinLock<Option<Duration>>,
}

impl KeepAlive {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            began: now(),
            watchdog <- new_spinlock_irq!(None),
            change <- new_mutex!(()),
            longest <- new_spinlock!(None),
        })
    }

    pub(super) fn start(
        &self,
        association: &Association,
        info: &ControllerInfo,
    ) -> Result<TargetTimers, Cause> {
        let bounds = Bounds::read(association, association.config.keep_alive_secs(), info)?;

        *self.watchdog.lock() = Some(Watchdog::new(bounds.shortest, self.began));
        Ok(TargetTimers {
            keep_alive: bounds.longest,
            traffic_based: info.traffic_based_keep_alive,
            quiesce: millis(info.quiesce_time_ms),
        })
    }

    /// Gives what is due, and whether the target has gone silent.
    pub(super) fn poll(&self, activity: Activity, io_timeout: Duration) -> (Option<Alarm>, bool) {
        match &mut *self.watchdog.lock() {
            Some(watchdog) => (
                watchdog.poll(now(), activity, io_timeout),
                watchdog.is_silent(),
            ),
            None => (None, false),
        }
    }

    /// Takes the completion of a Keep Alive command. Any context.
    pub(super) fn answered(&self, reply: Reply) {
        if let Some(watchdog) = &mut *self.watchdog.lock() {
            watchdog.answered(reply.status.is_success());
        }
    }

    /// The timers that the fence must outlast, given those `at_connect`.
    pub(super) fn timers(&self, at_connect: TargetTimers) -> TargetTimers {
        let changed = *self.longest.lock();
        TargetTimers {
            keep_alive: changed.unwrap_or(at_connect.keep_alive),
            ..at_connect
        }
    }

    /// Has `send` run a user's Set Features for the Keep Alive Timer, which reconnects then ask for
    /// too.
    ///
    /// The fence grows before the command is sent, and shrinks only once the target has confirmed.
    pub(super) fn change(
        &self,
        association: &Identified,
        milliseconds: u32,
        send: impl FnOnce() -> Result<Reply>,
    ) -> Result<Reply> {
        let identity = association.identity();
        let (info, secs) = (&identity.info, milliseconds.div_ceil(1000));
        if secs == 0 && info.is_io {
            log_limited!(
                pr_warn,
                association.controller,
                "the keep-alive timer cannot be stopped: nothing else ends a lost write"
            );
            return Err(EINVAL);
        }
        let _one_at_a_time = self.change.lock();
        let fence_for = |time| *self.longest.lock() = Some(time);
        let send_for = |time| {
            if let Some(watchdog) = &mut *self.watchdog.lock() {
                watchdog.timeout = time;
            }
        };
        let before = self.timers(identity.timers).keep_alive;
        let expected = Bounds::new(secs, None, info);
        fence_for(before.max(expected.longest));

        let reply = send()?;
        if !reply.status.is_success() {
            fence_for(before);
            return Ok(reply);
        }
        association.config.set_keep_alive_secs(secs);
        send_for(expected.shortest);
        if let Ok(bounds) = Bounds::read(association, secs, info) {
            send_for(bounds.shortest);
            fence_for(bounds.longest);
        }
        log_limited!(
            pr_info,
            association.controller,
            "the keep-alive timeout is now {secs} s"
        );
        Ok(reply)
    }
}
