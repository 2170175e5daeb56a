// SPDX-License-Identifier: GPL-2.0

//! `nvmeof-top why`: what waits, for what, since and until when, and what would change that.

mod advice;

use std::path::Path;

use jiff::Timestamp;

use crate::controller::Controller;
use crate::disk::{Disk, DiskPath};
use crate::history::{merge, History};
use crate::options::Options;
use crate::sample::Sample;
use crate::waiting::Wait;
use crate::words::{count, duration, local_time, paragraph};
use crate::{sysfs, timeline};

use advice::Setting;

const EVENTS_SHOWN: usize = 6;
const LABEL_WIDTH: usize = 12;

pub(crate) fn render(options: &Options, sample: &Sample) -> String {
    let is_wanted = |disk: &&Disk| !options.names.is_empty() || disk.stalls().next().is_some();
    let disks = sample.disks.iter().filter(is_wanted);
    let parts: Vec<_> = disks.map(|disk| explain(options, sample, disk)).collect();
    match (parts.is_empty(), sample.disks.len()) {
        (true, 0) => "There are no disks.\n".into(),
        (true, disks) => format!("No I/O is stalled; looked at {}.\n", count(disks, "disk")),
        (false, _) => parts.join("\n"),
    }
}

fn explain(options: &Options, sample: &Sample, disk: &Disk) -> String {
    let mut text = format!("{} ({})\n", disk.name, disk.wwid);
    let mut stalls: Vec<_> = disk.stalls().collect();
    stalls.sort_by_key(|wait| std::cmp::Reverse(wait.oldest));
    for wait in &stalls {
        text += &format!("\n{}", stall(&options.sysfs, disk, wait));
    }
    if stalls.is_empty() {
        text += &format!("\n{}", paragraph("", 0, &calm(disk)));
    }

    text += if disk.paths.is_empty() {
        "\nIt has no paths.\n"
    } else {
        "\nPaths:\n"
    };
    for path in &disk.paths {
        text += &describe(path, sample.controller(path.name.controller));
    }
    let histories = History::around(options, disk);
    let events = merge(&histories);
    if !events.is_empty() {
        text += &format!("\nLatest events (all: nvmeof-top history {}):\n", disk.name);
        text += &timeline::lines("  ", &events[events.len().saturating_sub(EVENTS_SHOWN)..]);
    }
    text
}

fn calm(disk: &Disk) -> String {
    let mut text = "No I/O is stalled.".to_owned();
    for wait in &disk.waits {
        let age = duration(wait.oldest);
        text += &format!(" {}, as is normal, for up to {age} so far.", wait.summary());
    }
    if disk.usable_paths() == 0 {
        text += " But no path is usable, so new I/O would wait or fail.";
    }
    if let Some(worst) = disk.latency.worst() {
        text += &format!(" The slowest I/O since the disk appeared took {worst}.");
    }
    text
}

fn stall(root: &Path, disk: &Disk, wait: &Wait) -> String {
    let now = Timestamp::now();
    let clock = |time: Result<Timestamp, _>| local_time(time.unwrap_or(now), "%T");
    let item = |label: &str, text: &str| {
        paragraph(
            &format!("{:LABEL_WIDTH$}", format!("  {label}")),
            LABEL_WIDTH,
            text,
        )
    };
    let advice = advice::about(wait);
    let (start, age) = (clock(now.checked_sub(wait.oldest)), duration(wait.oldest));
    let limit = match wait.ends {
        Some(left) => {
            let (end, left) = (clock(now.checked_add(left)), duration(left));
            format!("{end}, in {left}, {}", advice::at_limit(wait))
        }
        None => advice::without_limit(wait).into(),
    };

    let mut text = format!("{}.\n", wait.summary());
    text += &item("Cause:", advice.cause);
    text += &item("Since:", &format!("{start}; the oldest has waited {age}."));
    text += &item("Until:", advice.until);
    text += &item("Limit:", &limit);
    text += &item("Change:", advice.change);
    let files = advice.settings.iter().flat_map(|s| files(disk, *s));
    let values = files.filter_map(|file| Some((sysfs::text(root, &file)?, file)));
    for (index, (value, file)) in values.enumerate() {
        let label = if index == 0 { "  Settings:" } else { "" };
        text += &format!("{label:LABEL_WIDTH$}/sys/{file} = {value}\n");
    }
    text
}

/// Where a setting is for this disk, below the root of sysfs.
fn files(disk: &Disk, setting: Setting) -> Vec<String> {
    let paths = disk.paths.iter().map(|path| path.name);
    match setting {
        Setting::Disk(name) => vec![format!("block/{}/{name}", disk.name)],
        Setting::Path(name) => paths.map(|path| format!("block/{path}/{name}")).collect(),
        Setting::Controller(name) => paths
            .map(|path| format!("class/nvme/{}/{name}", path.controller))
            .collect(),
        Setting::Module(name) => vec![format!("module/nvmeof/parameters/{name}")],
    }
}

fn describe(path: &DiskPath, controller: Option<&Controller>) -> String {
    let mut text = format!("  {}  {}", path.name, path.state.0);
    if path.is_drained && path.state.0 != "drained" {
        text += " and drained";
    }
    let Some(controller) = controller else {
        return text + "\n";
    };
    text += &format!(", through {} ({})\n", controller.name, controller.address());
    if !controller.is_live() {
        let error = controller
            .error()
            .map(|error| format!("; last error: {error}"));
        let (name, state) = (controller.name, &controller.state);
        let line = format!("{name} is {state}{}", error.unwrap_or_default());
        text += &paragraph("    ", 4, &line);
    }
    text
}
