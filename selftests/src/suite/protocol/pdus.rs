// SPDX-License-Identifier: GPL-2.0

//! Malformed NVMe/TCP PDUs.

use nvmeof_target::proto::tcp::pdu::TermStatus;
use nvmeof_target::{Completion, Ending, Pdu};

use super::put;
use crate::suite::prelude::*;

/// Offsets in the common header.
const TYPE: usize = 0;
const FLAGS: usize = 1;
const HLEN: usize = 2;
const PDO: usize = 3;
const PLEN: usize = 4;

/// A read of this size gets two C2HData PDUs and a CapsuleResp, whose index is `RESPONSE`.
const READ: usize = 8 * KIB;
const RESPONSE: usize = 2;
/// A write of this size gets one R2T.
const LONG_WRITE: usize = 64 * KIB;

type Case = (&'static str, fn(&Request, &mut Vec<Pdu>));

#[derive(Clone, Copy)]
enum Io {
    Read,
    Write(usize),
}

pub(super) fn register(tests: &mut Registry) {
    for (name, options, io, cases) in [
        ("pdu_types", "", Io::Read, TYPES),
        ("pdu_lengths", "", Io::Read, LENGTHS),
        ("pdu_digests", DIGESTS, Io::Read, WITH_DIGESTS),
        ("command_ids", "nr_write_queues=1", Io::Read, COMMAND_IDS),
        ("read_data", "", Io::Read, READ_DATA),
        (
            "implied_success",
            "disable_sqflow,data_digest",
            Io::Read,
            IMPLIED_SUCCESS,
        ),
        ("r2t", "", Io::Write(LONG_WRITE), R2TS),
        ("in_capsule_write", "", Io::Write(4 * KIB), IN_CAPSULE),
        ("termination", "", Io::Read, TERMINATIONS),
    ] {
        tests
            .tcp(name, move |setup| run_cases(setup, options, io, cases))
            .debug();
    }
    tests.tcp("last_flag_completes_nothing", last_flag_completes_nothing);
    tests.tcp("host_sends_termination", host_sends_termination);
    tests
        .tcp("replies_in_fragments", replies_in_fragments)
        .debug();
    tests.tcp("random_corruption", random_corruption).debug();
}

const TYPES: &[Case] = &[
    ("an unknown type", |r, p| header(r, &mut p[0], TYPE, [0x55])),
    ("a command capsule", |r, p| {
        header(r, &mut p[RESPONSE], TYPE, [0x04])
    }),
    ("host-to-controller data", |r, p| {
        header(r, &mut p[0], TYPE, [0x06])
    }),
    ("a second ICResp", |_, p| {
        let mut icresp = vec![0; 128];
        put(&mut icresp, 0, [0x01, 0, 128, 0, 128]);
        p.insert(0, Pdu::Raw(icresp));
    }),
    ("zeroes", |_, p| p.insert(0, Pdu::Raw(vec![0; 256]))),
];

const LENGTHS: &[Case] = &[
    ("a short HLEN", |r, p| {
        header(r, &mut p[RESPONSE], HLEN, [8])
    }),
    ("a long HLEN", |r, p| header(r, &mut p[0], HLEN, [255])),
    ("a response with a huge PLEN", |r, p| {
        header(r, &mut p[RESPONSE], PLEN, [0xff; 4])
    }),
    ("data with a PLEN of its header alone", |r, p| {
        header(r, &mut p[0], PLEN, [24, 0, 0, 0])
    }),
    ("data with a huge PLEN", |r, p| {
        header(r, &mut p[0], PLEN, [0xfc, 0xff, 0xff, 0xff])
    }),
    ("a PDO that disagrees with PLEN", |r, p| {
        header(r, &mut p[0], PDO, [128])
    }),
    ("a header digest that was not agreed", |r, p| {
        let mut bytes = p[RESPONSE].to_bytes(r.queue());
        (bytes[FLAGS], bytes[PLEN]) = (0x01, 28);
        p[RESPONSE] = Pdu::Raw([bytes, vec![0; 4]].concat());
    }),
    ("a data digest that was not agreed", |r, p| {
        let mut bytes = p[0].to_bytes(r.queue());
        (bytes[FLAGS], bytes[PLEN]) = (0x02, bytes[PLEN] + 4);
        p[0] = Pdu::Raw([bytes, vec![0; 4]].concat());
    }),
];

const WITH_DIGESTS: &[Case] = &[
    ("a bad header digest on data", |r, p| {
        p[0].corrupt_header_digest(r.queue())
    }),
    ("a bad header digest on a response", |r, p| {
        p[RESPONSE].corrupt_header_digest(r.queue())
    }),
    ("damaged data, then success", |r, p| {
        damage_data(r, &mut p[0])
    }),
    ("no header digest flag", |r, p| {
        header(r, &mut p[RESPONSE], FLAGS, [0])
    }),
    ("no data digest flag", |r, p| {
        header(r, &mut p[0], FLAGS, [0x01])
    }),
];

const COMMAND_IDS: &[Case] = &[
    ("an ID out of range", |r, p| {
        p[RESPONSE] = success(r.id() | 0x0fff)
    }),
    ("an ID that is not in flight", |r, p| {
        p[RESPONSE] = success(r.id() ^ 0x0010)
    }),
    ("an ID of another generation", |r, p| {
        p[RESPONSE] = success(r.id() ^ 0x1000)
    }),
    ("data for another generation", |r, p| {
        p[0] = data(r.id() ^ 0x1000, 0, 4096, false)
    }),
    ("data for an ID out of range", |_, p| {
        p[0] = data(0xfffe, 0, 4096, false)
    }),
    ("a second completion", |r, p| p.push(success(r.id()))),
    ("data after the completion", |r, p| {
        p.push(data(r.id(), 0, 4096, false))
    }),
    ("a completion on another queue", |r, p| {
        let queues = r.controller().map(|c| c.queues()).unwrap_or_default();
        let is_other = |id| id != 0 && Some(id) != r.queue().id();
        if let Some(other) = queues.iter().find(|queue| queue.id().is_some_and(is_other)) {
            other.send(p.split_off(RESPONSE));
        }
    }),
];

const READ_DATA: &[Case] = &[
    ("more data than was asked for", |r, p| {
        p[1] = data(r.id(), 4096, 8192, false)
    }),
    ("a piece beyond the end", |r, p| {
        p.insert(RESPONSE, data(r.id(), 8192, 4096, false))
    }),
    ("an offset that wraps", |r, p| {
        p[1] = data(r.id(), 0xffff_f000, 4096, false)
    }),
    ("the first piece twice", |_, p| p[1] = p[0].clone()),
    ("an empty piece for another command", |r, p| {
        p.insert(0, data(r.id() ^ 0x0010, 0, 0, false))
    }),
    ("success with half the data", |_, p| drop(p.remove(1))),
    ("success with no data", |_, p| drop(p.drain(..RESPONSE))),
    ("an R2T for a read", |r, p| {
        p.insert(0, r2t(r.id(), 0, 4096))
    }),
];

const IMPLIED_SUCCESS: &[Case] = &[
    ("SUCCESS without LAST", |r, p| {
        header(r, &mut p[1], FLAGS, [0x0a])
    }),
    ("SUCCESS with half the data", |r, p| {
        *p = vec![data(r.id(), 0, 4096, true)]
    }),
    ("SUCCESS on damaged data", |r, p| damage_data(r, &mut p[1])),
    ("SUCCESS after damaged data", |r, p| {
        damage_data(r, &mut p[0])
    }),
    ("a response after SUCCESS", |r, p| p.push(success(r.id()))),
];

const R2TS: &[Case] = &[
    ("an empty R2T", |r, p| p[0] = r2t(r.id(), 0, 0)),
    ("an R2T that is too long", |r, p| {
        p[0] = r2t(r.id(), 0, 2 * LONG_WRITE as u32)
    }),
    ("an R2T that skips data", |r, p| {
        p[0] = r2t(r.id(), 4096, 4096)
    }),
    ("an R2T that wraps", |r, p| {
        p[0] = r2t(r.id(), 0xffff_f000, 8192)
    }),
    ("an R2T for another command", |r, p| {
        p[0] = r2t(r.id() ^ 0x0010, 0, 4096)
    }),
    ("the same R2T twice", |_, p| p.push(p[0].clone())),
    ("success before the data", |r, p| p[0] = success(r.id())),
    ("data for a write", |r, p| {
        p[0] = data(r.id(), 0, 4096, false)
    }),
];

const IN_CAPSULE: &[Case] = &[
    ("an R2T with no data owed", |r, p| {
        p.insert(0, r2t(r.id(), 0, 4096))
    }),
    ("data with SUCCESS for a write", |r, p| {
        p[0] = data(r.id(), 0, 4096, true)
    }),
];

const TERMINATIONS: &[Case] = &[
    ("a termination request", |_, p| *p = vec![terminate(0)]),
    ("one with the longest header", |_, p| {
        *p = vec![terminate(128)]
    }),
    ("one that is too long", |_, p| *p = vec![terminate(4096)]),
    ("a close in mid-header", |r, p| cut(r, p, 5)),
    ("a close in mid-data", |r, p| cut(r, p, 1000)),
];

fn header<const N: usize>(request: &Request, pdu: &mut Pdu, offset: usize, value: [u8; N]) {
    pdu.edit_header(request.queue(), |bytes| put(bytes, offset, value));
}

fn success(id: u16) -> Pdu {
    Pdu::Response(Completion::new(id, Status::SUCCESS, 0))
}

/// Data that is not what the medium holds.
fn data(command_id: u16, offset: u32, length: usize, success: bool) -> Pdu {
    Pdu::Data {
        command_id,
        offset,
        data: vec![0xbd; length],
        last: success,
        success,
    }
}

fn r2t(command_id: u16, offset: u32, length: u32) -> Pdu {
    Pdu::R2t {
        command_id,
        tag: 0,
        offset,
        length,
    }
}

fn terminate(length: usize) -> Pdu {
    Pdu::Terminate {
        status: TermStatus(2),
        information: 0,
        data: vec![b'\n'; length],
    }
}

fn damage_data(request: &Request, pdu: &mut Pdu) {
    let mut bytes = pdu.to_bytes(request.queue());
    bytes[100] ^= 1;
    *pdu = Pdu::Raw(bytes);
}

fn flatten(request: &Request, pdus: &[Pdu]) -> Vec<u8> {
    pdus.iter()
        .flat_map(|pdu| pdu.to_bytes(request.queue()))
        .collect()
}

fn cut(request: &Request, pdus: &mut Vec<Pdu>, length: usize) {
    *pdus = vec![
        Pdu::Raw(flatten(request, pdus)[..length].into()),
        Pdu::Close,
    ];
}

fn connect(setup: Setup, options: &str) -> Result<ConnectedDisk> {
    let target = TestTarget::new(setup, 1)?;
    target
        .port(0)
        .configure(|port| port.tcp.max_c2h_data = READ / 2)?;
    let connected = ConnectedDisk::on(
        target,
        Volume::new(1),
        &format!("nr_io_queues=1,reconnect_delay=1,{options}"),
    )?;
    connected.a().shorten_fence(millis(100))?;
    // A made-up command ID must not be that of a read of the partition table.
    connected.wait_for_partition_scan()?;
    Ok(connected)
}

fn run_cases(setup: Setup, options: &str, io: Io, cases: &[Case]) -> Result<()> {
    let connected = connect(setup, options)?;
    let mut log = KernelLog::from_now()?;
    let mut failures = Vec::new();
    for (name, edit) in cases {
        if let Err(error) = run_case(&connected, io, *edit) {
            failures.push(format!("{name}: {error:#}"));
            connected.target.port(0).reset_connections();
        }
        connected
            .disk
            .exercise()
            .with_context(|| format!("after {name}"))?;
    }
    ensure!(failures.is_empty(), "{}", failures.join("; "));
    ensure!(
        !log.take_driver_lines().is_empty(),
        "the driver logged nothing"
    );
    Ok(())
}

fn run_case(connected: &ConnectedDisk, io: Io, edit: fn(&Request, &mut Vec<Pdu>)) -> Result<()> {
    let is_probe = |request: &Request| is_probe_read(request) || is_probe_write(request);
    let queues = connected.target.port(0).queues();
    let attempts = CommandCounter::watching(&connected.target.hooks(), is_probe);
    let fault = CommandCounter::tampering_once(&connected.target.hooks(), is_probe, edit);
    // The I/O is sent again, on a new connection if the error was fatal to the old one.
    match io {
        Io::Read => connected.disk.expect(PROBE, &connected.fill_probe(READ)?)?,
        Io::Write(length) => {
            let data = pattern(fastrand::u64(..), length);
            let write = connected.disk.start_write(PROBE, &data);
            write.join("the write")?.context("the write failed")?;
            connected.volume.expect(PROBE, &data)?;
        }
    }
    ensure!(fault.count() == 1, "the fault was never injected");
    let deadline = Instant::now() + stretch(secs(3));
    while attempts.count() == 1 && queues.iter().all(|queue| queue.is_open()) {
        ensure!(Instant::now() < deadline, "the driver did not notice");
        sleep(millis(20));
    }
    // The target reports a protocol error only if the driver has acted on the bad PDU.
    for ending in queues.iter().filter_map(|queue| queue.ending()) {
        ensure!(
            !matches!(ending, Ending::ProtocolError(_)),
            "the driver obeyed: {ending}"
        );
    }
    Ok(())
}

fn last_flag_completes_nothing(setup: Setup) -> Result<()> {
    let connected = connect(setup, "")?;
    let _fault = CommandCounter::tampering_once(
        &connected.target.hooks(),
        is_probe_read,
        |request, pdus| {
            pdus[RESPONSE] = Pdu::Response(Completion::new(request.id(), FINAL, 0));
            pdus.insert(RESPONSE, Pdu::Pause(millis(200)));
        },
    );
    let result = connected.disk.start_read(PROBE, READ).join("the read")?;
    ensure!(
        result.is_err(),
        "the read succeeded before its status had come"
    );
    Ok(())
}

fn host_sends_termination(setup: Setup) -> Result<()> {
    let connected = connect(setup, "")?;
    run_case(&connected, Io::Read, |r, p| {
        header(r, &mut p[0], TYPE, [0x55])
    })?;
    let endings = || connected.target.port(0).endings();
    let is_termination = |ending: &Ending| matches!(ending, Ending::HostTerminated { .. });
    wait::until("an H2CTermReq", || endings().iter().any(is_termination))
        .with_context(|| format!("the connections ended thus: {:?}", endings()))
}

/// Valid PDUs, split into TCP segments at each byte of their headers and digests.
fn replies_in_fragments(setup: Setup) -> Result<()> {
    let connected = connect(setup, DIGESTS)?;
    let is_probe = |request: &Request| is_probe_read(request) || is_probe_write(request);
    let hooks = connected.target.hooks();
    let fragmented = CommandCounter::tampering(&hooks, is_probe, |request, pdus| {
        let whole = std::mem::take(pdus);
        for bytes in whole.iter().map(|pdu| pdu.to_bytes(request.queue())) {
            let (head, rest) = bytes.split_at(bytes.len().min(32));
            let (middle, tail) = rest.split_at(rest.len().saturating_sub(6));
            for piece in head
                .chunks(1)
                .chain(middle.chunks(1001))
                .chain(tail.chunks(1))
            {
                pdus.extend([Pdu::Raw(piece.into()), Pdu::Pause(stretch(millis(3)))]);
            }
        }
    });
    let data = pattern(1, LONG_WRITE);
    connected.expect_no_reconnect(|| {
        connected.disk.write(PROBE, &data)?;
        connected.disk.expect(PROBE, &data[..READ])
    })?;
    // The write's R2T and response, and the read's data with its response.
    ensure!(
        fragmented.count() == 3,
        "{} replies were cut up",
        fragmented.count()
    );
    connected.volume.expect(PROBE, &data)
}

/// With both digests on, no single flipped bit may reach the application.
fn random_corruption(setup: Setup) -> Result<()> {
    let connected = connect(setup, DIGESTS)?;
    let mut load = Load::start(&connected.disk)?;
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..scaled(12, 4) {
        let span = if round % 3 == 0 { usize::MAX } else { 28 };
        let (position, bit) = (random.usize(..span), random.u8(..8));
        let fault = CommandCounter::tampering_once(
            &connected.target.hooks(),
            Request::is_io,
            move |request, pdus| {
                let mut bytes = flatten(request, pdus);
                let position = position % bytes.len();
                bytes[position] ^= 1 << bit;
                *pdus = vec![Pdu::Raw(bytes)];
            },
        );
        fault.wait_for(1)?;
        load.advance()?;
    }
    load.finish()
}
