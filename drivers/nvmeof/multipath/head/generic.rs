// SPDX-License-Identifier: GPL-2.0

//! A head's generic node, `ngSnH`.

use super::Head;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::{
    device::{
        self,
        Device,
        DeviceRef,
        Ioctl,
        Placement, //
    },
    ida::Id,
    uring::{
        Answer,
        UringCommand, //
    },
};

/// The highest minor number.
const LAST_MINOR: u32 = (1 << 20) - 1;

/// The fields are dropped in order, so the number is free only when the node has gone.
pub(super) struct GenericNode {
    _device: Device<Head>,
    _minor: Id,
}

impl GenericNode {
    pub(super) fn add(head: &Arc<Head>, parent: DeviceRef<'_>) -> Result<Self> {
        let registry = &head.subsystem.registry;
        let minor = registry.generic_minors.take(0..=LAST_MINOR)?;
        let device = Device::add(
            Placement {
                class: &registry.interface.generic_class,
                parent: Some(parent),
                name: &format_args!("ng{}n{}", head.subsystem.number.get(), head.instance()),
                minor: Some(minor.get()),
            },
            &registry.interface.generic_attributes,
            head.clone(),
        )?;
        Ok(Self {
            _device: device,
            _minor: minor,
        })
    }
}

impl device::Operations for Head {
    fn ioctl(this: &Arc<Self>, call: &Ioctl) -> Result<i32> {
        (this.subsystem.registry.interface.head_ops.ioctl)(this, call)
    }

    fn uring_command(this: &Arc<Self>, command: &mut UringCommand<'_>) -> Result<Option<Answer>> {
        (this.subsystem.registry.interface.head_ops.uring_command)(this, command)
    }
}
