// SPDX-License-Identifier: GPL-2.0

//! The two failovers that each test goes through: from A to B, and back.

use nvmeof_target::{Holder, Hook};

use crate::suite::prelude::*;

/// How long there is no path after the lost connection.
const OUTAGE: Duration = millis(700);

/// Two paths, of which A gets all I/O.
pub(super) fn connect(setup: Setup, size: usize) -> Result<ConnectedDisk> {
    let target = TestTarget::new(setup, 2)?;
    target.set_ana(1, 1, Ana::NonOptimized)?;
    let connected = ConnectedDisk::on(target, Volume::new(1).with_size(size), "")?;
    connected.set_ana(1, Ana::NonOptimized)?;
    connected.shorten_fences()?;
    connected.wait_for_partition_scan()?;
    Ok(connected)
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Cause {
    /// A becomes inaccessible and refuses its writes, which B takes at once.
    Ana,
    /// B drops its connection and its writes. A is accessible again after [`OUTAGE`].
    Connection,
}

impl Cause {
    /// Runs `step` for each, in the only order in which they work.
    pub(super) fn each(mut step: impl FnMut(Self) -> Result<()>) -> Result<()> {
        [Self::Ana, Self::Connection]
            .into_iter()
            .try_for_each(|cause| step(cause).with_context(|| format!("in the {cause:?} failover")))
    }

    /// The port that fails.
    pub(super) fn port(self) -> usize {
        match self {
            Self::Ana => 0,
            Self::Connection => 1,
        }
    }
}

/// A path that is about to fail. It takes writes, and never runs them.
pub(super) struct Failover<'a> {
    connected: &'a ConnectedDisk,
    cause: Cause,
    holder: Holder,
    hook: Hook,
    held: Vec<Request>,
}

impl<'a> Failover<'a> {
    pub(super) fn prepare(connected: &'a ConnectedDisk, cause: Cause) -> Self {
        let holder = Holder::new();
        let own = holder.clone();
        let hooks = connected.target.port(cause.port()).hooks();
        Self {
            hook: hooks
                .on_command(move |request| when(is_write(request), Action::Hold(own.clone()))),
            connected,
            cause,
            holder,
            held: Vec::new(),
        }
    }

    /// Waits until the path has a write that `filter` chooses.
    pub(super) fn wait_for(&mut self, filter: impl Filter) -> Result<&Request> {
        let index = wait::for_value("a write to reach the path that is to fail", || {
            self.held.extend(self.holder.take_all());
            self.held.iter().position(&filter)
        })?;
        Ok(&self.held[index])
    }

    /// Fails the path once it has a write, and waits until the other has run one.
    pub(super) fn run(mut self) -> Result<()> {
        self.wait_for(is_write)?;
        let (connected, port) = (self.connected, self.cause.port());
        let writes = || connected.target.port(1 - port).counters().writes;
        let before = writes();
        match self.cause {
            Cause::Ana => {
                connected.set_ana(port, Ana::Inaccessible)?;
                drop(self.hook);
                for request in self.held.into_iter().chain(self.holder.take_all()) {
                    request.reply(Status::ANA_INACCESSIBLE);
                }
            }
            Cause::Connection => {
                connected.target.set_port_up(port, false)?;
                connected.controllers[port].wait_for("connecting")?;
                sleep(OUTAGE);
                connected.set_ana(1 - port, Ana::Optimized)?;
            }
        }
        wait::until("the other path to run a write", || writes() > before)
    }
}
