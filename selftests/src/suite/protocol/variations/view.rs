// SPDX-License-Identifier: GPL-2.0

//! What the loaded driver makes of a target, and how that differs from the other driver.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use nvmeof_target::Kind;

use super::variation::Variation;
use crate::suite::prelude::*;

const OF_CONTROLLER: &str =
    "model serial firmware_rev subsysnqn cntrltype dctype sqsize queue_count kato";
const OF_PATH: &str = "ana_state ana_grpid";
const OF_DISK: &str = "size ro wwid uuid nguid eui csi metadata_bytes";
const OF_QUEUE: &str = "logical_block_size physical_block_size minimum_io_size optimal_io_size \
    max_hw_sectors_kb max_sectors_kb max_segments max_segment_size dma_alignment \
    virt_boundary_mask chunk_sectors max_discard_segments discard_granularity discard_max_hw_bytes \
    write_zeroes_max_bytes write_zeroes_unmap_max_hw_bytes atomic_write_max_bytes \
    atomic_write_boundary_bytes atomic_write_unit_min_bytes atomic_write_unit_max_bytes \
    zoned nr_zones max_open_zones max_active_zones zone_append_max_bytes zone_write_granularity \
    max_write_streams write_stream_granularity write_cache fua rotational stable_writes";

/// Stands for a file that is not there.
pub(super) const ABSENT: &str = "absent";

/// The name of a difference in whether there is a controller, or a disk with blocks.
pub(super) const EXISTS: &str = "exists";

/// The NSID under which the controller is kept.
const CONTROLLER: u32 = 0;

type Values = BTreeMap<&'static str, String>;

/// The controller and the disks that have blocks, by NSID.
#[derive(Default)]
pub(super) struct View(BTreeMap<u32, Values>);

pub(super) struct Difference<'a> {
    pub(super) nsid: u32,
    pub(super) name: &'static str,
    pub(super) ours: &'a str,
    pub(super) c: &'a str,
}

#[derive(Default)]
pub(super) struct Comparison<'a> {
    /// How many disks both drivers have, and how many values were compared.
    pub(super) disks: usize,
    pub(super) values: usize,
    pub(super) differences: Vec<Difference<'a>>,
}

fn read_into(values: &mut Values, directory: &Path, names: &'static str) {
    for name in names.split_whitespace() {
        let value = sysfs::read(directory.join(name));
        values.insert(name, value.unwrap_or_else(|_| ABSENT.into()));
    }
}

/// The disks that have blocks, each with its NSID.
fn disks() -> Vec<(u32, String)> {
    let usable = |name: String| {
        let number = |file| sysfs::number(format!("/sys/block/{name}/{file}")).ok();
        let is_usable = name.starts_with("nvme") && number("hidden")? == 0 && number("size")? > 0;
        is_usable.then_some((number("nsid")? as u32, name.clone()))
    };
    sysfs::list("/sys/block")
        .into_iter()
        .filter_map(usable)
        .collect()
}

impl View {
    pub(super) fn of(variation: &Variation) -> Result<Self> {
        let target = variation.start()?;
        let is_scan = |r: &Request| matches!(r.kind(), Kind::Identify(_) | Kind::ReportZones);
        let scan = CommandCounter::watching(&target.hooks(), is_scan);
        let mut view = Self::default();
        if let Ok(controller) = target
            .start_connect(0, "nr_io_queues=1")
            .join("the connect")??
        {
            // Neither driver shows that its scan has ended.
            wait::until("the scan to end", || {
                let before = (scan.count(), disks());
                sleep(stretch(millis(400)));
                before == (scan.count(), disks())
            })?;
            view.read(controller, &target.nqn)?;
            controller.delete()?;
        }
        drop(target);
        wait::until("the disks to go", || disks().is_empty())?;
        Ok(view)
    }

    fn read(&mut self, controller: Controller, nqn: &str) -> Result<()> {
        let values = self.0.entry(CONTROLLER).or_default();
        read_into(values, &controller.directory(), OF_CONTROLLER);
        values
            .entry("subsysnqn")
            .and_modify(|name| *name = name.replace(nqn, "as connected"));
        for (nsid, name) in disks() {
            let (values, disk) = (self.0.entry(nsid).or_default(), Disk::open(&name)?);
            read_into(values, &disk.attribute(""), OF_DISK);
            read_into(values, &disk.attribute("queue"), OF_QUEUE);
            let path = controller.path(nsid)?.name();
            read_into(values, &controller.attribute(&path), OF_PATH);
            let read = disk.start_read(0, 4 * KIB).join("a read")?;
            values.insert("reads", read.is_ok().to_string());
        }
        Ok(())
    }

    /// Where one driver lacks the controller or a disk, that is the only difference for it.
    pub(super) fn compare_with<'a>(&'a self, c: &'a Self) -> Comparison<'a> {
        let mut found = Comparison::default();
        let only_in_c = c.0.keys().filter(|nsid| !self.0.contains_key(nsid));
        for &nsid in self.0.keys().chain(only_in_c) {
            let (Some(ours), Some(theirs)) = (self.0.get(&nsid), c.0.get(&nsid)) else {
                let word = |view: &Self| {
                    if view.0.contains_key(&nsid) {
                        "yes"
                    } else {
                        "no"
                    }
                };
                let (ours, c) = (word(self), word(c));
                found.differences.push(Difference {
                    nsid,
                    name: EXISTS,
                    ours,
                    c,
                });
                match nsid {
                    CONTROLLER => break,
                    _ => continue,
                }
            };
            found.disks += usize::from(nsid != CONTROLLER);
            found.values += ours.len();
            for ((name, ours), c) in ours.iter().zip(theirs.values()) {
                if ours != c {
                    found.differences.push(Difference {
                        nsid,
                        name,
                        ours,
                        c,
                    });
                }
            }
        }
        found
    }
}

impl fmt::Display for Difference<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.nsid {
            CONTROLLER => f.write_str("controller")?,
            nsid => write!(f, "NSID {nsid}")?,
        }
        write!(
            f,
            " {}: {:?}, and with C {:?}",
            self.name, self.ours, self.c
        )
    }
}
