// SPDX-License-Identifier: GPL-2.0

//! A small NVMe/TCP host. It frames PDUs by hand, so as not to share the target's mistakes.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use crc32c::crc32c;
use nvmeof_target::proto::command::{ConnectData, Direction, LogRequest, Sgl};
use nvmeof_target::proto::registers::Property;
use nvmeof_target::{
    Command, Completion, Namespace, Port, PortConfig, Reply, Status, Subsystem, Target,
};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

pub(crate) const NQN: &str = "nqn.2026-01.test:disk";
pub(crate) const HOST_NQN: &str = "nqn.2026-01.test:host";

/// How long anything that must happen may take.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(20);

/// How long something that must not happen is watched for.
pub(crate) const QUIET_PERIOD: Duration = Duration::from_millis(100);

pub(crate) const C2H_TERM: u8 = 3;
pub(crate) const RESPONSE: u8 = 5;
pub(crate) const C2H_DATA: u8 = 7;
pub(crate) const R2T: u8 = 9;

pub(crate) fn eventually(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Returns bytes in which no block repeats.
pub(crate) fn pattern(seed: u32, len: usize) -> Vec<u8> {
    let word = |index: u32| (index ^ seed).wrapping_mul(0x9e37_79b9).to_le_bytes();
    (1..).flat_map(word).take(len).collect()
}

pub(crate) fn dword(bytes: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes(bytes[offset..offset + 4].try_into().unwrap())
}

/// A target with one port and a 16 MiB namespace.
pub(crate) struct Fixture {
    pub(crate) target: Target,
    pub(crate) subsystem: Subsystem,
    pub(crate) port: Port,
    pub(crate) disk: Namespace,
}

impl Fixture {
    pub(crate) fn new() -> Self {
        let target = Target::new();
        let subsystem = target.add_subsystem(NQN, Default::default()).unwrap();
        let disk = Namespace::memory(16 << 20);
        subsystem.add_namespace(1, disk.clone()).unwrap();
        let port = target.add_port(PortConfig::default()).unwrap();
        Self {
            target,
            subsystem,
            port,
            disk,
        }
    }

    /// Returns an admin and an I/O queue.
    pub(crate) fn connect(&self) -> (Connection, Connection) {
        Host::default().connect(self.port.address())
    }

    pub(crate) fn first_block(&self) -> Vec<u8> {
        self.disk.medium.read(0, 512).unwrap()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Host {
    pub(crate) nqn: &'static str,
    pub(crate) digests: u8,
    pub(crate) keep_alive_ms: u32,
    pub(crate) disable_sqflow: bool,
    pub(crate) in_capsule: usize,
}

impl Default for Host {
    fn default() -> Self {
        Self {
            nqn: NQN,
            digests: 0,
            keep_alive_ms: 0,
            disable_sqflow: false,
            in_capsule: 4096,
        }
    }
}

impl Host {
    /// Opens a connection and sends the ICReq.
    pub(crate) fn open(self, address: SocketAddr) -> Connection {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.set_nodelay(true).unwrap();
        let mut connection = Connection {
            stream,
            host: self,
            max_h2c_data: 0,
            controller: 0xffff,
            last_id: 0,
            seen: Vec::new(),
        };
        let mut request = [0; 128];
        (request[2], request[4], request[11]) = (128, 128, self.digests);
        connection.write(&request);
        connection
    }

    pub(crate) fn initialized(self, address: SocketAddr) -> Connection {
        let mut connection = self.open(address);
        connection.read_icresp();
        connection
    }

    pub(crate) fn admin(self, address: SocketAddr) -> Connection {
        let mut admin = self.initialized(address);
        let reply = admin.connect_queue(0, 32);
        assert_eq!(reply.status, Status::SUCCESS);
        admin.controller = reply.result as u16;
        admin.ok(Command::property_set(Property::Configuration, 0x46_0001));
        admin
    }

    pub(crate) fn connect(self, address: SocketAddr) -> (Connection, Connection) {
        let admin = self.admin(address);
        let mut io = self.initialized(address);
        io.controller = admin.controller;
        assert_eq!(io.connect_queue(1, 128).status, Status::SUCCESS);
        (admin, io)
    }
}

pub(crate) struct Received {
    pub(crate) header: Vec<u8>,
    pub(crate) data: Vec<u8>,
    /// Bit 0 for a wrong header digest, and bit 1 for a wrong data digest.
    pub(crate) wrong_digests: u8,
}

pub(crate) struct Connection {
    pub(crate) stream: TcpStream,
    host: Host,
    max_h2c_data: usize,
    pub(crate) controller: u16,
    last_id: u16,
    /// The types of the PDUs that the last [`Connection::run`] got.
    pub(crate) seen: Vec<u8>,
}

impl Connection {
    pub(crate) fn write(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).unwrap();
    }

    pub(crate) fn read_icresp(&mut self) -> Vec<u8> {
        let icresp = self.next().header;
        assert_eq!(icresp[..8], [1, 0, 128, 0, 128, 0, 0, 0]);
        self.host.digests = icresp[11];
        self.max_h2c_data = dword(&icresp, 12) as usize;
        icresp
    }

    pub(crate) fn encode(&self, kind: u8, flags: u8, fields: &[u8], data: &[u8]) -> Vec<u8> {
        let digests = self.host.digests & if data.is_empty() { 1 } else { 3 };
        let hlen = 8 + fields.len() as u8;
        let start = hlen + 4 * (digests & 1);
        let plen = u32::from(start + 2 * (digests & 2)) + data.len() as u32;
        let pdo = if data.is_empty() { 0 } else { start };
        let mut pdu = [
            &[kind, flags | digests, hlen, pdo],
            &plen.to_le_bytes(),
            fields,
        ]
        .concat();
        if digests & 1 != 0 {
            pdu.extend(crc32c(&pdu).to_le_bytes());
        }
        pdu.extend(data);
        if digests & 2 != 0 {
            pdu.extend(crc32c(data).to_le_bytes());
        }
        pdu
    }

    /// Encodes a command that moves `len` bytes, with `data` inside if that fits.
    pub(crate) fn capsule(&mut self, mut command: Command, data: &[u8], len: usize) -> Vec<u8> {
        self.last_id += 1;
        command.command_id = self.last_id.into();
        let inline = !data.is_empty() && data.len() <= self.host.in_capsule;
        command.dptr = match inline {
            true => Sgl::in_capsule(len as u32),
            false => Sgl::transport(len as u32),
        };
        self.encode(4, 0, command.as_bytes(), if inline { data } else { &[] })
    }

    /// Sends a command without waiting, and returns its identifier.
    pub(crate) fn submit(&mut self, command: Command, data: &[u8], len: usize) -> u16 {
        let capsule = self.capsule(command, data, len);
        self.write(&capsule);
        self.last_id
    }

    /// Submits a write of the first block, filled with `byte`.
    pub(crate) fn submit_write(&mut self, byte: u8) -> u16 {
        self.submit(Command::write(1, 0, 1, false).unwrap(), &[byte; 512], 512)
    }

    pub(crate) fn h2c_data(&self, r2t: &[u8], offset: usize, data: &[u8], last: bool) -> Vec<u8> {
        let range = [offset as u32, data.len() as u32, 0].map(u32::to_le_bytes);
        let fields = [&r2t[8..12], range.as_flattened()].concat();
        self.encode(6, u8::from(last) << 2, &fields, data)
    }

    pub(crate) fn next(&mut self) -> Received {
        let mut pdu = vec![0; 8];
        self.stream.read_exact(&mut pdu).unwrap();
        pdu.resize(dword(&pdu, 4) as usize, 0);
        self.stream.read_exact(&mut pdu[8..]).unwrap();
        let (header, mut data) = pdu.split_at(pdu[2].into());
        let mut wrong_digests = 0;
        if header[1] & 1 != 0 {
            wrong_digests |= u8::from(dword(data, 0) != crc32c(header));
            data = &data[4..];
        }
        if header[0] == C2H_DATA {
            assert_eq!(header[1] & 3, self.host.digests);
            assert_eq!(usize::from(header[3]), pdu.len() - data.len());
        }
        if header[1] & 2 != 0 {
            let digest = dword(data, data.len() - 4);
            data = &data[..data.len() - 4];
            wrong_digests |= u8::from(digest != crc32c(data)) << 1;
        }
        Received {
            header: header.into(),
            data: data.into(),
            wrong_digests,
        }
    }

    pub(crate) fn completion(&mut self) -> Completion {
        let pdu = self.next();
        assert_eq!(pdu.header[0], RESPONSE);
        Completion::read_from_bytes(&pdu.header[8..]).unwrap()
    }

    /// Runs a command to its end.
    pub(crate) fn run(&mut self, command: Command, data: &[u8], len: usize) -> Reply {
        let id = self.submit(command, data, len);
        let mut reply = Reply::success();
        self.seen.clear();
        loop {
            let pdu = self.next();
            let header = &pdu.header;
            assert_eq!(pdu.wrong_digests, 0);
            self.seen.push(header[0]);
            if header[0] == RESPONSE {
                let completion = Completion::read_from_bytes(&header[8..]).unwrap();
                assert_eq!(completion.command_id.get(), id);
                (reply.status, reply.result) = (completion.status(), completion.result.get());
                return reply;
            }
            assert_eq!(header[8..10], id.to_le_bytes());
            let (offset, count) = (dword(header, 12) as usize, dword(header, 16) as usize);
            if header[0] == R2T {
                assert_eq!(command.direction(), Direction::ToTarget);
                for start in (offset..offset + count).step_by(self.max_h2c_data) {
                    let end = (start + self.max_h2c_data).min(offset + count);
                    let last = end == offset + count;
                    self.write(&self.h2c_data(header, start, &data[start..end], last));
                }
                continue;
            }
            assert_eq!(header[0], C2H_DATA);
            assert_eq!((offset, count), (reply.data.len(), pdu.data.len()));
            reply.data.extend(pdu.data);
            assert_eq!(header[1] & 4 != 0, reply.data.len() == len);
            if header[1] & 8 != 0 {
                return reply;
            }
        }
    }

    pub(crate) fn connect_queue(&mut self, queue_id: u16, depth: u16) -> Reply {
        let host = self.host;
        let mut data = ConnectData::new_zeroed();
        data.fill(
            [7; 16],
            self.controller,
            host.nqn.as_ref(),
            HOST_NQN.as_ref(),
        );
        let command = Command::connect(queue_id, depth, host.keep_alive_ms, host.disable_sqflow);
        self.run(command, data.as_bytes(), 1024)
    }

    pub(crate) fn status(&mut self, command: Command) -> Status {
        self.run(command, &[], 0).status
    }

    /// Runs a command that has no data and must succeed, and returns its result.
    pub(crate) fn ok(&mut self, command: Command) -> u64 {
        let reply = self.run(command, &[], 0);
        assert_eq!(reply.status, Status::SUCCESS);
        reply.result
    }

    pub(crate) fn fetch(&mut self, command: Command, len: usize) -> Vec<u8> {
        let reply = self.run(command, &[], len);
        assert_eq!((reply.status, reply.data.len()), (Status::SUCCESS, len));
        reply.data
    }

    pub(crate) fn identify(&mut self, cns: u8, nsid: u32) -> Vec<u8> {
        self.fetch(Command::identify(cns, nsid, 0), 4096)
    }

    pub(crate) fn log(&mut self, log: u8, offset: u64, len: u32) -> Vec<u8> {
        let request = LogRequest {
            log,
            offset,
            len,
            ..LogRequest::default()
        };
        self.fetch(Command::get_log_page(request).unwrap(), len as usize)
    }

    /// Reads from namespace 1, whose blocks have 512 bytes.
    pub(crate) fn read_blocks(&mut self, lba: u64, blocks: u32) -> Reply {
        let command = Command::read(1, lba, blocks).unwrap();
        self.run(command, &[], blocks as usize * 512)
    }

    pub(crate) fn write_blocks(&mut self, lba: u64, data: &[u8]) -> Status {
        let command = Command::write(1, lba, data.len() as u32 / 512, false).unwrap();
        self.run(command, data, data.len()).status
    }

    /// Returns whether the connection stays open and silent for a while.
    pub(crate) fn is_quiet(&mut self) -> bool {
        self.stream.set_read_timeout(Some(QUIET_PERIOD)).unwrap();
        let result = self.stream.peek(&mut [0]);
        self.stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        result.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    pub(crate) fn expect_reset(&mut self) {
        let result = self.stream.read(&mut [0]).map_err(|error| error.kind());
        assert_eq!(result, Err(ErrorKind::ConnectionReset));
    }

    pub(crate) fn expect_close(&mut self) {
        assert_eq!(self.stream.read(&mut [0]).unwrap(), 0);
    }
}
