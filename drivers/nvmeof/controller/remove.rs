// SPDX-License-Identifier: GPL-2.0

//! The work item that removes a controller.
//!
//! Removal waits for disks, and so for other controllers' `ConnectWork`, whose work queue it must
//! not block.

use super::{
    ana::AnaWork,
    monitor::MonitorWork,
    scan::ScanWork,
    uevents::UeventWork,
    Controller, //
};
use kernel::sync::Arc;
use kernel_ext::{
    memalloc::with_noio,
    work::{
        Work,
        WorkItem, //
    },
};

pub(super) struct RemoveWork;

impl WorkItem for RemoveWork {
    type Owner = Controller;

    fn work(controller: &Controller) -> &Work<Self> {
        &controller.remove_work
    }

    fn run(controller: &Arc<Controller>) {
        with_noio(|| remove(controller));
        controller.changed.wake_all();
        MonitorWork::cancel_and_wait(controller);
    }
}

fn remove(controller: &Arc<Controller>) {
    // Neither does anything without a live association, so they may still be started.
    ScanWork::cancel_and_wait(controller);
    AnaWork::cancel_and_wait(controller);
    controller.namespaces.remove_all();
    if let Some((subsystem, device)) = controller
        .namespaces
        .subsystem()
        .zip(controller.handles.device())
    {
        subsystem.leave(&controller.to_ref(), device.get());
    }
    controller.registry.remove(controller);

    UeventWork::cancel_and_wait(controller);
    UeventWork::run(controller);
    controller.handles.remove_device();
    controller.handles.remove_debugfs();
    if controller.recovery.has_been_live() {
        event!(pr_info, controller, "removed");
        let (options, name): (_, &Controller) = (&controller.config.options, controller);
        let (address, port) = (&options.traddr, &options.trsvcid);
        controller.registry.subsystems.interface.removed.add(
            name,
            format_args!("{address} port {port}, {}", options.nqn),
            &controller.state.history,
        );
    }
    controller.recovery.removed();
}
