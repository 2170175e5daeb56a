// SPDX-License-Identifier: GPL-2.0

//! Leaving a network namespace that only this controller keeps alive.
//!
//! A volume that was connected from a container is mounted on the host, and outlives the container.

use super::{
    Core,
    Queue,
    QueueConfig,
    Transport, //
};
use crate::base::Cause;
use kernel::{
    prelude::*,
    sync::{
        new_spinlock,
        Arc,
        SpinLock, //
    },
};
use kernel_ext::{
    net::Namespace,
    nvme::params, //
};

struct Original<C: Core> {
    namespace: Namespace,
    transport: KBox<dyn Transport<C>>,
}

/// A transport in the namespace of the first connect, and the same in the initial namespace.
#[pin_data]
pub(crate) struct NamespaceFallback<C: Core> {
    initial: KBox<dyn Transport<C>>,
    /// Until `initial` has reached the target in its place.
    #[pin]
    original: SpinLock<Option<Arc<Original<C>>>>,
}

impl<C: Core> NamespaceFallback<C> {
    pub(crate) fn new(
        namespace: Namespace,
        transport: KBox<dyn Transport<C>>,
        initial: KBox<dyn Transport<C>>,
    ) -> Result<Pin<KBox<Self>>> {
        let original = Original {
            namespace,
            transport,
        };
        let original = Arc::new(original, GFP_KERNEL)?;
        let init = pin_init!(Self {
            initial,
            original <- new_spinlock!(Some(original)),
        });
        KBox::pin_init(init, GFP_KERNEL)
    }
}

impl<C: Core> Transport<C> for Pin<KBox<NamespaceFallback<C>>> {
    fn open_queue(
        &self,
        core: &Arc<C>,
        config: &QueueConfig<'_>,
    ) -> Result<Arc<dyn Queue<C::Driver>>, Cause> {
        let Some(original) = self.original.lock().clone() else {
            return self.initial.open_queue(core, config);
        };
        let may_leave = |cause| {
            config.id == 0
                && original.transport.is_unroutable(cause)
                && !original.namespace.is_active()
                && params::netns_fallback() != 0
        };
        match original.transport.open_queue(core, config) {
            Err(cause) if may_leave(cause) => {
                let queue = self.initial.open_queue(core, config)?;
                *self.original.lock() = None;
                pr_warn!(
                    "nvme{}: its network namespace is abandoned and has no route; using the initial one\n",
                    config.instance
                );
                Ok(queue)
            }
            result => result,
        }
    }
}
