// SPDX-License-Identifier: GPL-2.0

//! What a queue tells debugfs and the tracer.
//!
//! A meter is part of its queue's state, under the lock that the queue holds anyway, so counting
//! takes no atomic operation. Commands are counted only as they leave.

use crate::{
    association::Association,
    io::Request,
    path::Path,
    transport::PendingCommand, //
};
use kernel::{
    alloc::AllocError,
    prelude::*, //
};
use kernel_ext::{
    block::{
        Completions,
        Operation, //
    },
    nvme::trace::{
        self,
        Text, //
    },
    system::uptime_ns, //
};
use nvmeof_proto::{
    ana::AnaState,
    command::Command,
    retry::Outcome,
    statistics::QueueStatistics, //
};

/// Statistics of nothing. They are too large to be made on the stack.
pub(crate) fn new_statistics() -> Result<KBox<QueueStatistics>, AllocError> {
    Ok(KBox::new_uninit(GFP_KERNEL)?.write(QueueStatistics::ZERO))
}

pub(crate) struct Meter {
    pub(crate) counts: KBox<QueueStatistics>,
    /// When the present batch of completions first needed the time, or 0.
    batch_time_ns: u64,
    /// The last figure that `sent_in_all` was given.
    sends_noted: u64,
    controller: u32,
    queue: u16,
}

impl Meter {
    pub(crate) fn new(association: &Association, queue: u16) -> Result<Self, AllocError> {
        Ok(Self {
            counts: new_statistics()?,
            batch_time_ns: 0,
            sends_noted: 0,
            controller: association.controller.number.get(),
            queue,
        })
    }

    /// Notes a command that the queue is taking.
    #[inline(always)]
    pub(crate) fn submitted(&self, command: &Command, length: u32, pending: &PendingCommand) {
        trace::submit(|| trace::Submit {
            controller: self.controller,
            queue: self.queue,
            tag: block_request(pending).map_or(-1, Request::tag),
            opcode: command.opcode,
            nsid: command.nsid.get(),
            cdw10: command.cdw10.get(),
            cdw11: command.cdw11.get(),
            cdw12: command.cdw12.get(),
            bytes: length,
        });
    }

    /// Notes a job that is about to be given back, with `done` as its batch.
    #[inline(always)]
    pub(crate) fn finished(
        &mut self,
        pending: &PendingCommand,
        outcome: Outcome,
        done: &Completions,
    ) {
        let status = match outcome {
            Outcome::Answered(reply) => Ok(reply.status),
            Outcome::NotSent => Err("not_sent"),
            Outcome::Unknown => Err("unknown"),
        };
        trace::complete(|| {
            let request = block_request(pending);
            let start = request.and_then(Request::start_time_ns);
            trace::Complete {
                controller: self.controller,
                queue: self.queue,
                tag: request.map_or(-1, Request::tag),
                outcome: Text::of(status.err().unwrap_or("answered")),
                status: status.map_or(0, |status| status.value()),
                latency_ns: start.map_or(0, |start| uptime_ns().saturating_sub(start)),
            }
        });
        match (pending, status.map(|status| status.is_success())) {
            (PendingCommand::Block(request), Ok(true)) => self.served(request, done),
            (_, Ok(true)) => self.counts.others.count(0),
            (_, Ok(false)) => self.counts.errors.count(),
            // Every connection ends with this one outstanding.
            (PendingCommand::AsyncEvent, Err(_)) => {}
            (_, Err(_)) => self.counts.lost.count(),
        }
    }

    /// The block layer has stamped the request's start. It reads the clock again when the batch
    /// ends but shares that with nobody, so the whole batch takes one more reading here.
    #[inline]
    fn served(&mut self, request: &Request, done: &Completions) {
        let counts = &mut *self.counts;
        if done.is_empty() {
            counts.batches.count();
            self.batch_time_ns = 0;
        }
        let (traffic, bytes) = match request.operation() {
            Operation::Read => (&mut counts.reads, request.bytes()),
            Operation::Write { .. } | Operation::Append { .. } => {
                (&mut counts.writes, request.bytes())
            }
            _ => (&mut counts.others, 0),
        };
        traffic.count(bytes);
        if let Some(start) = request.start_time_ns() {
            if self.batch_time_ns == 0 {
                self.batch_time_ns = uptime_ns();
            }
            traffic
                .latency
                .record(self.batch_time_ns.saturating_sub(start));
        }
    }

    /// Notes a call that gave the socket a message, and whether it took `all` of it.
    #[inline]
    pub(crate) fn sent(&mut self, all: bool) {
        self.counts.sends.count();
        if !all {
            self.counts.socket_full.count();
        }
    }

    /// Takes the count of sends from a transport that keeps one anyway.
    pub(crate) fn sent_in_all(&mut self, sends: u64) {
        let new = sends.wrapping_sub(core::mem::replace(&mut self.sends_noted, sends));
        self.counts.sends.0 = self.counts.sends.0.wrapping_add(new);
    }

    /// Adds the counts to `total`, and starts again from zero.
    pub(crate) fn move_into(&mut self, total: &mut QueueStatistics) {
        total.merge(&self.counts);
        *self.counts = QueueStatistics::ZERO;
    }
}

fn block_request(pending: &PendingCommand) -> Option<&Request> {
    match pending {
        PendingCommand::Block(request) => Some(request),
        _ => None,
    }
}

/// Traces a request that leaves its path unfinished.
#[inline]
pub(crate) fn trace_failover(request: &Request, operation: &str, fenced: bool) {
    trace::failover(|| trace::Failover {
        controller: request.disk().controller.number.get(),
        path: Text::of(&**request.disk()),
        operation: Text::of(operation),
        // A flush has no range, and no valid sector.
        sector: match request.bytes() {
            0 => 0,
            _ => request.sector(),
        },
        bytes: request.bytes(),
        fenced,
    });
}

/// Traces what a path has learnt, unless its controller has no such states.
pub(crate) fn trace_ana_state(path: &Path, state: AnaState) {
    if path.has_ana {
        trace::ana_state(|| trace::AnaState {
            controller: path.controller.number.get(),
            path: Text::of(path),
            group: path.ana_group(),
            state: Text::of(state.name()),
        });
    }
}
