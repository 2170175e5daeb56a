// SPDX-License-Identifier: GPL-2.0

//! Follows the RDMA CM's events for one connection.
//!
//! Until the connection is established, a failure goes only to the task that connects, which may do
//! without this queue. From then on it fails the association.

use crate::{
    base::Cause,
    transport::Core, //
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::{
        new_spinlock,
        Arc,
        SpinLock, //
    },
};
use kernel_ext::rdma::{
    Event,
    Listener, //
};
use nvmeof_proto::rdma::{
    granted_entries,
    Rejection, //
};

/// How long any one step may take.
const STEP_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Started,
    Resolved,
    Routed,
    Established,
}

impl Stage {
    /// Why the step that follows this stage failed.
    fn failure(self, error: Error) -> Cause {
        match self {
            Self::Started if error == ENODEV => {
                Cause::Other("no RDMA device reaches the target", ECONNREFUSED)
            }
            Self::Started => Cause::System("resolve the target's RDMA address", error),
            Self::Resolved => Cause::System("find an RDMA route", error),
            Self::Routed | Self::Established => Cause::System("connect", error),
        }
    }
}

struct State {
    stage: Stage,
    failure: Option<Cause>,
    /// The most entries that the target accepted, from CRQSIZE in its private data.
    granted: u16,
}

#[pin_data]
pub(super) struct Progress<C> {
    pub(super) core: Arc<C>,
    #[pin]
    state: SpinLock<State>,
}

impl<C: Core> Progress<C> {
    pub(super) fn new(core: &Arc<C>) -> Result<Arc<Self>> {
        let init = pin_init!(Self {
            core: core.clone(),
            state <- new_spinlock!(State {
                stage: Stage::Started,
                failure: None,
                granted: u16::MAX,
            }),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// Waits for the end of the step towards `stage`, whose start gave `started`.
    pub(super) fn reach(&self, stage: Stage, started: Result) -> Result<(), Cause> {
        if let Err(error) = started {
            let state = self.state.lock();
            return Err(state.failure.unwrap_or(state.stage.failure(error)));
        }
        let settled = || {
            let state = self.state.lock();
            let reached = (state.stage >= stage).then_some(Ok(()));
            state.failure.map(Err).or(reached)
        };
        self.core
            .waiter()
            .wait_for("the RDMA connection", STEP_TIME, settled)?
    }

    pub(super) fn granted_entries(&self, asked: u16) -> u16 {
        self.state.lock().granted.min(asked)
    }

    /// Ignores events from now on, as closing the connection causes some.
    pub(super) fn stop(&self) {
        self.state.lock().failure = Some(Cause::CLOSED);
    }
}

impl<C: Core> Listener for Progress<C> {
    fn event(&self, event: Event<'_>) {
        let mut state = self.state.lock();
        if state.failure.is_some() {
            return;
        }
        let next = match event {
            Event::AddressResolved => Ok(Stage::Resolved),
            Event::RouteResolved => Ok(Stage::Routed),
            Event::Established(data) => {
                state.granted = granted_entries(u16::MAX, data);
                Ok(Stage::Established)
            }
            Event::Rejected { reason, data } => Err(Cause::Rejected(Rejection::new(reason, data))),
            Event::Failed(error) => Err(state.stage.failure(error)),
            Event::Disconnected => Err(Cause::Other("the RDMA peer disconnected", ECONNRESET)),
            Event::AddressChanged => Err(Cause::Other("the local address has moved", ENETRESET)),
            Event::DeviceRemoved => Err(Cause::Other("the RDMA device was removed", ENODEV)),
        };
        match next {
            Ok(stage) => state.stage = stage,
            Err(cause) => state.failure = Some(cause),
        }
        let lost = state.failure.filter(|_| state.stage == Stage::Established);
        drop(state);
        match lost {
            Some(cause) => self.core.fail(cause),
            None => self.core.waiter().wake_all(),
        }
    }
}
