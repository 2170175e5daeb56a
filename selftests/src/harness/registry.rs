// SPDX-License-Identifier: GPL-2.0

//! The list of tests and the rules for choosing among them.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{ensure, Result};

use crate::fixture::{Backend, Setup, Transport};
use crate::system::machine::{self, Feature};

/// A family of tests. Its name starts theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Group {
    Data,
    Lifecycle,
    Abi,
    Multipath,
    Faults,
    Troubles,
    Protocol,
    Security,
    Discovery,
    Observe,
    Namespaces,
    Passthrough,
    Stacks,
    Rdma,
    Dma,
    Soak,
}

impl Group {
    pub(crate) const ALL: [Self; 16] = [
        Self::Data,
        Self::Lifecycle,
        Self::Abi,
        Self::Multipath,
        Self::Faults,
        Self::Troubles,
        Self::Protocol,
        Self::Security,
        Self::Discovery,
        Self::Observe,
        Self::Namespaces,
        Self::Passthrough,
        Self::Stacks,
        Self::Rdma,
        Self::Dma,
        Self::Soak,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Data => "data",
            Self::Lifecycle => "lifecycle",
            Self::Abi => "abi",
            Self::Multipath => "multipath",
            Self::Faults => "faults",
            Self::Troubles => "troubles",
            Self::Protocol => "protocol",
            Self::Security => "security",
            Self::Discovery => "discovery",
            Self::Observe => "observe",
            Self::Namespaces => "namespaces",
            Self::Passthrough => "passthrough",
            Self::Stacks => "stacks",
            Self::Rdma => "rdma",
            Self::Dma => "dma",
            Self::Soak => "soak",
        }
    }
}

/// One test and what it needs of the machine.
#[derive(Clone)]
pub(crate) struct Test {
    pub(crate) name: String,
    pub(crate) group: Group,
    pub(super) body: Rc<dyn Fn() -> Result<()>>,
    setup: Setup,
    pub(super) min_cpus: usize,
    /// How long the watchdog waits on the fast kernel.
    pub(super) limit: Duration,
    suits_debug: bool,
    needs: Option<Feature>,
}

impl Test {
    pub(crate) fn new(group: Group, name: &str, body: impl Fn() -> Result<()> + 'static) -> Self {
        Self {
            name: format!("{}::{name}", group.name()),
            group,
            body: Rc::new(body),
            setup: Setup::DEFAULT,
            min_cpus: 1,
            limit: Duration::from_secs(90),
            suits_debug: false,
            needs: None,
        }
    }

    pub(crate) fn with_limit(mut self, limit: Duration) -> Self {
        self.limit = limit;
        self
    }

    /// Whether a run over `transport` has this test. With none named, that is TCP and the whole
    /// of the groups about RDMA.
    fn belongs_to(&self, transport: Option<Transport>) -> bool {
        match transport {
            Some(transport) => self.setup.transport == transport,
            None => {
                matches!(self.group, Group::Rdma | Group::Dma)
                    || self.setup.transport == Transport::Tcp
            }
        }
    }

    fn suits_machine(&self) -> bool {
        self.min_cpus <= machine::cpus()
            && (self.suits_debug || !machine::is_debug())
            && self.needs.is_none_or(machine::has)
    }
}

/// The variants that one call to the registry has just added.
pub(crate) struct Added<'a>(&'a mut [Test]);

impl Added<'_> {
    /// Makes the variants for the first target part of the debug kernel's default run.
    pub(crate) fn debug(self) -> Self {
        let first = self.0.first().map(|test| test.setup.backend);
        for test in self.0.iter_mut() {
            test.suits_debug = Some(test.setup.backend) == first;
        }
        self
    }

    /// As [`debug`](Self::debug), and over TCP for the other target too.
    pub(crate) fn debug_both(self) -> Self {
        let added = self.debug();
        for test in added.0.iter_mut() {
            test.suits_debug |= test.setup.transport == Transport::Tcp;
        }
        added
    }

    pub(crate) fn cpus(self, min_cpus: usize) -> Self {
        self.0.iter_mut().for_each(|test| test.min_cpus = min_cpus);
        self
    }

    /// Leaves the variants out on a kernel that lacks `feature`.
    pub(crate) fn needs(self, feature: Feature) -> Self {
        self.0
            .iter_mut()
            .for_each(|test| test.needs = Some(feature));
        self
    }

    /// Has `wrapper` run the code of each variant.
    pub(crate) fn inside(self, wrapper: fn(&dyn Fn() -> Result<()>) -> Result<()>) -> Self {
        for test in self.0.iter_mut() {
            let body = test.body.clone();
            test.body = Rc::new(move || wrapper(&*body));
        }
        self
    }

    pub(crate) fn limit_secs(self, secs: u64) -> Self {
        let limit = Duration::from_secs(secs);
        self.0.iter_mut().for_each(|test| test.limit = limit);
        self
    }
}

/// Every test, in the order in which they run.
pub(crate) struct Registry {
    tests: Vec<Test>,
    group: Group,
}

impl Registry {
    pub(crate) fn new() -> Self {
        Self {
            tests: Vec::new(),
            group: Group::Data,
        }
    }

    /// Puts the tests added from now on in `group`.
    pub(crate) fn begin(&mut self, group: Group) {
        self.group = group;
    }

    /// Adds a test against both targets, over every transport.
    pub(crate) fn both(&mut self, name: &str, body: impl Body) -> Added<'_> {
        let backends = [Backend::Userspace, Backend::Nvmet];
        self.add(name, &backends, Transport::ALL, body)
    }

    /// Adds a test against one target, over every transport.
    pub(crate) fn on(&mut self, backend: Backend, name: &str, body: impl Body) -> Added<'_> {
        self.add(name, &[backend], Transport::ALL, body)
    }

    /// Adds a test against one target, over some transports.
    pub(crate) fn over(
        &mut self,
        backend: Backend,
        transports: &[Transport],
        name: &str,
        body: impl Body,
    ) -> Added<'_> {
        self.add(name, &[backend], transports, body)
    }

    /// Adds a test against the userspace target, over every transport.
    pub(crate) fn ours(&mut self, name: &str, body: impl Body) -> Added<'_> {
        self.on(Backend::Userspace, name, body)
    }

    /// Adds a test against the userspace target that only makes sense over TCP.
    pub(crate) fn tcp(&mut self, name: &str, body: impl Body) -> Added<'_> {
        self.add(name, &[Backend::Userspace], &[Transport::Tcp], body)
    }

    /// Adds a test against both targets that only makes sense over TCP.
    pub(crate) fn tcp_both(&mut self, name: &str, body: impl Body) -> Added<'_> {
        let backends = [Backend::Userspace, Backend::Nvmet];
        self.add(name, &backends, &[Transport::Tcp], body)
    }

    /// Adds a test against one target, over one transport.
    pub(crate) fn only(
        &mut self,
        backend: Backend,
        transport: Transport,
        name: &str,
        body: impl Body,
    ) -> Added<'_> {
        self.add(name, &[backend], &[transport], body)
    }

    /// Adds a test that chooses its own targets.
    pub(crate) fn push(&mut self, test: Test) {
        self.tests.push(test);
    }

    /// Adds the test of an earlier group that has this full name. Panics if there is none.
    pub(crate) fn borrow(&mut self, name: &str) -> Added<'_> {
        let original = self
            .find(name)
            .unwrap_or_else(|| panic!("no test is called {name}"));
        let test = Test {
            name: name.replacen(original.group.name(), self.group.name(), 1),
            group: self.group,
            ..original.clone()
        };
        let first = self.tests.len();
        self.tests.push(test);
        Added(&mut self.tests[first..])
    }

    fn add(
        &mut self,
        name: &str,
        backends: &[Backend],
        transports: &[Transport],
        body: impl Body,
    ) -> Added<'_> {
        let first = self.tests.len();
        for &transport in transports {
            for &backend in backends {
                let setup = Setup {
                    backend,
                    transport,
                    ..Setup::DEFAULT
                };
                let body = body.clone();
                let name = format!("{name}{}", setup.suffix());
                let test = Test::new(self.group, &name, move || body(setup));
                self.tests.push(Test { setup, ..test });
            }
        }
        Added(&mut self.tests[first..])
    }

    pub(crate) fn find(&self, name: &str) -> Option<&Test> {
        self.tests.iter().find(|test| test.name == name)
    }

    /// Chooses the tests in `groups` that match `patterns`; an empty list allows everything.
    ///
    /// A full name is taken at its word. Otherwise only tests of a run over `transport` are
    /// chosen, and unless `all` is set, only those that suit this machine.
    pub(crate) fn select(
        &self,
        groups: &[Group],
        patterns: &[String],
        transport: Option<Transport>,
        all: bool,
    ) -> Result<Vec<&Test>> {
        let suits = |test: &Test| test.belongs_to(transport) && (all || test.suits_machine());
        let chosen_by = |test: &Test, pattern: &str| match self.find(pattern) {
            Some(named) => named.name == test.name,
            None => matches(pattern, &test.name) && suits(test),
        };
        let chosen: Vec<&Test> = self
            .tests
            .iter()
            .filter(|test| groups.is_empty() || groups.contains(&test.group))
            .filter(|test| match patterns {
                [] => suits(test),
                _ => patterns.iter().any(|pattern| chosen_by(test, pattern)),
            })
            .collect();
        for pattern in patterns {
            ensure!(
                chosen.iter().any(|test| chosen_by(test, pattern)),
                "no test for this machine matches {pattern:?}; see --list --all"
            );
        }
        ensure!(
            !chosen.is_empty(),
            "no such test suits this machine; see --list --all"
        );
        Ok(chosen)
    }
}

/// The code of a test, run once for each setup.
pub(crate) trait Body: Fn(Setup) -> Result<()> + Clone + 'static {}

impl<F: Fn(Setup) -> Result<()> + Clone + 'static> Body for F {}

/// Whether `name` contains `pattern`, in which `*` stands for any text.
pub(super) fn matches(pattern: &str, name: &str) -> bool {
    pattern
        .split('*')
        .try_fold(name, |rest, piece| Some(rest.split_once(piece)?.1))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_in_order() {
        assert!(matches("fio", "data::fio_ext4.nvmet"));
        assert!(matches("data::*.nvmet", "data::fio_ext4.nvmet"));
        assert!(!matches("nvmet*fio", "data::fio_ext4.nvmet"));
    }

    #[test]
    fn a_full_name_chooses_one_test() {
        let mut registry = Registry::new();
        registry.both("x", |_| Ok(()));
        let count = |pattern: &str| {
            let chosen = registry.select(&[], &[pattern.into()], None, true);
            chosen.map(|tests| tests.len()).ok()
        };
        assert_eq!(count("data::x"), Some(1));
        assert_eq!(count("::x"), Some(2));
        assert_eq!(count("data::x.nvmet.siw"), Some(1));
        assert_eq!(count("y"), None);
    }

    #[test]
    fn names_are_unique() {
        let registry = crate::suite::registry();
        let names: std::collections::HashSet<_> =
            registry.tests.iter().map(|test| &test.name).collect();
        assert_eq!(names.len(), registry.tests.len());
    }
}
