// SPDX-License-Identifier: GPL-2.0

//! What has lately happened to each disk and controller. Unlike the log it has no rate limit, and
//! one object's events cannot push out another's.

use core::fmt::{
    self,
    Display,
    Write, //
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        new_spinlock_irq,
        Arc,
        Mutex,
        SpinLockIrq, //
    },
};
use kernel_ext::system::real_time;
use nvmeof_proto::history::{
    self,
    Line, //
};

/// It fits a file in sysfs.
const SIZE: usize = 4000;

const SIZE_OF_REMOVED: usize = 256 << 10;

/// An object whose events go into a [`History`].
pub(crate) trait HasHistory {
    /// Any context.
    fn record(&self, event: fmt::Arguments<'_>);
}

/// As `log_limited!`, and puts the line into the history of `$object` too.
macro_rules! event {
    ($print:ident, $object:expr, $($text:tt)+) => {{
        record!($object, $($text)+);
        log_limited!($print, $object, $($text)+);
    }};
}

/// Puts a line into the history of `$object` alone.
macro_rules! record {
    ($object:expr, $($text:tt)+) => {{
        use $crate::base::history::HasHistory as _;
        $object.record(format_args!($($text)+));
    }};
}

#[pin_data]
pub(crate) struct History {
    #[pin]
    lines: SpinLockIrq<history::History<KVec<u8>>>,
}

impl History {
    pub(crate) fn new() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            lines <- new_spinlock_irq!(history::History::new(KVec::from_elem(0, SIZE, GFP_KERNEL)?)),
        })
    }

    /// Any context.
    // Inlined, the line would be in the stack frame of every caller.
    #[inline(never)]
    pub(crate) fn push(&self, event: fmt::Arguments<'_>) {
        let line = Line::dated(real_time(), event);
        self.lines.lock().push(&line);
    }

    /// Writes the lines, without the last newline.
    pub(crate) fn show(&self, out: &mut dyn Write) -> Result {
        Ok(out.write_str(self.lines.lock().text().trim_end())?)
    }
}

/// The histories of disks and controllers that have gone, which is how many incidents end.
#[pin_data]
pub(crate) struct Removed {
    #[pin]
    lines: Mutex<history::History<VVec<u8>>>,
}

impl Removed {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let buffer = VVec::from_elem(0, SIZE_OF_REMOVED, GFP_KERNEL)?;
        let init = pin_init!(Self {
            lines <- new_mutex!(history::History::new(buffer)),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// Copies `history`, with `name` on each line. The first says what else `name` was known as.
    #[inline(never)]
    pub(crate) fn add(&self, name: &dyn Display, known_as: fmt::Arguments<'_>, history: &History) {
        let mut all = self.lines.lock();
        let own = history.lines.lock();
        let events = own.text().lines().filter_map(|line| line.split_once(' '));
        for (index, (time, event)) in events.enumerate() {
            if index == 0 {
                all.push(&Line::new(format_args!("{time} {name}: {known_as}")));
            }
            all.push(&Line::new(format_args!("{time} {name}: {event}")));
        }
    }

    pub(crate) fn show(&self, out: &mut dyn Write) -> Result {
        // One `printf` takes no more than 32 KiB.
        let all = self.lines.lock();
        Ok(all
            .text()
            .lines()
            .try_for_each(|line| writeln!(out, "{line}"))?)
    }
}
