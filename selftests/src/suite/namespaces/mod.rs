// SPDX-License-Identifier: GPL-2.0

//! What a namespace can have besides plain blocks: reservations, zones, metadata and limits.

mod appends;
mod attributes;
mod boundary;
mod limits;
mod metadata;
mod python;
mod reservations;
mod streams;
mod zoned;

use nvmeof_target::Namespace;

use crate::suite::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    reservations::register(tests);
    zoned::register(tests);
    appends::register(tests);
    metadata::register(tests);
    limits::register(tests);
    boundary::register(tests);
    streams::register(tests);
    attributes::register(tests);
}

/// Two paths of which A is optimized, or else one.
fn target_with(setup: Setup, paths: usize) -> Result<TestTarget> {
    let config = ControllerConfig {
        extended_formats: true,
        ..TestTarget::config()
    };
    let target = TestTarget::configured(setup, paths, config)?;
    if paths > 1 {
        target.set_ana(1, 1, Ana::NonOptimized)?;
    }
    Ok(target)
}

/// Adds `volume` to our target, changed by `configure`, before any host can see it.
fn add_configured(
    target: &TestTarget,
    volume: Volume,
    configure: impl FnOnce(&mut Namespace),
) -> Result<Volume> {
    let volume = target.add(volume)?;
    target
        .subsystem()
        .change_namespace(volume.nsid, configure)?;
    Ok(volume)
}

/// Connects to a volume that `target` already has, through every port.
fn connect(target: TestTarget, volume: Volume, options: &str) -> Result<ConnectedDisk> {
    let mut controllers = Vec::new();
    for port in 0..target.port_count() {
        let controller = target.connect(port, options)?;
        let state = ["optimized", "non-optimized"][port];
        controller.path(volume.nsid)?.wait_for_ana(state)?;
        controllers.push(controller);
    }
    Ok(ConnectedDisk {
        disk: volume.disk()?,
        controllers,
        volume,
        target,
    })
}

fn wait_for_line(log: &mut KernelLog, text: &str) -> Result<()> {
    wait::until(&format!("the kernel to log {text:?}"), || {
        log.take().iter().any(|line| line.contains(text))
    })
}
