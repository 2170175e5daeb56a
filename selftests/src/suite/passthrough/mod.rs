// SPDX-License-Identifier: GPL-2.0

//! Commands that users write: ioctls, generic nodes, io_uring, and what goes on around them.

mod calls;
mod effects;
mod management;
mod namespaces;
mod short_data;
mod teardown;

use std::fs::File;
use std::io;
use std::sync::Arc;

use nvmeof_passthrough::{Abi, Answer, Data, Form, Order, Region, Ring};
use nvmeof_target::proto::opcode::{cns, nvm};
use nvmeof_target::Command;
use rustix::io::Errno;
use rustix::process::Uid;

use super::prelude::*;
use crate::host::fabrics::expect_errno;

const BLOCK: usize = 4 * KIB;
const NOBODY: u32 = 65534;

pub(super) fn register(tests: &mut Registry) {
    calls::register(tests);
    namespaces::register(tests);
    effects::register(tests);
    management::register(tests);
    short_data::register(tests);
    teardown::register(tests);
}

fn open(path: &str) -> Result<Arc<File>> {
    let open = || File::options().read(true).write(true).open(path).ok();
    wait::for_value(path, open).map(Arc::new)
}

/// The generic node beside the disk called `name`.
fn generic_path(name: &str) -> String {
    format!("/dev/{}", name.replacen("nvme", "ng", 1))
}

pub(super) fn generic(connected: &ConnectedDisk) -> Result<Arc<File>> {
    open(&generic_path(&connected.disk.name))
}

/// A command on `size` bytes of NSID 1, from [`PROBE`] on.
fn on_probe(opcode: u8, size: usize) -> Command {
    let mut command = Command::new(opcode, 1).with_lba((PROBE / BLOCK) as u64);
    command.cdw12 = ((size / BLOCK - 1) as u32).into();
    command
}

pub(super) fn read_into(region: Region) -> Order {
    Order::flat(on_probe(nvm::READ, region.size()), region)
}

pub(super) fn write_of(data: &[u8]) -> Order {
    Order::flat(on_probe(nvm::WRITE, data.len()), Region::copy_of(data))
}

fn identify_into(region: Region) -> Order {
    Order::flat(Command::identify(cns::CONTROLLER, 0, 0), region)
}

fn start(node: &Arc<File>, form: Form, order: Order) -> Task<io::Result<Answer>> {
    let node = node.clone();
    Task::spawn(move || order.run(&node, form, Abi::Native))
}

fn run(node: &Arc<File>, form: Form, order: Order) -> Result<io::Result<Answer>> {
    start(node, form, order).join("a command")
}

fn reap(ring: &mut Ring) -> Result<io::Result<Answer>> {
    wait::for_value("a ring's command", || ring.reap())
}

/// Checks that a command has succeeded, and gives its result.
fn succeeded(ended: io::Result<Answer>) -> Result<u64> {
    let answer = ended?;
    ensure!(answer.status == 0, "the status is {:#x}", answer.status);
    Ok(answer.result)
}

/// Runs `work` on a thread that has no capabilities.
fn as_nobody(work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    let unprivileged = move || {
        rustix::thread::set_thread_uid(Uid::from_raw(NOBODY))?;
        work()
    };
    Task::spawn(unprivileged).join("an unprivileged user")?
}
