// SPDX-License-Identifier: GPL-2.0

//! One schedule on the loaded driver.
//!
//! Each I/O starts at a fixed time, on a thread and a block of its own. So both drivers get the
//! same I/O however long any of it takes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use nvmeof_target::{Holder, Hook};

use super::schedule::{Schedule, Trouble};
use crate::fixture::nvmet;
use crate::suite::prelude::*;

pub(super) const INTERVAL: Duration = millis(400);

/// How long I/O goes on after the last trouble, and how long after that it may take to end.
const AFTERMATH: Duration = secs(3);
const LONGEST_WAIT: Duration = secs(90);

const BLOCK: usize = 4 * KIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    Right(Duration),
    Error,
    WrongData,
    Hung,
}

pub(super) struct Io {
    pub(super) is_write: bool,
    pub(super) end: End,
    /// For each path, whether the driver sent it anything between this I/O and the next.
    pub(super) used: Vec<bool>,
    /// For how long the target's [`Trouble::Slowness`] took it.
    pub(super) slowed: Duration,
}

pub(super) struct Record {
    pub(super) ios: Vec<Io>,
    pub(super) kept_disk: bool,
    pub(super) lost_connection: bool,
    pub(super) fenced: bool,
    /// Whether some fence stood until its timer ran out.
    pub(super) lacked_proof: bool,
}

/// What the troubles that are in force make of one port.
#[derive(Clone, PartialEq)]
struct Condition {
    up: bool,
    netem: &'static str,
    ana: Ana,
    paused: bool,
    status: Option<Status>,
    slowness: Duration,
    admin_stalled: bool,
}

impl Condition {
    fn at(schedule: &Schedule, port: usize, now: Duration) -> Self {
        let is_standby = schedule.has_standby && port == schedule.paths - 1;
        let mut this = Self {
            up: true,
            netem: "",
            ana: if is_standby {
                Ana::NonOptimized
            } else {
                Ana::Optimized
            },
            paused: false,
            status: None,
            slowness: Duration::ZERO,
            admin_stalled: false,
        };
        let faults = schedule.faults.iter();
        for fault in faults.filter(|fault| fault.ports.contains(&port) && fault.time.contains(&now))
        {
            match fault.trouble {
                Trouble::Outage => this.up = false,
                Trouble::Restart => this.up &= now >= (fault.time.start + fault.time.end) / 2,
                Trouble::Blackout => this.netem = "loss 100%",
                Trouble::Distance if this.netem.is_empty() => this.netem = "delay 100ms",
                Trouble::Ana(state) => this.ana = state,
                Trouble::Pause => this.paused = true,
                Trouble::Status(status) => this.status = Some(status),
                Trouble::Slowness(count) => this.slowness = secs(count),
                Trouble::AdminStall => this.admin_stalled = true,
                Trouble::Distance | Trouble::Growth => {}
            }
        }
        this
    }
}

/// One port, with what keeps its condition in force.
struct Port {
    condition: Condition,
    io_hooks: Vec<Hook>,
    admin_hook: Option<CommandCounter>,
    stalled: Holder,
}

struct Stage<'a> {
    network: &'a Network,
    schedule: &'a Schedule,
    ports: Vec<Port>,
    has_namespace: bool,
    /// By the block at which an I/O starts.
    slowed: Arc<Mutex<BTreeMap<u64, Duration>>>,
    connected: ConnectedDisk,
}

impl Stage<'_> {
    fn advance_to(&mut self, now: Duration) -> Result<()> {
        let faults = || self.schedule.faults.iter();
        let has_namespace =
            !faults().any(|f| f.trouble == Trouble::Restart && f.time.contains(&now));
        let grows = faults().any(|f| f.trouble == Trouble::Growth && f.time.start == now);
        for index in 0..self.ports.len() {
            self.set_condition(index, Condition::at(self.schedule, index, now))?;
        }
        let ConnectedDisk { target, volume, .. } = &mut self.connected;
        volume.size += usize::from(grows) * MIB;
        match (
            std::mem::replace(&mut self.has_namespace, has_namespace),
            has_namespace,
        ) {
            (true, false) => target.remove(volume),
            (false, true) => target.add(volume.clone()).map(drop),
            (true, true) if grows => target.resize(volume),
            _ => Ok(()),
        }
    }

    fn set_condition(&mut self, index: usize, new: Condition) -> Result<()> {
        let (target, port) = (&self.connected.target, &mut self.ports[index]);
        let old = std::mem::replace(&mut port.condition, new.clone());
        if old.netem != new.netem {
            self.network.links[index].impair(new.netem)?;
        }
        if old.up != new.up {
            self.network.set_port_up(target, index, new.up)?;
        }
        if old.ana != new.ana {
            target.set_ana(index, 1, new.ana)?;
        }
        match (old.paused, new.paused) {
            (false, true) => target.port(index).silence(),
            (true, false) => target.port(index).wake(),
            _ => {}
        }
        if (old.status, old.slowness) != (new.status, new.slowness) {
            // The delay keeps the C driver, which retries at once, from using up the CPU.
            let (slowness, hooks) = (new.slowness, target.port(index).hooks());
            port.io_hooks.clear();
            if let Some(status) = new.status {
                port.io_hooks
                    .push(hooks.on_command(move |r| when(r.is_io(), Action::Fail(status))));
                port.io_hooks
                    .push(hooks.on_reply(|r, _| when(r.is_io(), Action::Delay(millis(100)))));
            } else if !slowness.is_zero() {
                let slowed = self.slowed.clone();
                port.io_hooks.push(hooks.on_command(move |request| {
                    if let (true, Ok(mut slowed)) = (request.is_io(), slowed.lock()) {
                        slowed.insert(request.command().lba(), slowness);
                    }
                    when(request.is_io(), Action::Delay(slowness))
                }));
            }
        }
        if old.admin_stalled != new.admin_stalled {
            let holder = port.stalled.clone();
            let hold = move || Action::Hold(holder.clone());
            let is_admin = |request: &Request| request.queue().id() == Some(0);
            port.admin_hook = new
                .admin_stalled
                .then(|| CommandCounter::applying(&target.port(index).hooks(), is_admin, hold));
            port.stalled
                .take_all()
                .into_iter()
                .for_each(Request::resume);
        }
        Ok(())
    }

    /// A count for each path that changes whenever the driver sends it I/O.
    fn traffic(&self) -> Vec<Option<u64>> {
        let started = |controller: &Controller| controller.find_path(1)?.started().ok();
        self.connected.controllers.iter().map(started).collect()
    }
}

fn offset_of(index: usize) -> usize {
    // The gaps keep the block layer from merging neighbours.
    MIB + index * 2 * BLOCK
}

fn start_io(
    connected: &ConnectedDisk,
    index: usize,
    is_write: bool,
) -> Result<Task<Result<Vec<u8>>>> {
    let (offset, data, disk) = (
        offset_of(index),
        pattern(index as u64, BLOCK),
        connected.disk.clone(),
    );
    let volume = connected.volume.clone();
    if !is_write {
        volume.poke(offset, &data)?;
    }
    Ok(Task::spawn(move || match is_write {
        true => disk
            .write(offset, &data)
            .map_err(Into::into)
            .and_then(|()| volume.peek(offset, BLOCK)),
        false => Ok(disk.read(offset, BLOCK)?),
    }))
}

fn connect(network: &Network, schedule: &Schedule) -> Result<ConnectedDisk> {
    let setup = Setup {
        backend: schedule.backend,
        ..Setup::DEFAULT
    };
    let target = network.target_on(setup, schedule.paths)?;
    let connected = match schedule.has_standby {
        true => ConnectedDisk::standby_on(target, "")?,
        false => ConnectedDisk::on(target, Volume::new(1), "")?,
    };
    connected.a().set_policy(schedule.policy)?;
    connected.wait_for_partition_scan()?;
    Ok(connected)
}

pub(super) fn run(network: &Network, schedule: &Schedule) -> Result<Record> {
    let port = |index| Port {
        condition: Condition::at(schedule, index, Duration::ZERO),
        io_hooks: Vec::new(),
        admin_hook: None,
        stalled: Holder::new(),
    };
    let mut stage = Stage {
        network,
        schedule,
        ports: (0..schedule.paths).map(port).collect(),
        has_namespace: true,
        slowed: Arc::default(),
        connected: connect(network, schedule)?,
    };
    let mut log = KernelLog::from_now()?;

    let count = (schedule.end() + AFTERMATH).div_duration_f32(INTERVAL) as u32;
    let starts: BTreeSet<Duration> = (0..count).map(|index| INTERVAL * index).collect();
    let changes: BTreeSet<Duration> = (schedule.faults.iter())
        .flat_map(|fault| {
            [
                fault.time.start,
                (fault.time.start + fault.time.end) / 2,
                fault.time.end,
            ]
        })
        .collect();
    let (mut tasks, mut traffic) = (Vec::new(), Vec::new());
    let started = Instant::now();
    for &time in starts.union(&changes) {
        sleep(time.saturating_sub(started.elapsed()));
        if changes.contains(&time) {
            stage.advance_to(time)?;
        }
        if starts.contains(&time) {
            // Two and two, so that round-robin gives each path both kinds.
            let is_write = tasks.len() % 4 < 2;
            traffic.push(stage.traffic());
            tasks.push((is_write, start_io(&stage.connected, tasks.len(), is_write)?));
        }
    }
    sleep(INTERVAL);
    traffic.push(stage.traffic());

    let (deadline, mut ios) = (Instant::now() + LONGEST_WAIT, Vec::new());
    for (index, (is_write, task)) in tasks.into_iter().enumerate() {
        let end = match task.finish_timed(deadline.saturating_duration_since(Instant::now()), "") {
            Ok((Ok(found), took)) if found == pattern(index as u64, BLOCK) => End::Right(took),
            Ok((Ok(_), _)) => End::WrongData,
            Ok((Err(_), _)) => End::Error,
            Err(_) => End::Hung,
        };
        let used = traffic[index]
            .iter()
            .zip(&traffic[index + 1])
            .map(|(before, after)| before != after);
        let block = (offset_of(index) / BLOCK) as u64;
        let slowed = stage
            .slowed
            .lock()
            .ok()
            .and_then(|slowed| slowed.get(&block).copied());
        ios.push(Io {
            slowed: slowed.unwrap_or_default(),
            is_write,
            end,
            used: used.collect(),
        });
    }
    let lines = log.take_driver_lines();
    let logged = |words| lines.iter().any(|line| line.contains(words));
    let record = Record {
        ios,
        kept_disk: stage.connected.disk.exists(),
        lost_connection: logged("connection lost")
            || logged("resetting controller")
            || logged("starting error recovery"),
        fenced: logged("holding unanswered writes"),
        lacked_proof: logged("its timer ran out"),
    };
    drop(stage);
    Controller::delete_leftovers()?;
    nvmet::remove_leftovers()?;
    Ok(record)
}
