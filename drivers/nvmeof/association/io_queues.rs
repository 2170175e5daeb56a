// SPDX-License-Identifier: GPL-2.0

//! Connecting the I/O queues of an association, many at a time.

use super::{
    identified::Identified,
    setup::QueueShape, //
};
use crate::{
    base::{
        Cause,
        Job, //
    },
    multipath::Route,
};
use core::ops::RangeInclusive;
use kernel::prelude::*;
use kernel_ext::{
    block::TagSetShape,
    system::online_cpus, //
};
use nvmeof_proto::{
    command::{
        Command,
        Completion, //
    },
    status::Status,
};

/// How many queues are opened at once. Far more could overflow the backlog of a target's listener.
const BATCH: u16 = 16;

impl Identified {
    /// Connects the I/O queues. `existing` is the shape of the controller's tag set, if it has one;
    /// the shape that suits these queues is returned.
    pub(crate) fn open_io(
        &self,
        existing: Option<TagSetShape>,
    ) -> Result<(Route, TagSetShape), Cause> {
        let (identity, options) = (self.identity(), &self.config.options);
        // CAST: The count is limited first, so that three of them add up to a `u16`.
        let per_cpu = |count: u32| count.min(online_cpus()).min(0x5555) as u16;
        let [general, writers, pollers] = [
            options.nr_io_queues,
            options.nr_write_queues,
            options.nr_poll_queues,
        ]
        .map(per_cpu);
        let present = existing.and_then(|set| u16::try_from(set.queues()).ok());
        let wanted = present.unwrap_or(0).max(general + writers + pollers);
        let result = self.ask("Set Features", Command::set_queue_count(wanted))?;
        let granted = Completion::new(0, Status::SUCCESS, result).granted_queues();
        let allowed = u16::try_from(granted).map_or(wanted, |granted| granted.min(wanted));
        // A hardware queue that nobody polls must never get a poll queue, which has no interrupts.
        let unpolled = match existing.map(|set| set.default_queues + set.read_queues) {
            Some(before) if Some(allowed) <= present => before,
            before => before.unwrap_or(0).max(general + writers),
        };
        let count = self.connect_io_queues(allowed, unpolled)?;
        let spare = count.checked_add(1);
        self.proof
            .set_spare_qid(spare.filter(|_| granted > count.into()));

        let (mut queues, mut entries) = (KVec::new(), identity.io_entries);
        for queue in self.queues.io() {
            entries = queue.entries().map_or(entries, |own| own.min(entries));
            queues.push(queue, GFP_KERNEL)?;
        }
        // Writes, and then polled I/O, get queues of their own only when some are left over.
        let poll_queues = count.saturating_sub(unpolled);
        let read_queues = if count - poll_queues > general {
            general
        } else {
            0
        };
        let shape = TagSetShape {
            default_queues: count - poll_queues - read_queues,
            read_queues,
            poll_queues,
            depth: entries - 1,
        };
        Ok((Route::new(queues, self.association().clone()), shape))
    }

    /// Connects `allowed` queues, or as many as both sides have room for, and gives their number.
    /// Those after the first `unpolled` are poll queues.
    fn connect_io_queues(&self, allowed: u16, unpolled: u16) -> Result<u16, Cause> {
        self.queues.reserve(allowed.into())?;
        let (mut count, mut batch) = (0, BATCH);
        while count < allowed {
            let first = count + 1;
            let last = allowed.min(count.saturating_add(batch));
            let opened = self.open_batch(first..=last, unpolled);
            // CAST: There are at most `allowed` I/O queues.
            count = (self.queues.count() - 1) as u16;
            match opened {
                // A later queue of the batch may have taken the room.
                Err(cause) if cause.is_shortage() && batch > 1 => batch = 1,
                Err(cause) if cause.is_shortage() && count > 0 => {
                    log_limited!(
                        pr_warn,
                        self.controller,
                        "using {count} I/O queues: {cause}"
                    );
                    break;
                }
                opened => opened?,
            }
            self.connect_batch(first..=count)?;
        }
        Ok(count)
    }

    fn shape_of(&self, id: u16) -> QueueShape {
        QueueShape {
            id,
            entries: self.identity().io_entries,
            in_capsule_size: self.identity().info.in_capsule_size,
            is_polled: false,
        }
    }

    /// Opens the queues `ids`, and puts those before the first failure on the list.
    fn open_batch(&self, ids: RangeInclusive<u16>, unpolled: u16) -> Result<(), Cause> {
        let mut jobs = KVec::with_capacity(ids.len(), GFP_KERNEL)?;
        for id in ids {
            let (association, mut shape) = (self.association().clone(), self.shape_of(id));
            shape.is_polled = id > unpolled;
            let open = move || association.open_queue(shape);
            // There is room, so this cannot fail.
            let _ = jobs.push_within_capacity(Job::start(&self.config.workqueues.admin, open));
        }
        let mut result = Ok(());
        for job in jobs {
            match (
                job.map_err(Cause::system("connect")).and_then(Job::finish),
                result,
            ) {
                (Ok(queue), Ok(())) => self.queues.push(queue)?,
                (Ok(queue), Err(_)) => queue.close(),
                (Err(cause), _) => result = result.and(Err(cause)),
            }
        }
        result
    }

    /// Runs the Connect commands of the queues `ids` together, and authenticates each.
    fn connect_batch(&self, ids: RangeInclusive<u16>) -> Result<(), Cause> {
        let mut commands = KVec::new();
        for id in ids.clone() {
            let started = self.start_connect(self.shape_of(id), self.identity().info.id)?;
            commands.push(started, GFP_KERNEL)?;
        }
        ids.zip(commands).try_for_each(|(id, started)| {
            let connected = self.finish_connect(id, Ok(started))?;
            self.authenticate(id.into(), connected.needs_authentication)
        })
    }
}
