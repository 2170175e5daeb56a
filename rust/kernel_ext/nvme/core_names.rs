// SPDX-License-Identifier: GPL-2.0

//! The names of NVMe devices, which are shared with `nvme-core` if the kernel has it.
//!
//! C header: `rust/helpers/nvmeof/nvme_core.h`

use crate::device::Class;
use kernel::{
    prelude::*,
    sync::Arc, //
};

#[cfg(not(CONFIG_NVMEOF_SHARE_CORE))]
pub use crate::ida::{
    Id as Instance,
    Ida as Instances, //
};
#[cfg(CONFIG_NVMEOF_SHARE_CORE)]
pub use shared::{
    Instance,
    Instances, //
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
    pub instances: Arc<Instances>,
}

#[cfg(not(CONFIG_NVMEOF_SHARE_CORE))]
impl Names {
    /// Registers the classes, which `nvme-core` then cannot.
    pub fn new() -> Result<Self> {
        Ok(Self {
            controllers: Class::with_nodes(c"nvme")?,
            subsystems: Class::new(c"nvme-subsystem")?,
            generic: Class::with_nodes(c"nvme-generic")?,
            instances: Instances::new()?,
        })
    }
}

#[cfg(CONFIG_NVMEOF_SHARE_CORE)]
mod shared {
    use super::*;
    use crate::{
        bindings,
        device::Members, //
    };
    use core::ops::RangeInclusive;
    use kernel::error::{
        from_err_ptr,
        to_result, //
    };

    const CONTROLLERS: Members = Members {
        alloc: bindings::nvmeof_core_alloc_device,
        free: bindings::nvmeof_core_free_device,
        begin_uevent: bindings::nvmeof_core_retract_uevent,
    };

    impl Names {
        /// Joins the classes of `nvme-core`, or logs why that would not be safe.
        pub fn new() -> Result<Self> {
            let mut found = bindings::nvmeof_core_classes::default();
            // SAFETY: `found` is valid for writes.
            to_result(unsafe { bindings::nvmeof_core_join(&mut found) })?;
            // SAFETY: This module links against `nvme-core`, which is therefore initialised before
            // it and unloaded after it. `nvmeof_core_join` has checked that the first class takes
            // what `CONTROLLERS` allocates, and that the others take any device.
            unsafe {
                Ok(Self {
                    controllers: Class::foreign(
                        found.controllers,
                        Some(c"nvme"),
                        Some(&CONTROLLERS),
                    )?,
                    subsystems: Class::foreign(found.subsystems, None, None)?,
                    generic: Class::foreign(found.generic, Some(c"nvme-generic"), None)?,
                    // INVARIANT: The join has succeeded.
                    instances: Arc::new(Instances(()), GFP_KERNEL)?,
                })
            }
        }
    }

    /// The numbers of `nvme-core`.
    ///
    /// # Invariants
    ///
    /// `nvmeof_core_join` has succeeded.
    pub struct Instances(());

    impl Instances {
        /// Takes the lowest free number, or fails with `ENOSPC` if that is outside `range`. Sleeps.
        pub fn take(&self, range: RangeInclusive<u32>) -> Result<Instance> {
            let mut number = 0;
            // SAFETY: The join has succeeded, and `number` is valid for writes.
            let holder = from_err_ptr(unsafe { bindings::nvmeof_core_get_instance(&mut number) })?;
            // INVARIANT: `holder` was just returned.
            let instance = Instance { holder, number };
            range.contains(&number).then_some(instance).ok_or(ENOSPC)
        }
    }

    /// A number that is in use until this is dropped, which sleeps.
    ///
    /// # Invariants
    ///
    /// This value owns `holder`, which is from `nvmeof_core_get_instance`.
    pub struct Instance {
        holder: *mut c_void,
        number: u32,
    }

    // SAFETY: The holder is not tied to a thread.
    unsafe impl Send for Instance {}
    // SAFETY: A shared reference gives access to the number alone.
    unsafe impl Sync for Instance {}

    impl Instance {
        /// The number.
        pub fn get(&self) -> u32 {
            self.number
        }
    }

    impl Drop for Instance {
        fn drop(&mut self) {
            // SAFETY: By the type invariant the holder is ours to put.
            unsafe { bindings::nvmeof_core_put_instance(self.holder) };
        }
    }
}
