// SPDX-License-Identifier: GPL-2.0

//! Bringing an association up, in the order that the specification gives.

use super::{
    call::view,
    Association,
    Data,
    ADMIN, //
};
use crate::{
    cause::Cause,
    io::Route,
    now,
    transport::{
        QueueShape,
        TransferLimits, //
    },
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    },
};
use kernel_ext::{
    block::TagSetShape,
    nvme::params,
    system::online_cpus, //
};
use nvmeof_proto::{
    command::{
        Command,
        Completion,
        ConnectData,
        Connected,
        HostBehavior,
        LogRequest, //
    },
    effects::EffectsLog,
    event::WANTED_NOTICES,
    fence::TargetTimers,
    identify::{
        ControllerInfo,
        NvmLimits, //
    },
    opcode::{
        cns,
        log, //
    },
    registers::{
        Capabilities,
        Configuration,
        ControllerStatus,
        Property,
        Version, //
    },
    retry::{
        Outcome,
        Reply,
        RetryRules, //
    },
    status::{
        ConnectFailure,
        Status, //
    },
    tcp::pdu::ADMIN_IN_CAPSULE_SIZE,
    time::millis, //
};

pub(super) const ADMIN_QUEUE: QueueShape = QueueShape {
    id: 0,
    // Every target takes an admin queue of this size, and some take no more.
    entries: 32,
    in_capsule_size: ADMIN_IN_CAPSULE_SIZE,
};

const READY_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// What an association has learnt about its controller.
pub(crate) struct ControllerIdentity {
    pub(crate) info: ControllerInfo,
    pub(crate) capabilities: Capabilities,
    pub(crate) nvm: NvmLimits,
    pub(crate) timers: TargetTimers,
    /// The transport's limits, lowered to the controller's.
    pub(crate) transfer: TransferLimits,
    /// The entries of each I/O queue.
    pub(crate) io_entries: u16,
    /// Whether queues for polled I/O were asked for.
    pub(crate) polling: bool,
    effects: Data,
}

impl ControllerIdentity {
    pub(crate) fn effects(&self) -> Result<&EffectsLog, Cause> {
        view(&self.effects)
    }
}

/// Lets an optional command fail. A failed association is still an error.
fn optional<T>(result: Result<T, Cause>) -> Result<Option<T>, Cause> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Cause::Command(..)) => Ok(None),
        Err(cause) => Err(cause),
    }
}

impl Association {
    /// Connects the admin queue, enables the controller and identifies it.
    pub(crate) fn open_admin(self: &Arc<Self>) -> Result<Arc<ControllerIdentity>, Cause> {
        let id = self.open_queue(ADMIN_QUEUE, ConnectData::ANY_CONTROLLER)?;
        let capabilities = Capabilities(self.property(Property::Capabilities)?);
        self.enable(capabilities)?;

        let identity = Arc::new(self.describe(id, capabilities)?, GFP_KERNEL)?;
        self.identity.populate(identity.clone());
        let has_delays = identity.info.retry_delays_ms[0] != 0;
        if has_delays || identity.info.has_extended_formats {
            let mut behavior = Data::from_elem(0, HostBehavior::SIZE, GFP_KERNEL)?;
            if let Ok(behavior) = HostBehavior::mut_from_bytes(&mut behavior) {
                behavior.acre = has_delays.into();
                behavior.lbafee = identity.info.has_extended_formats.into();
            }
            optional(self.admin("Set Features", Command::set_host_behavior(), behavior))?;
        }
        Ok(identity)
    }

    /// Makes a queue, connects and authenticates it. Gives the ID of the controller that it joined.
    fn open_queue(self: &Arc<Self>, shape: QueueShape, controller_id: u16) -> Result<u16, Cause> {
        let connected = self.connect_queue(shape, controller_id)?;
        self.authenticate(shape.id.into(), connected.needs_authentication)?;
        Ok(connected.controller_id)
    }

    /// Makes a queue and sends its Connect command.
    pub(super) fn connect_queue(
        self: &Arc<Self>,
        shape: QueueShape,
        controller_id: u16,
    ) -> Result<Connected, Cause> {
        let (controller, options) = (&self.controller, &self.controller.options);
        // Once the queue exists it has to be on the list, as only that gets it closed.
        self.queues.lock().reserve(1, GFP_KERNEL)?;
        let queue = controller.transport.open_queue(self, shape)?;
        let entries = queue.entries().unwrap_or(shape.entries);
        self.queues.lock().push(queue, GFP_KERNEL)?;

        let mut data = Data::from_elem(0, ConnectData::SIZE, GFP_KERNEL)?;
        if let Ok(data) = ConnectData::mut_from_bytes(&mut data) {
            let (subsystem, host) = (options.nqn.as_bytes(), options.host.nqn.as_bytes());
            data.fill(options.host.id.0, controller_id, subsystem, host);
        }
        let keep_alive_ms = controller.keep_alive_secs().saturating_mul(1000);
        let command = Command::connect(shape.id, entries, keep_alive_ms, options.disable_sqflow);
        let (reply, _) =
            self.exchange(shape.id.into(), (command, data), controller.admin_timeout())?;

        let completion = Completion::new(0, reply.status, reply.result);
        let connected = completion.connected();
        if !reply.status.is_success() {
            Err(Cause::Refused(
                shape.id,
                ConnectFailure {
                    status: reply.status,
                    result: completion.result32(),
                },
            ))
        } else if connected.needs_secure_channel && !options.security.concat {
            Err(Cause::Other(
                "the target demands secure concatenation",
                EOPNOTSUPP,
            ))
        } else {
            Ok(connected)
        }
    }

    #[cfg(not(CONFIG_NVMEOF_AUTH))]
    fn authenticate(&self, _index: usize, is_demanded: bool) -> Result<(), Cause> {
        (!is_demanded).then_some(()).ok_or(Cause::NO_SECRET)
    }

    /// Whether `outcome` asks the host to authenticate again, and it can. If so the association
    /// fails, as the next one will authenticate. Any context.
    pub(crate) fn credentials_lapsed(&self, outcome: Outcome) -> bool {
        let lapsed = matches!(outcome, Outcome::Answered(Reply { status, .. })
            if status.kind() == Status::AUTH_REQUIRED && !status.dnr());
        let lapsed = lapsed && self.controller.credentials.is_some();
        if lapsed {
            self.fail(Cause::Other(
                "the target demands authentication anew",
                EACCES,
            ));
        }
        lapsed
    }

    fn enable(&self, capabilities: Capabilities) -> Result<(), Cause> {
        let configuration = Configuration::new(capabilities).enable();
        self.set_property(Property::Configuration, configuration.0)?;
        let deadline = now() + millis(capabilities.ready_timeout_ms());
        loop {
            // CAST: The property has 32 bits.
            let status = ControllerStatus(self.property(Property::Status)? as u32);
            if status.is_fatal() {
                return Err(Cause::Other("the controller reports a fatal error", ENODEV));
            } else if status.is_ready() {
                return Ok(());
            } else if now() >= deadline {
                return Err(Cause::Other("the controller does not become ready", ENODEV));
            }
            self.pause(READY_POLL_INTERVAL)?;
        }
    }

    fn describe(&self, id: u16, capabilities: Capabilities) -> Result<ControllerIdentity, Cause> {
        let options = &self.controller.options;
        let raw = self.identify(cns::CONTROLLER, 0)?;
        let info = ControllerInfo::parse(raw.get()?, id, capabilities, options);
        let info = info.map_err(Cause::Controller)?;
        let timers = self.start_keep_alive(&info)?;

        let mut nvm = NvmLimits::default();
        if info.is_io && info.version >= Version::new(2, 0, 0) {
            if let Some(raw) = optional(self.identify(cns::COMMAND_SET_CONTROLLER, 0))? {
                nvm = NvmLimits::parse(raw.get()?, capabilities);
            }
        }
        let effects_log = LogRequest {
            log: log::COMMAND_EFFECTS,
            len: EffectsLog::SIZE as u32,
            ..Default::default()
        };
        let effects = info
            .has_effects_log
            .then(|| optional(self.read_log(effects_log)));
        let effects = match effects.transpose()?.flatten() {
            Some(effects) => effects,
            None => Data::from_elem(0, EffectsLog::SIZE, GFP_KERNEL)?,
        };

        let admin = self.queue(ADMIN).ok_or(Cause::CLOSED)?;
        self.controller.numa_node.store(admin.numa_node(), Relaxed);
        let mut transfer = admin.limits();
        transfer.max_bytes = transfer.max_bytes.min(info.max_transfer);
        let max_entries = u16::try_from(info.max_queue_depth).unwrap_or(u16::MAX);
        Ok(ControllerIdentity {
            io_entries: options.queue_size.min(max_entries).max(2),
            polling: options.nr_poll_queues != 0,
            info,
            capabilities,
            nvm,
            timers,
            transfer,
            effects,
        })
    }

    /// Connects the I/O queues. `existing` is the shape of the controller's tag set, if it has one;
    /// the shape that suits these queues is returned.
    pub(crate) fn open_io(
        self: &Arc<Self>,
        identity: &ControllerIdentity,
        existing: Option<TagSetShape>,
    ) -> Result<(Route, TagSetShape), Cause> {
        let options = &self.controller.options;
        // CAST: The count is limited first, so that three of them add up to a `u16`.
        let per_cpu = |count: u32| count.min(online_cpus()).min(0x5555) as u16;
        let [general, writers, pollers] = [
            options.nr_io_queues,
            options.nr_write_queues,
            options.nr_poll_queues,
        ]
        .map(per_cpu);
        let wanted = existing.and_then(|set| u16::try_from(set.queues()).ok());
        let wanted = wanted.unwrap_or(general + writers + pollers);
        let result = self.ask("Set Features", Command::set_queue_count(wanted))?;
        let granted = Completion::new(0, Status::SUCCESS, result).granted_queues();
        let allowed = u16::try_from(granted).map_or(wanted, |granted| granted.min(wanted));
        let mut count = allowed;

        let (mut queues, mut entries) = (KVec::new(), identity.io_entries);
        for id in 1..=allowed {
            let shape = QueueShape {
                id,
                entries: identity.io_entries,
                in_capsule_size: identity.info.in_capsule_size,
            };
            match self.open_queue(shape, identity.info.id) {
                Err(cause) if cause.is_shortage() && id > 1 => {
                    count = id - 1;
                    log_limited!(
                        pr_warn,
                        self.controller,
                        "using {count} I/O queues: {cause}"
                    );
                    break;
                }
                opened => opened?,
            };
            let queue = self.queue(id.into()).ok_or(Cause::CLOSED)?;
            entries = queue.entries().map_or(entries, |own| own.min(entries));
            queues.push(queue, GFP_KERNEL)?;
        }
        // Writes, and then polled I/O, get queues of their own only when some are left over.
        let poll_queues = count.saturating_sub(general + writers);
        let read_queues = if count - poll_queues > general {
            general
        } else {
            0
        };
        let shape = TagSetShape {
            default_queues: count - poll_queues - read_queues,
            read_queues,
            poll_queues,
            depth: entries - 1,
        };
        Ok((Route::new(queues), shape))
    }

    /// Enables the events that the driver acts on, and asks for the first.
    pub(crate) fn enable_events(&self, identity: &ControllerIdentity) -> Result<(), Cause> {
        let wanted = identity.info.optional_events & WANTED_NOTICES;
        if wanted != 0 {
            optional(self.ask("Set Features", Command::set_async_events(wanted)))?;
        }
        self.request_event();
        Ok(())
    }

    pub(crate) fn retry_rules(&self) -> RetryRules {
        RetryRules {
            max_retries: params::max_retries(),
            delays_ms: self
                .identity
                .as_ref()
                .map_or([0; 3], |d| d.info.retry_delays_ms),
        }
    }
}
