// SPDX-License-Identifier: GPL-2.0

//! A model target, which checks every byte that the host sends.

use super::{
    crc32c,
    pattern,
    Script, //
};
use nvmeof_proto::{
    command::{
        Command,
        Completion,
        Defect,
        Direction,
        Reply,
        Sgl, //
    },
    status::Status,
    tcp::{
        connection::Settings,
        pdu::*, //
    },
};
use std::collections::{
    BTreeMap,
    VecDeque, //
};
use zerocopy::{
    FromBytes,
    IntoBytes, //
};

/// A command that has arrived.
struct Arrived {
    command: Command,
    moved: u32,
    window_end: u32,
    transfer_tag: u16,
    corrupted: bool,
}

pub(super) struct Target {
    settings: Settings,
    /// Whether all that the host was sent came from [`Target::act`].
    pub(super) correct: bool,
    /// Whether all the data that the host was sent is right for the place that its header names.
    pub(super) truthful: bool,
    pub(super) to_host: VecDeque<u8>,
    /// What the host must make of each answer, by job.
    pub(super) replies: BTreeMap<usize, Reply>,
    /// By job.
    arrived: BTreeMap<usize, Arrived>,
    /// The jobs in the order of their arrival.
    pub(super) order: Vec<usize>,
    /// The PDU that is arriving.
    pdu: Vec<u8>,
    /// How many capsules have begun to arrive.
    pub(super) capsules: usize,
    /// Whether the commands of one priority must arrive in order.
    pub(super) keeps_order: bool,
}

fn digest(bytes: &[u8]) -> [u8; 4] {
    (!crc32c(!0, bytes)).to_le_bytes()
}

impl Target {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            settings,
            correct: true,
            truthful: true,
            to_host: VecDeque::new(),
            replies: BTreeMap::new(),
            arrived: BTreeMap::new(),
            order: Vec::new(),
            pdu: Vec::new(),
            capsules: 0,
            keeps_order: true,
        }
    }

    pub(super) fn is_between_pdus(&self) -> bool {
        self.pdu.is_empty()
    }

    pub(super) fn receive(&mut self, byte: u8) {
        self.pdu.push(byte);
        let is_capsule = self.pdu[0] == PduType::CapsuleCmd as u8;
        self.capsules += usize::from(is_capsule && self.pdu.len() == 1);
        let Ok((header, _)) = Header::read_from_prefix(&self.pdu) else {
            return;
        };
        let header_len = usize::from(header.hlen);
        let data_start = header_len + usize::from(self.settings.digests.header_len());
        if self.pdu.len() == data_start {
            let (bytes, sum) = self.pdu.split_at(header_len);
            assert!(sum.is_empty() || sum == digest(bytes));
            if is_capsule {
                self.take_command(CapsuleCmd::read_from_bytes(bytes).unwrap().command);
            }
        }
        if self.pdu.len() == header.plen.get() as usize {
            let pdu = std::mem::take(&mut self.pdu);
            self.take_data(header, &pdu, data_start);
        }
    }

    fn take_command(&mut self, command: Command) {
        let job = command.cdw2.get() as usize;
        let is_overtaken = |(_, later): (_, &Arrived)| later.command.cdw10 == command.cdw10;
        assert!(
            !self.keeps_order || !self.arrived.range(job..).any(is_overtaken),
            "order within a priority"
        );
        assert_eq!(command.dptr.length(), command.cdw3.get());
        let in_use = |job: &usize| self.arrived[job].command.command_id == command.command_id;
        assert!(!self.correct || !self.open_jobs().iter().any(in_use));
        let length = command.dptr.length();
        let in_capsule = command.direction() == Direction::ToTarget
            && length != 0
            && (length <= self.settings.in_capsule_size || command.fabrics_type().is_some());
        let (dptr, window_end) = if in_capsule {
            (Sgl::in_capsule(length), length)
        } else {
            (Sgl::transport(length), 0)
        };
        assert_eq!(command.dptr, dptr);
        self.order.push(job);
        self.arrived.insert(
            job,
            Arrived {
                command,
                moved: 0,
                window_end,
                transfer_tag: 0,
                corrupted: false,
            },
        );
    }

    fn take_data(&mut self, header: Header, pdu: &[u8], data_start: usize) {
        let (job, mut expected, length);
        if header.pdu_type == PduType::CapsuleCmd as u8 {
            job = *self.order.last().unwrap();
            length = self.arrived[&job].window_end;
            expected = Header::new(PduType::CapsuleCmd, self.settings.digests, length);
        } else {
            let (data, _) = DataHeader::read_from_prefix(pdu).unwrap();
            let is_owner = |job: &&usize| self.arrived[*job].command.command_id == data.command_id;
            job = *self.order.iter().rfind(is_owner).unwrap();
            let arrived = &self.arrived[&job];
            length = data.length.get();
            let end = arrived.moved + length;
            assert_eq!(arrived.command.direction(), Direction::ToTarget);
            assert_eq!(data.offset, arrived.moved);
            assert!((1..=self.settings.max_data_pdu).contains(&length));
            assert!(end <= arrived.command.dptr.length());
            expected = Header::new(PduType::H2cData, self.settings.digests, length);
            expected.flags |= header.flags & Header::LAST;
            if self.correct {
                assert!(end <= arrived.window_end && data.transfer_tag == arrived.transfer_tag);
                assert_eq!(header.flags & Header::LAST != 0, end == arrived.window_end);
            }
        }
        assert_eq!(header, expected);
        let (data, sum) = pdu[data_start..].split_at(length as usize);
        let moved = &mut self.arrived.get_mut(&job).unwrap().moved;
        assert_eq!(data, pattern(job, *moved..*moved + length));
        assert!(sum.is_empty() || sum == digest(data));
        *moved += length;
    }

    /// The jobs that have arrived and have no answer yet.
    pub(super) fn open_jobs(&self) -> Vec<usize> {
        self.order
            .iter()
            .copied()
            .filter(|job| !self.replies.contains_key(job))
            .collect()
    }

    /// Takes a job one step further, in any way that the specification allows. It may also fail the
    /// job, damage its data or leave some out, none of which may cost the connection.
    pub(super) fn act(&mut self, job: usize, script: &mut Script<'_>) {
        let (choice, size) = (script.byte(), u32::from(script.byte()));
        let digests = self.settings.digests;
        let arrived = self.arrived.get_mut(&job).unwrap();
        let (id, offset) = (arrived.command.command_id.get(), arrived.moved);
        let left = arrived.command.dptr.length() - offset;
        let length = if size == 0 { left } else { size.min(left) };
        let is_read = arrived.command.direction() == Direction::ToHost;
        let mut success = if arrived.corrupted {
            Reply::defective(Defect::DataDigest)
        } else if left != 0 {
            Reply {
                result: job as u64,
                ..Reply::defective(Defect::MissingData)
            }
        } else {
            Reply::new(Status::SUCCESS, job as u64)
        };

        if choice % 16 == 15 {
            self.respond(id, Status::INTERNAL, job);
            self.replies
                .insert(job, Reply::new(Status::INTERNAL, job as u64));
        } else if !is_read && offset < arrived.window_end {
            // The data is on its way.
        } else if left == 0 || (is_read && choice % 16 == 14) {
            self.respond(id, Status::SUCCESS, job);
            self.replies.insert(job, success);
        } else if is_read {
            let damage = digests.data && choice % 16 == 13;
            arrived.corrupted |= damage;
            arrived.moved += length;
            let flags = match (length == left, choice & 0x10 != 0) {
                (false, _) => 0,
                (true, false) => Header::LAST,
                (true, true) => {
                    success = match arrived.corrupted {
                        true => Reply::defective(Defect::DataDigest),
                        false => Reply::new(Status::SUCCESS, 0),
                    };
                    self.replies.insert(job, success);
                    Header::LAST | Header::SUCCESS
                }
            };
            self.send_data(id, flags, offset, &pattern(job, offset..offset + length));
            if damage {
                self.truthful = false;
                let last_data_byte = self.to_host.len() - DIGEST_SIZE - 1;
                self.to_host[last_data_byte] ^= 1;
            }
        } else {
            (arrived.window_end, arrived.transfer_tag) = (offset + length, choice.into());
            self.solicit(id, choice.into(), offset, length);
        }
    }

    /// Sends what no correct target would: noise, a PDU that is out of place, or one PDU twice.
    pub(super) fn misbehave(&mut self, script: &mut Script<'_>) {
        self.correct = false;
        let [choice, first, second, third] = [(); 4].map(|()| script.byte());
        let victim = self
            .order
            .iter()
            .copied()
            .nth_back(usize::from(first % 4))
            .filter(|_| first < 0xc0);
        let (id, moved) = match victim.map(|job| &self.arrived[&job]) {
            Some(arrived) => (arrived.command.command_id.get(), arrived.moved),
            // A guess can name a command that has not been sent yet.
            None => (
                (u16::from(first & 0xf) << 10) | u16::from((first >> 4) & 3),
                0,
            ),
        };
        let offset = [moved, moved, 0, second.into(), u32::MAX][usize::from(second % 5)];
        match choice % 11 {
            0 => self.respond(id, Status::from_wire(u16::from(second) & 3), 0),
            1 => self.solicit(id, 0, offset, third.into()),
            2 => self.solicit(id, 0, offset, u32::MAX - u32::from(third)),
            3 | 4 => {
                let start = offset % 256;
                let data = pattern(victim.unwrap_or(0), start..start + u32::from(third / 4));
                self.truthful &= victim.is_some();
                self.send_data(id, (choice >> 4) & 0xc, offset, &data);
            }
            5 => {
                let header = Header::new(PduType::C2hTermReq, Digests::NONE, 0);
                let fes = u16::from(second).into();
                self.to_host.extend(
                    TermReq {
                        header,
                        fes,
                        ..Default::default()
                    }
                    .as_bytes(),
                );
            }
            6 => {
                self.truthful = false;
                self.to_host.extend((0..second).map(|_| script.byte()));
            }
            7 => {
                self.truthful = false;
                if let Some(byte) = self.to_host.get_mut(second.into()) {
                    *byte ^= third;
                }
            }
            _ => {
                let start = self.to_host.len();
                if let Some(&job) = self.open_jobs().first() {
                    self.act(job, script);
                }
                let again: Vec<u8> = self.to_host.range(start..).copied().collect();
                self.to_host.extend(again);
            }
        }
    }

    fn send_header(&mut self, header: &[u8]) {
        self.to_host.extend(header);
        if self.settings.digests.header {
            self.to_host.extend(digest(header));
        }
    }

    fn respond(&mut self, id: u16, status: Status, result: usize) {
        let header = Header::new(PduType::CapsuleResp, self.settings.digests, 0);
        let completion = Completion::new(id, status, result as u64);
        self.send_header(CapsuleResp { header, completion }.as_bytes());
    }

    fn send_range(&mut self, header: Header, id: u16, tag: u16, offset: u32, length: u32) {
        let header = DataHeader {
            header,
            command_id: id.into(),
            transfer_tag: tag.into(),
            offset: offset.into(),
            length: length.into(),
            reserved: [0; 4],
        };
        self.send_header(header.as_bytes());
    }

    fn solicit(&mut self, id: u16, tag: u16, offset: u32, length: u32) {
        let header = Header::new(PduType::R2t, self.settings.digests, 0);
        self.send_range(header, id, tag, offset, length);
    }

    fn send_data(&mut self, id: u16, flags: u8, offset: u32, data: &[u8]) {
        let length = data.len() as u32;
        let mut header = Header::new(PduType::C2hData, self.settings.digests, length);
        header.flags |= flags;
        self.send_range(header, id, 0, offset, length);
        self.to_host.extend(data);
        if self.settings.digests.data {
            self.to_host.extend(digest(data));
        }
    }
}
