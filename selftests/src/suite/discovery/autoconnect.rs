// SPDX-License-Identifier: GPL-2.0

//! nvme-cli's own udev rules, from an event to a new connection.
//!
//! The rules have systemd start a unit, and the VM runs no systemd. So udev finds a `systemctl`
//! that only notes its arguments, and the test then runs that unit's own command line.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::service::{self, controller_of};
use crate::suite::prelude::*;
use crate::system::scratch;

const UNIT: &str = "/usr/lib/systemd/system/nvmf-connect@.service";

pub(super) fn register(tests: &mut Registry) {
    tests
        .both("udev_rule_connects", udev_rule_connects)
        .limit_secs(180);
}

/// The file in which each call of `systemctl` leaves a line.
struct Requests(PathBuf);

impl Requests {
    fn record() -> Result<Self> {
        let (script, requests) = (scratch::path("systemctl"), scratch::path("requests"));
        let text = format!(
            "#!/bin/sh\nprintf '%s\\n' \"$*\" >>{}\n",
            requests.display()
        );
        fs::write(&script, text)?;
        fs::set_permissions(&script, Permissions::from_mode(0o755))?;
        udev::start_with(&script, "/usr/bin/systemctl")?;
        Ok(Self(requests))
    }

    fn lines(&self) -> Vec<String> {
        let text = fs::read_to_string(&self.0).unwrap_or_default();
        text.lines().map(String::from).collect()
    }

    /// Waits for a request beyond the first `seen`, and does what systemd would.
    fn serve(&self, seen: usize, controller: Controller) -> Result<()> {
        let request =
            wait::for_value("udev to start the unit", || self.lines().get(seen).cloned())?;
        let instance = request.strip_prefix("--no-block restart nvmf-connect@");
        let instance = instance.and_then(|rest| rest.strip_suffix(".service"));
        let instance =
            instance.filter(|text| text.starts_with(&format!(r"--device\x3d{controller}\t")));
        let instance = instance.with_context(|| format!("udev ran systemctl {request}"))?;

        let unit = fs::read_to_string(UNIT)?;
        let line = unit
            .lines()
            .find_map(|line| line.strip_prefix("ExecStart=/bin/sh -c "));
        let line = line.context("the unit has no command")?.trim_matches('"');
        let line = line.replace("${CONNECT_ARGS}", instance);
        let output = command::prepare("sh -c").arg(&line).output()?;
        ensure!(
            output.status.success(),
            "{line}: {}",
            command::text(&output)
        );
        Ok(())
    }
}

fn udev_rule_connects(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let controller = service::connect(&target, "keep_alive_tmo=30")?;
    let requests = Requests::record()?;
    let announced = service::add_subsystem(&target, "announced")?;
    requests.serve(0, controller)?;
    controller_of(&announced)?.expect("state", "live")?;

    // No event says that the log has changed, so only the rule for a reconnect can do this.
    controller_of(&target.nqn)?.delete()?;
    controller.reset()?;
    requests.serve(1, controller)?;
    controller_of(&target.nqn)?.expect("state", "live")?;
    controller.expect("state", "live")
}
