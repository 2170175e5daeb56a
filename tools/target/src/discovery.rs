// SPDX-License-Identifier: GPL-2.0

//! The discovery subsystem's name, its referrals and its log.

use std::io;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

use crate::command::{put_text, ADMIN_ENTRIES};
use crate::config::RDMA_ADMIN_ENTRIES;
use crate::proto::command::ConnectData;
use crate::target::check_nqn;
use crate::{invalid, Controller, Request, Target, Transport, DISCOVERY_NQN};

/// The size of the log's header, and of each entry.
const RECORD: usize = 1024;

/// Referrals have no port here, so their IDs count down from this, away from those of the ports.
const FIRST_REFERRAL_ID: u16 = 0xfffe;
const MAX_REFERRALS: usize = 4096;

/// Another discovery service, to which the log points hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Referral {
    /// Its fabric.
    pub transport: Transport,
    /// Where it listens.
    pub address: SocketAddr,
}

/// What the discovery subsystem knows besides the ports and the other subsystems.
#[derive(Default)]
pub(crate) struct Directory {
    pub(crate) unique_nqn: Option<String>,
    referrals: Vec<Referral>,
}

impl Target {
    /// Gives the discovery subsystem a unique NQN, which it then reports and lists on every port.
    /// It still answers to [`DISCOVERY_NQN`].
    pub fn set_discovery_nqn(&self, nqn: &str) -> io::Result<()> {
        check_nqn(nqn)?;
        let unique = (nqn != DISCOVERY_NQN).then(|| nqn.to_owned());
        let subsystems = self.core.subsystems.lock();
        if unique.is_some() && subsystems.iter().any(|other| other.nqn() == nqn) {
            return Err(invalid(format!("subsystem {nqn:?} exists already")));
        }
        self.core.directory.lock().unique_nqn = unique;
        drop(subsystems);
        self.core.announce_discovery_change();
        Ok(())
    }

    /// Adds a referral to the discovery log.
    pub fn add_referral(&self, referral: Referral) -> io::Result<()> {
        let address = referral.address;
        if address.ip().is_unspecified() || address.port() == 0 {
            return Err(invalid(format!("no host can connect to {address}")));
        }
        let mut directory = self.core.directory.lock();
        if directory.referrals.contains(&referral) {
            return Err(invalid(format!("the referral to {address} exists already")));
        } else if directory.referrals.len() == MAX_REFERRALS {
            return Err(invalid(format!("there are {MAX_REFERRALS} referrals")));
        }
        directory.referrals.push(referral);
        drop(directory);
        self.core.announce_discovery_change();
        Ok(())
    }

    /// Takes a referral out of the discovery log.
    pub fn remove_referral(&self, referral: Referral) -> io::Result<()> {
        let mut directory = self.core.directory.lock();
        let index = directory.referrals.iter().position(|r| *r == referral);
        let absent = || invalid(format!("there is no referral to {}", referral.address));
        directory.referrals.remove(index.ok_or_else(absent)?);
        drop(directory);
        self.core.announce_discovery_change();
        Ok(())
    }
}

/// What an entry leads to (SUBTYPE).
#[derive(Clone, Copy)]
enum Subtype {
    Referral = 1,
    Nvm = 2,
    ThisDiscovery = 3,
}

/// One entry of the log.
#[derive(Clone)]
struct Listing {
    subtype: Subtype,
    nqn: String,
    transport: Transport,
    address: SocketAddr,
    port_id: u16,
    optional_sq_flow: bool,
    /// Whether TLS is required, on a port that has it.
    requires_tls: Option<bool>,
}

/// Lists, for every port, the subsystems that the host may connect to there; then the referrals.
fn listings(request: &Request, controller: &Controller) -> Vec<Listing> {
    let core = request.port().core();
    let ports = core.ports.lock().clone();
    let subsystems = core.subsystems.lock().clone();
    let unique_nqn = core.directory.lock().unique_nqn.clone();
    let mut all = Vec::new();
    for port in &ports {
        let config = port.config();
        let mut address = config.address;
        if let Some(ip) = port.advertised() {
            address.set_ip(ip);
        } else if address.ip().is_unspecified() {
            address.set_ip(request.queue().local().ip().to_canonical());
        }
        for subsystem in subsystems.iter().map(|found| found.on_port(port)) {
            let (subtype, nqn) = match (subsystem.is_discovery(), &unique_nqn) {
                (true, Some(nqn)) => (Subtype::ThisDiscovery, nqn.as_str()),
                (false, _) if config.serves(subsystem.nqn()) => (Subtype::Nvm, subsystem.nqn()),
                _ => continue,
            };
            let settings = subsystem.config();
            if settings.admits(controller.host_nqn()) {
                all.push(Listing {
                    subtype,
                    nqn: nqn.into(),
                    transport: config.transport,
                    address,
                    port_id: port.id(),
                    optional_sq_flow: settings.optional_sq_flow,
                    requires_tls: port.tls().map(|service| !service.config.optional),
                });
            }
        }
    }
    let referrals = core.directory.lock().referrals.clone();
    let ids = (0..=FIRST_REFERRAL_ID).rev();
    all.extend(referrals.iter().zip(ids).map(|(to, port_id)| Listing {
        subtype: Subtype::Referral,
        nqn: DISCOVERY_NQN.into(),
        transport: to.transport,
        address: to.address,
        port_id,
        optional_sq_flow: false,
        requires_tls: None,
    }));
    all
}

/// Returns the bytes `wanted` of the log, with zeroes for what lies beyond its end: a host sizes
/// its read by an earlier one. Only the entries in that range are encoded.
pub(crate) fn read_log(
    request: &Request,
    controller: &Controller,
    wanted: Range<usize>,
) -> Vec<u8> {
    // A change after this increments GENCTR, which the host sees when it reads the header again.
    let generation = request.port().core().discovery_generation.load(SeqCst);
    let listings = listings(request, controller);
    let mut header = [0; RECORD];
    header[..8].copy_from_slice(&generation.to_le_bytes());
    header[8..16].copy_from_slice(&(listings.len() as u64).to_le_bytes());

    let records = wanted.start / RECORD..wanted.end.div_ceil(RECORD);
    let records = records.map_while(|index| match index.checked_sub(1) {
        None => Some(header),
        Some(index) => listings.get(index).map(entry),
    });
    let mut data = records.collect::<Vec<_>>().into_flattened();
    data.drain(..data.len().min(wanted.start % RECORD));
    data.resize(wanted.len(), 0);
    data
}

fn entry(listing: &Listing) -> [u8; RECORD] {
    const TYPE_RDMA: u8 = 1;
    const TYPE_TCP: u8 = 3;
    const RELIABLE_CONNECTED: u8 = 1;
    const ANY_PROVIDER: u8 = 1;
    const RDMA_IP_CM: u8 = 1;
    const TLS_1_3: u8 = 2;
    const TLS_REQUIRED: u8 = 1;
    const TLS_NOT_REQUIRED: u8 = 2;
    const OPTIONAL_SQ_FLOW: u8 = 1 << 2;
    const SAME_LOG_EVERYWHERE: u8 = 1 << 0;
    const PERSISTENT_CONNECTIONS: u8 = 1 << 1;

    let (mut entry, address) = ([0; RECORD], listing.address);
    let admin_entries = match listing.transport {
        Transport::Tcp => {
            entry[0] = TYPE_TCP;
            ADMIN_ENTRIES
        }
        Transport::Rdma => {
            entry[0] = TYPE_RDMA;
            entry[768..771].copy_from_slice(&[RELIABLE_CONNECTED, ANY_PROVIDER, RDMA_IP_CM]);
            RDMA_ADMIN_ENTRIES
        }
    };
    let (admin_entries, flags) = match listing.subtype {
        Subtype::Nvm => (admin_entries, 0),
        Subtype::ThisDiscovery => (admin_entries, SAME_LOG_EVERYWHERE | PERSISTENT_CONNECTIONS),
        // ASQSZ of a referral is not known, so it is the smallest that a controller may have.
        Subtype::Referral => (32, 0),
    };
    entry[1] = if address.is_ipv4() { 1 } else { 2 };
    entry[2] = listing.subtype as u8;
    entry[3] = u8::from(listing.optional_sq_flow) * OPTIONAL_SQ_FLOW;
    if let Some(required) = listing.requires_tls {
        entry[3] |= if required {
            TLS_REQUIRED
        } else {
            TLS_NOT_REQUIRED
        };
        entry[768] = TLS_1_3;
    }
    entry[4..6].copy_from_slice(&listing.port_id.to_le_bytes());
    entry[6..8].copy_from_slice(&ConnectData::ANY_CONTROLLER.to_le_bytes());
    entry[8..10].copy_from_slice(&admin_entries.to_le_bytes());
    entry[10] = flags;
    put_text(&mut entry[32..64], &address.port().to_string(), b' ');
    put_text(&mut entry[256..512], &listing.nqn, 0);
    put_text(&mut entry[512..768], &address.ip().to_string(), b' ');
    entry
}
