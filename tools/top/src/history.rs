// SPDX-License-Identifier: GPL-2.0

//! The events that the driver remembers of each disk and controller, also after it has gone.

use std::io;

use jiff::Timestamp;

use crate::disk::Disk;
use crate::names::{ControllerName, Name, PathName};
use crate::options::Options;
use crate::sample::explain_debugfs;
use crate::sysfs;

pub(crate) struct Event {
    pub(crate) time: Timestamp,
    pub(crate) text: String,
}

/// The events of one disk or controller, oldest first. Several may have had the same name.
pub(crate) struct History {
    pub(crate) name: Name,
    pub(crate) is_removed: bool,
    pub(crate) events: Vec<Event>,
}

impl Event {
    fn parse(line: &str) -> Option<Self> {
        let (time, text) = line.split_once(' ')?;
        let (seconds, millis) = time.split_once('.')?;
        let nanos = millis.parse::<i32>().ok()?.checked_mul(1_000_000)?;
        Some(Self {
            time: Timestamp::new(seconds.parse().ok()?, nanos).ok()?,
            text: text.into(),
        })
    }

    /// Whether it starts a removed object's history, with "wwid W" or "ADDRESS port P, NQN".
    fn is_heading(&self) -> bool {
        let mut words = self.text.split(' ');
        words.next() == Some("wwid") || words.next() == Some("port")
    }

    /// Whether it names `controller`, or a path through it.
    fn mentions(&self, controller: ControllerName) -> bool {
        let of_path = |word| PathName::parse(word).map(|path| path.controller);
        let mut words = self.text.split([' ', ':', ',', ';']);
        words.any(|word| of_path(word).or(ControllerName::parse(word)) == Some(controller))
    }
}

impl History {
    /// That of a disk or a controller that exists.
    pub(crate) fn read(options: &Options, name: Name) -> Option<Self> {
        let file = match name {
            Name::Controller(name) => format!("class/nvme/{name}/history"),
            Name::Disk(name) => format!("block/{name}/history"),
        };
        let lines = sysfs::lines(&options.sysfs.join(file)).ok()?;
        Some(Self {
            name,
            is_removed: false,
            events: lines.iter().filter_map(|line| Event::parse(line)).collect(),
        })
    }

    /// Those of a disk that exists, and of the controllers of its paths.
    pub(crate) fn around(options: &Options, disk: &Disk) -> Vec<Self> {
        let controllers = disk.paths.iter().map(|path| path.name.controller);
        let names = controllers.map(Name::Controller);
        (names.chain([Name::Disk(disk.name)]))
            .filter_map(|name| Self::read(options, name))
            .collect()
    }

    /// Those of the disks and controllers that have gone, which are in debugfs.
    pub(crate) fn of_removed(options: &Options) -> io::Result<Vec<Self>> {
        let lines = sysfs::lines(&options.debugfs.join("nvmeof/removed/history"))
            .map_err(|error| explain_debugfs(options, &error))?;
        let mut histories: Vec<Self> = Vec::new();
        for Event { time, text } in lines.iter().filter_map(|line| Event::parse(line)) {
            let owner = text.split_once(": ");
            let Some((name, text)) = owner.and_then(|(n, text)| Some((Name::parse(n)?, text)))
            else {
                continue;
            };
            let event = Event {
                time,
                text: text.into(),
            };
            match histories.last_mut() {
                Some(last) if last.name == name && !event.is_heading() => last.events.push(event),
                _ => histories.push(Self {
                    name,
                    is_removed: true,
                    events: vec![event],
                }),
            }
        }
        Ok(histories)
    }

    pub(crate) fn is_of_wwid(&self, wwid: &str) -> bool {
        let is_named = |event: &Event| event.text.strip_prefix("wwid ") == Some(wwid);
        matches!(self.name, Name::Disk(_)) && self.events.iter().any(is_named)
    }

    /// Whether this is a controller that `disk` names. Numbers are reused, so only the events of
    /// the controller's own time count.
    pub(crate) fn was_path_of(&self, disk: &Self) -> bool {
        let (Name::Controller(name), Some(first), Some(last)) =
            (self.name, self.events.first(), self.events.last())
        else {
            return false;
        };
        let is_meanwhile =
            |time: Timestamp| time >= first.time && (!self.is_removed || time <= last.time);
        let is_named = |event: &Event| is_meanwhile(event.time) && event.mentions(name);
        matches!(disk.name, Name::Disk(_)) && disk.events.iter().any(is_named)
    }
}

/// The events of all of `histories`, oldest first.
pub(crate) fn merge<'a>(
    histories: impl IntoIterator<Item = &'a History>,
) -> Vec<(&'a History, &'a Event)> {
    let events = |owner: &'a History| owner.events.iter().map(move |event| (owner, event));
    let mut events: Vec<_> = histories.into_iter().flat_map(events).collect();
    // Within a millisecond, what befalls a controller is the cause of what befalls its disks.
    events.sort_by_key(|(owner, event)| (event.time, matches!(owner.name, Name::Disk(_))));
    events
}
