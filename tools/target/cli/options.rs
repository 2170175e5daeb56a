// SPDX-License-Identifier: GPL-2.0

//! The command line.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use lexopt::Arg::{Long, Short, Value};
use lexopt::{Error, Parser, ValueExt};
use nvmeof_target::{ControllerConfig, PortConfig, Recovery, Referral, TlsConfig, Transport};

use crate::usage::USAGE;
use crate::values::{self, number, size, text, time, DEFAULT_PORT};

pub(crate) const DEFAULT_NQN: &str = "nqn.2026-01.org.nvmeof:target";

pub(crate) enum Invocation {
    Serve(Box<Options>),
    Print(&'static str),
}

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) subsystems: Vec<SubsystemOptions>,
    pub(crate) endpoints: Vec<(Transport, SocketAddr)>,
    pub(crate) discovery_endpoints: Vec<(Transport, SocketAddr)>,
    pub(crate) discovery_nqn: Option<String>,
    pub(crate) referrals: Vec<Referral>,
    pub(crate) control: bool,
    pub(crate) advertised: Option<IpAddr>,
    pub(crate) controller: ControllerConfig,
    pub(crate) recovery: Recovery,
    pub(crate) port: PortConfig,
    pub(crate) tls: Option<TlsConfig>,
    pub(crate) block_size: Option<u32>,
    pub(crate) new_file_size: Option<u64>,
    pub(crate) read_only: bool,
    /// The handles of each namespace, and the bytes in a reclaim unit.
    pub(crate) placement: Option<(u16, u64)>,
    pub(crate) delay: Duration,
    pub(crate) trickle: Option<Duration>,
    pub(crate) verbose: bool,
}

#[derive(Default)]
pub(crate) struct SubsystemOptions {
    pub(crate) nqn: Option<String>,
    pub(crate) backings: Vec<Backing>,
}

#[derive(Clone)]
pub(crate) enum Backing {
    Memory(u64),
    File(PathBuf),
    KeyValue(u64),
}

/// The value that follows an option.
struct Argument<'a> {
    option: String,
    parser: &'a mut Parser,
}

impl Argument<'_> {
    fn parse<T>(self, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T, Error> {
        let value = self.parser.value()?.string()?;
        parse(&value).map_err(|cause| format!("{} {value:?}: {cause}", self.option).into())
    }
}

pub(crate) fn parse(mut parser: Parser) -> Result<Invocation, Error> {
    let mut options = Options::default();
    let mut subsystem = SubsystemOptions::default();
    let mut gather_timeout = None;
    let mut tls_optional = false;
    let (controller, port) = (&mut options.controller, &mut options.port);
    while let Some(argument) = parser.next()? {
        let option = match argument {
            Short(letter) => format!("-{letter}"),
            Long(name) => format!("--{name}"),
            Value(value) => {
                return Err(format!("{value:?} needs --file or --memory before it").into());
            }
        };
        let value = Argument {
            option: option.clone(),
            parser: &mut parser,
        };
        match option.as_str() {
            "-m" | "--memory" => {
                let (count, size) = value.parse(values::counted_size)?;
                (subsystem.backings).extend((0..count).map(|_| Backing::Memory(size)));
            }
            "-f" | "--file" => (subsystem.backings).push(Backing::File(parser.value()?.into())),
            "--key-value" => (subsystem.backings).push(Backing::KeyValue(value.parse(size)?)),
            "-s" | "--size" => options.new_file_size = Some(value.parse(size)?),
            "-b" | "--block-size" => options.block_size = Some(value.parse(size)?),
            "--read-only" => options.read_only = true,
            "--fdp" => options.placement = Some(value.parse(values::placement)?),
            "-n" | "--nqn" => {
                if subsystem.nqn.is_some() {
                    options.subsystems.push(std::mem::take(&mut subsystem));
                }
                subsystem.nqn = Some(value.parse(text)?);
            }
            "--allow-host" => {
                let hosts = controller.allowed_hosts.get_or_insert_default();
                hosts.push(value.parse(text)?);
            }
            "-l" | "--listen" => options.endpoints.push(value.parse(values::endpoint)?),
            "--discovery-listen" => {
                (options.discovery_endpoints).push(value.parse(values::discovery_endpoint)?);
            }
            "--discovery-nqn" => options.discovery_nqn = Some(value.parse(text)?),
            "--referral" => options.referrals.push(value.parse(values::referral)?),
            "--control" => options.control = true,
            "--advertise" => {
                let ip = |text: &str| text.parse().map_err(|_| "expected an IP address".into());
                options.advertised = Some(value.parse(ip)?);
            }
            "--model" => controller.model = value.parse(text)?,
            "--serial" => controller.serial = value.parse(text)?,
            "--mdts" => controller.mdts = value.parse(|text| number(text, 0, 14))?,
            "--queue-size" => {
                controller.maxcmd = value.parse(|text| number(text, 2, 65535))?;
                controller.mqes = controller.maxcmd - 1;
            }
            "--io-queues" => controller.io_queues = value.parse(|text| number(text, 1, 65535))?,
            "--tbkas" => controller.tbkas = true,
            "--no-write-cache" => controller.write_cache = false,
            "--no-ana" => controller.ana = false,
            "--clustered" => options.recovery.clustered = true,
            "--ccr" => options.recovery.cross_controller_reset = true,
            "--immediate-abort" => options.recovery.immediate_abort = true,
            "--in-capsule" => port.in_capsule_data = value.parse(size)?,
            "--max-h2c-data" => port.tcp.max_h2c_data = value.parse(size)?,
            "--max-r2t" => port.tcp.max_r2t = value.parse(size)?,
            "--max-c2h-data" => port.tcp.max_c2h_data = value.parse(size)?,
            // Unlike other values, a key must not be repeated in a complaint.
            "--tls-key" => (options.tls.get_or_insert_default().keys)
                .configure(&parser.value()?.to_string_lossy())
                .map_err(|cause| format!("--tls-key: {cause}"))?,
            "--tls-keyfile" => {
                let keys = &options.tls.get_or_insert_default().keys;
                value.parse(|path| values::key_file(path, keys))?;
            }
            "--tls-optional" => tls_optional = true,
            "--no-invalidate" => port.rdma.remote_invalidate = false,
            "--delay" => options.delay = value.parse(time)?,
            "--trickle" => options.trickle = Some(value.parse(time)?),
            "--gather" => port.gather = Some(value.parse(values::gather)?),
            "--gather-timeout" => gather_timeout = Some(value.parse(time)?),
            "-v" | "--verbose" => options.verbose = true,
            "-h" | "--help" => return Ok(Invocation::Print(USAGE)),
            "-V" | "--version" => {
                let version = concat!("nvmeof-target ", env!("CARGO_PKG_VERSION"), "\n");
                return Ok(Invocation::Print(version));
            }
            _ => return Err(Error::UnexpectedOption(option)),
        }
    }

    match &mut port.gather {
        Some(gather) => gather.timeout = gather_timeout,
        None if gather_timeout.is_some() => return Err("--gather-timeout needs --gather".into()),
        None => {}
    }
    match &mut options.tls {
        Some(tls) => tls.optional = tls_optional,
        None if tls_optional => return Err("--tls-optional needs a key".into()),
        None => {}
    }
    if subsystem.nqn.is_some() || !subsystem.backings.is_empty() {
        options.subsystems.push(subsystem);
    }
    let backings = || options.subsystems.iter().flat_map(|found| &found.backings);
    if backings().next().is_none() && options.referrals.is_empty() && !options.control {
        return Err("nothing to serve: give --memory SIZE or --file PATH".into());
    }
    let may_have_file = options.control || backings().any(|b| matches!(b, Backing::File(_)));
    if options.new_file_size.is_some() && !may_have_file {
        return Err("--size needs --file".into());
    }
    if options.endpoints.is_empty() {
        let address = (Ipv4Addr::LOCALHOST, DEFAULT_PORT).into();
        options.endpoints.push((Transport::Tcp, address));
    }
    Ok(Invocation::Serve(Box::new(options)))
}
