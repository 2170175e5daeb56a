// SPDX-License-Identifier: GPL-2.0

//! The owner of all ports, subsystems and threads.

use std::fmt;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crate::discovery::Directory;
use crate::hooks::{Hooks, Registry};
use crate::journal::Journal;
use crate::sync::Shared;
use crate::{
    invalid, tls, ControllerConfig, Namespace, Port, PortConfig, Record, Subsystem, TlsConfig,
};

/// The well-known NQN of the discovery subsystem, which every port serves.
pub const DISCOVERY_NQN: &str = "nqn.2014-08.org.nvmexpress.discovery";

const MAX_NQN: usize = 223;

type Logger = Arc<dyn Fn(fmt::Arguments<'_>) + Send + Sync>;

/// A running target.
///
/// Dropping it resets every connection, discards delayed commands and waits for its threads. If
/// one of them panicked, such as on an assertion in a hook, the drop panics too.
pub struct Target {
    pub(crate) core: Arc<Core>,
    discovery: Subsystem,
}

/// What ports and queues share.
#[derive(Default)]
pub(crate) struct Core {
    pub(crate) subsystems: Shared<Vec<Subsystem>>,
    pub(crate) ports: Shared<Vec<Port>>,
    pub(crate) hooks: Arc<Registry>,
    pub(crate) journal: Journal,
    /// Taken after `subsystems`.
    pub(crate) directory: Shared<Directory>,
    pub(crate) discovery_generation: AtomicU64,
    pub(crate) stopping: AtomicBool,
    threads: Shared<Vec<JoinHandle<()>>>,
    panicked: AtomicBool,
    logger: Shared<Option<Logger>>,
}

impl Target {
    /// Creates a target with no port, and no subsystem but discovery.
    pub fn new() -> Self {
        let config = ControllerConfig {
            ana: false,
            ..ControllerConfig::default()
        };
        let core = Arc::new(Core::default());
        let discovery = Subsystem::new(&core, DISCOVERY_NQN, config);
        core.subsystems.lock().push(discovery.clone());
        Self { core, discovery }
    }

    /// Starts listening. Ports are numbered from 1 in the order they are added.
    ///
    /// The port belongs to the network namespace of the calling thread.
    pub fn add_port(&self, config: PortConfig) -> io::Result<Port> {
        self.open_port(config, None)
    }

    /// As [`Target::add_port`], for a TCP port that serves TLS 1.3 with pre-shared keys.
    pub fn add_tls_port(&self, config: PortConfig, tls: TlsConfig) -> io::Result<Port> {
        self.open_port(config, Some(tls::Service::new(tls)?))
    }

    fn open_port(&self, config: PortConfig, tls: Option<tls::Service>) -> io::Result<Port> {
        config.check()?;
        let mut ports = self.core.ports.lock();
        let id = u16::try_from(ports.len() + 1).map_err(|_| invalid("too many ports"))?;
        let port = Port::new(self.core.clone(), id, config, tls);
        port.start()?;
        ports.push(port.clone());
        drop(ports);
        self.core.announce_discovery_change();
        Ok(port)
    }

    /// Adds a subsystem with no namespace.
    pub fn add_subsystem(&self, nqn: &str, config: ControllerConfig) -> io::Result<Subsystem> {
        self.add_subsystem_with(nqn, config, [])
    }

    /// Adds a subsystem that has `namespaces`, from NSID 1, by the time that hosts hear of it.
    pub fn add_subsystem_with(
        &self,
        nqn: &str,
        config: ControllerConfig,
        namespaces: impl IntoIterator<Item = Namespace>,
    ) -> io::Result<Subsystem> {
        config.check()?;
        check_nqn(nqn)?;
        let subsystem = Subsystem::new(&self.core, nqn, config);
        for (nsid, namespace) in (1..).zip(namespaces) {
            subsystem.add_namespace(nsid, namespace)?;
        }
        let mut subsystems = self.core.subsystems.lock();
        let name = self.core.usual_name(nqn);
        if subsystems.iter().any(|other| other.nqn() == name) {
            return Err(invalid(format!("subsystem {nqn:?} exists already")));
        }
        subsystems.push(subsystem.clone());
        drop(subsystems);
        self.core.announce_discovery_change();
        Ok(subsystem)
    }

    /// Removes a subsystem and resets its connections. Hosts are then refused with DNR.
    pub fn remove_subsystem(&self, subsystem: &Subsystem) {
        let mut subsystems = self.core.subsystems.lock();
        subsystems.retain(|other| other.nqn() != subsystem.nqn());
        drop(subsystems);
        for controller in subsystem.controllers() {
            controller.reset_connections();
        }
        self.core.announce_discovery_change();
    }

    /// Returns the discovery subsystem.
    pub fn discovery(&self) -> &Subsystem {
        &self.discovery
    }

    /// Returns the place to add hooks that apply to every port.
    pub fn hooks(&self) -> Hooks {
        Hooks::new(self.core.hooks.clone(), None)
    }

    /// Returns the last [`RECORD_LIMIT`](crate::RECORD_LIMIT) commands that ran, oldest first.
    pub fn records(&self) -> Vec<Record> {
        self.core.journal.select(|_| true)
    }

    /// Forgets the records so far, for every port and controller. Counters keep their values.
    pub fn clear_records(&self) {
        self.core.journal.clear();
    }

    /// Has `logger` called with one line for each connect, refusal and end of a connection.
    pub fn set_logger(&self, logger: impl Fn(fmt::Arguments<'_>) + Send + Sync + 'static) {
        *self.core.logger.lock() = Some(Arc::new(logger));
    }
}

impl Default for Target {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        self.core.stopping.store(true, SeqCst);
        let ports = std::mem::take(&mut *self.core.ports.lock());
        for port in ports {
            port.stop();
        }
        let threads = std::mem::take(&mut *self.core.threads.lock());
        for thread in threads {
            self.core.join(thread);
        }
        // Closures often hold ports, which hold the core.
        self.core.hooks.clear();
        *self.core.logger.lock() = None;
        if self.core.panicked.load(SeqCst) && !thread::panicking() {
            panic!("a thread of the target panicked");
        }
    }
}

pub(crate) fn check_nqn(nqn: &str) -> io::Result<()> {
    if nqn.is_empty() || nqn.len() > MAX_NQN || nqn.contains('\0') {
        return Err(invalid(format!(
            "the NQN {nqn:?} is not 1 to {MAX_NQN} bytes of text"
        )));
    }
    Ok(())
}

impl Core {
    /// The discovery subsystem is listed under its well-known NQN, even if it has a unique one.
    fn usual_name<'a>(&self, nqn: &'a str) -> &'a str {
        match self.directory.lock().unique_nqn.as_deref() == Some(nqn) {
            true => DISCOVERY_NQN,
            false => nqn,
        }
    }

    pub(crate) fn subsystem(&self, nqn: &str) -> Option<Subsystem> {
        let nqn = self.usual_name(nqn);
        let subsystems = self.subsystems.lock();
        subsystems.iter().find(|found| found.nqn() == nqn).cloned()
    }

    pub(crate) fn announce_discovery_change(&self) {
        self.discovery_generation.fetch_add(1, SeqCst);
        let discovery = self.subsystem(DISCOVERY_NQN);
        for controller in discovery.iter().flat_map(Subsystem::controllers) {
            controller.notify(crate::events::Notice::Discovery);
        }
    }

    pub(crate) fn log(&self, line: fmt::Arguments<'_>) {
        let logger = self.logger.lock().clone();
        if let Some(logger) = logger {
            logger(line);
        }
    }

    /// Starts a thread that the target waits for when it is dropped.
    pub(crate) fn spawn(&self, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let thread = thread::Builder::new().name("target-queue".into());
        let thread = thread.spawn(work)?;
        let mut threads = self.threads.lock();
        // Reaping only when the list is full keeps the cost per thread constant.
        if threads.len() == threads.capacity() {
            for old in std::mem::take(&mut *threads) {
                if old.is_finished() {
                    self.join(old);
                } else {
                    threads.push(old);
                }
            }
            let running = threads.len();
            threads.reserve(running);
        }
        threads.push(thread);
        Ok(())
    }

    pub(crate) fn join(&self, thread: JoinHandle<()>) {
        if thread.join().is_err() {
            self.panicked.store(true, SeqCst);
        }
    }
}
