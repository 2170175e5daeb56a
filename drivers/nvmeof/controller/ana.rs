// SPDX-License-Identifier: GPL-2.0

//! Reading the ANA log, which says on which paths a subsystem serves I/O (section 8.1.1).

use super::Controller;
use crate::{
    association::{
        Identified,
        Oddity, //
    },
    base::{
        now,
        Cause, //
    },
    transport::Data,
};
use kernel::{
    prelude::*,
    sync::{
        new_spinlock,
        Arc,
        SpinLock, //
    },
};
use kernel_ext::{
    memalloc::with_reserves,
    work::{
        Work,
        WorkItem, //
    },
};
use nvmeof_proto::{
    ana::{
        AnaLimits,
        AnaLog,
        AnaLogHeader,
        AnaState, //
    },
    command::{
        LogRequest,
        NSID_ALL, //
    },
    host::ana::{
        Action,
        AnaReads, //
    },
    opcode::log,
};

#[pin_data]
pub(super) struct AnaReader {
    #[pin]
    machine: SpinLock<AnaReads>,
}

impl AnaReader {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            machine <- new_spinlock!(AnaReads::default()),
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
            // What the C driver sends, and so what targets are tested with.
            nsid: NSID_ALL,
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

/// Fails if a new association has an ANA log that cannot be used, as no path would ever take I/O.
pub(super) fn check_log(association: &Identified) -> Result<(), Cause> {
    let Some(limits) = association.identity().info.ana else {
        return Ok(());
    };
    match read(association, &limits) {
        Ok(log) => AnaLog::parse(&log, &limits).map(drop).map_err(Cause::Ana),
        Err(Cause::Command(_, reply)) => Err(Cause::Command("reading the ANA log", reply)),
        Err(cause) if cause.errno() == EAGAIN => Ok(()),
        Err(cause) => Err(cause),
    }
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
        let machine = &controller.ana.machine;
        let wait = machine.lock().begin(association.epoch(), now());
        if let Some(wait) = wait {
            return Self::ensure_in(controller.as_arc_borrow(), wait);
        }

        let applied = with_reserves(|| {
            let log = read(&association, &limits)?;
            let log = AnaLog::parse(&log, &limits).map_err(Cause::Ana)?;
            if let Some(oddity) = log.unknown_state() {
                association.tolerate(Oddity::AnaState, format_args!("{oddity}, and gets no I/O"));
            }
            if let Some(oddity) = log.excess_groups() {
                association.tolerate(Oddity::AnaGroupCount, format_args!("{oddity}"));
            }
            // A subsystem with one controller has no other path to wait for.
            let is_alone = !association.identity().info.multi_controller;
            let unlisted =
                (is_alone && log.unknown_state().is_none()).then_some(AnaState::Optimized);
            Ok::<_, Cause>(controller.namespaces.apply_ana(&association, log, unlisted))
        });
        if let Err(cause) = applied {
            if association.failure().is_some() {
                return;
            }
            log_limited!(pr_warn, controller, "cannot use the ANA log: {cause}");
        }
        let serves = controller
            .namespaces
            .any(|path| path.state().rank().is_some());
        let action = machine
            .lock()
            .ended(applied.ok(), limits.transition_secs, serves, now());
        match action {
            Action::Rest => {}
            Action::ReadAgain(wait) => Self::ensure_in(controller.as_arc_borrow(), wait),
            Action::FailUnreadable => {
                association.fail(Cause::Other("the ANA log stays unreadable", EIO))
            }
            Action::FailTransition => association.fail(Cause::Timeout("an ANA transition")),
        }
    }
}
