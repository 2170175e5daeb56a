// SPDX-License-Identifier: GPL-2.0

//! An NVMe over Fabrics target in user space, whose faults a test can script.
//!
//! A [`Target`] owns [`Port`]s and [`Subsystem`]s, and a subsystem has [`Namespace`]s. Each
//! connection is a [`Queue`] of some [`Controller`]. All but the target and the namespace are
//! handles: cheap to clone, and usable from any thread while hosts are connected.
//!
//! [`Hooks`] see each command as a [`Request`] and answer with an [`Action`].
//!
//! ```
//! use nvmeof_target::{Action, AnaState, Holder, Kind, Namespace, Pdu, Status, Target};
//! use std::time::Duration;
//!
//! let target = Target::new();
//! let subsystem = target.add_subsystem("nqn.2026-01.test:disk", Default::default())?;
//! let disk = Namespace::memory(64 << 20);
//! subsystem.add_namespace(1, disk.clone())?;
//! let a = target.add_port(Default::default())?;
//! let b = target.add_port(Default::default())?;
//! subsystem.on_port(&b).set_ana_state(1, AnaState::NonOptimized);
//! println!("connect to {} and {}", a.address(), b.address());
//!
//! // Fail one flush.
//! let _flush = b.hooks().once(|r| r.kind() == Kind::Flush, Action::Fail(Status::INTERNAL));
//!
//! // Send the pieces of each read backwards.
//! b.configure(|config| config.tcp.max_c2h_data = 4096)?;
//! let _reverse = b.hooks().on_send(|request, pdus| {
//!     if request.kind() == Kind::Read {
//!         let pieces = pdus.iter().filter(|pdu| matches!(pdu, Pdu::Data { .. })).count();
//!         pdus[..pieces].reverse();
//!     }
//! });
//!
//! // Take a write, drop the path, and apply the write afterwards.
//! let held = Holder::new();
//! let _hold = a.hooks().once(|r| r.kind() == Kind::Write, Action::Hold(held.clone()));
//! if let Some(write) = held.take(Duration::from_millis(10)) {
//!     a.stop();
//!     write.resume();
//! }
//! println!("the first block is {:?}", disk.medium.read(0, 512)?);
//! # Ok::<(), std::io::Error>(())
//! ```

mod command;
mod config;
mod controller;
mod discovery;
mod events;
mod hooks;
mod journal;
mod link;
mod medium;
mod metadata;
mod namespace;
mod pdu;
mod placement;
mod port;
mod queue;
#[cfg(feature = "rdma")]
mod rdma;
mod request;
mod reservations;
mod subsystem;
mod sync;
mod target;
mod tcp;
mod tls;
mod worker;
mod zones;

pub use nvmeof_proto as proto;
pub use nvmeof_proto::ana::AnaState;
pub use nvmeof_proto::command::{Command, Completion};
pub use nvmeof_proto::status::Status;

pub use command::KeyValueStore;
pub use config::{
    ControllerConfig, Gather, Greeting, PortConfig, RdmaConfig, TcpConfig, Transport, MAX_TRANSFER,
};
pub use controller::Controller;
pub use discovery::Referral;
pub use hooks::{Action, Holder, Hook, Hooks};
pub use journal::{Counters, Record, RECORD_LIMIT};
pub use medium::Medium;
pub use metadata::Metadata;
pub use namespace::{Identity, Namespace};
pub use pdu::Pdu;
pub use placement::Placement;
pub use port::Port;
pub use queue::{Ending, Queue};
pub use request::{Kind, Reply, Request};
pub use reservations::Reservations;
pub use subsystem::{Recovery, Subsystem};
pub use target::{Target, DISCOVERY_NQN};
pub use tls::{TlsConfig, TlsKeys, TlsRecord};
pub use zones::Zones;

fn invalid(message: impl Into<String>) -> std::io::Error {
    std::io::Error::new(std::io::ErrorKind::InvalidInput, message.into())
}
