// SPDX-License-Identifier: GPL-2.0

//! A controller's attributes for TLS.

use super::values::{
    show,
    show_or, //
};
use crate::controller::Controller;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::{
    nvme::keys::Key,
    sysfs::Attribute, //
};
use nvmeof_proto::text::Escaped;

pub(super) const ATTRIBUTES: &[Attribute<Controller>] = &[
    Attribute::<Controller>::read_only(c"tls_key", |c, out| {
        psk_serial(c).map_or(Ok(()), |serial| Ok(write!(out, "{serial:08x}")?))
    })
    .only_if(uses_tls),
    Attribute::<Controller>::read_only(c"tls_mode", |c, out| {
        let concat = c.config.options.security.concat;
        show(out, if concat { "concat" } else { "tls" })
    })
    .only_if(uses_tls),
    Attribute::<Controller>::read_only(c"tls_keyring", |c, out| {
        let keyring = c.config.keys.keyring();
        show_or(out, keyring.map(|ring| Escaped(ring.description())), "")
    })
    .only_if(|c| c.config.keys.keyring().is_some()),
];

#[cfg(CONFIG_NVMEOF_AUTH)]
pub(super) const CONCAT_ATTRIBUTES: &[Attribute<Controller>] = &[Attribute::read_write(
    c"tls_configured_key",
    |c: &Arc<Controller>, out| {
        let association = c.recovery.association();
        let serial = association.and_then(|current| current.psk().map(Key::serial));
        show(out, format_args!("{:08x}", serial.unwrap_or(0)))
    },
    // An association keeps its key, so a new key takes a reset.
    |c, text| match super::values::valid(nvmeof_proto::value::unsigned(text))? {
        0 => c.reset(),
        _ => Err(EINVAL),
    },
)
.only_if(|c| c.config.options.security.concat)];

fn uses_tls(controller: &Controller) -> bool {
    let security = &controller.config.options.security;
    security.starts_with_tls() || security.concat
}

/// The key of the association that takes I/O.
fn psk_serial(controller: &Controller) -> Option<u32> {
    controller
        .recovery
        .live_association()?
        .psk()
        .map(Key::serial)
}
