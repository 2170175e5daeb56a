// SPDX-License-Identifier: GPL-2.0

//! What a controller does for its paths, its associations and its node.

use super::{
    ana::AnaWork,
    connect::ConnectWork,
    drain,
    events,
    monitor::MonitorWork,
    scan::ScanWork,
    Controller, //
};
use crate::{
    association::{
        Association,
        Identified,
        Listener, //
    },
    base::now,
    multipath::{
        io::Request,
        AssociationOps,
        ControllerOps,
        Path, //
    },
};
use core::{
    fmt::Display,
    time::Duration, //
};
use kernel::{
    prelude::*,
    sync::{
        Arc,
        ArcBorrow, //
    },
};
use kernel_ext::{
    block::RequestId,
    device::{
        self,
        Ioctl, //
    },
    uring::{
        Answer,
        UringCommand, //
    },
    work::WorkItem as _, //
};
use nvmeof_proto::{
    event::AsyncEvent,
    host::{
        lifecycle::State,
        scan, //
    },
    time::Instant,
};

/// How often `drain` polls the queues, which raise no event as they empty.
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(4);

impl ControllerOps for Controller {
    fn rescan(self: ArcBorrow<'_, Self>) {
        self.scanner.request();
        ScanWork::start(self);
    }

    fn rescan_later(self: ArcBorrow<'_, Self>) {
        ScanWork::ensure_in(self, scan::LATER);
    }

    fn rescan_and_wait(self: ArcBorrow<'_, Self>) -> Result {
        let request = self.scanner.request();
        ScanWork::start(self);
        let ended =
            || (self.scanner.has_served(request) || self.recovery.is_leaving()).then_some(());
        self.changed.wait_for(self.config.admin_timeout(), ended)
    }

    fn scan_first(&self, nsid: u32) {
        self.scanner.want(nsid);
    }

    fn reread_ana(self: ArcBorrow<'_, Self>) {
        AnaWork::start(self);
    }

    fn timed_out(&self, path: &Path, request: RequestId) {
        let association = self.recovery.live_association();
        let is_due =
            |live: &Identified| path.head.deadline.is_set() || !live.events.is_activating();
        if let Some(association) = association.filter(is_due) {
            association.time_out(path, request);
        }
    }

    fn is_worth_waiting_for(&self) -> bool {
        self.recovery.is_worth_waiting_for()
    }

    fn ends_of_waiting(&self) -> [Option<Instant>; 2] {
        self.recovery.ends_of_waiting()
    }

    fn for_each_request(&self, visit: &dyn Fn(&Request)) {
        if let Some(association) = self.recovery.association() {
            association.queues.has_request(&|request| {
                visit(request);
                false
            });
        }
    }

    fn set_drained(&self, nsid: Option<u32>, is_drained: bool) -> Result {
        drain::set(self, nsid, is_drained)
    }

    fn is_leaving(&self) -> bool {
        self.recovery.is_leaving()
    }

    fn cntlid(&self) -> Option<u16> {
        let current = self
            .recovery
            .association()
            .filter(|current| current.failure().is_none())?;
        Identified::new(&current).map(|known| known.identity().info.id)
    }

    fn live_association(&self) -> Option<Arc<dyn AssociationOps>> {
        Some(self.recovery.live_association()?.association().clone())
    }

    fn suspend_io(&self) {
        self.state.quiesce.close();
        self.namespaces.for_each(Path::suspend_io);
    }

    fn drain(&self, deadline: Instant) -> Result {
        self.namespaces
            .tags()
            .inspect(|tags| tags.wait_for_submitters());
        let is_idle = || {
            let association = self.recovery.association();
            let is_busy = self.state.quiesce.has_passthru()
                || association.is_some_and(|current| current.queues.is_busy());
            (!is_busy).then_some(())
        };
        loop {
            match self.changed.wait_for(DRAIN_POLL_INTERVAL, is_idle) {
                Err(error) if error == ETIMEDOUT && now() < deadline => {}
                Err(error) if error == ETIMEDOUT => return Err(EBUSY),
                ended => return ended,
            }
        }
    }
}

impl Listener for Controller {
    fn failed(self: ArcBorrow<'_, Self>, epoch: u64) {
        self.state.set_down_on(epoch);
        ConnectWork::start(self);
    }

    fn watch_in(self: ArcBorrow<'_, Self>, delay: Duration) {
        MonitorWork::start_in(self, delay);
    }

    fn associations_of_subsystem(&self) -> Result<KVec<Arc<Association>>> {
        let mut associations = KVec::new();
        if let Some(subsystem) = self.namespaces.subsystem() {
            let (nqn, host) = (&subsystem.info.subsystem, &self.config.options.host);
            for other in &self.registry.of_subsystem(nqn, &host.nqn)? {
                if let Some(association) = other.recovery.association() {
                    associations.push(association, GFP_KERNEL)?;
                }
            }
        }
        Ok(associations)
    }

    fn handle_event(
        self: ArcBorrow<'_, Self>,
        association: &Identified,
        event: AsyncEvent,
    ) -> bool {
        events::handle(self, association, event)
    }

    fn acknowledge_event(
        self: ArcBorrow<'_, Self>,
        association: &Identified,
        event: AsyncEvent,
    ) -> bool {
        events::acknowledge(self, association, event)
    }
}

impl device::Operations for Controller {
    fn describe(&self, uevent: &mut device::Uevent) -> Result {
        let options = &self.config.options;
        let mut add = |name, value: Option<&dyn Display>| {
            uevent.add(format_args!("NVME_{name}={}", value.unwrap_or(&"none")))
        };
        add("TRTYPE", Some(&options.transport.name()))?;
        add("TRADDR", Some(&options.traddr))?;
        add("TRSVCID", Some(&options.trsvcid))?;
        add(
            "HOST_TRADDR",
            options
                .host_traddr
                .as_ref()
                .map(|text| text as &dyn Display),
        )?;
        add(
            "HOST_IFACE",
            options.host_iface.as_ref().map(|text| text as &dyn Display),
        )
    }

    fn open(&self) -> Result {
        (self.recovery.state() == State::Live)
            .then_some(())
            .ok_or(EAGAIN)
    }

    fn ioctl(this: &Arc<Self>, call: &Ioctl) -> Result<i32> {
        (this.registry.interface.ops.ioctl)(this, call)
    }

    fn uring_command(this: &Arc<Self>, command: &mut UringCommand<'_>) -> Result<Option<Answer>> {
        (this.registry.interface.ops.uring_command)(this, command)
    }
}
