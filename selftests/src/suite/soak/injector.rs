// SPDX-License-Identifier: GPL-2.0

//! The soak's faults. Each takes one resource, lasts a while and undoes itself.
//!
//! Faults on different resources overlap, so both paths may be out at once. The seed fixes
//! their order and lengths; how they meet the I/O is up to the scheduler.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, ScopedJoinHandle};

use anyhow::anyhow;

use crate::fixture::Transport;
use crate::suite::prelude::*;
use crate::system::memory;

#[derive(Clone, Copy, Debug)]
enum Fault {
    PortDown(usize),
    /// The port takes writes, drops its connections, and applies the writes afterwards.
    LateWrites(usize),
    Silence(usize),
    /// The link to the port loses every packet.
    Blackout(usize),
    Ana(usize, Ana),
    Reset(usize),
    CpuOffline(usize),
    NoMemory(u32),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Resource {
    Port(usize),
    AnaState(usize),
    Controller(usize),
    Cpus,
    Memory,
}

impl Fault {
    fn choose(random: &mut fastrand::Rng) -> Self {
        const STATES: [Ana; 4] = [
            Ana::NonOptimized,
            Ana::Inaccessible,
            Ana::PersistentLoss,
            Ana::Change,
        ];
        let (path, detail) = (random.usize(..2), random.usize(..1024));
        match random.u8(..16) {
            0..2 => Self::PortDown(path),
            2..5 => Self::LateWrites(path),
            5..7 => Self::Silence(path),
            7..9 => Self::Reset(path),
            9 if machine::cpus() > 1 => Self::CpuOffline(1 + detail % (machine::cpus() - 1)),
            9..12 if machine::has(Feature::FaultInjection) => {
                Self::NoMemory(1 + detail as u32 % 10)
            }
            _ => Self::Ana(path, STATES[detail % STATES.len()]),
        }
    }

    /// The nearest that nvmet can be made to do.
    fn without_hooks(self) -> Self {
        match self {
            Self::LateWrites(port) => Self::PortDown(port),
            Self::Silence(port) => Self::Blackout(port),
            other => other,
        }
    }

    fn resource(self) -> Resource {
        match self {
            Self::PortDown(port)
            | Self::LateWrites(port)
            | Self::Silence(port)
            | Self::Blackout(port) => Resource::Port(port),
            Self::Ana(port, _) => Resource::AnaState(port),
            Self::Reset(port) => Resource::Controller(port),
            Self::CpuOffline(_) => Resource::Cpus,
            Self::NoMemory(_) => Resource::Memory,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::PortDown(_) => "ports down",
            Self::LateWrites(_) => "drops with late writes",
            Self::Silence(_) => "silences",
            Self::Blackout(_) => "blackouts",
            Self::Ana(..) => "ANA changes",
            Self::Reset(_) => "resets",
            Self::CpuOffline(_) => "CPUs offline",
            Self::NoMemory(_) => "spells of failing allocations",
        }
    }

    /// `length` is at most one keep-alive timeout.
    fn inject(
        self,
        connected: &ConnectedDisk,
        network: Option<&Network>,
        length: Duration,
        late_writes: &AtomicUsize,
    ) -> Result<()> {
        match self {
            Self::PortDown(port) => {
                connected.target.set_port_up(port, false)?;
                sleep(length / 2);
                match network {
                    Some(network) => network.set_port_up(&connected.target, port, true),
                    None => connected.target.set_port_up(port, true),
                }
            }
            Self::LateWrites(port) => {
                // The target drops a delayed command once its keep-alive timer has expired.
                let port = connected.target.port(port);
                let late = CommandCounter::applying(&port.hooks(), is_write, move || {
                    Action::Delay(length)
                });
                let deadline = Instant::now() + length / 2;
                while late.count() == 0 && Instant::now() < deadline {
                    sleep(millis(10));
                }
                port.reset_connections();
                late_writes.fetch_add(late.count(), Ordering::Relaxed);
                Ok(())
            }
            Self::Silence(port) => {
                // Some end before the host has noticed, and some after it has given up.
                connected.target.port(port).silence();
                sleep(length * 2);
                connected.target.port(port).wake();
                Ok(())
            }
            Self::Blackout(port) => {
                let link = &network.context("the port has no link")?.links[port];
                link.impair("loss 100%")?;
                sleep(length * 2);
                link.impair("")
            }
            Self::Ana(port, state) => {
                connected.target.set_ana(port, 1, state)?;
                sleep(length / 2);
                connected.target.set_ana(port, 1, Ana::Optimized)
            }
            Self::Reset(port) => {
                // Another fault may well make the reset fail, but not hang.
                let controller = connected.controllers[port];
                Task::spawn(move || controller.set("reset_controller", 1))
                    .join("a reset")
                    .map(drop)
            }
            Self::CpuOffline(cpu) => {
                // Hotplug itself can fail for want of memory.
                if machine::set_cpu_online(cpu, false).is_ok() {
                    sleep(length / 2);
                }
                wait::until("the CPU to return", || {
                    machine::set_cpu_online(cpu, true).is_ok()
                })
            }
            Self::NoMemory(percent) => {
                match connected.target.setup.transport {
                    Transport::Tcp => memory::fail_atomic_allocations(percent)?,
                    // The adapters' workers must be spared. rxe never connects again once it has
                    // had no memory for a packet, and iw_cm waits for ever for a dropped event.
                    Transport::Rxe | Transport::Siw => {
                        memory::fail_exposed_atomic_allocations(percent)?;
                    }
                }
                sleep(length / 2);
                memory::stop_failing_allocations()
            }
        }
    }
}

pub(super) struct FaultInjector<'a> {
    connected: &'a ConnectedDisk,
    /// That of a target which has no hooks.
    network: Option<&'a Network>,
    kato: Duration,
    random: fastrand::Rng,
    last_round: Vec<Fault>,
    totals: BTreeMap<&'static str, u32>,
    late_writes: AtomicUsize,
}

impl<'a> FaultInjector<'a> {
    pub(super) fn new(
        connected: &'a ConnectedDisk,
        network: Option<&'a Network>,
        kato: Duration,
        seed: u64,
    ) -> Self {
        Self {
            connected,
            network,
            kato,
            random: fastrand::Rng::with_seed(seed),
            last_round: Vec::new(),
            totals: BTreeMap::new(),
            late_writes: AtomicUsize::new(0),
        }
    }

    /// Inflicts `count` faults, and returns when all are undone.
    pub(super) fn round(&mut self, count: u32) -> Result<()> {
        let join = |fault: ScopedJoinHandle<'_, Result<()>>| {
            fault.join().map_err(|_| anyhow!("a fault panicked"))?
        };
        let (connected, network, late_writes) = (self.connected, self.network, &self.late_writes);
        self.last_round.clear();
        thread::scope(|scope| {
            let mut running = BTreeMap::new();
            for _ in 0..count {
                let fault = Fault::choose(&mut self.random);
                let fault = network.map_or(fault, |_| fault.without_hooks());
                let length = self.kato * self.random.u32(20..100) / 100;
                running.remove(&fault.resource()).map_or(Ok(()), join)?;
                let thread =
                    scope.spawn(move || fault.inject(connected, network, length, late_writes));
                running.insert(fault.resource(), thread);
                self.last_round.push(fault);
                *self.totals.entry(fault.name()).or_default() += 1;
                sleep(self.kato * self.random.u32(..80) / 100);
            }
            running.into_values().try_for_each(join)
        })
    }

    pub(super) fn last_round(&self) -> String {
        format!("{:?}", self.last_round)
    }

    pub(super) fn summary(&self) -> String {
        let totals: Vec<_> = self
            .totals
            .iter()
            .map(|(name, n)| format!("{n} {name}"))
            .collect();
        let late_writes = self.late_writes.load(Ordering::Relaxed);
        format!(
            "{}; {late_writes} writes delayed past a drop",
            totals.join(", ")
        )
    }
}
