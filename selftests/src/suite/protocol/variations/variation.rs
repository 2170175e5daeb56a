// SPDX-License-Identifier: GPL-2.0

//! The target that a seed stands for.

use std::fmt;

use nvmeof_target::{Identity, Metadata, Namespace, Reply, Zones};

use super::fields::{Change, Field, Place, CONTROLLER, CRTO, FDP_FEATURE, FDP_LOG, FIELDS};
use crate::suite::prelude::*;
use crate::suite::protocol::put;

const SIZE: u64 = 16 << 20;
const ZONE: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Layout {
    Plain,
    Zoned,
    Protected,
    KeyValue,
}

#[derive(Clone)]
pub(super) struct Shape {
    pub(super) nsid: u32,
    pub(super) layout: Layout,
    pub(super) block_size: u32,
    identity: Identity,
}

#[derive(Clone)]
pub(super) struct Variation {
    pub(super) seed: u64,
    /// A plain namespace in ANA group 1, and one of any layout in group 2.
    pub(super) shapes: [Shape; 2],
    changes: Vec<(Field, u64)>,
}

impl Variation {
    pub(super) fn new(seed: u64) -> Self {
        use Layout::*;

        let mut random = fastrand::Rng::with_seed(seed);
        let layouts = [
            Plain, Plain, Plain, Zoned, Zoned, Zoned, Protected, KeyValue,
        ];
        let second = (random.u32(2..9), layouts[random.usize(..layouts.len())]);
        let shapes = [(1, Plain), second].map(|(nsid, layout)| {
            let mut identity = Identity::default();
            for id in [
                &mut identity.uuid[..],
                &mut identity.nguid,
                &mut identity.eui64,
            ] {
                if random.bool() {
                    random.fill(id);
                }
            }
            let block_size = [512, 4096][random.usize(..2)];
            Shape {
                nsid,
                layout,
                block_size,
                identity,
            }
        });
        let mut changes = Vec::new();
        for field in FIELDS {
            if random.u32(..field.odds) == 0 {
                let value = match (random.choice(field.values), field.change) {
                    (Some(value), _) => *value,
                    (None, Change::Bits { width, .. }) => random.u64(..) >> (64 - width),
                    (None, _) => 0,
                };
                changes.push((*field, value));
            }
        }
        let mut this = Self {
            seed,
            shapes,
            changes,
        };
        this.keep_atomic_writes_within_boundaries();
        // A disk that appeared by the wrong group would then have no path, and its reads would wait.
        if this.get("ANA.group.ANAS") > Some(2) {
            this.changes
                .retain(|(field, _)| !field.name.ends_with("ANAGRPID"));
        }
        this
    }

    /// With the C driver, `blk_validate_limits` WARNs of an atomic write that cannot avoid one.
    fn keep_atomic_writes_within_boundaries(&mut self) {
        let boundaries = [self.get("NABSPF"), self.get("NOIOB").map(|count| count - 1)];
        for (field, value) in &mut self.changes {
            if field.name == "NAWUPF" {
                *value = boundaries.into_iter().flatten().fold(*value, u64::min);
            }
        }
    }

    /// The value of the field `name`, if it is varied.
    pub(super) fn get(&self, name: &str) -> Option<u64> {
        let change = self.changes.iter().rfind(|(field, _)| field.name == name);
        change.map(|(_, value)| *value)
    }

    pub(super) fn shape(&self, nsid: u32) -> Option<&Shape> {
        self.shapes.iter().find(|shape| shape.nsid == nsid)
    }

    pub(super) fn start(&self) -> Result<TestTarget> {
        // A search of every NSID must be short.
        let config = ControllerConfig {
            max_nsid: 32,
            ..TestTarget::config()
        };
        let target = TestTarget::configured(Setup::DEFAULT, 1, config)?;
        for (shape, group) in self.shapes.iter().zip(1..) {
            let namespace = shape.namespace().with_ana_group(group);
            target.subsystem().add_namespace(shape.nsid, namespace)?;
        }
        let this = self.clone();
        let hook = target.hooks().on_reply(move |request, reply| {
            this.edit(request, reply);
            Action::Pass
        });
        hook.keep();
        Ok(target)
    }

    fn edit(&self, request: &Request, reply: &mut Reply) {
        let (nsid, command) = (request.nsid(), request.command());
        let Some(place) = Place::of(request) else {
            return;
        };
        let is_later_piece = matches!(place, Place::Log(_)) && command.cdw12 != 0;
        if is_later_piece || (place.is_of_a_namespace() && self.shape(nsid).is_none()) {
            return;
        }
        self.prepare(place, command.dptr.length() as usize, reply);
        for &(field, value) in self
            .changes
            .iter()
            .filter(|(field, _)| field.place == place)
        {
            match field.change {
                _ if !reply.status.is_success() => {}
                Change::Status => *reply = Status::from_wire((value as u16) << 1).into(),
                Change::Rewrite(edit) => edit(&mut reply.data, nsid, value),
                Change::Bits { first, width } if reply.data.is_empty() => {
                    let mut result = reply.result.to_le_bytes();
                    set_bits(&mut result, first, width, value);
                    reply.result = u64::from_le_bytes(result);
                }
                Change::Bits { first, width } => set_bits(&mut reply.data, first, width, value),
            }
        }
    }

    /// Makes the reply that the changes start from. `length` is that of the command's data.
    fn prepare(&self, place: Place, length: usize, reply: &mut Reply) {
        let page = |fill: fn(&mut [u8])| {
            let mut data = vec![0; length.max(128)];
            fill(&mut data);
            data.truncate(length);
            Reply::with_data(data)
        };
        match place {
            CONTROLLER if reply.status.is_success() => {
                // The target's own serial number differs from run to run.
                put(&mut reply.data, 4, *b"varied  ");
                if let Some(version) = self.get("VS").filter(|version| *version != 0) {
                    put(&mut reply.data, 80, (version as u32).to_le_bytes());
                }
            }
            CRTO => *reply = Reply::result(15),
            FDP_FEATURE => *reply = Reply::result(1),
            // One configuration, with one reclaim group and units of 1 MiB.
            FDP_LOG => *reply = page(|log| (log[4], log[16], log[20], log[34]) = (88, 72, 1, 0x10)),
            Place::Handles => *reply = page(|status| status[14] = 4),
            _ => {}
        }
    }
}

impl Shape {
    fn namespace(&self) -> Namespace {
        let mut namespace = match self.layout {
            Layout::KeyValue => Namespace::key_value(SIZE),
            _ => Namespace::memory(SIZE).with_block_size(self.block_size),
        };
        namespace.identity = self.identity;
        let zones = || Zones::new(ZONE / u64::from(self.block_size));
        namespace.zones = (self.layout == Layout::Zoned).then(zones);
        namespace.metadata = (self.layout == Layout::Protected).then(|| Metadata::new(8, 1));
        namespace
    }
}

/// Leaves out the bits beyond `data`, which may be the first piece of a log.
fn set_bits(data: &mut [u8], first: usize, width: usize, value: u64) {
    for (index, bit) in (first..first + width).enumerate() {
        if let Some(byte) = data.get_mut(bit / 8) {
            *byte = (*byte & !(1 << (bit % 8))) | (((value >> index) as u8 & 1) << (bit % 8));
        }
    }
}

impl fmt::Display for Variation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "seed {}:", self.seed)?;
        for Shape {
            nsid,
            layout,
            block_size,
            ..
        } in &self.shapes
        {
            write!(f, " NSID {nsid} is {layout:?} with blocks of {block_size};")?;
        }
        let mut changes = self.changes.iter();
        changes.try_for_each(|(field, value)| write!(f, " {}={value:#x}", field.name))
    }
}
