// SPDX-License-Identifier: GPL-2.0

//! Generic nodes, and the namespaces that have nothing else.

use std::fs;
use std::path::Path;

use nvmeof_passthrough::submit_io;
use nvmeof_target::proto::opcode::key_value;
use nvmeof_target::{Namespace, Reply};

use super::*;
use crate::fixture::dashed;

pub(super) fn register(tests: &mut Registry) {
    tests.both("generic_node", generic_node);
    tests.ours("key_value", key_value).debug();
    tests.ours("unusable_format", unusable_format);
    tests.ours("metadata_buffer", metadata_buffer);
}

fn generic_node(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::two_paths(setup, "")?;
    let path = generic_path(&connected.disk.name);
    let in_class = path.replace("/dev", "/sys/class/nvme-generic");
    let parent = fs::canonicalize(connected.a().subsystem()?)?;
    let directory = fs::canonicalize(&in_class)?;
    ensure!(
        directory.parent() == Some(&parent),
        "the node is {directory:?}"
    );
    let list = command::run("nvme list")?;
    ensure!(list.contains(&path), "nvme list printed {list}");

    let (node, data) = (generic(&connected)?, connected.fill_probe(BLOCK)?);
    connected.a().delete()?;
    let block = Region::new(BLOCK);
    succeeded(run(&node, Form::Io, read_into(block))?)?;
    expect_same(&block.read(), &data)?;
    connected.b().delete()?;
    wait::until("the node to go", || {
        !Path::new(&path).exists() && !Path::new(&in_class).exists()
    })
}

fn on_key(opcode: u8, key: &[u8; 12], value: Option<Region>) -> Order {
    let dword = |at: usize| u32::from_le_bytes([key[at], key[at + 1], key[at + 2], key[at + 3]]);
    let command = Command {
        cdw2: dword(0).into(),
        cdw3: dword(4).into(),
        cdw14: dword(8).into(),
        cdw10: (value.map_or(0, Region::size) as u32).into(),
        cdw11: (key.len() as u32).into(),
        ..Command::new(opcode, 2)
    };
    Order::new(command, value.map_or(Data::None, Data::Flat))
}

fn key_value(setup: Setup) -> Result<()> {
    const KEY: &[u8; 12] = b"a longer key";
    const NO_SUCH_KEY: u16 = 0x4087;
    let connected = ConnectedDisk::two_paths(setup, "")?;
    let namespace = Namespace::key_value(1 << 20);
    let store = namespace.key_value.clone().context("no store")?;
    let wwid = format!("uuid.{}", dashed(&namespace.identity.uuid));
    connected.target.subsystem().add_namespace(2, namespace)?;
    let name = wait::for_value("the namespace", || Disk::with_wwid(&wwid).pop())?;
    sysfs::expect(format!("/sys/block/{name}/csi"), 1)?;
    sysfs::expect(format!("/sys/block/{name}/hidden"), 1)?;
    ensure!(!Path::new("/dev").join(&name).exists(), "it has a disk");

    let (node, value) = (open(&generic_path(&name))?, pattern(1, 20_001));
    let put = on_key(key_value::STORE, KEY, Some(Region::copy_of(&value)));
    succeeded(run(&node, Form::Io64, put)?)?;
    expect_same(&store.get(KEY).context("nothing was stored")?, &value)?;

    // The buffer is longer than the value, whose size the caller does not know.
    let room = Region::copy_of(&[0xa5; 32 * KIB]);
    let get = on_key(key_value::RETRIEVE, KEY, Some(room));
    let mut ring = Ring::new()?;
    ring.start_io(&node, &get)?;
    let size = succeeded(reap(&mut ring)?)? as usize;
    expect_same(&room.read()[..size], &value)?;
    expect_same(&room.read()[size..], &vec![0xa5; room.size() - size])?;

    // Only the Key Value command set's effects log tells which of these change data.
    let (readable, writable) = (File::open(generic_path(&name))?, node.clone());
    as_nobody(move || {
        let send = |opcode, node| on_key(opcode, KEY, None).run(node, Form::Io, Abi::Native);
        succeeded(send(key_value::EXIST, &readable))?;
        expect_errno(send(key_value::DELETE, &readable), Errno::ACCESS)?;
        succeeded(send(key_value::DELETE, &writable)).map(drop)
    })?;
    let status = run(&node, Form::Io, get)??.status;
    ensure!(status == NO_SUCH_KEY, "a deleted key gives {status:#x}");
    connected.disk.exercise()
}

/// A namespace whose LBA format the block layer cannot use is still reached by its generic node.
fn unusable_format(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let tiny_blocks =
        CommandCounter::editing(&target.hooks(), is_identify_namespace, |id| id[130] = 8);
    let connected = ConnectedDisk::on(target, Volume::new(1), "")?;
    ensure!(connected.disk.size()? == 0, "the disk has blocks");
    let (block, data) = (Region::new(BLOCK), connected.fill_probe(BLOCK)?);
    succeeded(run(&generic(&connected)?, Form::Io, read_into(block))?)?;
    expect_same(&block.read(), &data)?;

    drop(tiny_blocks);
    connected.a().set("rescan_controller", 1)?;
    wait::until("the disk to get its size", || {
        connected
            .disk
            .size()
            .is_ok_and(|size| size == connected.volume.size)
    })?;
    connected.disk.exercise()
}

/// On the wire each block is followed by its metadata, whichever way the caller has them.
fn metadata_buffer(setup: Setup) -> Result<()> {
    const EXTENDED: u8 = 1 << 4;
    let target = TestTarget::new(setup, 1)?;
    let _format = CommandCounter::editing(&target.hooks(), is_identify_namespace, |id| {
        (id[26], id[128]) = (EXTENDED, 8)
    });
    let (data, metadata) = (pattern(1, 2 * BLOCK), pattern(2, 16));
    let wire = [
        &data[..BLOCK],
        &metadata[..8],
        &data[BLOCK..],
        &metadata[8..],
    ]
    .concat();
    let expected = wire.clone();
    let _medium = target.hooks().on_command(move |request| match () {
        () if is_probe_read(request) => Action::Reply(Reply::with_data(expected.clone())),
        () if request.data() == expected => Action::Reply(Reply::success()),
        () => Action::Pass,
    });
    let connected = ConnectedDisk::on(target, Volume::new(1), "")?;
    let (node, mut ring) = (generic(&connected)?, Ring::new()?);

    let mut write = write_of(&data);
    write.metadata = Some(Region::copy_of(&metadata));
    succeeded(run(&node, Form::Io, write.clone())?)?;
    write.metadata = Some(Region::new(8));
    expect_errno(run(&node, Form::Io, write.clone())?, Errno::INVAL)?;
    let status = submit_io(&node, Abi::Native, &write.command, Region::copy_of(&wire))?;
    ensure!(status == 0, "SUBMIT_IO gave {status:#x}");

    let (blocks, tags) = (Region::new(data.len()), Region::new(metadata.len()));
    let mut read = read_into(blocks);
    read.metadata = Some(tags);
    ring.start_io(&node, &read)?;
    succeeded(reap(&mut ring)?)?;
    expect_same(&blocks.read(), &data).and(expect_same(&tags.read(), &metadata))
}
