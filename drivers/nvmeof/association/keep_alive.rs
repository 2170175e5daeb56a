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
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        new_mutex,
        new_spinlock_irq,
        Mutex,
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
            KeepAliveBounds,
            Watchdog, //
        },
    },
    identify::ControllerInfo,
    opcode::feature,
    time::{
        millis,
        Instant, //
    },
};

/// Asks with Get Features what the controller has made of a KATO of `asked_secs`.
fn read_bounds(
    association: &Association,
    asked_secs: u32,
    info: &ControllerInfo,
) -> Result<KeepAliveBounds, Cause> {
    let mut reported = None;
    if asked_secs != 0 && info.is_io {
        let question = Command::get_features(feature::KEEP_ALIVE_TIMER);
        match association.ask("Get Features", question) {
            Err(Cause::Command(..)) => {}
            // CAST: The result has 32 bits.
            answer => reported = Some(millis(answer? as u32)).filter(|time| !time.is_zero()),
        }
    }
    Ok(KeepAliveBounds::new(
        asked_secs,
        reported,
        info.keep_alive_granularity_ms,
    ))
}

#[pin_data]
pub(super) struct KeepAlive {
    /// The controller's timer runs from the Connect command, which comes after this.
    began: Instant,
    #[pin]
    watchdog: SpinLockIrq<Option<Watchdog>>,
    /// A copy of [`Watchdog::is_idle`] for I/O to read, until that has woken it.
    is_idle: AtomicFlag,
    /// Held throughout a user's change, as two at once could reach the target in either order.
    #[pin]
    change: Mutex<()>,
}

impl KeepAlive {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            began: now(),
            watchdog <- new_spinlock_irq!(None),
            is_idle: AtomicFlag::new(false),
            change <- new_mutex!(()),
        })
    }

    /// Starts the watchdog, and tells the fence what it must outlast.
    pub(super) fn start(
        &self,
        association: &Association,
        info: &ControllerInfo,
    ) -> Result<(), Cause> {
        let bounds = read_bounds(association, association.config.keep_alive_secs(), info)?;

        *self.watchdog.lock() = Some(Watchdog::new(bounds.shortest, self.began));
        let timers = TargetTimers {
            keep_alive: bounds.longest,
            traffic_based: info.traffic_based_keep_alive,
            quiesce: millis(info.quiesce_time_ms),
        };
        association.fence.with(|fence| fence.set_timers(timers));
        Ok(())
    }

    /// Gives what is due, and whether the target has gone silent.
    pub(super) fn poll(&self, activity: Activity, io_timeout: Duration) -> (Option<Alarm>, bool) {
        match &mut *self.watchdog.lock() {
            Some(watchdog) => {
                if !self.is_idle.load(Relaxed) {
                    watchdog.woken();
                }
                let alarm = watchdog.poll(now(), activity, io_timeout);
                self.is_idle.store(watchdog.is_idle(), Relaxed);
                (alarm, watchdog.is_silent())
            }
            None => (None, false),
        }
    }

    pub(super) fn idle_until(&self) -> Option<Instant> {
        self.watchdog.lock().as_ref()?.idle_until()
    }

    /// Gives the time until the next poll, if that may have been put off. Any context.
    #[inline]
    pub(super) fn wake(&self) -> Option<Duration> {
        if !self.is_idle.load(Relaxed) || !self.is_idle.xchg(false, Relaxed) {
            return None;
        }
        let now = now();
        Some(self.watchdog.lock().as_ref()?.poll_after(now) - now)
    }

    /// Notes the completion of any command other than a request. Any context.
    pub(super) fn heard(&self) {
        if let Some(watchdog) = &mut *self.watchdog.lock() {
            watchdog.heard(now());
        }
    }

    /// Takes the completion of a Keep Alive command. Any context.
    pub(super) fn answered(&self, reply: Reply) {
        if let Some(watchdog) = &mut *self.watchdog.lock() {
            watchdog.answered(reply.status.is_success());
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
        let (info, secs) = (&association.identity().info, milliseconds.div_ceil(1000));
        if secs == 0 && info.is_io {
            log_limited!(
                pr_warn,
                association.controller,
                "the keep-alive timer cannot be stopped: nothing else ends a lost write"
            );
            return Err(EINVAL);
        }
        let _one_at_a_time = self.change.lock();
        let fence_for = |time| association.fence.with(|fence| fence.keep_alive_is(time));
        let send_for = |time| {
            if let Some(watchdog) = &mut *self.watchdog.lock() {
                watchdog.timeout = time;
            }
            association.wake_watchdog();
        };
        let expected = KeepAliveBounds::new(secs, None, info.keep_alive_granularity_ms);
        let before = association
            .fence
            .with(|fence| fence.keep_alive_may_become(expected.longest));

        let reply = send()?;
        if !reply.status.is_success() {
            fence_for(before);
            return Ok(reply);
        }
        association.config.set_keep_alive_secs(secs);
        send_for(expected.shortest);
        if let Ok(bounds) = read_bounds(association, secs, info) {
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
