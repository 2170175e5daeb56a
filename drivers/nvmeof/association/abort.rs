// SPDX-License-Identifier: GPL-2.0

//! Aborting an I/O command that has timed out (sections 5.1.1 and 7.1).

use super::identified::Identified;
use crate::{
    base::{
        now,
        Cause, //
    },
    transport::Data,
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        new_spinlock_irq,
        Mutex,
        SpinLockIrq, //
    },
};
use kernel_ext::{
    block::RequestId,
    memalloc::with_reserves, //
};
use nvmeof_proto::host::{
    abort::{
        Overdue,
        ABORT_TIME, //
    },
    fence::POLL_INTERVAL,
};

#[pin_data]
pub(super) struct Aborts {
    /// Held throughout an abort. Every controller allows one at a time, and need allow no more.
    #[pin]
    turn: Mutex<()>,
    #[pin]
    current: SpinLockIrq<Option<RequestId>>,
}

impl Aborts {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            turn <- new_mutex!(()),
            current <- new_spinlock_irq!(None),
        })
    }

    /// Any context.
    pub(super) fn is_for(&self, request: RequestId) -> bool {
        *self.current.lock() == Some(request)
    }
}

impl Identified {
    /// Gets `request` back from the target, or else fails the association. Sleeps.
    pub(crate) fn time_out(&self, nsid: u32, request: RequestId) {
        let _turn = self.aborts.turn.lock();
        if self.failure().is_some() {
            return;
        }
        *self.aborts.current.lock() = Some(request);
        match with_reserves(|| self.abort(nsid, request)) {
            Ok(()) => *self.aborts.current.lock() = None,
            // The command may yet come back aborted, while the writes drain.
            Err(_) => self.fail(Cause::IO_TIMEOUT),
        }
    }

    fn abort(&self, nsid: u32, request: RequestId) -> Result<(), Cause> {
        let mut queues = (1..=u16::MAX).zip(self.queues.io());
        let found = queues.find_map(|(qid, queue)| Some((qid, queue.reserve_id(request)?, queue)));
        // It has just completed, or waits behind the fence of an earlier association.
        let Some((qid, id, queue)) = found else {
            return Ok(());
        };
        let (identity, deadline) = (self.identity(), now() + ABORT_TIME);
        let entries = queue.entries().unwrap_or(identity.io_entries);
        let overdue = Overdue {
            queue: qid,
            id,
            nsid,
        };
        let has_room = queue.outstanding() + 1 < entries.into();
        let (via, command) = overdue.remedy(identity.effects()?, has_room);
        log_limited!(
            pr_warn,
            self.controller,
            "command {id:#x} on queue {qid} has timed out"
        );
        self.execute_on(via.into(), (command, Data::new()), false, ABORT_TIME)?;
        while queue.has_request(&|own| own.id() == request) {
            if now() >= deadline {
                return Err(Cause::IO_TIMEOUT);
            }
            self.waiter.sleep(POLL_INTERVAL)?;
        }
        Ok(())
    }
}
