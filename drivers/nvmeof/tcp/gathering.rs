// SPDX-License-Identifier: GPL-2.0

//! Holds commands back for at most `gather_us`, when [`Gathering`] expects more to follow.

use kernel::{
    impl_has_hr_timer,
    prelude::*,
    sync::{
        Arc,
        ArcBorrow, //
    },
    time::{
        hrtimer::{
            ArcHrTimerHandle,
            HrTimer,
            HrTimerCallback,
            HrTimerCallbackContext,
            HrTimerPointer,
            HrTimerRestart,
            RelativePinnedMode, //
        },
        Delta,
        Monotonic, //
    },
};
use kernel_ext::{
    nvme::params,
    system::uptime_ns, //
};
use nvmeof_proto::tcp::gathering::{
    Gathering,
    Verdict, //
};

/// A queue that may hold commands.
pub(super) trait Sender: Send + Sync {
    /// Has them sent. Any context.
    fn send_soon(self: ArcBorrow<'_, Self>);
}

/// It runs in a hard interrupt, which cannot lock a socket.
#[pin_data]
pub(super) struct Timer {
    #[pin]
    timer: HrTimer<Self>,
    queue: Arc<dyn Sender>,
}

impl Timer {
    pub(super) fn new(queue: Arc<dyn Sender>) -> Result<Arc<Self>> {
        let init = pin_init!(Self {
            timer <- HrTimer::new(),
            queue,
        });
        Arc::pin_init(init, GFP_KERNEL)
    }
}

impl HrTimerCallback for Timer {
    type Pointer<'a> = Arc<Self>;

    fn run(this: ArcBorrow<'_, Self>, _: HrTimerCallbackContext<'_, Self>) -> HrTimerRestart {
        this.queue.as_arc_borrow().send_soon();
        HrTimerRestart::NoRestart
    }
}

impl_has_hr_timer! {
    impl HasHrTimer<Self> for Timer {
        mode: RelativePinnedMode<Monotonic>,
        field: self.timer,
    }
}

/// The part of a queue's state. The default holds nothing back.
#[derive(Default)]
pub(super) struct Held {
    gathering: Gathering,
    /// It refers back to the queue, so this must be reset when that is closed.
    timer: Option<Arc<Timer>>,
    running: Option<ArcHrTimerHandle<Timer>>,
}

impl Held {
    pub(super) fn new(timer: Arc<Timer>) -> Self {
        Self {
            timer: Some(timer),
            ..Default::default()
        }
    }

    #[inline]
    pub(super) fn queued(&mut self, count: u16) {
        self.gathering.queued(count);
    }

    /// Tells whether the commands that are unsent are to wait, and if so sees that they will go.
    #[inline]
    pub(super) fn hold(&mut self, in_flight: u16) -> bool {
        let limit = params::gather_us();
        let verdict = (self.gathering).judge(in_flight, u64::from(limit) * 1000, uptime_ns);
        if verdict == Verdict::Hold {
            let start = |timer: Arc<Timer>| timer.start(Delta::from_micros(limit.into()));
            self.running = self.timer.clone().map(start);
        }
        verdict != Verdict::Send && self.has_commands()
    }

    /// Whether commands are being held, and so a send is due within `gather_us`.
    #[inline]
    pub(super) fn has_commands(&self) -> bool {
        self.running.is_some()
    }

    /// To be called before each send.
    #[inline]
    pub(super) fn release(&mut self) {
        self.gathering.sent();
        self.running = None;
    }

    /// Reports that softirq or the worker is about to send, and not the submitter.
    pub(super) fn interrupted(&mut self, in_flight: u16) {
        if self.has_commands() && self.gathering.is_overdue(uptime_ns()) {
            self.gathering.expired(in_flight);
        }
    }
}
