// SPDX-License-Identifier: GPL-2.0

//! Commands that a task waits for, and the two for which the admin queue keeps room.

use super::{
    queues::ADMIN,
    Association, //
};
use crate::{
    base::{
        now,
        Cause, //
    },
    multipath::{
        inject_fault,
        AssociationOps,
        PathDriver, //
    },
    transport::{
        view,
        Data,
        LeastData,
        LentData,
        PendingCommand,
        Submission,
        SyncCommand,
        SyncResult, //
    },
};
use core::{
    marker::PhantomData,
    time::Duration, //
};
use kernel::{
    prelude::*,
    sync::{
        new_spinlock_irq,
        Arc, //
    },
};
use nvmeof_proto::{
    command::{
        Command,
        Direction,
        LogRequest,
        Outcome,
        Reply, //
    },
    host::retry::must_fence,
    identify::IDENTIFY_SIZE,
    opcode::nvm,
    registers::Property,
    time::Instant,
};
use zerocopy::{
    Immutable,
    KnownLayout,
    Unaligned, //
};

/// The entries of the admin queue that are kept for Keep Alive and Asynchronous Event Request.
const RESERVED_ADMIN_ENTRIES: u16 = 2;

/// How long a task waits before it tries a full queue again.
const FULL_QUEUE_PAUSE: Duration = Duration::from_millis(4);

const WHAT: &str = "the reply to a command";

/// A command that has been submitted. Dropping this leaves it in flight.
pub(crate) struct Started {
    command: Command,
    result: Arc<SyncResult>,
    deadline: Instant,
}

impl Started {
    fn take_result(&self) -> Option<(Outcome, Data)> {
        let (outcome, data) = self.result.lock().take()?;
        Some((outcome, data.take_back()))
    }
}

impl Association {
    /// Submits a command on the queue whose QID is `index`, once that has room.
    pub(super) fn start_on(
        &self,
        index: usize,
        command: (Command, Data),
        may_change_medium: bool,
        limit: Duration,
    ) -> Result<Started, Cause> {
        // Only the caller knows whether the namespace has blocks. See `note_user_reply`.
        let least_data = match index != ADMIN && command.0.opcode == nvm::READ {
            true => LeastData::All,
            false => LeastData::None,
        };
        self.start_with(index, (may_change_medium, least_data), command, limit)
    }

    fn start_with(
        &self,
        index: usize,
        (may_change_medium, least_data): (bool, LeastData),
        (command, data): (Command, Data),
        limit: Duration,
    ) -> Result<Started, Cause> {
        let (data, deadline) = (LentData(data), now() + limit);
        let length =
            u32::try_from(data.0.len()).map_err(|_| Cause::Other("too much data", EINVAL))?;
        let answer = Arc::pin_init(new_spinlock_irq!(None), GFP_KERNEL);
        let answer = answer.map_err(Cause::system("start a command"))?;
        let sync = SyncCommand {
            data,
            admin_opcode: (index == ADMIN).then_some(command.opcode),
            may_change_medium,
            least_data,
            result: answer.clone(),
        };
        let mut pending = PendingCommand::Sync(KBox::new(sync, GFP_KERNEL)?);

        let queue = self.queues.get(index).ok_or(Cause::CLOSED)?;
        let spare = if index == ADMIN {
            RESERVED_ADMIN_ENTRIES
        } else {
            0
        };
        loop {
            let submission = Submission {
                command,
                length,
                pending,
            };
            match queue.as_arc_borrow().submit(submission, spare) {
                Ok(()) => break,
                Err(_) if now() >= deadline => return Err(Cause::Timeout("room in a queue")),
                Err(returned) => pending = returned,
            }
            self.waiter.sleep(FULL_QUEUE_PAUSE)?;
        }
        if index != ADMIN {
            self.has_io();
        }
        Ok(Started {
            command,
            result: answer,
            deadline,
        })
    }

    /// Runs a command on the queue whose QID is `index`, also after the association has failed. If
    /// that takes longer than `limit`, the command stays in flight.
    pub(super) fn execute_while_draining(
        &self,
        index: usize,
        command: Command,
        limit: Duration,
    ) -> Result<Outcome, Cause> {
        let started = self.start_on(index, (command, Data::new()), false, limit)?;
        let answered = self.waiter.wait_unkillably(limit, || started.take_result());
        Ok(answered.map_err(|_| Cause::Timeout(WHAT))?.0)
    }

    /// As [`AssociationOps::execute`], on the queue whose QID is `index`, but without the wait for
    /// the fence.
    pub(super) fn execute_on(
        &self,
        index: usize,
        command: (Command, Data),
        may_change_medium: bool,
        limit: Duration,
    ) -> Result<(Outcome, Data), Cause> {
        let started = self.start_on(index, command, may_change_medium, limit)?;
        let (deadline, take_answer) = (started.deadline, || started.take_result());
        if !may_change_medium {
            return self.waiter.wait_for(WHAT, deadline - now(), take_answer);
        }
        let answered = self.waiter.wait_unkillably(deadline - now(), take_answer);
        answered.or_else(|_| {
            // Only closing the queue can tell whether the command was sent.
            self.fail(Cause::Timeout(WHAT));
            let answered = self.waiter.wait_unkillably(Duration::MAX, take_answer);
            answered.map_err(Cause::system("wait for the connection to close"))
        })
    }

    pub(super) fn complete_sync(&self, command: KBox<SyncCommand>, outcome: Outcome) {
        let command = KBox::into_inner(command);
        let outcome = match command.least_data {
            LeastData::All => outcome,
            _ if outcome == outcome.allowing_less_data() => outcome,
            LeastData::Some if command.data.0.iter().all(|byte| *byte == 0) => outcome,
            _ => outcome.allowing_less_data(),
        };
        let outcome = inject_fault(&self.config.faults, || command.admin_opcode, outcome);
        if must_fence(outcome, command.may_change_medium) {
            self.fence.with(|fence| fence.require());
        }
        *command.result.lock() = Some((outcome, command.data));
        self.waiter.wake_all();
    }

    /// Sends a command that has one of the `RESERVED_ADMIN_ENTRIES`.
    pub(super) fn send_reserved(&self, command: Command, pending: PendingCommand<PathDriver>) {
        let submission = Submission {
            command,
            length: 0,
            pending,
        };
        if let Some(admin) = self.queues.get(ADMIN) {
            if admin.as_arc_borrow().submit(submission, 0).is_err() {
                self.fail(Cause::Other("the admin queue overflowed", EBUSY));
            }
        }
    }

    /// Runs a command of the driver's own on queue `index`, once. A timeout fails the association.
    pub(super) fn exchange(
        &self,
        index: usize,
        command: (Command, Data),
        limit: Duration,
    ) -> Result<(Reply, Data), Cause> {
        self.wait_for_reply(self.start_on(index, command, false, limit))
    }

    /// The second half of [`exchange`](Self::exchange).
    pub(super) fn wait_for_reply(
        &self,
        started: Result<Started, Cause>,
    ) -> Result<(Reply, Data), Cause> {
        let wait = |started: Started| {
            let left = started.deadline - now();
            self.waiter.wait_for(WHAT, left, || started.take_result())
        };
        match started.and_then(wait) {
            Ok((Outcome::Answered(reply), data)) => Ok((reply, data)),
            Ok(_) => Err(self.failure().unwrap_or(Cause::CLOSED)),
            Err(cause @ Cause::Timeout(_)) => {
                self.fail(cause);
                Err(cause)
            }
            Err(cause) => Err(cause),
        }
    }

    /// Runs the admin command called `name`, with the retries that DNR and CRD allow, and gives its
    /// result and data.
    pub(crate) fn admin(
        &self,
        name: &'static str,
        command: Command,
        data: Data,
    ) -> Result<(u64, Data), Cause> {
        self.finish_admin(name, self.start_admin(command, data))
    }

    /// Runs an admin command once. A timeout fails the association, and no signal ends the wait.
    pub(crate) fn admin_unkillably(
        &self,
        command: Command,
        data: Data,
    ) -> Result<(Outcome, Data), Cause> {
        let started = self.start_admin(command, data)?;
        let ended = || {
            started
                .take_result()
                .map(Ok)
                .or_else(|| self.failure().map(Err))
        };
        let ended = self.waiter.wait_unkillably(started.deadline - now(), ended);
        ended.unwrap_or_else(|_| {
            self.fail(Cause::Timeout(WHAT));
            Err(Cause::Timeout(WHAT))
        })
    }

    fn start_admin(&self, command: Command, data: Data) -> Result<Started, Cause> {
        let limit = self.config.admin_timeout();
        self.start_with(ADMIN, (false, LeastData::Some), (command, data), limit)
    }

    fn finish_admin(
        &self,
        name: &'static str,
        mut started: Result<Started, Cause>,
    ) -> Result<(u64, Data), Cause> {
        let limit = self.config.admin_timeout();
        let mut retries = 0;
        loop {
            let command = started
                .as_ref()
                .map_or(Command::default(), |sent| sent.command);
            let (reply, mut data) = self.wait_for_reply(started)?;
            if reply.status.is_success() {
                return Ok((reply.result, data));
            }
            let delay = self.retry_rules().delay(reply.status, retries);
            self.waiter
                .sleep(delay.ok_or(Cause::Command(name, reply))?.min(limit))?;
            if command.direction() == Direction::ToHost {
                data.fill(0);
            }
            (started, retries) = (self.start_admin(command, data), retries + 1);
        }
    }

    /// As [`admin`](Self::admin), for a command without data.
    pub(super) fn ask(&self, name: &'static str, command: Command) -> Result<u64, Cause> {
        Ok(self.admin(name, command, Data::new())?.0)
    }

    pub(super) fn property(&self, property: Property) -> Result<u64, Cause> {
        self.ask("Property Get", Command::property_get(property))
    }

    pub(crate) fn set_property(&self, property: Property, value: u32) -> Result<(), Cause> {
        self.ask("Property Set", Command::property_set(property, value))
            .map(drop)
    }

    /// Reads the Identify structure `cns`.
    pub(crate) fn identify<T>(&self, cns: u8, nsid: u32) -> Result<IdentifyData<T>, Cause> {
        self.finish_identify(self.start_identify(cns, nsid))
    }

    /// The first half of [`identify`](Self::identify), which does not wait for the reply.
    pub(crate) fn start_identify(&self, cns: u8, nsid: u32) -> Result<Started, Cause> {
        let data = Data::from_elem(0, IDENTIFY_SIZE, GFP_KERNEL)?;
        self.start_admin(Command::identify(cns, nsid, 0), data)
    }

    pub(crate) fn finish_identify<T>(
        &self,
        started: Result<Started, Cause>,
    ) -> Result<IdentifyData<T>, Cause> {
        Ok(IdentifyData(
            self.finish_admin("Identify", started)?.1,
            PhantomData,
        ))
    }

    /// Reads part of a log page with one command.
    pub(crate) fn read_log(&self, request: LogRequest) -> Result<Data, Cause> {
        let command = Command::get_log_page(request);
        let command = command.ok_or(Cause::Other("a log has an impossible size", EINVAL))?;
        let data = Data::from_elem(0, request.len as usize, GFP_KERNEL)?;
        Ok(self.admin("Get Log Page", command, data)?.1)
    }
}

/// An Identify structure, which is too large for the stack.
pub(crate) struct IdentifyData<T>(Data, PhantomData<T>);

impl<T: FromBytes + Immutable + KnownLayout + Unaligned> IdentifyData<T> {
    pub(crate) fn get(&self) -> Result<&T, Cause> {
        view(&self.0)
    }
}
