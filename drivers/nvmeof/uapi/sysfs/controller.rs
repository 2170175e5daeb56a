// SPDX-License-Identifier: GPL-2.0

//! A controller's directory.

use super::values::{
    show,
    show_limit,
    show_or,
    show_switch,
    store_switch,
    written, //
};
use crate::{
    controller::Controller,
    multipath::ControllerOps as _, //
};
use core::fmt::{
    Display,
    Write, //
};
use kernel::{
    prelude::*,
    sync::atomic::Relaxed, //
};
use kernel_ext::sysfs::{
    Attribute,
    Group, //
};
use nvmeof_proto::{
    host::fence::longest_stall,
    identify::ControllerInfo,
    time::{
        millis,
        seconds, //
    },
    value::Unit::{
        Milliseconds,
        Seconds, //
    },
};

pub(crate) const CONTROLLER_ATTRIBUTES: &[Group<Controller>] = &[
    (None, IDENTITY),
    (None, CONNECTION),
    (None, SETTINGS),
    (None, COMMANDS),
    #[cfg(CONFIG_NVMEOF_TLS)]
    (None, super::tls::ATTRIBUTES),
    #[cfg(CONFIG_NVMEOF_AUTH)]
    (None, super::authentication::ATTRIBUTES),
    #[cfg(all(CONFIG_NVMEOF_AUTH, CONFIG_NVMEOF_TLS))]
    (None, super::tls::CONCAT_ATTRIBUTES),
    (Some(c"diag"), COUNTERS),
];

const IDENTITY: &[Attribute<Controller>] = &[
    Attribute::read_only(c"subsysnqn", |c, out| {
        show(
            out,
            c.recovery
                .identity()
                .map_or(c.config.options.nqn, |found| found.info.subsystem),
        )
    }),
    Attribute::read_only(c"hostnqn", |c, out| show(out, c.config.options.host.nqn)),
    Attribute::read_only(c"hostid", |c, out| show(out, c.config.options.host.id)),
    Attribute::read_only(c"model", |c, out| show_info(c, out, |info| info.model, "")),
    Attribute::read_only(c"serial", |c, out| {
        show_info(c, out, |info| info.serial, "")
    }),
    Attribute::read_only(c"firmware_rev", |c, out| {
        show_or(
            out,
            c.recovery.identity().map(|_| c.management.firmware.get()),
            "",
        )
    }),
    Attribute::read_only(c"cntlid", |c, out| show_info(c, out, |info| info.id, "0")),
    Attribute::read_only(c"cntrltype", |c, out| {
        show_info(c, out, |info| info.controller_type, "reserved")
    }),
    Attribute::read_only(c"dctype", |c, out| {
        show_info(c, out, |info| info.discovery_type, "none")
    }),
    Attribute::read_only(c"quirks", |_, out| show(out, "none")),
];

const CONNECTION: &[Attribute<Controller>] = &[
    Attribute::read_only(c"transport", |c, out| {
        show(out, c.config.options.transport.name())
    }),
    Attribute::read_only(c"address", |c, out| show_address(c, out)),
    Attribute::read_only(c"state", |c, out| show(out, c.recovery.state().name())),
    Attribute::read_only(c"last_error", |c, out| {
        show_or(out, c.recovery.last_error(), "none")
    }),
    Attribute::read_only(c"numa_node", |c, out| show(out, c.state.numa_node())),
    Attribute::read_only(c"kato", |c, out| show(out, c.config.keep_alive_secs())),
    Attribute::read_only(c"fence_time_ms", |c, out| {
        let live = c.recovery.live_association();
        show_or(out, live.map(|live| live.fence_time().as_millis()), "none")
    }),
    Attribute::read_only(c"fence_needed_ms", |c, out| {
        let live = c.recovery.live_association();
        show_or(
            out,
            live.map(|live| live.needed_fence_time().as_millis()),
            "none",
        )
    }),
    Attribute::read_only(c"history", |c, out| c.state.history.show(out)),
    Attribute::read_only(c"max_stall_ms", |c, out| {
        let timer = c.recovery.live_association().map(|live| live.fence_time());
        let stall = timer.map(|timer| longest_stall(c.state.io_timeout(), timer));
        show_or(out, stall.map(|time| time.as_millis()), "none")
    }),
    Attribute::read_only(c"fence_proof", |c, out| {
        let means = c
            .recovery
            .live_association()
            .map(|live| live.means_of_proof());
        show_or(out, means.transpose()?, "none")
    }),
    Attribute::read_only(c"queue_count", |c, out| {
        let last = c
            .namespaces
            .tags()
            .map_or(0, |tags| tags.shape().queues() as usize);
        show(
            out,
            c.recovery
                .live_association()
                .map_or(last + 1, |live| live.queues.count()),
        )
    }),
    Attribute::read_only(c"sqsize", |c, out| {
        show(
            out,
            c.recovery
                .identity()
                .map_or(c.config.options.queue_size, |found| found.io_entries)
                - 1,
        )
    }),
];

const SETTINGS: &[Attribute<Controller>] = &[
    Attribute::read_write(
        c"ctrl_loss_tmo",
        |c, out| show_limit(out, c.recovery.timeouts().loss),
        |c, text| {
            let limit = written(&**c, "ctrl_loss_tmo", text).limit();
            limit.map(|limit| c.change_timeouts(|all| all.loss = limit))
        },
    ),
    Attribute::read_write(
        c"fast_io_fail_tmo",
        |c, out| show_limit(out, c.recovery.timeouts().fast_fail),
        |c, text| {
            let limit = written(&**c, "fast_io_fail_tmo", text).limit();
            limit.map(|limit| c.change_timeouts(|all| all.fast_fail = limit))
        },
    ),
    Attribute::read_write(
        c"reconnect_delay",
        |c, out| show(out, c.recovery.timeouts().reconnect_delay.as_secs()),
        |c, text| {
            let count = written(&**c, "reconnect_delay", text).positive(Seconds);
            count.map(|count| c.change_timeouts(|all| all.reconnect_delay = seconds(count)))
        },
    ),
    Attribute::read_write(
        c"admin_timeout",
        |c, out| show(out, c.config.admin_timeout().as_millis()),
        |c, text| {
            let count = written(&**c, "admin_timeout", text).positive(Milliseconds);
            count.map(|count| c.config.set_admin_timeout_ms(count))
        },
    ),
    Attribute::read_write(
        c"io_timeout",
        |c, out| show(out, c.state.io_timeout().as_millis()),
        |c, text| {
            let count = written(&**c, "io_timeout", text).positive(Milliseconds);
            count.map(|count| c.set_io_timeout_ms(count))
        },
    ),
    Attribute::read_write(
        c"fencing",
        |c, out| show(out, c.config.fence_settings().mode),
        |c, text| {
            let mode = written(&**c, "fencing", text).fencing();
            mode.map(|mode| c.change_fence_settings(|all| all.mode = mode))
        },
    ),
    Attribute::read_write(
        c"fence_margin_ms",
        |c, out| show(out, c.config.fence_settings().margin.as_millis()),
        |c, text| {
            let count = written(&**c, "fence_margin_ms", text).time(Milliseconds);
            count.map(|count| c.change_fence_settings(|all| all.margin = millis(count)))
        },
    ),
    Attribute::read_write(
        c"drain",
        |c, out| show(out, u8::from(c.state.is_drained.load(Relaxed))),
        |c, text| c.set_drained(None, written(&**c, "drain", text).switch()?),
    ),
    Attribute::read_write(
        c"passthru_err_log_enabled",
        |c, out| show_switch(out, &c.management.log_passthrough_errors),
        |c, text| store_switch(&c.management.log_passthrough_errors, text),
    ),
];

const COMMANDS: &[Attribute<Controller>] = &[
    Attribute::command(c"delete_controller", |c, _| c.delete()),
    Attribute::command(c"reset_controller", |c, _| c.reset()),
    Attribute::command(c"rescan_controller", |c, _| {
        c.as_arc_borrow().rescan();
        Ok(())
    }),
];

const COUNTERS: &[Attribute<Controller>] = &[
    counter_attribute!(c"command_error_count", management.errors),
    counter_attribute!(c"reset_count", recovery.resets),
    counter_attribute!(c"reconnect_count", recovery.reconnects),
];

fn show_info<T: Display>(
    controller: &Controller,
    out: &mut dyn Write,
    field: fn(&ControllerInfo) -> T,
    unknown: &str,
) -> Result {
    show_or(
        out,
        controller
            .recovery
            .identity()
            .map(|found| field(&found.info)),
        unknown,
    )
}

fn show_address(controller: &Controller, out: &mut dyn Write) -> Result {
    let options = &controller.config.options;
    write!(out, "traddr={},trsvcid={}", options.traddr, options.trsvcid)?;
    if let Some(address) = &options.host_traddr {
        write!(out, ",host_traddr={address}")?;
    }
    if let Some(interface) = &options.host_iface {
        write!(out, ",host_iface={interface}")?;
    }
    if let Some(address) = controller
        .recovery
        .live_association()
        .and_then(|live| live.queues.source_address())
    {
        write!(out, ",src_addr={address}")?;
    }
    Ok(())
}
