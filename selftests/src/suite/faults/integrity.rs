// SPDX-License-Identifier: GPL-2.0

//! Faults that can lose or corrupt data.

use nvmeof_target::{Kind, Pdu};

use crate::suite::prelude::*;
use crate::system::stack;

pub(super) fn late_write(setup: Setup) -> Result<()> {
    let kato = short_kato() + secs(1);
    let connected =
        ConnectedDisk::with_standby(setup, &format!("keep_alive_tmo={}", kato.as_secs()))?;
    let (old, new) = (pattern(1, 4 * KIB), pattern(2, 4 * KIB));

    // Right after a Keep Alive, so that the target's timer has its whole period to run.
    CommandCounter::watching(&connected.target.port(0).hooks(), is_keep_alive).wait_for(1)?;
    let held = HeldCommand::set(&connected.target.port(0).hooks(), is_probe_write);
    let (disk, writes) = (connected.disk.clone(), [old.clone(), new.clone()]);
    let application = Task::spawn(move || writes.iter().try_for_each(|x| disk.write(PROBE, x)));
    let stale = held.caught()?;
    let expiry = stale
        .controller()
        .and_then(|controller| controller.keep_alive_deadline());
    let late = expiry.context("the target has no keep-alive timer")? - secs(1);
    connected.target.set_port_up(0, false)?;
    sleep(late.saturating_duration_since(Instant::now()));
    stale.resume();
    connected
        .volume
        .expect(PROBE, &old)
        .context("the target did not apply the old write")?;

    let (result, took) = application.join_timed("the two writes")?;
    result.context("a write failed")?;
    ensure!(
        connected.volume.peek(PROBE, old.len())? != old,
        "the block holds the older write"
    );
    connected.disk.expect(PROBE, &new)?;
    observe(format!(
        "the block holds the newer write; the older was held {took:.1?}"
    ));
    Ok(())
}

pub(super) fn lost_flush(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::with_standby(setup, "")?;
    connected.shorten_fences()?;
    connected.disk.write(PROBE, &pattern(1, 4 * KIB))?;
    let held = HeldCommand::set(&connected.target.port(0).hooks(), is_flush);
    let flush = connected.disk.start_flush();
    drop(held.caught()?);
    connected.target.set_port_up(0, false)?;
    flush.join("fsync")?.context("fsync failed")?;
    ensure!(
        connected.target.port(1).counters().flushes > 0,
        "fsync succeeded, but no flush ran"
    );
    observe("fsync succeeded after a flush had run on the other path");
    Ok(())
}

pub(super) fn other_volume(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "reconnect_delay=1")?;
    connected.shorten_fences()?;
    let held = HeldCommand::set(&connected.target.hooks(), is_probe_write);
    let write = connected.disk.start_write(PROBE, &pattern(1, 4 * KIB));
    drop(held.caught()?);
    connected.target.set_port_up(0, false)?;
    connected.target.remove(&connected.volume)?;
    let other = connected.target.add(Volume::new(1))?;
    let names_namespace = |r: &Request| matches!(r.kind(), Kind::Identify(_)) && r.nsid() == 1;
    let slow = CommandCounter::applying(&connected.target.hooks(), names_namespace, || {
        Action::Delay(millis(300))
    });
    // Once the fence has ended, only the check of the namespace's UUID stops the write.
    sleep(SHORT_FENCE * 2);
    connected.target.set_port_up(0, true)?;

    let result = write.join("the write")?;
    let untouched = other.expect(PROBE, &[0; 4 * KIB]).is_ok();
    ensure!(untouched, "the write went to the other volume");
    ensure!(
        result.is_err(),
        "the write succeeded, though its volume is gone"
    );
    slow.expect_injected("the delay of Identify")?;
    drop(slow);
    other.disk()?.exercise()?;
    connected
        .disk
        .expect_read_error()
        .context("through the old disk")?;
    observe("the write failed; the new volume is untouched and has its own disk");
    Ok(())
}

pub(super) fn reversed_data(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    target
        .port(0)
        .configure(|port| port.tcp.max_c2h_data = 4 * KIB)?;
    let connected = ConnectedDisk::on(target, Volume::new(1), "reconnect_delay=1")?;
    let data = connected.fill_probe(8 * KIB)?;
    let swap = |_: &Request, pdus: &mut Vec<Pdu>| {
        pdus.swap(0, 1);
        // Keep LAST_PDU on the second PDU, so that only DATAO shows the wrong order.
        for (pdu, is_last) in pdus.iter_mut().zip([false, true]) {
            if let Pdu::Data { last, .. } = pdu {
                *last = is_last;
            }
        }
    };
    let fault = CommandCounter::tampering_once(&connected.target.hooks(), is_probe_read, swap);
    let result = connected
        .disk
        .start_read(PROBE, data.len())
        .join("the read")?;
    ensure!(fault.count() == 1, "the read never reached the target");
    let found = result.context("the read failed")?;
    ensure!(found == data, "the read succeeded with wrong data");
    observe("the read returned the right data");
    Ok(())
}

pub(super) fn mdts_zero(setup: Setup) -> Result<()> {
    let config = ControllerConfig {
        mdts: 0,
        ..TestTarget::config()
    };
    let connected = ConnectedDisk::on(
        TestTarget::configured(setup, 1, config)?,
        Volume::new(1),
        "",
    )?;
    let mut cap = 0;
    for queue in [
        connected.a().path(1)?.directory.join("queue"),
        connected.disk.attribute("queue"),
    ] {
        cap = sysfs::number(queue.join("max_hw_sectors_kb"))?;
        ensure!(cap <= 4096, "commands may be as long as {cap} KiB");
        sysfs::write(queue.join("max_sectors_kb"), cap)?;
    }
    let too_long = |request: &Request| request.command().dptr.length() as usize > 4 * MIB;
    let _refusal = CommandCounter::failing(&connected.target.hooks(), too_long, FINAL);
    let data = pattern(1, 9 * MIB);
    connected
        .disk
        .write(0, &data)
        .context("a write of 9 MiB failed")?;
    connected.disk.expect(0, &data)?;
    observe(format!("commands are capped at {cap} KiB"));
    Ok(())
}

/// md splits a bio in the middle of a segment, so the driver gets one with a nonzero
/// `bi_bvec_done`.
pub(super) fn raid0(setup: Setup) -> Result<()> {
    const CHUNK: usize = 16 * KIB;
    let target = TestTarget::new(setup, 1)?;
    let member = |nsid| target.add(Volume::new(nsid).with_block_size(512));
    let volumes = [member(1)?, member(2)?];
    target.connect(0, "")?;
    let nodes = [volumes[0].disk()?.node(), volumes[1].disk()?.node()];
    let array = Disk::open(stack::start_raid0(&[&nodes[0], &nodes[1]], CHUNK / KIB)?)?;

    let mut image = vec![0; 32 * CHUNK];
    let mut random = fastrand::Rng::with_seed(14);
    for round in 0..scaled(40, 8) {
        let offset = random.usize(1..16) * CHUNK - random.usize(1..32) * 512;
        let data = pattern(round, random.usize(32..300) * 512);
        array.write(offset, &data)?;
        array.expect(offset, &data)?;
        image[offset..][..data.len()].copy_from_slice(&data);
    }
    for (index, chunk) in image.chunks(CHUNK).enumerate() {
        volumes[index % 2].expect(index / 2 * CHUNK, chunk)?;
    }
    observe("every byte matches");
    Ok(())
}
