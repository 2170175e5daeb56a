// SPDX-License-Identifier: GPL-2.0

//! The attributes through which a controller's DH-HMAC-CHAP secrets are read and changed.

use super::values::show_or;
use crate::{
    association::Credential,
    controller::Controller, //
};
use core::fmt::Write;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::{
    memalloc::with_noio,
    sysfs::Attribute, //
};
use nvmeof_proto::{
    auth::Role,
    text::Escaped, //
};

pub(super) const ATTRIBUTES: &[Attribute<Controller>] = &[
    Attribute::secret(
        c"dhchap_secret",
        |c, out| show_secret(c, Role::Host, out),
        |c, text| change_secret(c, Role::Host, text),
    ),
    Attribute::secret(
        c"dhchap_ctrl_secret",
        |c, out| show_secret(c, Role::Controller, out),
        |c, text| change_secret(c, Role::Controller, text),
    ),
];

fn show_secret(controller: &Controller, role: Role, out: &mut dyn Write) -> Result {
    let credentials = controller.config.credentials.as_deref();
    let key = credentials.and_then(|credentials| credentials.get(role));
    show_or(out, key.as_ref().map(|key| Escaped(key.text())), "none")
}

/// Replaces a secret, and returns when the association has tried it. The secret stays even if it
/// was rejected, since the target's may change next.
fn change_secret(controller: &Arc<Controller>, role: Role, text: &[u8]) -> Result {
    let (config, recovery) = (&controller.config, &controller.recovery);
    let credentials = config.credentials.as_deref().ok_or(EINVAL)?;
    let key = Credential::new(role, text.trim_ascii()).map_err(|cause| {
        log_limited!(pr_warn, controller, "secret not changed: {cause}");
        cause.errno()
    })?;
    credentials.replace(role, key, recovery.timeouts().reconnect_delay)?;
    if config.options.security.concat {
        // The key for TLS came from the old secret. The outcome is in the log, as it is below.
        let _ = controller.reset();
    } else if let Some(association) = recovery.live_association() {
        with_noio(|| association.reauthenticate(credentials));
    }
    Ok(())
}
