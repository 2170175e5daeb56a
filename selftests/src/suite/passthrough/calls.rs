// SPDX-License-Identifier: GPL-2.0

//! Every ioctl and io_uring command that submits an NVMe command, and who may use each.

use nvmeof_passthrough::{namespace_id, on_small_ring, submit_io, Control};
use nvmeof_target::proto::opcode::{admin, feature};
use nvmeof_target::Reply;

use super::*;
use crate::host::fio;

pub(super) fn register(tests: &mut Registry) {
    tests.both("ioctls", |s| ioctls(s, Abi::Native)).debug();
    tests.both("ioctls_of_32_bit_caller", |s| ioctls(s, Abi::Compat));
    tests.both("ring", ring).debug();
    tests.on(Backend::Nvmet, "fio", through_fio);
    tests.ours("vectors_take_turns_on_paths", vectors_take_turns);
    tests.tcp("many_odd_vectors", many_odd_vectors);
    tests.ours("statuses_and_results", statuses_and_results);
    tests.ours("data_despite_the_opcode", data_despite_the_opcode);
    tests.ours("failures_are_logged_on_request", logged_on_request);
    tests.ours("controller_needs_one_namespace", one_namespace);
    tests.ours("bad_calls", bad_calls).debug();
    tests.both("permissions", permissions);
}

/// Ways to lay `size` bytes out in `room`, which is at least a block larger.
fn layouts(room: Region, size: usize) -> [(&'static str, Vec<Region>); 4] {
    let pieces = |bounds: &[(usize, usize)]| bounds.iter().map(|&(a, b)| room.part(a..b)).collect();
    [
        ("aligned", pieces(&[(0, size)])),
        ("at an odd address", pieces(&[(1, size + 1)])),
        ("with a gap", pieces(&[(0, 512), (1024, size + 512)])),
        ("in odd pieces", pieces(&[(13, size + 5), (9, 10), (0, 7)])),
    ]
}

/// Writes and reads back in every layout, with `send` carrying the commands.
fn round_trips(
    connected: &ConnectedDisk,
    room: Region,
    vectors: bool,
    mut send: impl FnMut(Order) -> Result<io::Result<Answer>>,
) -> Result<()> {
    let size = room.size() - BLOCK;
    for (name, pieces) in layouts(room, size) {
        let data = match pieces[..] {
            [whole] => Data::Flat(whole),
            _ if vectors => Data::Vectored(pieces.clone()),
            _ => continue,
        };
        let mut transfer = |opcode| {
            succeeded(send(Order::new(on_probe(opcode, size), data.clone()))?).context(name)
        };
        let contents = || -> Vec<u8> { pieces.iter().flat_map(|piece| piece.read()).collect() };
        room.write(&pattern(fastrand::u64(..), room.size()));
        transfer(nvm::WRITE)?;
        connected.volume.expect(PROBE, &contents()).context(name)?;
        let fresh = connected.fill_probe(size)?;
        transfer(nvm::READ)?;
        expect_same(&contents(), &fresh).context(name)?;
    }
    Ok(())
}

fn expect_serial(connected: &ConnectedDisk, identify: Region) -> Result<()> {
    expect_same(&identify.read()[4..12], connected.target.serial.as_bytes())
}

fn ioctls(setup: Setup, abi: Abi) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let controller = open(&connected.a().node())?;
    let disk = open(&format!("/dev/{}", connected.disk.name))?;
    let room = Region::new(scaled(40, 6) * BLOCK);
    round_trips(&connected, room, false, |o| {
        Ok(o.run(&controller, Form::Io, abi))
    })?;
    for node in [disk, generic(&connected)?, controller.clone()] {
        for form in [Form::Admin, Form::Admin64] {
            let identify = Region::new(4 * KIB);
            succeeded(identify_into(identify).run(&node, form, abi))?;
            expect_serial(&connected, identify)?;
        }
        if Arc::ptr_eq(&node, &controller) {
            return expect_errno(namespace_id(&node, abi), Errno::NOTTY);
        }
        ensure!(namespace_id(&node, abi)? == 1, "the NSID is wrong");
        round_trips(&connected, room, false, |o| Ok(o.run(&node, Form::Io, abi)))?;
        round_trips(&connected, room, true, |o| {
            Ok(o.run(&node, Form::Io64, abi))
        })?;
        round_trips(&connected, room, false, |order| {
            let Data::Flat(data) = order.data else {
                bail!("SUBMIT_IO has no vectors");
            };
            let status = submit_io(&node, abi, &order.command, data);
            Ok(status.map(|status| Answer { status, result: 0 }))
        })?;
    }
    Ok(())
}

fn ring(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "nr_io_queues=1,nr_poll_queues=1")?;
    let (node, controller) = (generic(&connected)?, open(&connected.a().node())?);
    let room = Region::new(scaled(20, 6) * BLOCK);
    let fixed = |mut ring: Ring| ring.register(room).map(|()| ring);
    for (name, mut ring) in [
        ("plain", Ring::new()?),
        ("fixed buffers", fixed(Ring::new()?)?),
        ("polled", Ring::polled()?),
        ("polled with fixed buffers", fixed(Ring::polled()?)?),
    ] {
        let send = |order| {
            ring.start_io(&node, &order)?;
            reap(&mut ring)
        };
        round_trips(&connected, room, true, send).context(name)?;
        let halves = vec![room.part(0..100), room.part(200..4196)];
        let mut identify = identify_into(room.part(0..4096));
        for data in [identify.data.clone(), Data::Vectored(halves)] {
            room.write(&[0; 64]);
            identify.data = data;
            ring.start_admin(&controller, &identify)?;
            succeeded(reap(&mut ring)?).context(name)?;
            expect_serial(&connected, room).context(name)?;
        }
    }
    Ok(())
}

/// With more commands than tags, so that some are issued again by a worker.
fn through_fio(setup: Setup) -> Result<()> {
    let connected =
        ConnectedDisk::two_paths(setup, "queue_size=16,nr_io_queues=1,nr_poll_queues=1")?;
    connected.a().set_policy("round-robin")?;
    connected.expect_no_reconnect(|| {
        fio(&format!(
            "--filename={} --ioengine=io_uring_cmd --cmd_type=nvme --rw=randwrite \
             --bsrange=4k-64k --size=2M --iodepth=64 \
             --name=plain --name=fixed --offset=2M --fixedbufs \
             --name=polled --offset=4M --hipri --fixedbufs --registerfiles",
            generic_path(&connected.disk.name)
        ))
    })
}

fn vectors_take_turns(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::two_paths(setup, "")?;
    connected.a().set_policy("round-robin")?;
    let (node, room) = (generic(&connected)?, Region::new(2 * BLOCK));
    let halves = vec![room.part(0..512), room.part(1024..BLOCK + 512)];
    let read = Order::new(on_probe(nvm::READ, BLOCK), Data::Vectored(halves));
    let seen = [0, 1]
        .map(|port| CommandCounter::watching(&connected.target.port(port).hooks(), is_probe_read));
    for _ in 0..40 {
        succeeded(read.run(&node, Form::Io64, Abi::Native))?;
    }
    let counts = seen.each_ref().map(CommandCounter::count);
    ensure!(counts.iter().all(|n| *n >= 15), "the paths got {counts:?}");
    Ok(())
}

/// Each vector straddles two pages, which makes more segments than the block layer will copy.
fn many_odd_vectors(setup: Setup) -> Result<()> {
    const VECTORS: usize = 1024;
    const SIZE: usize = 512;
    let connected = ConnectedDisk::connect(setup, "")?;
    let room = Region::new((VECTORS + 1) * BLOCK);
    let starts = (1..=VECTORS).map(|page| page * BLOCK - 1);
    let pieces: Vec<_> = starts.map(|start| room.part(start..start + SIZE)).collect();
    let wanted = connected.fill_probe(VECTORS * SIZE)?;
    let command = on_probe(nvm::READ, wanted.len());
    let read = Order::new(command, Data::Vectored(pieces.clone()));
    succeeded(run(&generic(&connected)?, Form::Io64, read)?)?;
    let found: Vec<u8> = pieces.iter().flat_map(|piece| piece.read()).collect();
    expect_same(&found, &wanted)
}

/// A failure goes to the caller as it is, though block I/O would be retried or take the other path.
fn statuses_and_results(setup: Setup) -> Result<()> {
    const RESULT: u64 = 0x1122_3344_5566_7788;
    let connected = ConnectedDisk::two_paths(setup, "")?;
    let (node, mut ring) = (generic(&connected)?, Ring::new()?);
    let flush = Order::new(Command::flush(1), Data::None);
    for status in [
        Status::SUCCESS,
        FINAL,
        RETRYABLE,
        Status::INTERNAL_PATH_ERROR,
    ] {
        let reply = Reply {
            result: RESULT,
            ..status.into()
        };
        let seen = CommandCounter::applying(&connected.target.hooks(), is_flush, move || {
            Action::Reply(reply.clone())
        });
        ring.start_io(&node, &flush)?;
        let answers = [
            reap(&mut ring)??,
            run(&node, Form::Io64, flush.clone())??,
            run(&node, Form::Io, flush.clone())??,
        ];
        let status = status.value();
        let wanted = [RESULT, RESULT, RESULT & 0xffff_ffff].map(|result| Answer { status, result });
        ensure!(answers == wanted, "got {answers:x?}, not {wanted:x?}");
        ensure!(seen.count() == 3, "3 commands went {} times", seen.count());
    }
    Ok(())
}

fn data_despite_the_opcode(setup: Setup) -> Result<()> {
    const VENDOR: u8 = 0xc0;
    let connected = ConnectedDisk::connect(setup, "")?;
    let data = pattern(1, BLOCK);
    let reply = Reply::with_data(data.clone());
    let is_vendors = |request: &Request| request.command().opcode == VENDOR;
    let _answer = CommandCounter::applying(&connected.target.hooks(), is_vendors, move || {
        Action::Reply(reply.clone())
    });
    for (node, form) in [
        (open(&connected.a().node())?, Form::Admin),
        (generic(&connected)?, Form::Io),
    ] {
        let block = Region::new(BLOCK);
        let order = Order::flat(Command::new(VENDOR, 1), block);
        succeeded(run(&node, form, order)?)?;
        expect_same(&block.read(), &data)?;
    }
    Ok(())
}

fn logged_on_request(setup: Setup) -> Result<()> {
    const SWITCH: &str = "passthru_err_log_enabled";
    let connected = ConnectedDisk::connect(setup, "")?;
    let unknown = Order::new(Command::new(0xc0, 1), Data::None);
    for (node, form, switch) in [
        (
            generic(&connected)?,
            Form::Io,
            connected.disk.attribute(SWITCH),
        ),
        (
            open(&connected.a().node())?,
            Form::Admin,
            connected.a().attribute(SWITCH),
        ),
    ] {
        for (setting, wanted) in [("on", true), ("off", false)] {
            sysfs::write(&switch, setting)?;
            let mut log = KernelLog::from_now()?;
            run(&node, form, unknown.clone())??;
            let lines = log.take_driver_lines();
            let logged = lines.iter().any(|line| line.contains("user command 0xc0"));
            ensure!(
                logged == wanted,
                "{switch:?} is {setting}, and the log has {lines:?}"
            );
        }
    }
    connected.a().expect("diag/command_error_count", 2)?;
    Ok(())
}

/// An I/O command on a controller's node cannot say which of several namespaces it may use.
fn one_namespace(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let (node, read) = (open(&connected.a().node())?, read_into(Region::new(BLOCK)));
    succeeded(run(&node, Form::Io, read.clone())?)?;
    connected.target.add(Volume::new(2))?.disk()?;
    expect_errno(run(&node, Form::Io, read)?, Errno::INVAL)
}

fn bad_calls(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let (node, controller) = (generic(&connected)?, open(&connected.a().node())?);
    let (block, mut ring) = (Region::new(BLOCK), Ring::new()?);
    let reads = CommandCounter::watching(&connected.target.hooks(), is_probe_read);
    let with_data = |data| Order::new(on_probe(nvm::READ, BLOCK), data);
    let mut other_namespace = read_into(block);
    other_namespace.command.nsid = 2.into();
    let mut with_metadata = read_into(block);
    with_metadata.metadata = Some(Region::new(8));
    for (name, order) in [
        ("another NSID", other_namespace),
        ("metadata", with_metadata),
        ("more than MDTS", read_into(Region::new(2 * MIB))),
        ("more than any limit", read_into(Region::new(8 * MIB))),
        (
            "1025 vectors",
            with_data(Data::Vectored(vec![block.part(0..4); 1025])),
        ),
    ] {
        ring.start_io(&node, &order)?;
        expect_errno(reap(&mut ring)?, Errno::INVAL).context(name)?;
        expect_errno(run(&node, Form::Io64, order)?, Errno::INVAL).context(name)?;
    }
    let overrun = submit_io(&node, Abi::Native, &on_probe(nvm::READ, 2 * BLOCK), block);
    expect_errno(overrun, Errno::FAULT)?;

    ring.start_admin(&node, &identify_into(block))?;
    expect_errno(reap(&mut ring)?, Errno::NOTTY)?;
    ring.start_io(&controller, &read_into(block))?;
    expect_errno(reap(&mut ring)?, Errno::NOTTY)?;
    ring.register(Region::new(BLOCK))?;
    ring.start_io(&node, &read_into(block))?;
    expect_errno(reap(&mut ring)?, Errno::FAULT).context("outside the fixed buffer")?;
    let small = on_small_ring(&node)?;
    ensure!(
        small == -Errno::OPNOTSUPP.raw_os_error(),
        "a small ring got {small}"
    );
    ensure!(reads.count() == 0, "a bad call reached the target");
    succeeded(run(&node, Form::Io, read_into(block))?).map(drop)
}

fn permissions(setup: Setup) -> Result<()> {
    let volume = Volume::new(1);
    // An MBR with one partition, of 256 blocks from block 256 on.
    volume.poke(450, &[0x83, 0, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0])?;
    volume.poke(510, &[0x55, 0xaa])?;
    let connected = ConnectedDisk::on(TestTarget::new(setup, 1)?, volume, "")?;
    let (writable, controller) = (generic(&connected)?, open(&connected.a().node())?);
    let readable = Arc::new(File::open(generic_path(&connected.disk.name))?);
    let bare = |command| Order::new(command, Data::None);
    let managed = bare(Command::set_features(feature::HOST_BEHAVIOR, 0));
    expect_errno(run(&controller, Form::Admin, managed)?, Errno::ACCESS)?;

    let data = connected.fill_probe(BLOCK)?;
    let written = data.clone();
    as_nobody(move || {
        let (block, mut ring) = (Region::new(BLOCK), Ring::new()?);
        let other = write_of(&pattern(1, BLOCK));
        let identify = |cns| Order::flat(Command::identify(cns, 1, 0), block);
        let zeroes = bare(on_probe(nvm::WRITE_ZEROES, BLOCK));
        let (io, admin) = (Form::Io64, Form::Admin64);
        for (node, form, order, allowed) in [
            (&readable, io, read_into(block), true),
            (&writable, io, write_of(&written), true),
            (&readable, io, other.clone(), false),
            (&readable, io, zeroes, false),
            (&writable, io, bare(Command::new(0x80, 1)), false),
            (&writable, io, bare(Command::new(0x7c, 1)), false),
            (&controller, admin, identify(cns::NAMESPACE), true),
            (&controller, admin, identify(cns::ACTIVE_NAMESPACES), false),
            (
                &controller,
                admin,
                bare(Command::new(admin::FORMAT_NVM, 1)),
                false,
            ),
            (
                &controller,
                admin,
                bare(Command::set_keep_alive_timer(9000)),
                false,
            ),
        ] {
            match form {
                Form::Io64 => ring.start_io(node, &order)?,
                _ => ring.start_admin(node, &order)?,
            }
            for ended in [reap(&mut ring)?, order.run(node, form, Abi::Native)] {
                match allowed {
                    true => succeeded(ended).map(drop),
                    false => expect_errno(ended, Errno::ACCESS),
                }
                .with_context(|| format!("{form:?} {:#x}", order.command.opcode))?;
            }
        }
        for request in [Control::Reset, Control::SubsystemReset, Control::Rescan] {
            expect_errno(request.run(&controller), Errno::ACCESS)
                .with_context(|| format!("{request:?}"))?;
        }
        let write = submit_io(&readable, Abi::Native, &other.command, block);
        expect_errno(write, Errno::ACCESS)
    })?;
    connected.volume.expect(PROBE, &data)?;
    on_a_partition(&connected)
}

/// A command could reach beyond the partition.
fn on_a_partition(connected: &ConnectedDisk) -> Result<()> {
    let partition = open(&format!("/dev/{}p1", connected.disk.name))?;
    let read = read_into(Region::new(BLOCK));
    succeeded(run(&partition, Form::Io, read.clone())?)?;
    as_nobody(move || expect_errno(read.run(&partition, Form::Io, Abi::Native), Errno::ACCESS))
}
