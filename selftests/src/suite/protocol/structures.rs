// SPDX-License-Identifier: GPL-2.0

//! Malformed ICResp PDUs, Identify data and log pages.

use rustix::io::Errno;

use super::put;
use crate::suite::prelude::*;

type Case = (&'static str, fn(&mut Vec<u8>));

const SMALL: &str = "nr_io_queues=1,reconnect_delay=1";

pub(super) fn register(tests: &mut Registry) {
    tests.tcp("greeting", greeting).debug();
    tests
        .ours("identify_controller_refused", controller_refused)
        .debug();
    tests
        .ours("identify_controller_extremes", controller_extremes)
        .debug();
    tests.ours("identify_strings", strings);
    tests.ours("identify_namespace", namespaces).debug();
    tests.ours("namespace_list", namespace_list).debug();
    tests.ours("ana_log", ana_log).debug();
    tests.tcp("ana_log_unreadable", ana_log_unreadable);
}

const BAD_ICRESPS: &[Case] = &[
    ("another type", |pdu| pdu[0] = 0x05),
    ("another PLEN", |pdu| put(pdu, 4, [0xff; 4])),
    ("another version", |pdu| pdu[8] = 1),
    ("an alignment beyond the largest", |pdu| pdu[10] = 32),
    ("no header digest, though asked", |pdu| pdu[11] = 0b00),
    ("a data digest, unasked", |pdu| pdu[11] = 0b11),
    ("MAXH2CDATA 0", |pdu| put(pdu, 12, 0_u32.to_le_bytes())),
    ("MAXH2CDATA below 4096", |pdu| {
        put(pdu, 12, 2048_u32.to_le_bytes())
    }),
    ("MAXH2CDATA that is no multiple of 4", |pdu| {
        put(pdu, 12, 4098_u32.to_le_bytes())
    }),
];

const BAD_CONTROLLERS: &[Case] = &[
    ("another controller ID", |id| id[78] ^= 0x40),
    ("no keep-alive", |id| put(id, 320, [0; 2])),
    ("no SGLs", |id| put(id, 536, [0; 4])),
    ("IOCCSZ 3", |id| put(id, 1792, 3_u32.to_le_bytes())),
    ("IORCSZ 0", |id| put(id, 1796, [0; 4])),
    ("a quarter of the data", |id| id.truncate(1024)),
];

/// Identify Controller data at the limits of its fields, and whether the connect must succeed.
const EXTREME_CONTROLLERS: &[(Case, bool)] = &[
    (("MAXCMD 0", |id| put(id, 514, [0; 2])), true),
    (("MAXCMD 1", |id| put(id, 514, [1, 0])), false),
    (("MDTS 255", |id| id[77] = 255), false),
    (("MDTS 52", |id| id[77] = 52), false),
    (("the largest IOCCSZ", |id| put(id, 1792, [0xff; 4])), false),
    (("an in-capsule offset", |id| id[1800] = 1), false),
    (
        ("the largest ANA group counts", |id| put(id, 344, [0xff; 8])),
        false,
    ),
    (
        ("the largest NN and MNAN", |id| {
            [516, 540].into_iter().for_each(|at| put(id, at, [0xff; 4]))
        }),
        false,
    ),
];

const BAD_FORMATS: &[Case] = &[
    ("a format that is not described", |id| id[26] = 0x0f),
    ("256-byte blocks", |id| id[130] = 8),
    ("1 GiB blocks", |id| id[130] = 30),
    ("a block size that overflows", |id| id[130] = 255),
    ("a capacity that overflows", |id| put(id, 0, [0xff; 16])),
    ("metadata", |id| id[128] = 8),
    ("data that ends before the formats", |id| id.truncate(128)),
];

/// The Namespace Identification Descriptor list has the UUID first, and the CSI at byte 20.
const BAD_DESCRIPTORS: &[Case] = &[
    ("a UUID of 255 bytes", |list| list[1] = 255),
    ("a UUID of 4 bytes", |list| list[1] = 4),
    ("a descriptor that leaves the page", |list| {
        // Unknown descriptors fill the page up to a UUID that starts in its last eight bytes.
        (0..4088)
            .step_by(8)
            .for_each(|at| put(list, at, [0x7f, 4, 0, 0]));
        put(list, 4088, [0x03, 16, 0, 0]);
    }),
    ("zones", |list| list[24] = 2),
];

/// The first ANA Group Descriptor starts at byte 16.
const BAD_ANA_LOGS: &[Case] = &[
    ("too many groups", |log| put(log, 8, [0xff; 2])),
    ("group 0", |log| put(log, 16, [0; 4])),
    ("a group beyond the highest", |log| put(log, 16, [0xff; 4])),
    ("too many NSIDs", |log| put(log, 20, [0xff; 4])),
    ("a count of NSIDs that wraps", |log| {
        put(log, 20, 0x4000_0000_u32.to_le_bytes())
    }),
    ("state 0", |log| log[32] = 0),
];

fn expect_refusal(target: &TestTarget, options: &str, name: &str, errno: Errno) -> Result<()> {
    let outcome = target
        .start_connect(0, options)
        .join("the connect")
        .context(name.to_owned())??;
    fabrics::expect_documented_errno(outcome, errno)
        .with_context(|| format!("a target with {name}"))?;
    wait::until("the connections to close", || {
        target.port(0).queues().is_empty()
    })
}

fn greeting(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    for &(name, edit) in BAD_ICRESPS {
        let _fault = target.hooks().on_accept(move |_, pdu| {
            edit(pdu);
            Greeting::Prompt
        });
        expect_refusal(&target, "hdr_digest", name, Errno::INVAL)?;
        ensure!(
            target.port(0).counters().received == 0,
            "a command followed {name}"
        );
    }
    target.connect(0, "hdr_digest").map(drop)
}

fn controller_refused(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    for &(name, edit) in BAD_CONTROLLERS {
        let fault = CommandCounter::editing(&target.hooks(), is_identify_controller, edit);
        expect_refusal(&target, SMALL, name, Errno::INVAL)?;
        ensure!(fault.count() > 0, "the connect failed before it met {name}");
    }
    let empty = CommandCounter::editing(&target.hooks(), is_identify_controller, Vec::clear);
    expect_refusal(&target, SMALL, "no data", Errno::IO)?;
    drop(empty);
    target.connect(0, SMALL).map(drop)
}

fn controller_extremes(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let volume = target.add(Volume::new(1))?;
    let mut refused = Vec::new();
    for &((name, edit), must_cope) in EXTREME_CONTROLLERS {
        let fault = CommandCounter::editing(&target.hooks(), is_identify_controller, edit);
        let outcome = target.start_connect(0, SMALL).join("the connect")??;
        fault.expect_injected(name)?;
        match outcome {
            Ok(controller) => {
                let data = pattern(fastrand::u64(..), 4 * KIB);
                let disk = volume.disk().context(name)?;
                disk.start_write(PROBE, &data)
                    .join("a write")?
                    .context(name)?;
                disk.expect(PROBE, &data).context(name)?;
                controller.delete()?;
            }
            Err(error) if must_cope => bail!("{name} was refused: {error}"),
            Err(_) => refused.push(name),
        }
    }
    observe(format!("refused: {refused:?}"));
    Ok(())
}

/// Strings that fill their fields and hold control characters.
fn strings(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let _fault = CommandCounter::editing(&target.hooks(), is_identify_controller, |id| {
        id[4..24].fill(b'S');
        id[24..64].fill(b'M');
        put(id, 30, *b"\n\x1b[2J%s\xff");
        id[64..72].fill(b'F');
    });
    let connected = ConnectedDisk::on(target, Volume::new(1), SMALL)?;
    connected.a().expect("serial", "S".repeat(20))?;
    connected.a().expect("firmware_rev", "F".repeat(8))?;
    let model = connected.a().get("model")?;
    let is_text = !model.contains(char::is_control);
    ensure!(is_text && model.ends_with("MMMM"), "the model is {model:?}");
    connected.disk.exercise()
}

/// Each bad namespace is left out, and the good one after them is not.
fn namespaces(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let formats = BAD_FORMATS.iter().map(|case| (case, true));
    let descriptors = BAD_DESCRIPTORS.iter().map(|case| (case, false));
    let controller = target.connect(0, SMALL)?;
    let mut log = KernelLog::from_now()?;
    let mut accepted = Vec::new();
    for (nsid, (&(name, edit), is_format)) in (1..).step_by(2).zip(formats.chain(descriptors)) {
        let step = if is_format {
            is_identify_namespace
        } else {
            is_descriptor_list
        };
        let fault =
            CommandCounter::editing(&target.hooks(), move |r| step(r) && r.nsid() == nsid, edit);
        let bad = target.add(Volume::new(nsid))?;
        fault.wait_for(1)?;
        // NSIDs are scanned in order, so once the next has a path this one has been dealt with.
        let good = target.add(Volume::new(nsid + 1).with_ana_group(2))?;
        controller
            .path(nsid + 1)
            .with_context(|| format!("after one with {name}"))?;
        if controller
            .find_path(nsid)
            .is_some_and(|path| path.number("size").is_ok_and(|n| n > 0))
        {
            accepted.push(name);
        }
        target.remove(&bad).and(target.remove(&good))?;
    }
    ensure!(
        accepted.is_empty(),
        "namespaces with {accepted:?} were accepted"
    );
    // Later complaints may fall to the rate limit.
    let lines = log.take_driver_lines();
    let names_the_first =
        |line: &String| line.contains("namespace 1 ") || line.contains("namespace 1:");
    ensure!(
        lines.iter().any(names_the_first),
        "the driver gave no reason in {lines:?}"
    );
    target.add(Volume::new(99))?.disk()?.exercise()
}

/// An Active Namespace ID list that is full and never advances must not keep the scan going.
fn namespace_list(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, SMALL)?;
    for nsid in [1, u32::MAX] {
        let page = nsid.to_le_bytes().repeat(1024);
        let lists =
            CommandCounter::editing(&connected.target.hooks(), is_namespace_list, move |l| {
                l.clone_from(&page)
            });
        connected.a().set("rescan_controller", 1)?;
        lists.wait_for(1)?;
        sleep(stretch(millis(500)));
        ensure!(
            lists.count() < 10,
            "the list was read {} times",
            lists.count()
        );
    }
    connected.target.add(Volume::new(2))?.disk()?.exercise()?;
    connected.volume.disk()?.exercise()
}

fn ana_log(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, SMALL)?;
    let is_first_piece =
        |request: &Request| is_ana_log(request) && request.command().cdw12.get() == 0;
    let states = [Ana::NonOptimized, Ana::Optimized].into_iter().cycle();
    for (&(name, edit), state) in BAD_ANA_LOGS.iter().zip(states) {
        let fault = CommandCounter::editing(&connected.target.hooks(), is_first_piece, edit);
        connected.target.set_ana(0, 1, state)?;
        // A second read shows that the driver has rejected the first.
        fault
            .wait_for(2)
            .with_context(|| format!("a log with {name} was accepted"))?;
        sleep(millis(100));
        ensure!(
            fault.count() < 20,
            "a log with {name} was read {} times",
            fault.count()
        );
        drop(fault);
        connected
            .set_ana(0, state)
            .with_context(|| format!("after a log with {name}"))?;
        connected.disk.exercise()?;
    }
    Ok(())
}

/// An unreadable log costs the connection only if no path works by the last one that was read.
fn ana_log_unreadable(setup: Setup) -> Result<()> {
    let config = ControllerConfig {
        anatt: 1,
        ..TestTarget::config()
    };
    let connected = ConnectedDisk::on(
        TestTarget::configured(setup, 1, config)?,
        Volume::new(1),
        SMALL,
    )?;
    connected.disk.exercise()?;
    let old_id = connected.a().number("cntlid")?;
    let is_old = move |request: &Request| {
        request
            .controller()
            .is_some_and(|c| u64::from(c.id()) == old_id)
    };
    let hooks = connected.target.hooks();
    let failures = CommandCounter::failing(&hooks, move |r| is_ana_log(r) && is_old(r), FINAL);
    connected.target.set_ana(0, 1, Ana::NonOptimized)?;
    connected.expect_no_reconnect(|| {
        sleep(secs(4));
        connected.disk.exercise()
    })?;
    ensure!(
        (5..30).contains(&failures.count()),
        "the log was read {} times",
        failures.count()
    );
    let _refusal = hooks.once(is_write, Action::Fail(Status::ANA_TRANSITION));
    connected.disk.exercise()?;
    connected.a().wait_for_reconnect(old_id)?;
    connected.a().path(1)?.wait_for_ana("non-optimized")
}
