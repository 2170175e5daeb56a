// SPDX-License-Identifier: GPL-2.0

//! Bringing an association up, in the order of section 3.5.2.

use super::{
    commands::Started,
    events::request_event,
    identified::{
        ControllerIdentity,
        Identified, //
    },
    queues::{
        QueueRef,
        ADMIN, //
    },
    Association,
    Oddity, //
};
use crate::{
    base::{
        now,
        Cause, //
    },
    transport::{
        Data,
        QueueConfig, //
    },
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::system::real_time;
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
    identify::{
        ControllerInfo,
        IdentifyController,
        NvmLimits, //
    },
    opcode::{
        cns,
        feature,
        log, //
    },
    placement,
    registers::{
        Capabilities,
        Configuration,
        ControllerStatus,
        Property,
        ReadyTimeouts,
        Version,
        READY_TIMEOUTS, //
    },
    reset::{
        self,
        Instance, //
    },
    shutdown,
    status::ConnectFailure,
    tcp::pdu::ADMIN_IN_CAPSULE_SIZE,
    temperature,
    time::{
        millis,
        Instant, //
    },
    timestamp, //
};

/// The queue to connect.
#[derive(Clone, Copy)]
pub(super) struct QueueShape {
    pub(super) id: u16,
    pub(super) entries: u16,
    pub(super) in_capsule_size: u32,
    pub(super) is_polled: bool,
}

pub(super) const ADMIN_QUEUE: QueueShape = QueueShape {
    id: 0,
    // Every target takes an admin queue of this size, and some take no more.
    entries: 32,
    in_capsule_size: ADMIN_IN_CAPSULE_SIZE,
    is_polled: false,
};

const READY_POLL_INTERVAL: Duration = Duration::from_millis(20);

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
    pub(crate) fn open_admin(self: &Arc<Self>) -> Result<Identified, Cause> {
        let connected = self.connect_admin_queue()?;
        self.authenticate(ADMIN, connected.needs_authentication)?;
        let id = connected.controller_id;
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
        if identity.has_timestamp {
            let mut time = Data::new();
            time.extend_from_slice(&timestamp::data(real_time()), GFP_KERNEL)?;
            let command = Command::set_features(feature::TIMESTAMP, 0);
            optional(self.admin("Set Features", command, time))?;
        }
        Identified::new(self).ok_or(Cause::CLOSED)
    }

    /// Makes the admin queue, and runs its Connect command.
    pub(super) fn connect_admin_queue(self: &Arc<Self>) -> Result<Connected, Cause> {
        self.queues.reserve(1)?;
        self.queues.push(self.open_queue(ADMIN_QUEUE)?)?;
        let started = self.start_connect(ADMIN_QUEUE, ConnectData::ANY_CONTROLLER);
        self.finish_connect(ADMIN_QUEUE.id, started)
    }

    pub(super) fn open_queue(self: &Arc<Self>, shape: QueueShape) -> Result<QueueRef, Cause> {
        self.config
            .transport
            .open_queue(self, &self.queue_config(shape)?)
    }

    /// Sends the Connect command (section 6.3) of a queue that is on the list.
    pub(super) fn start_connect(
        &self,
        shape: QueueShape,
        controller_id: u16,
    ) -> Result<Started, Cause> {
        let queue = self.queues.get(shape.id.into()).ok_or(Cause::CLOSED)?;
        let entries = queue.entries().unwrap_or(shape.entries);
        let command = self.connect_command(shape.id, entries, controller_id)?;
        self.start_on(shape.id.into(), command, false, self.config.admin_timeout())
    }

    pub(super) fn connect_command(
        &self,
        qid: u16,
        entries: u16,
        controller_id: u16,
    ) -> Result<(Command, Data), Cause> {
        let options = &self.config.options;
        let mut data = Data::from_elem(0, ConnectData::SIZE, GFP_KERNEL)?;
        if let Ok(data) = ConnectData::mut_from_bytes(&mut data) {
            let (subsystem, host) = (options.nqn.as_bytes(), options.host.nqn.as_bytes());
            data.fill(options.host.id.0, controller_id, subsystem, host);
        }
        let keep_alive_ms = self.config.keep_alive_secs().saturating_mul(1000);
        let command = Command::connect(qid, entries, keep_alive_ms, options.disable_sqflow);
        Ok((command, data))
    }

    pub(super) fn finish_connect(
        &self,
        id: u16,
        started: Result<Started, Cause>,
    ) -> Result<Connected, Cause> {
        let (reply, _) = self.wait_for_reply(started)?;
        let completion = Completion::new(0, reply.status, reply.result);
        let connected = completion.connected();
        if !reply.status.is_success() {
            Err(Cause::Refused(
                id,
                ConnectFailure {
                    status: reply.status,
                    result: completion.result32(),
                },
            ))
        } else if connected.needs_secure_channel && !self.config.options.security.concat {
            Err(Cause::Other(
                "the target demands secure concatenation",
                EOPNOTSUPP,
            ))
        } else {
            Ok(connected)
        }
    }

    fn queue_config(&self, shape: QueueShape) -> Result<QueueConfig<'_>, Cause> {
        // Only the authentication that generates a key may go unprotected.
        #[cfg(CONFIG_NVMEOF_TLS)]
        {
            let security = &self.config.options.security;
            let needs_tls = security.starts_with_tls() || (security.concat && shape.id != 0);
            if needs_tls && self.psk().is_none() {
                return Err(Cause::Other("there is no key for TLS", ENOKEY));
            }
        }
        let info = self.identity.as_ref().map(|found| &found.info);
        Ok(QueueConfig {
            id: shape.id,
            entries: shape.entries,
            in_capsule_size: shape.in_capsule_size,
            has_offset_sgls: info.is_some_and(|info| info.has_offset_sgls),
            is_polled: shape.is_polled,
            controller_id: info.map(|info| info.id),
            instance: self.controller.instance(),
            #[cfg(CONFIG_NVMEOF_TLS)]
            psk: self.psk(),
            #[cfg(CONFIG_NVMEOF_TLS)]
            keyring: self.config.keys.keyring(),
            workqueues: &self.config.workqueues,
        })
    }

    #[cfg(not(CONFIG_NVMEOF_AUTH))]
    pub(super) fn authenticate(&self, _index: usize, is_demanded: bool) -> Result<(), Cause> {
        (!is_demanded).then_some(()).ok_or(Cause::NO_SECRET)
    }

    /// Sets CC.EN, and waits for CSTS.RDY for as long as CAP.TO or CRTO says.
    fn enable(&self, capabilities: Capabilities) -> Result<(), Cause> {
        let configuration = Configuration::new(capabilities).enable();
        self.set_property(Property::Configuration, configuration.0)?;
        let began = now();
        if self.is_ready_by(began + millis(capabilities.ready_timeout_ms()))? {
            return Ok(());
        }
        if capabilities.has_ready_timeouts() {
            let question = Command {
                cdw11: READY_TIMEOUTS.into(),
                ..Command::property_get(Property::Status)
            };
            // CAST: The property has 32 bits, like CSTS.
            let timeouts = ReadyTimeouts(self.ask("Property Get", question)? as u32);
            if self.is_ready_by(began + millis(timeouts.with_media_ms()))? {
                return Ok(());
            }
        }
        Err(Cause::Other("the controller does not become ready", ENODEV))
    }

    fn is_ready_by(&self, deadline: Instant) -> Result<bool, Cause> {
        const FATAL: &str = "the controller reports a fatal error";

        loop {
            // CAST: The property has 32 bits.
            let status = ControllerStatus(self.property(Property::Status)? as u32);
            match (status.is_ready(), status.is_fatal()) {
                (true, false) => return Ok(true),
                (true, true) => {
                    self.tolerate(Oddity::FatalStatus, format_args!("{FATAL}, but is ready"));
                    return Ok(true);
                }
                (false, true) => return Err(Cause::Other(FATAL, ENODEV)),
                (false, false) if now() >= deadline => return Ok(false),
                (false, false) => self.waiter.sleep(READY_POLL_INTERVAL)?,
            }
        }
    }

    // Inlined, it would take the frame of `associate` past 2 KiB.
    #[inline(never)]
    fn describe(&self, id: u16, capabilities: Capabilities) -> Result<ControllerIdentity, Cause> {
        let options = &self.config.options;
        let raw = self.identify(cns::CONTROLLER, 0)?;
        let info = ControllerInfo::parse(raw.get()?, id, capabilities, options);
        let mut info = info.map_err(Cause::Controller)?;
        let described: &IdentifyController = raw.get()?;
        if info.is_io && described.cntrltype == IdentifyController::TYPE_DISCOVERY {
            self.tolerate(
                Oddity::ControllerType,
                format_args!("the controller has namespaces, but claims to be for discovery"),
            );
        }
        // Some targets leave VER at 0, and give their version only in VS.
        // CAST: The property has 32 bits.
        let property = optional(self.property(Property::Version))?.unwrap_or(0) as u32;
        info.version = info.version.max(Version(property));
        self.keep_alive.start(self, &info)?;

        let mut nvm = NvmLimits::default();
        // Targets of 1.3 and 1.4 have the structure too. Before 1.2, CNS has too few bits.
        if info.is_io && info.version >= Version::new(1, 2, 0) {
            if let Some(raw) = optional(self.identify(cns::COMMAND_SET_CONTROLLER, 0))? {
                nvm = NvmLimits::parse(raw.get()?, capabilities);
            }
        }
        let nvm = nvm.completed_from(raw.get()?, capabilities);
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

        let admin = self.queues.get(ADMIN).ok_or(Cause::CLOSED)?;
        self.controller.set_numa_node(admin.numa_node());
        let mut transfer = admin.limits();
        transfer.max_bytes = transfer.max_bytes.min(info.max_transfer);
        let max_entries = u16::try_from(info.max_queue_depth).unwrap_or(u16::MAX);
        Ok(ControllerIdentity {
            io_entries: options.queue_size.min(max_entries).max(2),
            polling: options.nr_poll_queues != 0,
            info,
            capabilities,
            nvm,
            promises_descriptors: Version(property) >= Version::new(1, 3, 0)
                || capabilities.has_command_sets(),
            instance: Instance::of(raw.get()?),
            offers_reset: reset::is_offered(raw.get()?),
            offers_placement: placement::is_offered(raw.get()?),
            has_timestamp: timestamp::is_offered(raw.get()?),
            shutdown_time: shutdown::time_needed(raw.get()?),
            temperatures: temperature::Limits::of(raw.get()?),
            transfer,
            effects,
        })
    }
}

impl Identified {
    /// Those of the events in OAES that the driver acts on.
    fn wanted_events(&self) -> u32 {
        self.identity().info.optional_events & WANTED_NOTICES
    }

    pub(crate) fn enable_events(&self) -> Result<(), Cause> {
        let wanted = self.wanted_events();
        if wanted != 0 {
            optional(self.ask("Set Features", Command::set_async_events(wanted)))?;
        }
        Ok(())
    }

    /// Asks for the first event, once the association is live: an event that came sooner could not
    /// pause its I/O. A controller that offers none may not have the request either.
    pub(crate) fn request_first_event(&self) {
        if self.wanted_events() != 0 {
            request_event(self);
        }
    }
}
