// SPDX-License-Identifier: GPL-2.0

//! Reading the ANA log, which says on which paths a subsystem serves I/O (section 8.1.1).
//!
//! The log is read again for as long as any path's state is unknown or changing, so no lost event
//! or failed read can leave a path unused.

use super::{
    namespaces::Unsettled,
    Controller, //
};
use crate::{
    association::Identified,
    base::{
        now,
        Cause, //
    },
    transport::Data, //
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::{
        new_spinlock,
        Arc,
        SpinLock, //
    },
};
use kernel_ext::{
    memalloc::with_noio,
    work::{
        Work,
        WorkItem, //
    },
};
use nvmeof_proto::{
    ana::{
        AnaLimits,
        AnaLog,
        AnaLogHeader, //
    },
    command::LogRequest,
    opcode::log,
    time::{
        seconds,
        Instant, //
    },
};

/// Reads follow each other no sooner than this, doubled for each one in a run.
const FIRST_SPACING: Duration = Duration::from_millis(2);
const LONGEST_SPACING: Duration = Duration::from_millis(500);

/// A run of reads ends when there has been none for this long.
const QUIET_TIME: Duration = Duration::from_secs(2);

/// How many reads in a row may fail before a new connection is tried.
const MAX_FAILURES: u32 = 20;

/// The time allowed for a change of state when ANATT is 0.
const DEFAULT_TRANSITION_SECS: u8 = 10;

#[derive(Clone, Copy, Default)]
struct History {
    epoch: u64,
    last_read: Instant,
    spacing: Duration,
    failures: u32,
    changing_since: Option<Instant>,
}

#[pin_data]
pub(super) struct AnaReader {
    #[pin]
    history: SpinLock<History>,
}

impl AnaReader {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            history <- new_spinlock!(History::default()),
        })
    }
}

/// Reads the whole log, in pieces if it is longer than a command.
fn read(association: &Identified, limits: &AnaLimits) -> Result<Data, Cause> {
    let identity = association.identity();
    let (size, step) = (limits.log_size(), identity.transfer.max_bytes);
    let piece = |offset: u32, len, retain_event| {
        association.read_log(LogRequest {
            log: log::ANA,
            retain_event,
            offset: offset.into(),
            len,
            ..Default::default()
        })
    };
    // The first piece has RAE clear, so that a change during the read raises another event.
    let mut log = piece(0, size.min(step), false)?;
    let is_whole = |log: &Data| AnaLog::parse(log, limits).is_ok();
    if size <= step || !identity.info.has_log_offsets || is_whole(&log) {
        return Ok(log);
    }
    for offset in (step..size).step_by(step as usize) {
        log.extend_from_slice(&piece(offset, step.min(size - offset), true)?, GFP_KERNEL)?;
    }
    if !log.starts_with(&piece(0, AnaLogHeader::SIZE as u32, true)?) {
        return Err(Cause::Other("it changed while it was being read", EAGAIN));
    }
    Ok(log)
}

pub(super) struct AnaWork;

impl WorkItem for AnaWork {
    type Owner = Controller;

    fn work(controller: &Controller) -> &Work<Self> {
        &controller.ana_work
    }

    fn run(controller: &Arc<Controller>) {
        let Some(association) = controller.recovery.live_association() else {
            return;
        };
        let Some(limits) = association.identity().info.ana else {
            return;
        };
        let mut history = *controller.ana.history.lock();
        if history.epoch != association.epoch() {
            history = History {
                epoch: association.epoch(),
                ..Default::default()
            };
        }
        let wait = history.last_read + history.spacing - now();
        if !wait.is_zero() {
            return Self::ensure_in(controller.as_arc_borrow(), wait);
        }
        history.spacing = match now() - history.last_read {
            quiet if quiet >= QUIET_TIME => FIRST_SPACING,
            _ => (history.spacing * 2).clamp(FIRST_SPACING, LONGEST_SPACING),
        };

        let applied = with_noio(|| {
            let log = read(&association, &limits)?;
            let log = AnaLog::parse(&log, &limits).map_err(Cause::Ana)?;
            Ok::<_, Cause>(controller.namespaces.apply_ana(&association, log))
        });
        history.last_read = now();
        let again = match applied {
            Ok(Unsettled { unknown, changing }) => {
                history.failures = 0;
                history.changing_since = changing.then(|| history.changing_since.unwrap_or(now()));
                unknown || changing
            }
            Err(_) if association.failure().is_some() => return,
            Err(cause) => {
                history.failures += 1;
                log_limited!(pr_warn, controller, "cannot use the ANA log: {cause}");
                true
            }
        };
        *controller.ana.history.lock() = history;

        let promised = Some(limits.transition_secs).filter(|secs| *secs != 0);
        let allowed = seconds(2 * u32::from(promised.unwrap_or(DEFAULT_TRANSITION_SECS)));
        if history.failures >= MAX_FAILURES {
            association.fail(Cause::Other("the ANA log stays unreadable", EIO));
        } else if history
            .changing_since
            .is_some_and(|since| now() - since >= allowed)
        {
            association.fail(Cause::Timeout("an ANA transition"));
        } else if again {
            Self::ensure_in(controller.as_arc_borrow(), history.spacing);
        }
    }
}
