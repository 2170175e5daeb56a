// SPDX-License-Identifier: GPL-2.0

//! What a review has found, and how that is printed.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde_json::{json, Value};

use crate::words::{count, list, paragraph};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Finding,
    /// A check could not be made.
    Unknown,
    Info,
}

impl Level {
    fn name(self) -> &'static str {
        match self {
            Self::Finding => "finding",
            Self::Unknown => "unknown",
            Self::Info => "info",
        }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Remark {
    level: Level,
    /// The name under which the manual lists it.
    check: &'static str,
    text: String,
    command: Option<String>,
}

impl Remark {
    fn new(level: Level, check: &'static str, text: impl Into<String>) -> Self {
        Self {
            level,
            check,
            text: text.into(),
            command: None,
        }
    }

    pub(super) fn finding(check: &'static str, text: impl Into<String>) -> Self {
        Self::new(Level::Finding, check, text)
    }

    pub(super) fn unknown(check: &'static str, text: impl Into<String>) -> Self {
        Self::new(Level::Unknown, check, text)
    }

    pub(super) fn info(check: &'static str, text: impl Into<String>) -> Self {
        Self::new(Level::Info, check, text)
    }

    /// Adds the command that puts it right, or that says more.
    pub(super) fn run(self, command: String) -> Self {
        Self {
            command: Some(command),
            ..self
        }
    }
}

pub(crate) struct Report {
    disks: usize,
    controllers: usize,
    /// With what each is about: the same words about a thousand disks are said once.
    remarks: BTreeMap<Remark, Vec<String>>,
}

impl Report {
    pub(super) fn new(disks: usize, controllers: usize) -> Self {
        Self {
            disks,
            controllers,
            remarks: BTreeMap::new(),
        }
    }

    pub(super) fn add(&mut self, subject: impl Display, remark: Remark) {
        let subjects = self.remarks.entry(remark).or_default();
        subjects.push(subject.to_string());
    }

    fn count(&self, level: Level) -> usize {
        let remarks = self.remarks.keys();
        remarks.filter(|remark| remark.level == level).count()
    }

    pub(crate) fn has_findings(&self) -> bool {
        self.count(Level::Finding) != 0
    }

    pub(crate) fn text(&self) -> String {
        let mut text = String::new();
        for (remark, subjects) in &self.remarks {
            let level = remark.level.name().to_uppercase();
            text += &format!("{level} {}: {}\n", remark.check, list(subjects));
            text += &paragraph("  ", 2, &remark.text);
            if let Some(command) = &remark.command {
                text += &format!("  Run: {command}\n");
            }
            text += "\n";
        }
        text += &format!(
            "Checked {} and {}: {}",
            count(self.disks, "disk"),
            count(self.controllers, "controller"),
            count(self.count(Level::Finding), "finding"),
        );
        match self.count(Level::Unknown) {
            0 => text + ".\n",
            unknown => text + &format!(", and {} could not be made.\n", count(unknown, "check")),
        }
    }

    pub(crate) fn json(&self) -> String {
        let remark = |(remark, subjects): (&Remark, &Vec<String>)| {
            json!({
                "level": remark.level.name(),
                "check": remark.check,
                "subjects": subjects,
                "text": remark.text,
                "command": remark.command,
            })
        };
        let report = json!({
            "disks": self.disks,
            "controllers": self.controllers,
            "findings": self.count(Level::Finding),
            "remarks": Value::from_iter(self.remarks.iter().map(remark)),
        });
        format!("{report}\n")
    }
}
