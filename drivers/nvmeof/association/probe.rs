// SPDX-License-Identifier: GPL-2.0

//! Putting a [`Question`] about one controller to the target, through the path of another.

use super::{
    identified::Identified,
    queues::ADMIN,
    setup::{
        QueueShape,
        ADMIN_QUEUE, //
    },
    Association, //
};
use crate::{
    base::Cause,
    transport::Data, //
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use nvmeof_proto::{
    command::{
        Command,
        Outcome,
        Reply, //
    },
    host::{
        proof::{
            Answer,
            Question,
            ANSWER_TIME,
            PROBE_QID, //
        },
        recovery::NO_EPOCH,
    },
    options::Transport,
    reset,
    status::Status,
};

/// How long the target has to close a connection after H2CTermReq. An RST could overtake the PDU.
const TERMINATION_TIME: Duration = Duration::from_millis(200);

impl Identified {
    /// Asks `question` about this association's controller. Sleeps, and never fails `via`.
    pub(super) fn ask_through(&self, via: &Self, question: Question) -> Result<Answer, Cause> {
        let is_true = match question {
            Question::Probe(cntlid) => {
                return self
                    .connect_through(via, (PROBE_QID, cntlid), |_, reply| Answer::to_probe(reply))
            }
            Question::KeepAlive => {
                let (reply, _) = via.ask_once((Command::keep_alive(), Data::new()))?;
                reply.status.is_success()
            }
            Question::Reset => self.reset_through(via)?,
            Question::Terminate => self.terminate_through(via)?,
        };
        Ok(if is_true { Answer::Yes } else { Answer::No })
    }

    /// Tells whether the reset is done.
    fn reset_through(&self, via: &Self) -> Result<bool, Cause> {
        let instance = self.identity().instance;
        let (reply, _) = via.ask_once((instance.command(), Data::new()))?;
        match reply.status.kind() {
            Status::SUCCESS if reply.result & reset::RESULT_DONE != 0 => return Ok(true),
            Status::SUCCESS | Status::RESET_IN_PROGRESS | Status::RESET_LOG_FULL => {}
            _ => return Ok(false),
        }
        let command = Command::get_log_page(reset::LOG_REQUEST).ok_or(Cause::CLOSED)?;
        let data = Data::from_elem(0, reset::LOG_REQUEST.len as usize, GFP_KERNEL)?;
        let (reply, log) = via.ask_once((command, data))?;
        Ok(reply.status.is_success() && instance.is_done_in(&log))
    }

    /// Tells whether a spare queue was joined to the controller.
    fn terminate_through(&self, via: &Self) -> Result<bool, Cause> {
        let has_term_req = via.config.options.transport == Transport::Tcp;
        let Some(qid) = self.proof.spare_qid().filter(|_| has_term_req) else {
            return Ok(false);
        };
        self.connect_through(via, (qid, self.identity().info.id), |extra, reply| {
            let queue = extra.queues.get(ADMIN);
            if let Some(queue) = queue.filter(|_| reply.status.is_success() && self.may_terminate())
            {
                queue.terminate();
                let _ = extra.waiter.sleep(TERMINATION_TIME);
            }
            reply.status.is_success()
        })
    }

    /// Opens one more connection to the port of `via`, sends the Connect command of the I/O queue
    /// `qid` of the controller `cntlid`, and gives `then` the reply.
    fn connect_through<R>(
        &self,
        via: &Self,
        (qid, cntlid): (u16, u16),
        then: impl FnOnce(&Association, Reply) -> R,
    ) -> Result<R, Cause> {
        // It has that one queue, in the place of an admin queue, and its failure harms nothing.
        let extra = Association::new(&via.controller, &via.config, via.listener.clone(), NO_EPOCH);
        let extra = extra.map_err(Cause::system("probe"))?;
        #[cfg(CONFIG_NVMEOF_TLS)]
        via.psk().inspect(|psk| extra.set_psk((*psk).clone()));
        let entries = self.identity().io_entries.min(ADMIN_QUEUE.entries);

        self.proof.set_connection(Some(extra.clone()));
        let reply = connect(&extra, (qid, entries, cntlid));
        let result = reply.map(|reply| then(&extra, reply));
        self.proof.set_connection(None);
        extra.queues.get(ADMIN).inspect(|queue| queue.close());
        extra.queues.clear();
        result
    }
}

fn connect(extra: &Arc<Association>, queue: (u16, u16, u16)) -> Result<Reply, Cause> {
    let (id, entries, cntlid) = queue;
    extra.queues.reserve(1)?;
    let shape = QueueShape { id, ..ADMIN_QUEUE };
    extra.queues.push(extra.open_queue(shape)?)?;
    let (reply, _) = extra.ask_once(extra.connect_command(id, entries, cntlid)?)?;
    Ok(reply)
}

impl Association {
    fn ask_once(&self, command: (Command, Data)) -> Result<(Reply, Data), Cause> {
        match self.execute_on(ADMIN, command, false, ANSWER_TIME)? {
            (Outcome::Answered(reply), data) => Ok((reply, data)),
            _ => Err(Cause::CLOSED),
        }
    }
}
