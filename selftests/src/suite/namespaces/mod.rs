// SPDX-License-Identifier: GPL-2.0

//! What a namespace can have besides plain blocks: reservations, zones, metadata and limits.

mod attributes;
mod limits;
mod metadata;
mod python;
mod reservations;
mod zoned;

use nvmeof_target::Namespace;

use crate::suite::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    reservations::register(tests);
    zoned::register(tests);
    metadata::register(tests);
    limits::register(tests);
    attributes::register(tests);
}

/// Two paths of which A is optimized, or else one.
fn rig_with(setup: Setup, paths: usize) -> Result<Rig> {
    let config = ControllerConfig {
        extended_formats: true,
        ..Rig::config()
    };
    let rig = Rig::configured(setup, paths, config)?;
    if paths > 1 {
        rig.set_ana(1, 1, Ana::NonOptimized)?;
    }
    Ok(rig)
}

/// Adds `volume` to our target, changed by `shape`, before any host can see it.
fn add_shaped(rig: &Rig, volume: Volume, shape: impl FnOnce(&mut Namespace)) -> Result<Volume> {
    let volume = rig.add(volume)?;
    rig.subsystem().change_namespace(volume.nsid, shape)?;
    Ok(volume)
}

/// Connects to a volume that `rig` already has, through every port.
fn connect(rig: Rig, volume: Volume, options: &str) -> Result<Bed> {
    let mut controllers = Vec::new();
    for port in 0..rig.port_count() {
        let controller = rig.connect(port, options)?;
        let state = ["optimized", "non-optimized"][port];
        controller.path(volume.nsid)?.wait_for_ana(state)?;
        controllers.push(controller);
    }
    Ok(Bed {
        disk: volume.disk()?,
        controllers,
        volume,
        rig,
    })
}

fn wait_for_line(log: &mut KernelLog, text: &str) -> Result<()> {
    wait::until(&format!("the kernel to log {text:?}"), || {
        log.take().iter().any(|line| line.contains(text))
    })
}
