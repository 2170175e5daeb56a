// SPDX-License-Identifier: GPL-2.0

//! Taking the device names that the C driver also uses.
//!
//! A class can be registered only once. With `CONFIG_NVMEOF_SHARE_CORE` we join those of
//! `nvme-core`; otherwise we register them, and then it and this module exclude each other.
//! `nvme-fabrics` always does.

use kernel::prelude::*;
use kernel_ext::{
    module::{
        is_exported,
        request,
        ComingModule, //
        ModuleNotifier,
    },
    nvme::core_names::Names, //
};
use nvmeof_proto::options::Transport;

/// The `MODULE_VERSION` of the empty modules in `drivers/stand-ins`.
const STAND_IN: &CStr = c"nvmeof";

const SHARES_CORE: bool = cfg!(CONFIG_NVMEOF_SHARE_CORE);
const CORE_REMEDY: &str = "to use both, rebuild nvmeof with CONFIG_NVMEOF_SHARE_CORE=y";

/// Returns the names, and what keeps the C modules that would clash over them from loading.
pub(super) fn claim() -> Result<(Names, ModuleNotifier)> {
    let notifier = ModuleNotifier::new(match SHARES_CORE {
        true => refuse_fabrics,
        false => refuse_core,
    })?;
    if !SHARES_CORE && is_exported(c"nvme_wq") {
        pr_err!(
            "the C driver owns the nvme device classes. If no local NVMe disk is in use, unload \
             it first: modprobe -r nvme_tcp nvme_rdma nvme_fabrics nvme nvme_core; {CORE_REMEDY}\n"
        );
        return Err(EBUSY);
    }
    if is_exported(c"nvmf_register_transport") {
        pr_err!(
            "the C driver owns /dev/nvme-fabrics; unload it first: \
             modprobe -r nvme_tcp nvme_rdma nvme_fabrics\n"
        );
        return Err(EBUSY);
    }
    Ok((Names::new()?, notifier))
}

/// The C driver loads a transport's module on first use, and systems rely on what follows: its
/// options apply, and udev imports the TLS keys. Where there are stand-ins, this does the same.
pub(super) fn load_stand_in(transport: Transport) {
    let (module, symbol) = match transport {
        Transport::Tcp => (c"nvme-tcp", c"nvmeof_tcp_stand_in"),
        Transport::Rdma => (c"nvme-rdma", c"nvmeof_rdma_stand_in"),
    };
    if is_exported(c"nvmeof_fabrics_stand_in") && !is_exported(symbol) {
        request(module);
    }
}

/// Every module of the C driver needs `nvme-core`, so none gets further.
fn refuse_core(module: &ComingModule<'_>) -> Result {
    if module.name != c"nvme_core" {
        return Ok(());
    }
    pr_err!(
        "refusing nvme_core, as nvmeof owns the nvme device classes. Unload nvmeof first; \
         {CORE_REMEDY}\n"
    );
    Err(EBUSY)
}

fn refuse_fabrics(module: &ComingModule<'_>) -> Result {
    if module.name != c"nvme_fabrics" || module.version == Some(STAND_IN) {
        return Ok(());
    }
    pr_err!(
        "refusing the C driver's nvme_fabrics, as nvmeof owns /dev/nvme-fabrics. Unload nvmeof \
         first, or have it answer to the C modules' names: make install-default\n"
    );
    Err(EBUSY)
}
