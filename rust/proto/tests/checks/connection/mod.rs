// SPDX-License-Identifier: GPL-2.0

//! A TCP connection and a model target, joined in memory and driven by a script of any bytes.
//!
//! The script decides what is submitted, where each send and receive stops, when bytes are
//! acknowledged and what the target does. A broken promise panics.

mod target;

use nvmeof_proto::{
    command::{
        Command,
        Direction,
        Outcome,
        Reply, //
    },
    opcode::{
        fabrics,
        nvm,
        FABRICS, //
    },
    tcp::{
        connection::*,
        pdu::Digests, //
    },
    time::{
        seconds,
        Instant, //
    },
};
use std::{
    collections::VecDeque,
    ops::Range, //
};
use target::Target;

const SLOTS: u16 = 4;
const PRIORITIES: [Priority; 3] = [Priority::Normal, Priority::High, Priority::Low];
/// More bytes than all the slots can have to send.
const ROOMY: usize = 4096;

/// The choices of one run. After the last, each is 0.
struct Script<'a>(std::slice::Iter<'a, u8>);

impl Script<'_> {
    fn byte(&mut self) -> u8 {
        self.0.next().copied().unwrap_or(0)
    }

    /// Returns where to stop among `available` bytes, which half of the time is at their end.
    fn cut(&mut self, available: usize) -> usize {
        match self.byte() {
            cut if cut % 2 == 0 => available,
            cut => available.min((cut / 2).into()),
        }
    }
}

fn crc32c(crc: u32, bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0x82f6_3b78);
    bytes
        .iter()
        .fold(crc, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))
}

/// The right data of a job, which differs from job to job and from place to place.
fn pattern(job: usize, range: Range<u32>) -> Vec<u8> {
    range
        .map(|offset| ((offset + 1) * (job as u32 * 2 + 3) % 251) as u8)
        .collect()
}

struct Job {
    number: usize,
    length: u32,
    direction: Direction,
    received: Vec<u8>,
}

/// What has happened to a job, by its number.
#[derive(Default)]
struct Record {
    ended: bool,
    bytes_sent: u32,
    /// How much of the stream must be acknowledged before the network has let go of its data.
    pinned_until: usize,
}

/// One send: each byte, and the job whose data it is.
struct Batch {
    bytes: Vec<(u8, Option<usize>)>,
    room: usize,
    full: bool,
}

impl Batch {
    fn append(&mut self, bytes: &[u8], job: Option<usize>) {
        let fitting = bytes.len().min(self.room - self.bytes.len());
        self.bytes
            .extend(bytes[..fitting].iter().map(|&byte| (byte, job)));
        self.full |= fitting < bytes.len();
    }
}

impl Output<'_, Job> for Batch {
    fn bytes(&mut self, bytes: &[u8]) {
        self.append(bytes, None);
    }

    fn data(&mut self, job: &Job, range: Range<u32>) {
        assert!(job.direction == Direction::ToTarget && range.end <= job.length);
        self.append(&pattern(job.number, range), Some(job.number));
    }

    fn crc32c(&self, crc: u32, job: &Job, range: Range<u32>) -> u32 {
        assert!(range.end <= job.length);
        crc32c(crc, &pattern(job.number, range))
    }

    fn is_full(&self) -> bool {
        self.full
    }
}

/// One receive.
struct Packet<'a> {
    bytes: &'a [u8],
    truthful: bool,
    completed: Vec<(Job, Reply)>,
}

impl<'a> Packet<'a> {
    fn take(&mut self, count: usize) -> &'a [u8] {
        let (front, rest) = self.bytes.split_at(count);
        self.bytes = rest;
        front
    }
}

impl Input<Job> for Packet<'_> {
    fn remaining(&self) -> u32 {
        self.bytes.len() as u32
    }

    fn read(&mut self, buffer: &mut [u8]) -> bool {
        buffer.copy_from_slice(self.take(buffer.len()));
        true
    }

    fn read_data(&mut self, job: Option<&mut Job>, range: Range<u32>) -> bool {
        let bytes = self.take(range.len());
        if let Some(job) = job {
            assert!(job.direction == Direction::ToHost && range.end <= job.length);
            assert_eq!(range.start as usize, job.received.len());
            assert!(!self.truthful || bytes == pattern(job.number, range));
            job.received.extend(bytes);
        }
        true
    }

    fn crc32c(&self, crc: u32, length: u32) -> u32 {
        crc32c(crc, &self.bytes[..length as usize])
    }

    fn complete(&mut self, job: Job, reply: Reply) {
        self.completed.push((job, reply));
    }
}

struct World {
    host: Connection<Vec<Slot<Job>>>,
    target: Target,
    records: Vec<Record>,
    to_target: VecDeque<u8>,
    sent: usize,
    acknowledged: usize,
    now: Instant,
}

impl World {
    fn new(script: &mut Script<'_>) -> Self {
        let settings = Settings {
            digests: Digests::from_bits(script.byte()),
            in_capsule_size: u32::from(script.byte() & 0xf0),
            max_data_pdu: u32::from(script.byte()) + 4,
            crc32c,
        };
        Self {
            host: Connection::new(settings, (0..SLOTS).map(|_| Slot::default()).collect()),
            target: Target::new(settings),
            records: Vec::new(),
            to_target: VecDeque::new(),
            sent: 0,
            acknowledged: 0,
            now: Instant::default(),
        }
    }

    fn submit(&mut self, priority: Priority, opcode: u8, length: u32) {
        let number = self.records.len();
        let mut command = Command::new(opcode, fabrics::CONNECT.into());
        let direction = command.direction();
        let length = if direction == Direction::None {
            0
        } else {
            length
        };
        (command.cdw2, command.cdw3) = ((number as u32).into(), length.into());
        command.cdw10 = (priority as u32).into();
        let had_room = self.host.room() != 0;
        let job = Job {
            number,
            length,
            direction,
            received: Vec::new(),
        };
        let taken = self.host.submit_with(priority, command, length, job);
        assert_eq!(taken.is_ok(), had_room);
        if had_room {
            self.records.push(Record::default());
        }
    }

    /// Lets the host describe up to `room` bytes, and sends as many of them as `cut` says.
    fn send(&mut self, room: usize, cut: impl FnOnce(usize) -> usize) {
        let mut batch = Batch {
            bytes: Vec::new(),
            room,
            full: false,
        };
        let is_all = self.host.write(&mut batch);
        assert_eq!(
            self.host.has_output(),
            batch.full || !batch.bytes.is_empty()
        );
        let count = cut(batch.bytes.len());
        self.host.sent(count as u32);
        // The last batch is not corked, so a wrong answer would leave bytes unsent.
        assert_eq!(
            !self.host.has_output(),
            is_all && count == batch.bytes.len()
        );
        for &(byte, job) in &batch.bytes[..count] {
            self.to_target.push_back(byte);
            self.sent += 1;
            if let Some(job) = job {
                self.records[job].bytes_sent += 1;
                self.records[job].pinned_until = self.sent;
            }
        }
    }

    /// Commands that it ages may overtake those of their old priority.
    fn pass_a_second(&mut self) {
        self.now = self.now + seconds(1);
        self.host.age(self.now);
        self.target.keeps_order = self.now.0 < seconds(2);
    }

    fn deliver(&mut self, count: usize) {
        self.to_target
            .drain(..count)
            .for_each(|byte| self.target.receive(byte));
    }

    fn acknowledge(&mut self, count: usize) {
        self.acknowledged += count;
        let mut completed = Vec::new();
        let was_waiting = self.host.has_answered_jobs();
        self.host
            .release_answered(self.unacknowledged(), |job, reply| {
                completed.push((job, reply))
            });
        assert!(was_waiting || completed.is_empty());
        self.complete(completed);
    }

    fn unacknowledged(&self) -> u32 {
        (self.sent - self.acknowledged) as u32
    }

    fn receive(&mut self, count: usize) -> Result<(), Violation> {
        let bytes: Vec<u8> = self.target.to_host.drain(..count).collect();
        let mut packet = Packet {
            bytes: &bytes,
            truthful: self.target.truthful,
            completed: Vec::new(),
        };
        let result = self.host.receive(&mut packet, self.unacknowledged());
        assert!(result.is_err() || packet.bytes.is_empty());
        assert!(result.is_ok() || !self.target.correct, "{result:?}");
        self.complete(packet.completed);
        result
    }

    fn complete(&mut self, completed: Vec<(Job, Reply)>) {
        for (job, reply) in completed {
            let record = &self.records[job.number];
            assert!(record.pinned_until <= self.acknowledged);
            if self.target.correct {
                assert_eq!(reply, self.target.replies[&job.number]);
            }
            if reply.status.is_success() {
                assert_eq!(record.bytes_sent + job.received.len() as u32, job.length);
                if self.target.correct && job.direction == Direction::ToHost {
                    assert_eq!(job.received, pattern(job.number, 0..job.length));
                }
            }
            self.end(&job);
        }
    }

    fn end(&mut self, job: &Job) {
        assert!(!std::mem::replace(
            &mut self.records[job.number].ended,
            true
        ));
    }

    fn step(&mut self, script: &mut Script<'_>, may_misbehave: bool) -> Result<(), Violation> {
        match script.byte() % 32 {
            0..=4 => {
                let opcodes = [
                    nvm::READ,
                    nvm::WRITE,
                    nvm::READ,
                    nvm::WRITE,
                    nvm::FLUSH,
                    FABRICS,
                ];
                let choice = usize::from(script.byte());
                self.submit(
                    PRIORITIES[choice / 6 % 3],
                    opcodes[choice % 6],
                    script.byte().into(),
                );
            }
            5 => match script.byte() {
                0..=63 => self.pass_a_second(),
                size => self.host.cut_data_pdus(u32::from(size) - 60),
            },
            6..=10 => self.send(script.cut(ROOMY), |described| script.cut(described)),
            11..=15 => self.deliver(script.cut(self.to_target.len())),
            16..=21 => {
                let open = self.target.open_jobs();
                if let Some(index) = usize::from(script.byte()).checked_rem(open.len()) {
                    self.target.act(open[index], script);
                }
            }
            22..=26 => self.receive(script.cut(self.target.to_host.len()))?,
            27..=29 => {
                self.acknowledge(script.cut(self.sent - self.to_target.len() - self.acknowledged))
            }
            30 => {
                let (mask, mut taken) = (usize::from(script.byte()), Vec::new());
                self.host
                    .abandon_reads(|job| job.number & mask == 0, |job| taken.push(job));
                assert!(taken.iter().all(|job| job.direction == Direction::ToHost));
                taken.iter().for_each(|job| self.end(job));
            }
            _ if may_misbehave => self.target.misbehave(script),
            _ => {}
        }
        let in_flight = self.records.iter().filter(|record| !record.ended).count();
        assert_eq!(usize::from(self.host.jobs()), in_flight);
        assert_eq!(
            self.host.jobs() + self.host.abandoned() + self.host.room(),
            SLOTS
        );
        Ok(())
    }

    /// Sends up to `room` bytes, and lets everything else happen that can.
    fn round_trip(&mut self, room: usize) {
        self.send(room, |described| described);
        self.deliver(self.to_target.len());
        self.acknowledge(self.sent - self.acknowledged);
        for job in self.target.open_jobs() {
            self.target.act(job, &mut Script([].iter()));
        }
        self.receive(self.target.to_host.len()).unwrap();
    }

    fn close(mut self, violation: Option<Violation>) {
        self.deliver(self.to_target.len());
        if let Some(violation) = violation {
            assert!(!violation.to_string().is_empty());
            assert!(self.host.termination(violation).is_none() || self.target.is_between_pdus());
        }
        let (mut drained, has_abandoned) = (Vec::new(), self.host.abandoned() != 0);
        self.host.drain(|job, outcome| drained.push((job, outcome)));
        let mut half_sent = 0;
        for (job, outcome) in drained {
            // A job that is said to be unsent is retried with no fence.
            let arrived = self.target.order.contains(&job.number);
            assert!(!arrived || outcome == Outcome::Unknown);
            half_sent += usize::from(!arrived && outcome == Outcome::Unknown);
            self.end(&job);
        }
        let half_arrived = self.target.capsules - self.target.order.len();
        assert!(half_sent == half_arrived || (half_sent == 0 && has_abandoned));
        assert!(self.records.iter().all(|record| record.ended));
        assert!(self.host.room() == SLOTS && !self.host.has_output());
    }
}

/// Runs `script` against a correct target, after which every job must finish as that target says.
///
/// Returns how many jobs there were.
pub(crate) fn with_correct_target(script: &[u8]) -> usize {
    let script = &mut Script(script.iter());
    let mut world = World::new(script);
    while script.0.len() != 0 {
        world.step(script, false).unwrap();
    }
    // Each round moves a PDU of at least four bytes, of the 255 that each slot's job may have.
    for _ in 0..SLOTS * 70 {
        if world.host.room() < SLOTS {
            world.round_trip(ROOMY);
        }
    }
    assert_eq!(world.host.room(), SLOTS);
    let jobs = world.records.len();
    world.close(None);
    jobs
}

/// Runs `script` against a target that may send anything, and returns what ended the connection.
pub(crate) fn with_any_target(script: &[u8]) -> Option<Violation> {
    let script = &mut Script(script.iter());
    let mut world = World::new(script);
    let mut violation = None;
    while violation.is_none() && script.0.len() != 0 {
        violation = world.step(script, true).err();
    }
    world.close(violation);
    violation
}

/// Starts a write of `priority` that needs an R2T, and keeps the queue full of small writes on a
/// link that takes `room` bytes at a time, in a second if it `is_slow`. Returns after how many
/// rounds the first write ends.
pub(crate) fn rounds_of_a_large_write_among_small_ones(
    priority: Priority,
    room: usize,
    is_slow: bool,
) -> usize {
    let mut world = World::new(&mut Script([0b11, 64, 60].iter()));
    world.submit(priority, nvm::WRITE, 255);
    let has_ended = |_: &usize| {
        while world.host.room() != 0 {
            world.submit(Priority::Normal, nvm::WRITE, 64);
        }
        world.round_trip(room);
        if is_slow {
            world.pass_a_second();
        }
        world.records[0].ended
    };
    (1..1000).find(has_ended).expect("the write is starved")
}

/// Sends a large write's first PDU and leaves it in the socket, queues the command `opcode` of
/// `length` bytes, and returns whether the link then counts as shared.
pub(crate) fn is_shared_with(priority: Priority, opcode: u8, length: u32) -> bool {
    let mut world = World::new(&mut Script([0, 64, 60].iter()));
    world.submit(Priority::Normal, nvm::WRITE, 255);
    world.round_trip(ROOMY);
    world.send(ROOMY, |described| described);
    world.host.set_backlog(world.unacknowledged());
    world.submit(priority, opcode, length);
    world.host.is_shared()
}
