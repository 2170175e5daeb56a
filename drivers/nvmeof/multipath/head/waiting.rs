// SPDX-License-Identifier: GPL-2.0

//! Telling the user what a head's I/O waits for, and until when. Nothing here decides anything.

use super::Head;
use crate::{
    base::now,
    multipath::{
        io::Request,
        path::Path, //
    },
};
use core::{
    cell::Cell,
    fmt::Write,
    ptr,
    time::Duration, //
};
use kernel::prelude::*;
use kernel_ext::block::Backlog;
use nvmeof_proto::{
    host::{
        multipath::Availability,
        requeue::Outlook, //
    },
    time::Instant,
};

/// Why bios are on the requeue list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reason {
    /// They back off, although some path is usable.
    Failover,
    Reconnect,
    Identify,
    Ana,
    Drain,
    NoPath,
}

impl Reason {
    /// Its name in sysfs, and its words in the log.
    fn texts(self) -> (&'static str, &'static str) {
        match self {
            Self::Failover => ("failover", "the paths refuse it"),
            Self::Reconnect => ("reconnect", "a controller is reconnecting"),
            Self::Identify => ("identify", "the namespace has yet to be identified"),
            Self::Ana => (
                "ana",
                "the target has made every connected path inaccessible",
            ),
            Self::Drain => ("drain", "the remaining paths are drained"),
            Self::NoPath => ("no_path", "the last path has been deleted"),
        }
    }
}

/// The setting that ends a wait, and when it does.
type Limit = (&'static str, Option<Instant>);

/// Sorts a limit that never comes last.
fn lateness(limit: &Limit) -> (bool, Option<Instant>) {
    (limit.1.is_none(), limit.1)
}

fn submitted(backlog: Backlog) -> Instant {
    Instant(Duration::from_nanos(backlog.oldest_ns)).min(now())
}

impl Head {
    /// The obstacle that is nearest to being overcome, as `outlook` ranks them.
    fn reason(&self, outlook: Outlook) -> Reason {
        let Outlook::Unusable { best, .. } = outlook else {
            return Reason::Failover;
        };
        let any = |test: fn(&Path) -> bool| {
            (self.paths).any(|path| path.availability() == best && test(path))
        };
        match best {
            Availability::Failed => Reason::NoPath,
            Availability::Reconnecting if any(|path| path.controller.is_down()) => {
                Reason::Reconnect
            }
            Availability::Inaccessible if any(Path::is_drained) => Reason::Drain,
            Availability::Inaccessible if any(|path| path.state().verified) => Reason::Ana,
            _ => Reason::Identify,
        }
    }

    /// Logs the start and the end of a wait for a path. Only `RequeueWork` calls this, with the
    /// `outlook` under which bios stay on the list, if any do.
    pub(super) fn note_waiting(&self, outlook: Option<Outlook>) {
        let reason = outlook.map(|outlook| self.reason(outlook));
        match (self.requeue.note_reason(reason), reason) {
            (None, Some(new)) => event!(pr_warn, self, "I/O waits for a path: {}", new.texts().1),
            (Some((old, _)), Some(new)) if old != new => {
                record!(self, "I/O still waits: {}", new.texts().1)
            }
            (Some((_, since)), None) => {
                let count = (now() - since).as_millis();
                event!(
                    pr_info,
                    self,
                    "I/O has stopped waiting for a path, after {count} ms"
                )
            }
            _ => {}
        }
    }

    /// Logs that the bios on the requeue list fail, which ends their wait.
    pub(super) fn note_failing(&self, outlook: Outlook) {
        let why = match self.reason(outlook) {
            Reason::Ana | Reason::Drain | Reason::Identify => "inaccessible_tmo has passed",
            _ => "every path has been deleted or is past fast_io_fail_tmo",
        };
        self.requeue.note_reason(None);
        event!(pr_warn, self, "no path: failing I/O, as {why}");
    }

    fn limit_of(&self, reason: Reason, outlook: Outlook) -> Limit {
        let until = self.requeue.wait_until();
        let is_reconnecting = |best| best == Availability::Reconnecting;
        match (reason, outlook) {
            (Reason::Failover, _) => ("inaccessible_tmo", None),
            (Reason::NoPath, _) => ("delayed_removal_secs", until),
            (Reason::Reconnect, _) => self.limit_of_reconnects(),
            (_, Outlook::Unusable { best, .. }) if is_reconnecting(best) => ("admin_timeout", None),
            _ => ("inaccessible_tmo", until),
        }
    }

    /// I/O waits for the controller that takes longest to give up.
    fn limit_of_reconnects(&self) -> Limit {
        let mut last: Limit = ("ctrl_loss_tmo", Some(now()));
        self.paths.for_each(|path| {
            if path.controller.is_down() && path.availability() == Availability::Reconnecting {
                let [fast_fail, loss] = path.controller.ops().ends_of_waiting();
                let limits = (("ctrl_loss_tmo", loss), ("fast_io_fail_tmo", fast_fail));
                let first = core::cmp::min_by_key(limits.0, limits.1, lateness);
                last = core::cmp::max_by_key(last, first, lateness);
            }
        });
        last
    }

    /// The requests that the paths' queues have, and when the first of them times out.
    fn at_target(&self) -> (Backlog, Limit) {
        let (mut all, mut timeout) = (Backlog::NONE, None::<Instant>);
        self.paths.for_each(|path| {
            let (submitted_own, started) = (Cell::new(Backlog::NONE), Cell::new(Backlog::NONE));
            path.controller
                .ops()
                .for_each_request(&|request: &Request| {
                    if ptr::eq(&**request.disk(), path) {
                        submitted_own.set(
                            submitted_own
                                .get()
                                .and(Backlog::one(request.submitted_ns())),
                        );
                        started.set(started.get().and(Backlog::one(request.start_time_ns())));
                    }
                });
            if started.get().count != 0 {
                let own = submitted(started.get()) + path.timeout();
                timeout = Some(own.min(timeout.unwrap_or(own)));
            }
            all = all.and(submitted_own.get());
        });
        (all, ("io_timeout", timeout))
    }

    /// `limit`, unless `io_deadline` ends the wait of the oldest I/O sooner.
    fn or_deadline(&self, backlog: Backlog, limit: Limit) -> Limit {
        let end = self.deadline.get().map(|deadline| {
            submitted(backlog) + deadline.last_send(true).max(deadline.last_send(false))
        });
        core::cmp::min_by_key(limit, ("io_deadline", end), lateness)
    }

    /// Writes a line for each reason for which I/O waits now, without the last newline.
    pub(crate) fn show_waiting(&self, out: &mut dyn Write) -> Result {
        let (outlook, parked) = (self.paths.outlook(), self.requeue.backlog());
        let reason = self.reason(outlook);
        let (fenced, forecast) = self.volume.backlog();
        let fence_limit = match forecast {
            Some(forecast) if forecast.is_overruled => ("ctrl_loss_tmo", Some(forecast.end)),
            // Without one, the connection is still closing or the suspects are being sent again.
            forecast => ("fencing", forecast.map(|known| known.end)),
        };
        let mut retried = Backlog::NONE;
        for disk in self.paths.read().iter() {
            retried = retried.and(disk.requeued());
        }
        let (sent, timeout) = self.at_target();

        let mut separator = "";
        for (name, backlog, (setting, end)) in [
            (
                reason.texts().0,
                parked,
                self.or_deadline(parked, self.limit_of(reason, outlook)),
            ),
            ("fence", fenced, fence_limit),
            (
                "retry",
                retried,
                self.or_deadline(retried, ("max_retries", None)),
            ),
            ("target", sent, timeout),
        ] {
            let (count, oldest) = (backlog.count, (now() - submitted(backlog)).as_millis());
            if count != 0 {
                out.write_str(core::mem::replace(&mut separator, "\n"))?;
                write!(
                    out,
                    "reason={name} count={count} oldest_ms={oldest} limit={setting}"
                )?;
                match end {
                    Some(end) => write!(out, " ends_ms={}", (end - now()).as_millis())?,
                    None => write!(out, " ends_ms=never")?,
                }
            }
        }
        Ok(())
    }
}
