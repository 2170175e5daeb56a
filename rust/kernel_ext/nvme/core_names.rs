// SPDX-License-Identifier: GPL-2.0

//! What a patched `nvme-core` shares with other host drivers.
//!
//! C header: `include/linux/nvme-names.h`, from `tools/install/nvme-core.patch`

use crate::{
    bindings,
    device::Class,
    ida::Ida, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// The classes in which user space looks for NVMe devices, and the numbers in their names.
pub struct Names {
    /// The class `nvme`, with nodes.
    pub controllers: Arc<Class>,
    /// The class `nvme-subsystem`.
    pub subsystems: Arc<Class>,
    /// The class `nvme-generic`, with nodes.
    pub generic: Arc<Class>,
    /// The numbers of controllers and subsystems.
    pub instances: Arc<Ida>,
}

impl Names {
    /// Those of `nvme-core`, if the module was built for a kernel that shares them.
    pub fn shared() -> Result<Option<Self>> {
        let mut names = bindings::ext_nvme_names::default();
        // SAFETY: `names` is valid for writes.
        if !unsafe { bindings::ext_nvme_shared_names(&mut names) } {
            return Ok(None);
        }
        // SAFETY: This module links against `nvme-core`, which is therefore initialised before it
        // and unloaded after it. The header promises that the classes take any device.
        unsafe {
            Ok(Some(Self {
                controllers: Class::foreign(names.controllers, Some(c"nvme"))?,
                subsystems: Class::foreign(names.subsystems, None)?,
                generic: Class::foreign(names.generic, Some(c"nvme-generic"))?,
                instances: Ida::foreign(names.instances)?,
            }))
        }
    }
}
