// SPDX-License-Identifier: GPL-2.0

//! What a queue tells debugfs and the tracer.
//!
//! A meter is part of its queue's state, under the lock that the queue holds anyway, so counting
//! takes no atomic operation. Commands are counted only as they leave.

use super::{
    command::PendingCommand,
    QueueConfig, //
};
use kernel::{
    alloc::AllocError,
    prelude::*, //
};
use kernel_ext::{
    block::{
        Completions,
        Operation,
        PathOperations,
        Request, //
    },
    nvme::trace::{
        self,
        Text, //
    },
    system::uptime_ns, //
};
use nvmeof_proto::{
    command::{
        Command,
        Outcome, //
    },
    statistics::QueueStatistics, //
};

/// Zeroed statistics. They are too large to be made on the stack.
pub(crate) fn new_statistics() -> Result<KBox<QueueStatistics>, AllocError> {
    Ok(KBox::new_uninit(GFP_KERNEL)?.write(QueueStatistics::ZERO))
}

pub(crate) struct Meter {
    pub(crate) counts: KBox<QueueStatistics>,
    /// The last figure that `sent_in_all` was given.
    sends_noted: u64,
    controller: u32,
    queue: u16,
}

impl Meter {
    pub(crate) fn new(config: &QueueConfig<'_>) -> Result<Self, AllocError> {
        Ok(Self {
            counts: new_statistics()?,
            sends_noted: 0,
            controller: config.instance,
            queue: config.id,
        })
    }

    /// Notes a command that the queue is taking.
    #[inline(always)]
    pub(crate) fn submitted<D: PathOperations>(
        &self,
        command: &Command,
        length: u32,
        pending: &PendingCommand<D>,
    ) {
        // Copies, as a reference would force the command out of its registers.
        let (opcode, nsid) = (command.opcode, command.nsid.get());
        let (cdw10, cdw11) = (command.cdw10.get(), command.cdw11.get());
        let (cdw12, tag) = (
            command.cdw12.get(),
            pending.request().map_or(-1, Request::tag),
        );
        trace::submit(move || trace::Submit {
            controller: self.controller,
            queue: self.queue,
            tag,
            opcode,
            nsid,
            cdw10,
            cdw11,
            cdw12,
            bytes: length,
        });
    }

    /// Notes a command that is about to be given back, with `done` as its batch.
    #[inline(always)]
    pub(crate) fn finished<D: PathOperations>(
        &mut self,
        pending: &PendingCommand<D>,
        outcome: Outcome,
        done: &Completions,
    ) {
        let status = match outcome {
            Outcome::Answered(reply) => Ok(reply.status),
            Outcome::NotSent => Err("not_sent"),
            Outcome::Unknown => Err("unknown"),
        };
        trace::complete(|| {
            let request = pending.request();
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
            // Every association ends with an Asynchronous Event Request outstanding.
            (PendingCommand::AsyncEvent, Err(_)) => {}
            (_, Err(_)) => self.counts.lost.count(),
        }
    }

    /// The block layer has stamped the request's start. It reads the clock again when the batch
    /// ends but shares that with nobody, so the whole batch takes one more reading here.
    #[inline]
    fn served<D: PathOperations>(&mut self, request: &Request<D>, done: &Completions) {
        let counts = &mut *self.counts;
        if done.is_empty() {
            counts.batches.count();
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
            traffic.latency.record(done.time_ns().saturating_sub(start));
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
