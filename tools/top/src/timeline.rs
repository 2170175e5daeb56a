// SPDX-License-Identifier: GPL-2.0

//! `nvmeof-top history`: the events of disks and controllers in one list.

use std::collections::BTreeSet;
use std::io;

use serde_json::json;

use crate::history::{merge, Event, History};
use crate::names::Name;
use crate::options::{Format, Options};
use crate::sample::Sample;
use crate::selection::{self, Selection};
use crate::words::local_time;

pub(crate) fn render(options: &Options) -> io::Result<String> {
    let sample = Sample::of_sysfs(options, &Selection::default())?;
    let (mut all, unseen) = match History::of_removed(options) {
        Ok(removed) => (removed, None),
        Err(error) => (Vec::new(), Some(error)),
    };
    let controllers = sample.controllers.iter().map(|c| Name::Controller(c.name));
    let names = controllers.chain(sample.disks.iter().map(|disk| Name::Disk(disk.name)));
    all.extend(names.filter_map(|name| History::read(options, name)));
    if let Some(error) = &unseen {
        eprintln!("nvmeof-top: removed disks and controllers are left out: {error}");
    }

    let mut chosen = BTreeSet::new();
    for argument in &options.names {
        let named = named(options, &sample, &all, argument);
        if named.is_empty() {
            let error = selection::unknown(argument);
            return Err(match unseen {
                Some(_) => error,
                None => io::Error::other(format!("{error}, nor one that it remembers")),
            });
        }
        for index in named {
            let is_joined = |other: &usize| is_joined(&sample, &all[index], &all[*other]);
            chosen.extend((0..all.len()).filter(is_joined).chain([index]));
        }
    }
    let is_chosen = |index: &usize| options.names.is_empty() || chosen.contains(index);
    let events = merge((0..all.len()).filter(is_chosen).map(|index| &all[index]));
    Ok(match options.format {
        Format::Json => events.iter().map(object).collect(),
        _ if events.is_empty() => "no events\n".into(),
        _ => lines("", &events),
    })
}

/// Which of `all` an argument names. A kernel name stands for everything that has had it, and any
/// other name for one volume, whatever its disks were called.
fn named(options: &Options, sample: &Sample, all: &[History], argument: &str) -> Vec<usize> {
    let names = selection::look_up(&options.sysfs, argument);
    let is_kernel_name = Name::parse(argument.strip_prefix("/dev/").unwrap_or(argument)).is_some();
    let disks = (sample.disks.iter()).filter(|disk| names.contains(&Name::Disk(disk.name)));
    let mut wwids: Vec<_> = disks.map(|disk| disk.wwid.as_str()).collect();
    wwids.push(selection::wwid_in(argument));
    let matches = |history: &History| match history.is_removed && !is_kernel_name {
        true => wwids.iter().any(|wwid| history.is_of_wwid(wwid)),
        false => names.contains(&history.name),
    };
    (0..all.len()).filter(|i| matches(&all[*i])).collect()
}

/// Whether `controller` is or was a path of `disk`.
fn is_joined(sample: &Sample, disk: &History, controller: &History) -> bool {
    let present = (sample.disks.iter()).find(|found| Name::Disk(found.name) == disk.name);
    let mut paths = present.iter().flat_map(|disk| &disk.paths);
    let is_path = paths.any(|path| Name::Controller(path.name.controller) == controller.name);
    (is_path && !disk.is_removed && !controller.is_removed) || controller.was_path_of(disk)
}

fn object((owner, event): &(&History, &Event)) -> String {
    let object = json!({
        "time": event.time.as_millisecond() as f64 / 1e3,
        "name": owner.name.to_string(),
        "removed": owner.is_removed,
        "text": event.text,
    });
    format!("{object}\n")
}

pub(crate) fn lines(indent: &str, events: &[(&History, &Event)]) -> String {
    let label = |owner: &History| match owner.is_removed {
        true => format!("{} (removed)", owner.name),
        false => owner.name.to_string(),
    };
    let width = events.iter().map(|(owner, _)| label(owner).len()).max();
    let width = width.unwrap_or(0);
    let line = |(owner, event): &(&History, &Event)| {
        let time = local_time(event.time, "%F %T%.3f");
        format!("{indent}{time}  {:width$}  {}\n", label(owner), event.text)
    };
    events.iter().map(line).collect()
}
