// SPDX-License-Identifier: GPL-2.0

//! A subsystem, and how it looks through each port.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, MutexGuard, Weak};

use crate::command::Management;
use crate::controller::WeakController;
use crate::events::Notice;
use crate::sync::Shared;
use crate::target::Core;
use crate::{
    invalid, AnaState, Controller, ControllerConfig, Namespace, Placement, Port, DISCOVERY_NQN,
};

const MAX_CONTROLLER_ID: u16 = 0xffef;

/// What a subsystem does for a host that has lost a controller. The default has none of it.
///
/// A controller is known to Connect commands until its last command has run, as on nvmet and SPDK.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Recovery {
    /// Each port is a node of a cluster, which denies having the controllers of the others.
    pub clustered: bool,
    /// Controllers take Cross-Controller Reset, also for those of other nodes.
    pub cross_controller_reset: bool,
    /// Controllers are of revision 2.1, and Abort stops a command that is delayed or held.
    pub immediate_abort: bool,
}

/// A handle to a subsystem.
///
/// A change applies to every port, replaces what was set for single ports, and sends hosts the
/// matching asynchronous event. The handles from [`Subsystem::on_port`] and
/// [`Subsystem::quietly`] narrow that:
///
/// ```
/// # use nvmeof_target::{Identity, Namespace, Target};
/// # let target = Target::new();
/// # let subsystem = target.add_subsystem("nqn.2026-01.test:disk", Default::default())?;
/// # let port = target.add_port(Default::default())?;
/// subsystem.add_namespace(1, Namespace::memory(1 << 20))?;
/// subsystem.change_namespace(1, |namespace| namespace.size *= 2)?;
/// let stealthy = subsystem.on_port(&port).quietly();
/// stealthy.change_namespace(1, |namespace| namespace.identity = Identity::random())?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct Subsystem {
    inner: Arc<Inner>,
    port: Option<u16>,
    quiet: bool,
}

struct Inner {
    core: Weak<Core>,
    nqn: String,
    state: Shared<State>,
    management: Shared<Management>,
}

#[derive(Default)]
struct State {
    config: PerPort<Arc<ControllerConfig>>,
    namespaces: BTreeMap<u32, PerPort<Option<Arc<Namespace>>>>,
    ana: BTreeMap<u32, PerPort<Option<AnaState>>>,
    ana_changes: u64,
    placement: PerPort<Option<Arc<Placement>>>,
    controllers: Vec<Controller>,
    /// Those whose admin queue has closed. Their queues and commands keep them.
    ended: Vec<WeakController>,
    recovery: Recovery,
    last_controller_id: u16,
}

/// A value that single ports may override.
#[derive(Default)]
struct PerPort<T> {
    common: T,
    overrides: BTreeMap<u16, T>,
}

impl<T> PerPort<T> {
    fn get(&self, port: Option<u16>) -> &T {
        port.and_then(|port| self.overrides.get(&port))
            .unwrap_or(&self.common)
    }

    fn set(&mut self, port: Option<u16>, value: T) {
        if let Some(port) = port {
            self.overrides.insert(port, value);
        } else {
            self.common = value;
            self.overrides.clear();
        }
    }
}

/// The contents of the ANA log.
pub(crate) struct AnaGroups {
    pub(crate) changes: u64,
    pub(crate) groups: BTreeMap<u32, (AnaState, Vec<u32>)>,
}

impl Subsystem {
    pub(crate) fn new(core: &Arc<Core>, nqn: &str, config: ControllerConfig) -> Self {
        let mut state = State::default();
        state.config.set(None, Arc::new(config));
        let inner = Inner {
            core: Arc::downgrade(core),
            nqn: nqn.into(),
            state: Shared::new(state),
            management: Shared::default(),
        };
        Self {
            inner: Arc::new(inner),
            port: None,
            quiet: false,
        }
    }

    /// Returns the subsystem's NQN.
    pub fn nqn(&self) -> &str {
        &self.inner.nqn
    }

    /// Returns a handle that sees and changes the subsystem only as `port` shows it.
    #[must_use]
    pub fn on_port(&self, port: &Port) -> Self {
        Self {
            port: Some(port.id()),
            quiet: self.quiet,
            inner: self.inner.clone(),
        }
    }

    /// Returns a handle whose changes send no event and stay out of the changed-namespace log.
    #[must_use]
    pub fn quietly(&self) -> Self {
        Self {
            quiet: true,
            ..self.clone()
        }
    }

    /// Returns the settings that the next controller gets.
    pub fn config(&self) -> ControllerConfig {
        ControllerConfig::clone(self.inner.state.lock().config.get(self.port))
    }

    /// Changes the settings that the next controller gets.
    pub fn configure(&self, change: impl FnOnce(&mut ControllerConfig)) -> io::Result<()> {
        let listed = |of: &ControllerConfig| (of.allowed_hosts.clone(), of.optional_sq_flow);
        let mut config = self.config();
        let before = listed(&config);
        change(&mut config);
        config.check()?;
        let is_news = listed(&config) != before && !self.quiet;
        let mut state = self.inner.state.lock();
        state.config.set(self.port, Arc::new(config));
        drop(state);
        if let Some(core) = self.inner.core.upgrade().filter(|_| is_news) {
            core.announce_discovery_change();
        }
        Ok(())
    }

    /// Returns what it does for a host that has lost a controller.
    pub fn recovery(&self) -> Recovery {
        self.inner.state.lock().recovery
    }

    /// Changes that, for every port. Hosts see it in Identify when they next connect.
    pub fn configure_recovery(&self, change: impl FnOnce(&mut Recovery)) {
        let mut recovery = self.recovery();
        change(&mut recovery);
        self.inner.state.lock().recovery = recovery;
    }

    /// Enables Flexible Data Placement in every namespace, or takes it away. No event is sent: hosts
    /// see it when they next connect.
    pub fn set_placement(&self, placement: Option<Placement>) {
        let mut state = self.inner.state.lock();
        state.placement.set(self.port, placement.map(Arc::new));
    }

    pub(crate) fn placement(&self) -> Option<Arc<Placement>> {
        self.inner.state.lock().placement.get(self.port).clone()
    }

    /// Returns the description of a namespace, which includes its medium.
    pub fn namespace(&self, nsid: u32) -> Option<Namespace> {
        self.lookup(nsid).map(|(found, _)| Namespace::clone(&found))
    }

    /// Adds a namespace under a free NSID. Only a namespace event is sent, even for a new group.
    pub fn add_namespace(&self, nsid: u32, namespace: Namespace) -> io::Result<()> {
        if self.lookup(nsid).is_some() {
            return Err(invalid(format!("namespace {nsid} exists already")));
        }
        self.store(nsid, Some(namespace))
    }

    /// Resizes, reformats, write-protects, re-identifies, regroups or replaces a namespace.
    pub fn change_namespace(
        &self,
        nsid: u32,
        change: impl FnOnce(&mut Namespace),
    ) -> io::Result<()> {
        let mut namespace = self.existing(nsid)?;
        let group = namespace.ana_group;
        change(&mut namespace);
        let regrouped = namespace.ana_group != group;
        self.store(nsid, Some(namespace))?;
        if regrouped {
            self.announce(Notice::Ana);
        }
        Ok(())
    }

    /// Removes a namespace and returns it, so that it can be added again.
    pub fn remove_namespace(&self, nsid: u32) -> io::Result<Namespace> {
        let namespace = self.existing(nsid)?;
        self.store(nsid, None)?;
        Ok(namespace)
    }

    /// Sets the state of an ANA group. It stays so, even in [`AnaState::Change`].
    pub fn set_ana_state(&self, group: u32, ana_state: AnaState) {
        let mut state = self.inner.state.lock();
        let states = state.ana.entry(group).or_default();
        states.set(self.port, Some(ana_state));
        state.ana_changes += 1;
        drop(state);
        self.announce(Notice::Ana);
    }

    /// Returns the controllers whose admin queue is open, oldest first.
    pub fn controllers(&self) -> Vec<Controller> {
        let state = self.inner.state.lock();
        let visible = |found: &&Controller| self.is_seen_through(found.port());
        state.controllers.iter().filter(visible).cloned().collect()
    }

    pub(crate) fn is_seen_through(&self, port: &Port) -> bool {
        self.port.is_none_or(|id| id == port.id())
    }

    /// Returns the controllers of every port that may still run a command, ended ones first.
    pub(crate) fn unfinished_controllers(&self) -> Vec<Controller> {
        let state = self.inner.state.lock();
        let ended = state.ended.iter().filter_map(WeakController::upgrade);
        let mut all: Vec<_> = ended.chain(state.controllers.iter().cloned()).collect();
        drop(state);
        all.retain(|found| !found.has_finished());
        all
    }

    /// Returns the controllers of every port.
    pub(crate) fn all_controllers(&self) -> Vec<Controller> {
        self.inner.state.lock().controllers.clone()
    }

    pub(crate) fn management(&self) -> MutexGuard<'_, Management> {
        self.inner.management.lock()
    }

    pub(crate) fn is_discovery(&self) -> bool {
        self.nqn() == DISCOVERY_NQN
    }

    pub(crate) fn lookup(&self, nsid: u32) -> Option<(Arc<Namespace>, AnaState)> {
        let state = self.inner.state.lock();
        let namespace = state.namespaces.get(&nsid)?.get(self.port).clone()?;
        let ana_state = self.ana_state(&state, namespace.ana_group);
        Some((namespace, ana_state))
    }

    /// Returns up to `limit` namespaces from NSID `first` on.
    pub(crate) fn list(&self, first: u32, limit: usize) -> Vec<(u32, Arc<Namespace>)> {
        let state = self.inner.state.lock();
        let all = state.namespaces.range(first..);
        all.filter_map(|(nsid, views)| Some((*nsid, views.get(self.port).clone()?)))
            .take(limit)
            .collect()
    }

    /// Returns the groups that have a namespace on this port.
    pub(crate) fn ana_groups(&self) -> AnaGroups {
        let state = self.inner.state.lock();
        let mut groups = BTreeMap::new();
        for (nsid, views) in &state.namespaces {
            if let Some(namespace) = views.get(self.port) {
                let group = namespace.ana_group;
                let empty = || (self.ana_state(&state, group), Vec::new());
                groups.entry(group).or_insert_with(empty).1.push(*nsid);
            }
        }
        let changes = state.ana_changes;
        AnaGroups { changes, groups }
    }

    /// Registers the controller that `create` makes from an ID, unless none is free.
    pub(crate) fn attach(
        &self,
        fixed_id: Option<u16>,
        create: impl FnOnce(u16) -> Controller,
    ) -> Option<Controller> {
        let mut state = self.inner.state.lock();
        let last = state.last_controller_id;
        let id = fixed_id.or_else(|| {
            let mut ids = (last + 1..=MAX_CONTROLLER_ID).chain(1..=last);
            ids.find(|id| state.controllers.iter().all(|other| other.id() != *id))
        })?;
        state.last_controller_id = id.min(MAX_CONTROLLER_ID);
        let controller = create(id);
        state.controllers.push(controller.clone());
        Some(controller)
    }

    pub(crate) fn detach(&self, controller: &Controller) {
        let mut state = self.inner.state.lock();
        state.controllers.retain(|other| other != controller);
        state.ended.retain(WeakController::is_kept);
        state.ended.push(controller.downgrade());
    }

    fn ana_state(&self, state: &State, group: u32) -> AnaState {
        let states = state.ana.get(&group);
        let set = states.and_then(|states| *states.get(self.port));
        set.unwrap_or(AnaState::Optimized)
    }

    fn existing(&self, nsid: u32) -> io::Result<Namespace> {
        self.namespace(nsid)
            .ok_or_else(|| invalid(format!("there is no namespace {nsid}")))
    }

    fn store(&self, nsid: u32, namespace: Option<Namespace>) -> io::Result<()> {
        let mut state = self.inner.state.lock();
        if let Some(namespace) = &namespace {
            namespace.check()?;
            let config = state.config.get(self.port);
            for (name, value, max) in [
                ("NSID", nsid, config.max_nsid.min(u32::MAX - 1)),
                ("ANA group", namespace.ana_group, config.ana_groups),
            ] {
                if !(1..=max).contains(&value) {
                    return Err(invalid(format!("{name} {value} is not from 1 to {max}")));
                }
            }
        }
        let views = state.namespaces.entry(nsid).or_default();
        views.set(self.port, namespace.map(Arc::new));
        state.ana_changes += 1;
        drop(state);
        self.announce(Notice::Namespace(nsid));
        Ok(())
    }

    fn announce(&self, notice: Notice) {
        if !self.quiet {
            for controller in self.controllers() {
                controller.notify(notice);
            }
        }
    }
}
