// SPDX-License-Identifier: GPL-2.0

//! The directories of head disks and of path disks.

use super::values::{
    show,
    show_limit,
    show_or,
    show_switch,
    store_switch,
    written, //
};
use crate::multipath::{
    Head,
    Path,
    PATH_LINKS, //
};
use core::marker::PhantomData;
use kernel::sync::Arc;
use kernel_ext::sysfs::{
    Attribute,
    Group, //
};
use nvmeof_proto::{
    host::multipath::Policy,
    statistics::doublings,
    time::seconds,
    value::Unit, //
};

pub(crate) const HEAD_ATTRIBUTES: &[Group<Head>] = &[
    (None, Identity::<Head>::ATTRIBUTES),
    (None, WAITING),
    (Some(c"diag"), HEAD_COUNTERS),
    (Some(PATH_LINKS), &[]),
];

pub(crate) const PATH_ATTRIBUTES: &[Group<Path>] = &[
    (None, Identity::<Path>::ATTRIBUTES),
    (None, SELECTION),
    (Some(c"diag"), PATH_COUNTERS),
];

/// A disk of a namespace.
trait OfHead: 'static {
    fn head(&self) -> &Head;
}

impl OfHead for Head {
    fn head(&self) -> &Head {
        self
    }
}

impl OfHead for Path {
    fn head(&self) -> &Head {
        &self.head
    }
}

struct Identity<T>(PhantomData<T>);

impl<T: OfHead> Identity<T> {
    const ATTRIBUTES: &'static [Attribute<T>] = &[
        Attribute::read_only(c"nsid", |d, out| show(out, d.head().nsid)),
        Attribute::read_only(c"wwid", |d, out| {
            show(
                out,
                d.head().ids.wwid(&d.head().subsystem.info, d.head().nsid),
            )
        }),
        Attribute::<T>::read_only(c"uuid", |d, out| {
            show_or(out, d.head().ids.uuid_or_nguid(), "")
        })
        .only_if(|d| d.head().ids.uuid_or_nguid().is_some()),
        Attribute::<T>::read_only(c"nguid", |d, out| show_or(out, d.head().ids.nguid, ""))
            .only_if(|d| d.head().ids.nguid.is_some()),
        Attribute::<T>::read_only(c"eui", |d, out| show_or(out, d.head().ids.eui64, ""))
            .only_if(|d| d.head().ids.eui64.is_some()),
        Attribute::read_only(c"csi", |d, out| show(out, d.head().ids.csi)),
        Attribute::read_only(c"nuse", |d, out| show(out, d.head().used_blocks())),
        Attribute::read_only(c"metadata_bytes", |d, out| {
            show(out, d.head().format.lba_format().metadata_size)
        }),
        Attribute::read_write(
            c"passthru_err_log_enabled",
            |d, out| show_switch(out, &d.head().log_passthrough_errors),
            |d, text| store_switch(&d.head().log_passthrough_errors, text),
        ),
    ];
}

const WAITING: &[Attribute<Head>] = &[
    Attribute::read_write(
        c"delayed_removal_secs",
        |h, out| show(out, h.requeue.timer().removal_delay.as_secs()),
        |h, text| {
            let count = written(&**h, "delayed_removal_secs", text).time(Unit::Seconds);
            count.map(|count| h.change_timer(|timer| timer.removal_delay = seconds(count)))
        },
    ),
    Attribute::read_write(
        c"inaccessible_tmo",
        |h, out| show_limit(out, h.requeue.timer().inaccessible_limit),
        |h, text| {
            let limit = written(&**h, "inaccessible_tmo", text).limit();
            limit.map(|limit| h.change_timer(|timer| timer.inaccessible_limit = limit))
        },
    ),
    Attribute::read_write(
        c"io_deadline",
        |h, out| show_limit(out, h.deadline.limit()),
        |h, text| {
            let secs = written(&**h, "io_deadline", text).secs_or_off()?;
            h.set_deadline(secs.filter(|secs| *secs != 0))
        },
    ),
    Attribute::read_only(c"min_io_deadline", |h, out| {
        show(out, h.shortest_deadline())
    }),
    Attribute::read_only(c"waiting", |h, out| h.show_waiting(out)),
    Attribute::read_only(c"history", |h, out| h.history.show(out)),
    Attribute::read_only(c"latency", |h, out| {
        let (total_ns, counts) = h.latency.totals();
        Ok(doublings::write(out, total_ns, &counts)?)
    }),
];

const HEAD_COUNTERS: &[Attribute<Head>] = &[
    counter_attribute!(c"io_requeue_no_usable_path_count", requeue.requeues),
    counter_attribute!(c"io_fail_no_available_path_count", requeue.failures),
];

const SELECTION: &[Attribute<Path>] = &[
    Attribute::read_only(c"state", |p, out| show(out, p.state_name())),
    Attribute::read_write(
        c"drain",
        |p, out| show(out, u8::from(p.is_drained())),
        |p, text| {
            let is_drained = written(&**p, "drain", text).switch()?;
            p.controller.ops().set_drained(Some(p.nsid), is_drained)
        },
    ),
    Attribute::<Path>::read_only(c"ana_state", |p, out| show(out, p.last_ana_state().name()))
        .only_if(|p| p.has_ana),
    Attribute::<Path>::read_only(c"ana_grpid", |p, out| show(out, p.ana_group()))
        .only_if(|p| p.has_ana),
    Attribute::read_only(c"queue_depth", |p, out| {
        let counted = p.head.subsystem.policy() == Policy::QueueDepth;
        show_or(out, counted.then(|| p.controller.in_flight.total()), "")
    }),
    Attribute::read_only(c"numa_nodes", |p, out| {
        let is_chosen = || {
            p.head
                .current_path()
                .is_some_and(|chosen| Arc::ptr_eq(&chosen, p))
        };
        let serves = p.head.subsystem.policy() == Policy::Numa && is_chosen();
        show_or(out, serves.then_some(kernel_ext::system::OnlineNodes), "")
    }),
];

const PATH_COUNTERS: &[Attribute<Path>] = &[
    counter_attribute!(c"command_retries_count", retries),
    counter_attribute!(c"command_error_count", errors),
    counter_attribute!(c"multipath_failover_count", failovers),
];
