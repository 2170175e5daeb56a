// SPDX-License-Identifier: GPL-2.0

//! The `nvmeof-target` command.

mod control;
mod options;
mod usage;
mod values;

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::UNIX_EPOCH;

use nvmeof_target::{Namespace, Pdu, Placement, PortConfig, Referral, Target, Transport};

use control::Server;
use options::{Backing, Invocation, Options, DEFAULT_NQN};

const USAGE_ERROR: u8 = 2;

fn main() -> ExitCode {
    let result = match options::parse(lexopt::Parser::from_env()) {
        Ok(Invocation::Print(text)) => io::stdout().write_all(text.as_bytes()),
        Ok(Invocation::Serve(options)) => serve(&options),
        Err(error) => {
            eprintln!("nvmeof-target: {error}\nTry 'nvmeof-target --help'.");
            return ExitCode::from(USAGE_ERROR);
        }
    };
    result.map_or_else(
        |error| {
            eprintln!("nvmeof-target: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn serve(options: &Options) -> io::Result<()> {
    let target = Target::new();
    if options.verbose {
        // A closed standard error is no reason to stop serving.
        target.set_logger(|line| drop(writeln!(io::stderr(), "{line}")));
    }
    if let Some(nqn) = &options.discovery_nqn {
        target.set_discovery_nqn(nqn)?;
    }
    let _trickle = options.trickle.map(|pause| {
        target.hooks().on_send(move |request, pdus| {
            pdus.extend(request.is_io().then_some(Pdu::Pause(pause)));
        })
    });
    let mut server = Server {
        options,
        target,
        subsystems: Default::default(),
    };
    let mut report = String::new();
    for wanted in &options.subsystems {
        let nqn = wanted.nqn.as_deref().unwrap_or(DEFAULT_NQN);
        report += &server.add_subsystem(nqn, &wanted.backings)?;
    }
    for &referral in &options.referrals {
        report += &server.refer(referral)?;
    }
    for &endpoint in &options.discovery_endpoints {
        report += &server.listen(endpoint, false)?;
    }
    for &endpoint in &options.endpoints {
        report += &server.listen(endpoint, true)?;
    }
    io::stdout().write_all(report.as_bytes())?;
    if options.control {
        server.obey()?;
    }
    loop {
        std::thread::park();
    }
}

/// Each of these gives the line that reports what it did.
impl Server<'_> {
    fn add_subsystem(&mut self, nqn: &str, backings: &[Backing]) -> io::Result<String> {
        let (options, count) = (self.options, backings.len());
        let mut config = options.controller.clone();
        config.max_nsid = config.max_nsid.max(count as u32);
        let namespaces = (1..).zip(backings);
        let namespaces = namespaces.map(|(nsid, backing)| namespace(options, nqn, nsid, backing));
        let namespaces = namespaces.collect::<io::Result<Vec<_>>>()?;
        let placement = (options.placement).map(|(count, unit)| Placement::new(0..count, unit));
        let placement = placement.transpose()?;
        let subsystem = self.target.add_subsystem_with(nqn, config, namespaces)?;
        subsystem.set_placement(placement);
        subsystem.configure_recovery(|recovery| *recovery = options.recovery);
        self.subsystems.insert(nqn.into(), subsystem);
        let plural = if count == 1 { "" } else { "s" };
        Ok(format!("serving {nqn} with {count} namespace{plural}\n"))
    }

    fn listen(&self, endpoint: (Transport, SocketAddr), serves_data: bool) -> io::Result<String> {
        let (options, (transport, address)) = (self.options, endpoint);
        let config = PortConfig {
            transport,
            address,
            subsystems: (!serves_data).then(Vec::new),
            ..options.port.clone()
        };
        let port = match options.tls.clone() {
            Some(tls) => self.target.add_tls_port(config, tls)?,
            None => self.target.add_port(config)?,
        };
        port.set_service_delay(options.delay);
        if let Some(ip) = options.advertised {
            port.advertise(ip);
        }
        let purpose = if serves_data { "" } else { " for discovery" };
        Ok(format!(
            "listening on {transport}://{}{purpose}\n",
            port.address()
        ))
    }

    fn refer(&self, to: Referral) -> io::Result<String> {
        self.target.add_referral(to)?;
        Ok(format!("referring to {}://{}\n", to.transport, to.address))
    }
}

fn namespace(options: &Options, nqn: &str, nsid: u32, backing: &Backing) -> io::Result<Namespace> {
    let (name, namespace) = match backing {
        Backing::Memory(size) => ("--memory".into(), Ok(Namespace::memory(*size))),
        Backing::KeyValue(size) => ("--key-value".into(), Ok(Namespace::key_value(*size))),
        Backing::File(path) => (format!("{path:?}"), open(options, nqn, nsid, path)),
    };
    let named = |cause| io::Error::other(format!("{name}: {cause}"));
    let mut namespace = namespace.map_err(|error| named(error.to_string()))?;
    namespace.block_size = options.block_size.unwrap_or(namespace.block_size);
    namespace.write_protected = options.read_only;
    if namespace.size < namespace.block_size.into() {
        let size = namespace.size;
        return Err(named(format!("{size} bytes are less than one block")));
    }
    Ok(namespace)
}

fn open(options: &Options, nqn: &str, nsid: u32, path: &Path) -> io::Result<Namespace> {
    let existing = File::options()
        .read(true)
        .write(!options.read_only)
        .open(path);
    let mut file = match (existing, options.new_file_size) {
        (Err(error), Some(size)) if error.kind() == io::ErrorKind::NotFound => {
            let file = File::create_new(path)?;
            file.set_len(size)
                .or_else(|error| fs::remove_file(path).and(Err(error)))?;
            file
        }
        (Err(error), None) if error.kind() == io::ErrorKind::NotFound => {
            return Err(io::Error::other("no such file; --size SIZE creates it"));
        }
        (existing, _) => existing?,
    };
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    // A device node is made anew at each boot, so its age says nothing about its contents.
    let created = metadata.created().ok().filter(|_| metadata.is_file());
    let created = created.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let size = file.seek(SeekFrom::End(0))?;
    let mut namespace = Namespace::new(file.into(), size);
    namespace.identity.uuid = lasting_uuid(&[
        nqn.as_bytes(),
        &nsid.to_le_bytes(),
        fs::canonicalize(path)?.as_os_str().as_bytes(),
        &created.unwrap_or_default().as_nanos().to_le_bytes(),
    ]);
    Ok(namespace)
}

/// Hashes `parts` with FNV-1a into a version 8 UUID, so that hosts know a file after a restart.
fn lasting_uuid(parts: &[&[u8]]) -> [u8; 16] {
    const OFFSET_BASIS: u128 = 0x6c62272e_07bb0142_62b82175_6295c58d;
    const PRIME: u128 = (1 << 88) + 0x13b;

    let step = |hash: u128, byte: &u8| (hash ^ u128::from(*byte)).wrapping_mul(PRIME);
    let mut uuid = parts.join(&0).iter().fold(OFFSET_BASIS, step).to_be_bytes();
    uuid[6] = (uuid[6] & 0x0f) | 0x80;
    uuid[8] = (uuid[8] & 0x3f) | 0x80;
    uuid
}
