// SPDX-License-Identifier: GPL-2.0

//! Settings of ports and controllers.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;
use std::{fmt, io};

use crate::invalid;

/// The most data that one command may move, whatever MDTS says.
pub const MAX_TRANSFER: usize = 64 << 20;

/// The most entries in an admin queue on RDMA.
pub(crate) const RDMA_ADMIN_ENTRIES: u16 = 32;

/// The most entries in an I/O queue on RDMA, where each pins a receive buffer.
pub(crate) const RDMA_IO_ENTRIES: u16 = 1024;

const MAX_CAPSULE_DATA: usize = 1 << 20;

/// The fabric that a port listens on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transport {
    /// NVMe/TCP.
    #[default]
    Tcp,
    /// NVMe/RDMA. The address must belong to an RDMA device, or be unspecified.
    Rdma,
}

impl fmt::Display for Transport {
    /// Writes the name that `nvme connect -t` takes.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tcp => "tcp",
            Self::Rdma => "rdma",
        })
    }
}

/// How a port answers a new connection: the ICReq on TCP, the CM connect request on RDMA.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Greeting {
    /// Answer at once.
    #[default]
    Prompt,
    /// Answer after this time.
    After(Duration),
    /// Keep the connection and never answer.
    Never,
    /// Refuse it. RDMA sends these bytes as private data; TCP resets the connection.
    Reject(Vec<u8>),
}

/// Holds replies back on I/O queues, so that a benchmark sees fixed batch sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gather {
    /// Nothing is sent until this many replies are ready.
    pub commands: usize,
    /// They then go out this many at a time.
    pub group: usize,
    /// How long an incomplete batch may wait. With `None` it waits for ever.
    pub timeout: Option<Duration>,
}

/// The settings of a port. A connection keeps those that it was accepted with.
#[derive(Clone, Debug)]
pub struct PortConfig {
    /// The fabric. Default: TCP.
    pub transport: Transport,
    /// Where to listen. Default: 127.0.0.1 and a free port number.
    pub address: SocketAddr,
    /// The NQNs that the port serves. Default: `None`, which means all.
    pub subsystems: Option<Vec<String>>,
    /// How the ICReq, or the RDMA connect request, is answered. Default: at once.
    pub greeting: Greeting,
    /// Bytes of data that an I/O command may carry, a multiple of 16. Default: 16 KiB.
    pub in_capsule_data: usize,
    /// Whether to hold replies back. Default: no.
    pub gather: Option<Gather>,
    /// Settings that only TCP uses.
    pub tcp: TcpConfig,
    /// Settings that only RDMA uses.
    pub rdma: RdmaConfig,
}

/// The settings of an RDMA port.
#[derive(Clone, Debug)]
pub struct RdmaConfig {
    /// Whether a response invalidates the command's key if the host allows it. Default: yes.
    pub remote_invalidate: bool,
    /// The most I/O queue entries that an acceptance grants (CRQSIZE). Default: 1024.
    ///
    /// A host that ignores this still works; a test can hold commands to count them.
    pub granted_depth: u16,
}

/// The settings of a TCP port.
#[derive(Clone, Debug)]
pub struct TcpConfig {
    /// Whether a host that asks for header digests gets them. Default: yes.
    pub header_digest: bool,
    /// Whether a host that asks for data digests gets them. Default: yes.
    pub data_digest: bool,
    /// MAXH2CDATA, a multiple of 4 from 4096. Default: 128 KiB.
    pub max_h2c_data: usize,
    /// The most that one R2T asks for; the next follows its data. Default: everything.
    pub max_r2t: usize,
    /// The most that one C2HData PDU carries. Default: everything.
    pub max_c2h_data: usize,
    /// Whether reads end with the SUCCESS flag when SQ flow control is off. Default: yes.
    pub c2h_success: bool,
}

/// The settings of a controller, fixed when the host connects its admin queue.
#[derive(Clone, Debug)]
pub struct ControllerConfig {
    /// The model number, at most 40 bytes.
    pub model: String,
    /// The serial number, at most 20 bytes. Default: empty, which derives one from the NQN.
    pub serial: String,
    /// The firmware revision, at most 8 bytes.
    pub firmware: String,
    /// The host NQNs that may connect. Default: `None`, which means all.
    pub allowed_hosts: Option<Vec<String>>,
    /// A fixed controller ID, even if it is in use. Default: `None`, the next free one.
    pub controller_id: Option<u16>,
    /// Commands move at most 4 KiB << MDTS; 0 announces no limit. Default: 8, or 1 MiB.
    pub mdts: u8,
    /// The largest queue, zero-based. Default: 1023.
    pub mqes: u16,
    /// The most commands outstanding on a queue. Default: 1024.
    pub maxcmd: u16,
    /// The most I/O queues granted, from 1. Default: 64.
    pub io_queues: u16,
    /// The highest NSID (NN), also reported as MNAN. Default: 8192.
    pub max_nsid: u32,
    /// Whether any command restarts the keep-alive timer. Default: no.
    pub tbkas: bool,
    /// The command quiesce time in milliseconds. Default: 0, not reported.
    pub cqt: u16,
    /// The longest pause that it announces for a firmware activation, in units of 100 ms. Default:
    /// 50.
    pub mtfa: u16,
    /// How long it then really runs nothing but Fabrics commands. Default: 1 s.
    pub firmware_pause: Duration,
    /// The three command retry delays, in units of 100 ms. Default: none.
    pub crdt: [u16; 3],
    /// Whether there is a volatile write cache. Without one, every write is flushed. Default: yes.
    pub write_cache: bool,
    /// Whether a host may switch SQ flow control off. Default: yes.
    pub optional_sq_flow: bool,
    /// CMIC, apart from the ANA bit. Default: 3, several ports and several controllers.
    pub cmic: u8,
    /// Whether ANA is reported and enforced. Default: yes, with every group optimized.
    pub ana: bool,
    /// The ANA transition time in seconds. Default: 10.
    pub anatt: u8,
    /// The highest ANA group ID, also reported as NANAGRPID. Default: 128.
    pub ana_groups: u32,
    /// Whether extended block formats are reported (ELBAS). Default: no.
    pub extended_formats: bool,
}

impl Default for PortConfig {
    fn default() -> Self {
        Self {
            transport: Transport::default(),
            address: (Ipv4Addr::LOCALHOST, 0).into(),
            subsystems: None,
            greeting: Greeting::default(),
            in_capsule_data: 16 << 10,
            gather: None,
            tcp: TcpConfig::default(),
            rdma: RdmaConfig::default(),
        }
    }
}

impl Default for RdmaConfig {
    fn default() -> Self {
        Self {
            remote_invalidate: true,
            granted_depth: RDMA_IO_ENTRIES,
        }
    }
}

impl Default for TcpConfig {
    fn default() -> Self {
        Self {
            header_digest: true,
            data_digest: true,
            max_h2c_data: 128 << 10,
            max_r2t: MAX_TRANSFER,
            max_c2h_data: MAX_TRANSFER,
            c2h_success: true,
        }
    }
}

impl Default for ControllerConfig {
    fn default() -> Self {
        Self {
            model: "nvmeof-target".into(),
            serial: String::new(),
            firmware: env!("CARGO_PKG_VERSION").into(),
            allowed_hosts: None,
            controller_id: None,
            mdts: 8,
            mqes: 1023,
            maxcmd: 1024,
            io_queues: 64,
            max_nsid: 8192,
            tbkas: false,
            cqt: 0,
            mtfa: 50,
            firmware_pause: Duration::from_secs(1),
            crdt: [0; 3],
            write_cache: true,
            optional_sq_flow: true,
            cmic: 3,
            ana: true,
            anatt: 10,
            ana_groups: 128,
            extended_formats: false,
        }
    }
}

impl PortConfig {
    pub(crate) fn serves(&self, nqn: &str) -> bool {
        permits(&self.subsystems, nqn)
    }

    pub(crate) fn check(&self) -> io::Result<()> {
        let capsule = self.in_capsule_data;
        check_size("the in-capsule size", capsule, 16, 0, MAX_CAPSULE_DATA)?;
        check_size("MAXH2CDATA", self.tcp.max_h2c_data, 4, 4096, MAX_TRANSFER)?;
        check_size("the R2T size", self.tcp.max_r2t, 4, 4, MAX_TRANSFER)?;
        check_size("the C2H size", self.tcp.max_c2h_data, 4, 4, MAX_TRANSFER)?;
        match self.gather {
            Some(gather) if gather.commands == 0 || gather.group == 0 => {
                Err(invalid("replies cannot be gathered in batches of 0"))
            }
            _ => Ok(()),
        }
    }
}

impl ControllerConfig {
    pub(crate) fn admits(&self, host_nqn: &str) -> bool {
        permits(&self.allowed_hosts, host_nqn)
    }

    pub(crate) fn max_transfer(&self) -> usize {
        match self.mdts {
            mdts @ 1..=14 => 4096 << mdts,
            _ => MAX_TRANSFER,
        }
    }

    pub(crate) fn check(&self) -> io::Result<()> {
        for (name, text, limit) in [
            ("model number", &self.model, 40),
            ("serial number", &self.serial, 20),
            ("firmware revision", &self.firmware, 8),
        ] {
            if text.len() > limit {
                return Err(invalid(format!(
                    "the {name} {text:?} is longer than {limit} bytes"
                )));
            }
        }
        if self.io_queues == 0 {
            return Err(invalid("a controller needs at least one I/O queue"));
        }
        Ok(())
    }
}

fn permits(list: &Option<Vec<String>>, nqn: &str) -> bool {
    list.as_ref()
        .is_none_or(|list| list.iter().any(|entry| entry == nqn))
}

fn check_size(name: &str, size: usize, unit: usize, min: usize, max: usize) -> io::Result<()> {
    if size % unit == 0 && (min..=max).contains(&size) {
        return Ok(());
    }
    Err(invalid(format!(
        "{name} is {size}, but must be a multiple of {unit} from {min} to {max}"
    )))
}
