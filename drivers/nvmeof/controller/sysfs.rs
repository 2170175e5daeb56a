// SPDX-License-Identifier: GPL-2.0

//! A controller's directory in sysfs, its uevent variables and its node.

use super::Controller;
use crate::{
    attributes::{
        counter_attribute,
        limit,
        positive,
        show,
        show_limit,
        show_or,
        show_switch,
        store_switch,
        valid, //
    },
    ioctl, //
};
use core::fmt::{
    Display,
    Write, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    },
};
use kernel_ext::{
    device::{
        self,
        Ioctl,
        Uevent, //
    },
    sysfs::{
        Attribute,
        Group, //
    },
    uring::{
        Answer,
        UringCommand, //
    },
};
use nvmeof_proto::{
    fence::Fencing,
    identify::ControllerInfo,
    lifecycle::{
        State,
        Timeouts, //
    },
    time::{
        millis,
        seconds, //
    },
    value, //
};

pub(crate) const ATTRIBUTES: &[Group<Controller>] = &[
    (None, IDENTITY),
    (None, CONNECTION),
    (None, SETTINGS),
    (None, COMMANDS),
    #[cfg(CONFIG_NVMEOF_TLS)]
    (None, super::tls::ATTRIBUTES),
    (None, super::credentials::ATTRIBUTES),
    #[cfg(all(CONFIG_NVMEOF_AUTH, CONFIG_NVMEOF_TLS))]
    (None, super::concat::ATTRIBUTES),
    (Some(c"diag"), COUNTERS),
];

const IDENTITY: &[Attribute<Controller>] = &[
    Attribute::read_only(c"subsysnqn", |c, out| {
        show(
            out,
            c.identity()
                .map_or(c.options.nqn, |found| found.info.subsystem),
        )
    }),
    Attribute::read_only(c"hostnqn", |c, out| show(out, c.options.host.nqn)),
    Attribute::read_only(c"hostid", |c, out| show(out, c.options.host.id)),
    Attribute::read_only(c"model", |c, out| c.show_info(out, |info| info.model, "")),
    Attribute::read_only(c"serial", |c, out| c.show_info(out, |info| info.serial, "")),
    Attribute::read_only(c"firmware_rev", |c, out| {
        show_or(out, c.identity().map(|_| c.firmware.get()), "")
    }),
    Attribute::read_only(c"cntlid", |c, out| c.show_info(out, |info| info.id, "0")),
    Attribute::read_only(c"cntrltype", |c, out| {
        c.show_info(out, |info| info.controller_type, "reserved")
    }),
    Attribute::read_only(c"dctype", |c, out| {
        c.show_info(out, |info| info.discovery_type, "none")
    }),
    Attribute::read_only(c"quirks", |_, out| show(out, "none")),
];

const CONNECTION: &[Attribute<Controller>] = &[
    Attribute::read_only(c"transport", |c, out| show(out, c.options.transport.name())),
    Attribute::read_only(c"address", |c, out| c.show_address(out)),
    Attribute::read_only(c"state", |c, out| show(out, c.state().name())),
    Attribute::read_only(c"last_error", |c, out| {
        show_or(out, c.inner.lock().last_error, "none")
    }),
    Attribute::read_only(c"numa_node", |c, out| show(out, c.numa_node.load(Relaxed))),
    Attribute::read_only(c"kato", |c, out| show(out, c.keep_alive_secs())),
    Attribute::read_only(c"queue_count", |c, out| {
        let last = c
            .tags
            .as_ref()
            .map_or(0, |tags| tags.shape().queues() as usize);
        show(
            out,
            c.live_association()
                .map_or(last + 1, |live| live.queue_count()),
        )
    }),
    Attribute::read_only(c"sqsize", |c, out| {
        show(
            out,
            c.identity()
                .map_or(c.options.queue_size, |found| found.io_entries)
                - 1,
        )
    }),
];

const SETTINGS: &[Attribute<Controller>] = &[
    Attribute::read_write(
        c"ctrl_loss_tmo",
        |c, out| show_limit(out, c.timeouts().loss),
        |c, text| limit(text).map(|limit| c.change_timeouts(|all| all.loss = limit)),
    ),
    Attribute::read_write(
        c"fast_io_fail_tmo",
        |c, out| show_limit(out, c.timeouts().fast_fail),
        |c, text| limit(text).map(|limit| c.change_timeouts(|all| all.fast_fail = limit)),
    ),
    Attribute::read_write(
        c"reconnect_delay",
        |c, out| show(out, c.timeouts().reconnect_delay.as_secs()),
        |c, text| positive(text).map(|n| c.change_timeouts(|all| all.reconnect_delay = seconds(n))),
    ),
    Attribute::read_write(
        c"admin_timeout",
        |c, out| show(out, c.admin_timeout_ms.load(Relaxed)),
        |c, text| positive(text).map(|count| c.admin_timeout_ms.store(count, Relaxed)),
    ),
    Attribute::read_write(
        c"io_timeout",
        |c, out| show(out, c.io_timeout_ms.load(Relaxed)),
        |c, text| positive(text).map(|count| c.set_io_timeout(count)),
    ),
    Attribute::read_write(
        c"fencing",
        |c, out| show(out, c.inner.lock().fencing),
        |c, text| valid(Fencing::parse(text)).map(|fencing| c.inner.lock().fencing = fencing),
    ),
    Attribute::read_write(
        c"fence_margin_ms",
        |c, out| show(out, c.inner.lock().fence_margin.as_millis()),
        |c, text| valid(value::unsigned(text)).map(|n| c.inner.lock().fence_margin = millis(n)),
    ),
    Attribute::read_write(
        c"passthru_err_log_enabled",
        |c, out| show_switch(out, &c.log_passthrough_errors),
        |c, text| store_switch(&c.log_passthrough_errors, text),
    ),
];

const COMMANDS: &[Attribute<Controller>] = &[
    Attribute::command(c"delete_controller", |c, _| c.delete()),
    Attribute::command(c"reset_controller", |c, _| c.reset()),
    Attribute::command(c"rescan_controller", |c, _| {
        c.rescan();
        Ok(())
    }),
];

const COUNTERS: &[Attribute<Controller>] = &[
    counter_attribute!(c"command_error_count", errors),
    counter_attribute!(c"reset_count", resets),
    counter_attribute!(c"reconnect_count", reconnects),
];

impl Controller {
    fn show_info<T: Display>(
        &self,
        out: &mut dyn Write,
        field: fn(&ControllerInfo) -> T,
        unknown: &str,
    ) -> Result {
        show_or(
            out,
            self.identity().map(|found| field(&found.info)),
            unknown,
        )
    }

    fn show_address(&self, out: &mut dyn Write) -> Result {
        let options = &self.options;
        write!(out, "traddr={},trsvcid={}", options.traddr, options.trsvcid)?;
        if let Some(address) = &options.host_traddr {
            write!(out, ",host_traddr={address}")?;
        }
        if let Some(interface) = &options.host_iface {
            write!(out, ",host_iface={interface}")?;
        }
        if let Some(address) = self
            .live_association()
            .and_then(|live| live.source_address())
        {
            write!(out, ",src_addr={address}")?;
        }
        Ok(())
    }

    fn timeouts(&self) -> Timeouts {
        self.inner.lock().lifecycle.timeouts
    }

    fn change_timeouts(self: &Arc<Self>, change: impl FnOnce(&mut Timeouts)) {
        change(&mut self.inner.lock().lifecycle.timeouts);
        self.enforce_deadlines();
    }

    fn set_io_timeout(&self, count: u32) {
        self.io_timeout_ms.store(count, Relaxed);
        self.paths
            .lock()
            .values()
            .for_each(|disk| disk.set_timeout(millis(count)));
    }
}

impl device::Operations for Controller {
    fn describe(&self, uevent: &mut Uevent) -> Result {
        let options = &self.options;
        let mut add = |name, value: Option<&dyn Display>| {
            uevent.add(format_args!("NVME_{name}={}", value.unwrap_or(&"none")))
        };
        add("TRTYPE", Some(&options.transport.name()))?;
        add("TRADDR", Some(&options.traddr))?;
        add("TRSVCID", Some(&options.trsvcid))?;
        add(
            "HOST_TRADDR",
            options
                .host_traddr
                .as_ref()
                .map(|text| text as &dyn Display),
        )?;
        add(
            "HOST_IFACE",
            options.host_iface.as_ref().map(|text| text as &dyn Display),
        )
    }

    fn open(&self) -> Result {
        (self.state() == State::Live).then_some(()).ok_or(EAGAIN)
    }

    fn ioctl(this: &Arc<Self>, call: &Ioctl) -> Result<i32> {
        ioctl::on_controller(this, call)
    }

    fn uring_command(this: &Arc<Self>, command: &mut UringCommand<'_>) -> Result<Option<Answer>> {
        crate::uring::on_controller(this, command)
    }
}
