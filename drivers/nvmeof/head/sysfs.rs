// SPDX-License-Identifier: GPL-2.0

//! The directories of head disks and of path disks in sysfs.

use super::{
    Head,
    LINKS, //
};
use crate::{
    association::{
        view,
        Data,
        ADMIN, //
    },
    attributes::{
        counter_attribute,
        limit,
        show,
        show_limit,
        show_or,
        show_switch,
        store_switch,
        valid, //
    },
    now,
    path::Path, //
};
use core::{
    marker::PhantomData,
    time::Duration, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    },
};
use kernel_ext::sysfs::{
    Attribute,
    Group, //
};
use nvmeof_proto::{
    command::Command,
    identify::{
        IdentifyNamespace,
        IDENTIFY_SIZE, //
    },
    multipath::{
        Patience,
        Policy, //
    },
    opcode::cns,
    retry::Outcome,
    time::seconds,
    value, //
};

/// Anyone may read `nuse`, so the target is asked at most this often, and not waited for long.
const USAGE_INTERVAL_SECS: u64 = 5;
const USAGE_WAIT: Duration = Duration::from_secs(1);

pub(crate) const ATTRIBUTES: &[Group<Head>] = &[
    (None, Identity::<Head>::ATTRIBUTES),
    (None, WAITING),
    (Some(c"diag"), HEAD_COUNTERS),
    (Some(LINKS), &[]),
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
            show(out, d.head().format().metadata_size)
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
        |h, out| show(out, h.patience().removal_delay.as_secs()),
        |h, text| {
            valid(value::unsigned(text))
                .map(|n| h.change_patience(|p| p.removal_delay = seconds(n)))
        },
    ),
    Attribute::read_write(
        c"inaccessible_tmo",
        |h, out| show_limit(out, h.patience().inaccessible_limit),
        |h, text| limit(text).map(|limit| h.change_patience(|p| p.inaccessible_limit = limit)),
    ),
];

const HEAD_COUNTERS: &[Attribute<Head>] = &[
    counter_attribute!(c"io_requeue_no_usable_path_count", requeues),
    counter_attribute!(c"io_fail_no_available_path_count", failures),
];

const SELECTION: &[Attribute<Path>] = &[
    Attribute::<Path>::read_only(c"ana_state", |p, out| {
        show_or(out, p.last_ana_state().map(|state| state.name()), "")
    })
    .only_if(|p| p.has_ana),
    Attribute::<Path>::read_only(c"ana_grpid", |p, out| show(out, p.ana_group()))
        .only_if(|p| p.has_ana),
    Attribute::read_only(c"queue_depth", |p, out| {
        let counted = p.head.subsystem.policy() == Policy::QueueDepth;
        show_or(
            out,
            counted.then(|| p.controller.in_flight.load(Relaxed)),
            "",
        )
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

impl Head {
    fn patience(&self) -> Patience {
        self.waiting.lock().patience
    }

    fn change_patience(self: &Arc<Self>, change: impl FnOnce(&mut Patience)) {
        change(&mut self.waiting.lock().patience);
        self.kick_requeue();
        <super::DiskWork as kernel_ext::work::WorkItem>::start(self.as_arc_borrow());
    }

    fn used_blocks(&self) -> u64 {
        let (last, second) = (self.used_blocks_time.load(Relaxed), now().0.as_secs());
        if second >= last + USAGE_INTERVAL_SECS
            && self.used_blocks_time.cmpxchg(last, second, Relaxed).is_ok()
        {
            if let Some(count) = self.ask_for_usage() {
                self.used_blocks.store(count, Relaxed);
            }
        }
        self.used_blocks.load(Relaxed)
    }

    fn ask_for_usage(&self) -> Option<u64> {
        let association = self.current_path()?.controller.live_association()?;
        let command = Command::identify(cns::NAMESPACE, self.nsid, 0);
        let data = Data::from_elem(0, IDENTIFY_SIZE, GFP_KERNEL).ok()?;
        match association
            .call(ADMIN, (command, data), false, USAGE_WAIT)
            .ok()?
        {
            (Outcome::Answered(reply), data) if reply.status.is_success() => {
                Some(view::<IdentifyNamespace>(&data).ok()?.nuse.get())
            }
            _ => None,
        }
    }
}
