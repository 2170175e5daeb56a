// SPDX-License-Identifier: GPL-2.0

//! Making a TLS connection, with the help of `tlshd`.

use super::queue::wait_for_connection;
use crate::{
    base::{
        now,
        Cause, //
    },
    transport::{
        Core,
        Waiter, //
    },
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::{
        Arc,
        ArcBorrow, //
    },
};
use kernel_ext::{
    net::{
        tls::{
            Handshake,
            SharedSocket,
            TlsStream,
            Watcher, //
        },
        Namespace,
        StreamOptions, //
    },
    nvme::{
        keys::Key,
        params, //
    },
};
use nvmeof_proto::time::seconds;

/// How often to retry `tls_client_hello_psk` while too many requests wait for `tlshd`.
const BUSY_INTERVAL: Duration = Duration::from_millis(50);

impl Watcher for Waiter {
    fn socket_event(this: ArcBorrow<'_, Self>) {
        this.wake_all();
    }
}

/// Connects, and has `tlshd` do the TLS handshake. Gives up as soon as `core` fails.
pub(super) fn connect<C: Core>(
    core: &Arc<C>,
    namespace: &Namespace,
    options: &StreamOptions,
    psk: &Key,
    keyring: Option<&Key>,
) -> Result<TlsStream, Cause> {
    let failed = Cause::system("connect");
    let mut socket = SharedSocket::connect(namespace, options).map_err(&failed)?;
    {
        let _watch = socket.watch(core.waiter().clone()).map_err(&failed)?;
        let is_established = || socket.locked(|socket| socket.is_established());
        wait_for_connection(core.waiter(), is_established)?;
    }
    run_handshake(core, &mut socket, psk, keyring)?;
    TlsStream::new(socket).map_err(|error| Cause::Other("tlshd has not set up TLS 1.3", error))
}

fn run_handshake<C: Core>(
    core: &Arc<C>,
    socket: &mut SharedSocket,
    psk: &Key,
    keyring: Option<&Key>,
) -> Result<(), Cause> {
    let keyring = keyring.cloned().map_or_else(Key::default_keyring, Ok);
    let keyring = keyring.map_err(Cause::system("use the keyring .nvme"))?;
    let limit = seconds(params::tls_handshake_timeout());
    let deadline = now() + limit;
    loop {
        match Handshake::start(socket, psk, &keyring, limit, core.waiter().clone()) {
            Ok(handshake) => {
                let ended = || handshake.outcome();
                let outcome =
                    core.waiter()
                        .wait_for("the TLS handshake", deadline - now(), ended)?;
                return outcome.map_err(explain);
            }
            Err(error) if error != EAGAIN => return Err(explain(error)),
            Err(_) if now() >= deadline => return Err(Cause::Timeout("the TLS handshake")),
            Err(_) => core.waiter().sleep(BUSY_INTERVAL)?,
        }
    }
}

fn explain(error: Error) -> Cause {
    let text = if error == ESRCH {
        "TLS needs tlshd, which is not running in this network namespace"
    } else if error == EACCES {
        "the TLS handshake failed: the target does not have this key, or does not speak TLS"
    } else if error == ETIMEDOUT {
        // Some versions of tlshd report a closed connection in this way too.
        "the TLS handshake failed: the target is silent, or does not have this key and hung up"
    } else {
        "the TLS handshake failed; tlshd's log says why"
    };
    Cause::Other(text, error)
}
