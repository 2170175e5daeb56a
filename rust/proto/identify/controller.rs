// SPDX-License-Identifier: GPL-2.0

//! A controller's checked description.

use super::{
    nonzero,
    IdentifyController,
    IdentifyControllerNvm,
    IdentifyControllerZoned, //
};
use crate::{
    ana::AnaLimits,
    command::{
        Command,
        DsmRange, //
    },
    options::{
        ConnectOptions,
        Transport, //
    },
    registers::{
        Capabilities,
        Version, //
    },
    text::{
        Nqn,
        Padded, //
    }, //
};
use core::fmt;

/// The most data in one command, whatever the target says: nvmet reports no limit yet has this one.
pub const MAX_TRANSFER: u32 = 4 << 20;

/// Why a controller cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ControllerError {
    /// Connect and Identify gave different controller IDs.
    IdMismatch {
        /// The ID from Connect.
        connected: u16,
        /// The ID from Identify.
        identified: u16,
    },
    /// A discovery controller was asked for and this is not one.
    NotDiscovery,
    /// There is no keep-alive timer.
    NoKeepAlive,
    /// The SGLs that the transport needs are not supported.
    NoSgls,
    /// An I/O capsule cannot hold a command or a completion.
    CapsuleTooSmall,
    /// In-capsule data would have to start at an offset.
    InCapsuleOffset,
    /// ANA is reported, without any group.
    NoAnaGroups,
}

impl fmt::Display for ControllerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::IdMismatch {
                connected,
                identified,
            } => {
                return write!(
                    f,
                    "controller {connected} identifies itself as {identified}"
                )
            }
            Self::NotDiscovery => "the subsystem is not a discovery subsystem",
            Self::NoKeepAlive => "the controller has no keep-alive timer",
            Self::NoSgls => "the controller lacks the SGLs that this transport needs",
            Self::CapsuleTooSmall => "the controller's capsules cannot hold a command or response",
            Self::InCapsuleOffset => "the controller wants an offset before in-capsule data",
            Self::NoAnaGroups => "the controller reports ANA but allows no ANA group",
        })
    }
}

/// A controller that passed every check.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ControllerInfo {
    /// The controller's ID within its subsystem.
    pub id: u16,
    /// The PCI vendor ID.
    pub vendor_id: u16,
    /// The subsystem's serial number.
    pub serial: Padded<20>,
    /// The subsystem's model.
    pub model: Padded<40>,
    /// The firmware revision.
    pub firmware: Padded<8>,
    /// The subsystem's own NQN, or the one connected to if it reports none.
    pub subsystem: Nqn,
    /// The version of the specification.
    pub version: Version,
    /// Whether this is a discovery controller, which old ones show only by their NQN.
    pub is_discovery: bool,
    /// Whether the controller has I/O queues and namespaces.
    pub is_io: bool,
    /// The controller's type, as sysfs spells it.
    pub controller_type: &'static str,
    /// The kind of discovery controller, as sysfs spells it.
    pub discovery_type: &'static str,
    /// Whether the subsystem may have other controllers.
    pub multi_controller: bool,
    /// The most data in a command, from 8 KiB to [`MAX_TRANSFER`] bytes and a power of two.
    pub max_transfer: u32,
    /// The most data in an I/O command's capsule, from 0 to `max_transfer` bytes.
    pub in_capsule_size: u32,
    /// The most entries in an I/O queue, by MQES and MAXCMD; at least 1.
    pub max_queue_depth: u32,
    /// The most SGL data descriptors in a capsule (MSDBD), if there is a limit.
    pub max_sgl_descriptors: Option<u8>,
    /// Whether an SGL may address in-capsule data, which RDMA must ask.
    pub has_offset_sgls: bool,
    /// Whether Dataset Management is supported.
    pub has_discard: bool,
    /// Whether Write Zeroes is supported.
    pub has_write_zeroes: bool,
    /// Whether reservations are supported.
    pub has_reservations: bool,
    /// Whether block formats may have other protection information than a 16-bit guard (ELBAS).
    pub has_extended_formats: bool,
    /// Whether writes need a flush or FUA to be durable.
    pub has_write_cache: bool,
    /// Whether there is a command effects log.
    pub has_effects_log: bool,
    /// Whether a log can be read in pieces.
    pub has_log_offsets: bool,
    /// Whether there are commands for security protocols.
    pub has_security: bool,
    /// The longest pause to activate firmware; 0 if unreported (MTFA).
    pub activation_time_ms: u32,
    /// The step to which the target rounds KATO up (KAS); 0 only for discovery.
    pub keep_alive_granularity_ms: u32,
    /// Whether any command restarts the keep-alive timer (TBKAS).
    pub traffic_based_keep_alive: bool,
    /// How long commands may still run once the controller notices a loss; 0 if unreported (CQT).
    pub quiesce_time_ms: u32,
    /// The delays that a status's CRD of 1, 2 and 3 selects.
    pub retry_delays_ms: [u32; 3],
    /// The optional asynchronous events that exist (OAES).
    pub optional_events: u32,
    /// The highest NSID (NN).
    pub max_nsid: u32,
    /// Blocks written atomically across a power failure (AWUPF). Controllers of a subsystem may
    /// disagree, so rely on the namespace's own figure.
    pub atomic_write_blocks: u32,
    /// The limits of ANA reporting, if the controller does it.
    pub ana: Option<AnaLimits>,
}

impl ControllerInfo {
    /// Checks the controller that a Connect with `options` gave the ID `connected`.
    pub fn parse(
        raw: &IdentifyController,
        connected: u16,
        capabilities: Capabilities,
        options: &ConnectOptions,
    ) -> Result<Self, ControllerError> {
        use IdentifyController as Raw;

        let subsystem = Nqn::from_field(&raw.subnqn).unwrap_or(options.nqn);
        // A discovery controller has no NSIDs, so one that has is of another type than it says.
        let is_discovery = subsystem.is_discovery()
            || (raw.cntrltype == Raw::TYPE_DISCOVERY && (options.discovery || raw.nn == 0));
        let is_io = !is_discovery && raw.cntrltype != Raw::TYPE_ADMIN;
        let has_ana = is_io && raw.cmic & Raw::CMIC_ANA != 0;
        let needed_sgls = match options.transport {
            Transport::Tcp => Raw::SGLS_BYTE_ALIGNED | Raw::SGLS_DWORD_ALIGNED,
            Transport::Rdma => Raw::SGLS_KEYED,
        };

        if raw.cntlid != connected {
            return Err(ControllerError::IdMismatch {
                connected,
                identified: raw.cntlid.get(),
            });
        }
        if options.discovery && !is_discovery {
            return Err(ControllerError::NotDiscovery);
        }
        if !is_discovery && raw.kas == 0 {
            return Err(ControllerError::NoKeepAlive);
        }
        if raw.sgls.get() & needed_sgls == 0 {
            return Err(ControllerError::NoSgls);
        }
        if is_io && (raw.ioccsz < 4 || raw.iorcsz < 1) {
            return Err(ControllerError::CapsuleTooSmall);
        }
        if is_io && raw.icdoff != 0 {
            return Err(ControllerError::InCapsuleOffset);
        }
        if has_ana && raw.anagrpmax == 0 {
            return Err(ControllerError::NoAnaGroups);
        }

        let max_transfer = page_power(raw.mdts, capabilities)
            .unwrap_or(MAX_TRANSFER)
            .min(MAX_TRANSFER);
        let capsule_size = raw.ioccsz.get().saturating_mul(16);
        let max_commands = nonzero(raw.maxcmd.get().into()).unwrap_or(u32::MAX);
        let tenths_to_ms = |tenths: u16| u32::from(tenths) * 100;
        Ok(Self {
            id: connected,
            vendor_id: raw.vid.get(),
            serial: Padded(raw.sn),
            model: Padded(raw.mn),
            firmware: Padded(raw.fr),
            subsystem,
            version: Version(raw.ver.get()),
            is_discovery,
            is_io,
            controller_type: match raw.cntrltype {
                Raw::TYPE_IO => "io",
                Raw::TYPE_DISCOVERY => "discovery",
                Raw::TYPE_ADMIN => "admin",
                _ => "reserved",
            },
            discovery_type: match raw.dctype {
                0 => "none",
                1 => "ddc",
                2 => "cdc",
                _ => "reserved",
            },
            multi_controller: raw.cmic & Raw::CMIC_MULTI_CONTROLLER != 0,
            max_transfer,
            in_capsule_size: capsule_size
                .saturating_sub(Command::SIZE as u32)
                .min(max_transfer),
            max_queue_depth: capabilities.max_queue_depth().min(max_commands),
            max_sgl_descriptors: nonzero(raw.msdbd),
            has_offset_sgls: raw.sgls.get() & Raw::SGLS_OFFSET != 0,
            has_discard: raw.oncs.get() & Raw::ONCS_DSM != 0,
            has_write_zeroes: raw.oncs.get() & Raw::ONCS_WRITE_ZEROES != 0,
            has_reservations: raw.oncs.get() & Raw::ONCS_RESERVATIONS != 0,
            has_extended_formats: raw.ctratt.get() & Raw::CTRATT_EXTENDED_FORMATS != 0,
            has_write_cache: raw.vwc & Raw::VWC_PRESENT != 0,
            has_effects_log: raw.lpa & Raw::LPA_EFFECTS != 0,
            has_log_offsets: raw.lpa & Raw::LPA_OFFSETS != 0,
            has_security: raw.oacs.get() & Raw::OACS_SECURITY != 0,
            activation_time_ms: tenths_to_ms(raw.mtfa.get()),
            keep_alive_granularity_ms: tenths_to_ms(raw.kas.get()),
            traffic_based_keep_alive: raw.ctratt.get() & Raw::CTRATT_TBKAS != 0,
            quiesce_time_ms: raw.cqt.get().into(),
            retry_delays_ms: raw.crdt.map(|delay| tenths_to_ms(delay.get())),
            optional_events: raw.oaes.get(),
            max_nsid: raw.nn.get(),
            atomic_write_blocks: u32::from(raw.awupf.get()) + 1,
            ana: has_ana.then(|| AnaLimits {
                transition_secs: raw.anatt,
                capabilities: raw.anacap,
                max_group_id: raw.anagrpmax.get(),
                max_groups: nonzero(raw.nanagrpid.get()).unwrap_or(raw.anagrpmax.get()),
                max_namespaces: nonzero(raw.mnan.get()).unwrap_or(raw.nn.get()),
            }),
        })
    }
}

/// The limits on commands that carry no blocks of data. The default suits a controller that does
/// not report them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NvmLimits {
    /// The most ranges in a discard, from 1 to [`DsmRange::MAX_COUNT`].
    pub discard_ranges: u16,
    /// The most blocks in each range, at least 1.
    pub discard_range_blocks: u32,
    /// The most blocks in all the ranges together, at least 1.
    pub discard_blocks: u64,
    /// The most bytes in a Write Zeroes. Without a figure, `max_transfer` is the cautious choice.
    pub write_zeroes_bytes: Option<u32>,
}

impl NvmLimits {
    /// Decodes the limits. Every value is usable.
    pub fn parse(raw: &IdentifyControllerNvm, capabilities: Capabilities) -> Self {
        let unlimited = Self::default();
        Self {
            discard_ranges: nonzero(raw.dmrl.into()).unwrap_or(unlimited.discard_ranges),
            // The largest value is kept for a limit that is not reported.
            discard_range_blocks: nonzero(raw.dmrsl.get().min(u32::MAX - 1))
                .unwrap_or(unlimited.discard_range_blocks),
            discard_blocks: nonzero(raw.dmsl.get()).unwrap_or(unlimited.discard_blocks),
            write_zeroes_bytes: page_power(raw.wzsl, capabilities),
        }
    }

    /// Without WZSL, limits Write Zeroes by MDTS alone. It has no data, so [`MAX_TRANSFER`] does not
    /// apply.
    pub fn completed_from(self, raw: &IdentifyController, capabilities: Capabilities) -> Self {
        let is_supported = raw.oncs.get() & IdentifyController::ONCS_WRITE_ZEROES != 0;
        let by_mdts = is_supported.then(|| page_power(raw.mdts, capabilities).unwrap_or(u32::MAX));
        Self {
            write_zeroes_bytes: self.write_zeroes_bytes.or(by_mdts),
            ..self
        }
    }

    /// Returns the most blocks in a discard of one range, which is 0 if `controller` has no such
    /// command. Reporting a limit is another way to say that it has.
    pub fn max_discard(&self, controller: &ControllerInfo) -> u64 {
        if controller.has_discard || self.discard_range_blocks != u32::MAX {
            self.discard_blocks.min(self.discard_range_blocks.into())
        } else {
            0
        }
    }

    /// As [`max_discard`](Self::max_discard), for the bytes in a Write Zeroes.
    pub fn max_write_zeroes(&self, controller: &ControllerInfo) -> u32 {
        let unreported = u32::from(controller.has_write_zeroes) * controller.max_transfer;
        self.write_zeroes_bytes.unwrap_or(unreported)
    }
}

impl Default for NvmLimits {
    fn default() -> Self {
        Self {
            discard_ranges: DsmRange::MAX_COUNT as u16,
            discard_range_blocks: u32::MAX,
            discard_blocks: u64::MAX,
            write_zeroes_bytes: None,
        }
    }
}

impl IdentifyControllerZoned {
    /// Returns the most bytes in a Zone Append, if it has a limit of its own.
    pub fn max_append(&self, capabilities: Capabilities) -> Option<u32> {
        page_power(self.zasl, capabilities)
    }
}

/// Turns a limit given as a power of two of pages into bytes, 2 GiB at most.
fn page_power(exponent: u8, capabilities: Capabilities) -> Option<u32> {
    let shift = u32::from(nonzero(exponent)?) + capabilities.min_page_shift();
    Some(1 << shift.min(31))
}
