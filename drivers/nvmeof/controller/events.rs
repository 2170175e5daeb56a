// SPDX-License-Identifier: GPL-2.0

//! Acting on asynchronous events (section 5.1.2).

use super::{
    uevents::{
        announce,
        Uevent, //
    },
    Controller, //
};
use crate::{
    association::Identified,
    base::Cause,
    multipath::ControllerOps as _, //
};
use kernel::{
    prelude::*,
    sync::ArcBorrow, //
};
use nvmeof_proto::{
    command::NSID_ALL,
    event::{
        AsyncEvent,
        EventKind, //
    },
    firmware::active_revision, //
};

/// Acts on `event`, and tells whether the controller will raise its kind again.
pub(super) fn handle(
    controller: ArcBorrow<'_, Controller>,
    association: &Identified,
    event: AsyncEvent,
) -> bool {
    let is_activation = event.kind() == EventKind::FirmwareActivating;
    let _activation = is_activation.then(|| Activation::wait(controller, association));
    acknowledge(controller, association, event)
}

/// The part of [`handle`] that is repeated until the event's log has been read.
pub(super) fn acknowledge(
    controller: ArcBorrow<'_, Controller>,
    association: &Identified,
    event: AsyncEvent,
) -> bool {
    // Reading the log with RAE clear unmasks the event. That comes first, so that a change
    // during the scan raises another.
    let log = event
        .kind()
        .clearing_read()
        .map(|log| association.read_log(log))
        .transpose();
    let log = log.inspect_err(|cause| {
        log_limited!(
            pr_warn,
            controller,
            "cannot acknowledge event {event}: {cause}"
        );
    });
    match event.kind() {
        EventKind::NamespacesChanged => {
            let nsids = log.iter().flatten().flat_map(|list| list.chunks_exact(4));
            let nsids = nsids.filter_map(|nsid| Some(u32::from_le_bytes(nsid.try_into().ok()?)));
            // Reading the list empties it, and user space may have done that first.
            match nsids.clone().next() {
                Some(1..) => controller.namespaces.mark_changed(nsids),
                _ => controller.namespaces.mark_changed([NSID_ALL].into_iter()),
            }
            if controller.state.resume_io(association.epoch()) {
                controller.namespaces.kick_requeue();
            }
            controller.rescan();
        }
        EventKind::AnaChanged => controller.reread_ana(),
        EventKind::PersistentError => association.fail(Cause::Other(
            "the controller reports a persistent error",
            EIO,
        )),
        EventKind::ForUserSpace => announce(controller, Uevent::Event(event)),
        EventKind::FirmwareActivating => log
            .iter()
            .flatten()
            .for_each(|log| note_firmware(&controller, log)),
        EventKind::Unknown => log_limited!(pr_info, controller, "ignoring event {event}"),
    }
    log.err().is_none_or(|cause| cause.is_final())
}

/// A firmware activation (section 3.11), during which a controller answers only Property Get and
/// Property Set. While this exists no I/O starts, and what is outstanding does not time out.
struct Activation<'a> {
    controller: ArcBorrow<'a, Controller>,
    association: &'a Identified,
}

impl<'a> Activation<'a> {
    /// Waits until the controller runs commands again, or fails the association.
    fn wait(controller: ArcBorrow<'a, Controller>, association: &'a Identified) -> Self {
        association.events.set_activating(true);
        controller.state.quiesce.begin_pause();
        controller.suspend_io();
        event!(pr_info, controller, "the target is activating firmware");
        if let Err(cause) = association.wait_for_activation() {
            association.fail(cause);
        }
        Self {
            controller,
            association,
        }
    }
}

impl Drop for Activation<'_> {
    fn drop(&mut self) {
        self.association.events.set_activating(false);
        self.controller.state.quiesce.end_pause();
        self.controller.rescan();
    }
}

/// Takes in the Firmware Slot Information log.
fn note_firmware(controller: &Controller, log: &[u8]) {
    match active_revision(log) {
        Some(revision) => {
            controller.set_firmware(revision);
            log_limited!(pr_info, controller, "the firmware is now {revision}");
        }
        None => log_limited!(pr_info, controller, "the new firmware waits for a reset"),
    }
}
