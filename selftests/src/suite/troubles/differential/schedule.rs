// SPDX-License-Identifier: GPL-2.0

//! The target, the paths and the troubles that a seed stands for.

use std::fmt;
use std::ops::Range;

use fastrand::Rng;

use crate::suite::prelude::*;

pub(super) const MAX_PATHS: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trouble {
    /// The port closes its connections and refuses new ones.
    Outage,
    /// The link loses every packet.
    Blackout,
    /// The link delays each packet by 100 ms.
    Distance,
    Ana(Ana),
    /// The whole target goes down. It has its namespace again at the end, and listens from halfway.
    Restart,
    /// The namespace grows.
    Growth,
    // nvmet cannot be made to do the rest.
    /// The port answers nothing, and catches up afterwards.
    Pause,
    /// I/O fails with this, without DNR.
    Status(Status),
    /// Each I/O takes this many seconds.
    Slowness(u64),
    /// Admin commands wait until the end.
    AdminStall,
}

impl Trouble {
    fn new(random: &mut Rng, backend: Backend) -> Self {
        let states = [
            Ana::NonOptimized,
            Ana::Inaccessible,
            Ana::PersistentLoss,
            Ana::Change,
        ];
        let statuses = [
            Status::INTERNAL_PATH_ERROR,
            Status::ANA_TRANSITION,
            Status::ANA_INACCESSIBLE,
        ];
        match random.usize(..if backend == Backend::Nvmet { 9 } else { 15 }) {
            0..=1 => Self::Outage,
            2..=3 => Self::Blackout,
            4 => Self::Distance,
            5..=6 => Self::Ana(states[random.usize(..states.len())]),
            7 => Self::Restart,
            8 => Self::Growth,
            9..=10 => Self::Pause,
            11..=12 => Self::Status(statuses[random.usize(..statuses.len())]),
            13 => Self::Slowness([1, 4, 35][random.usize(..3)]),
            _ => Self::AdminStall,
        }
    }

    /// Whether I/O that is sent into it stays there, rather than being refused or failing over.
    pub(super) fn traps_io(self) -> bool {
        matches!(self, Self::Blackout | Self::Pause | Self::Slowness(_))
    }
}

#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub(super) trouble: Trouble,
    /// The ports that it affects.
    pub(super) ports: Range<usize>,
    pub(super) time: Range<Duration>,
}

pub(super) struct Schedule {
    pub(super) seed: u64,
    pub(super) backend: Backend,
    pub(super) paths: usize,
    pub(super) policy: &'static str,
    /// Whether the last path is non-optimized.
    pub(super) has_standby: bool,
    pub(super) faults: Vec<Fault>,
}

impl Schedule {
    pub(super) fn new(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let backend = [Backend::Nvmet, Backend::Userspace][random.usize(..2)];
        let paths = [1, 2, 2][random.usize(..3)];
        let faults = (0..random.usize(1..=3)).map(|_| {
            let (trouble, port) = (Trouble::new(random, backend), random.usize(..paths));
            let is_everywhere =
                matches!(trouble, Trouble::Restart | Trouble::Growth) || random.u8(..3) == 0;
            let start = millis(random.u64(1000..8000));
            let longest = [1500, 4000, 9000, 22_000][random.usize(..4)];
            Fault {
                trouble,
                ports: if is_everywhere {
                    0..paths
                } else {
                    port..port + 1
                },
                time: start..start + millis(random.u64(200..longest)),
            }
        });
        Self {
            faults: faults.collect(),
            seed,
            backend,
            paths,
            policy: ["numa", "round-robin", "queue-depth"][random.usize(..3)],
            has_standby: paths > 1 && random.u8(..3) == 0,
        }
    }

    /// When the last trouble ends.
    pub(super) fn end(&self) -> Duration {
        self.faults
            .iter()
            .map(|fault| fault.time.end)
            .max()
            .unwrap_or_default()
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = if self.backend == Backend::Nvmet {
            "nvmet"
        } else {
            "our target"
        };
        let standby = if self.has_standby {
            ", one a standby"
        } else {
            ""
        };
        write!(
            f,
            "seed {} ({target}, {} paths{standby}, {}",
            self.seed, self.paths, self.policy
        )?;
        for Fault {
            trouble,
            ports,
            time,
        } in &self.faults
        {
            write!(f, "; {trouble:?} on {ports:?} during {time:.1?}")?;
        }
        f.write_str(")")
    }
}
