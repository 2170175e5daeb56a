// SPDX-License-Identifier: GPL-2.0

//! A listening address, and the controls that make it fail.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::PollFlags;

use crate::link::Link;
use crate::sync::{Bell, Shared};
use crate::target::Core;
use crate::worker::Worker;
use crate::{
    invalid, tcp, tls, Controller, Counters, Ending, Greeting, Hooks, PortConfig, Queue, Record,
    TlsKeys, Transport,
};

const ENDINGS_KEPT: usize = 1024;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// A handle to a port. Clones refer to the same port, which lives as long as its target.
#[derive(Clone)]
pub struct Port(Arc<Inner>);

struct Inner {
    core: Arc<Core>,
    id: u16,
    config: Shared<PortConfig>,
    advertised: Shared<Option<IpAddr>>,
    tls: Option<tls::Service>,
    acceptor: Shared<Option<Acceptor>>,
    /// Queues whose thread runs, by connection number. It may outlive the connection.
    queues: Shared<BTreeMap<u64, Queue>>,
    endings: Shared<VecDeque<Ending>>,
    counters: Shared<Counters>,
    silent: AtomicBool,
    service_delay_ns: AtomicU64,
}

struct Acceptor {
    stop: Arc<(AtomicBool, Bell)>,
    thread: JoinHandle<()>,
}

/// A transport's source of connections.
pub(crate) trait Listener: Send {
    fn address(&self) -> io::Result<SocketAddr>;

    /// Becomes readable when there may be something to accept.
    fn fd(&self) -> BorrowedFd<'_>;

    /// Hands a waiting connection, if there is one, to [`Port::serve`].
    fn accept(&mut self, port: &Port) -> io::Result<()>;
}

impl Port {
    pub(crate) fn new(
        core: Arc<Core>,
        id: u16,
        config: PortConfig,
        tls: Option<tls::Service>,
    ) -> Self {
        Self(Arc::new(Inner {
            core,
            id,
            config: Shared::new(config),
            advertised: Shared::default(),
            tls,
            acceptor: Shared::default(),
            queues: Shared::default(),
            endings: Shared::default(),
            counters: Shared::default(),
            silent: AtomicBool::new(false),
            service_delay_ns: AtomicU64::new(0),
        }))
    }

    /// Returns the port's number, from 1.
    pub fn id(&self) -> u16 {
        self.0.id
    }

    /// Returns the address that it listens on, which a restart keeps.
    pub fn address(&self) -> SocketAddr {
        self.0.config.lock().address
    }

    /// Returns the current settings.
    pub fn config(&self) -> PortConfig {
        self.0.config.lock().clone()
    }

    /// Returns the keys of a port that serves TLS.
    pub fn tls_keys(&self) -> Option<&TlsKeys> {
        self.tls().map(|service| &service.config.keys)
    }

    /// Changes the settings for new connections. A new address or transport needs a restart.
    pub fn configure(&self, change: impl FnOnce(&mut PortConfig)) -> io::Result<()> {
        let old = self.config();
        let mut new = old.clone();
        change(&mut new);
        new.check()?;
        let listed_differently = (new.transport, new.address, &new.subsystems)
            != (old.transport, old.address, &old.subsystems);
        *self.0.config.lock() = new;
        if listed_differently {
            self.core().announce_discovery_change();
        }
        Ok(())
    }

    /// Lists the port under `ip` in the discovery log, for hosts that reach it through NAT.
    pub fn advertise(&self, ip: IpAddr) {
        *self.0.advertised.lock() = Some(ip);
        self.core().announce_discovery_change();
    }

    pub(crate) fn advertised(&self) -> Option<IpAddr> {
        *self.0.advertised.lock()
    }

    /// Sets how the ICReq, or the RDMA connect request, of new connections is answered.
    pub fn set_greeting(&self, greeting: Greeting) {
        self.0.config.lock().greeting = greeting;
    }

    /// Makes each I/O command wait this long before it runs. They wait side by side.
    pub fn set_service_delay(&self, delay: Duration) {
        let nanoseconds = u64::try_from(delay.as_nanos()).unwrap_or(u64::MAX);
        self.0.service_delay_ns.store(nanoseconds, SeqCst);
    }

    /// Returns the place to add hooks that apply to this port alone.
    pub fn hooks(&self) -> Hooks {
        Hooks::new(self.core().hooks.clone(), Some(self.id()))
    }

    /// Stops listening and resets every connection.
    pub fn stop(&self) {
        let acceptor = self.0.acceptor.lock().take();
        if let Some(Acceptor { stop, thread }) = acceptor {
            stop.0.store(true, SeqCst);
            stop.1.ring();
            self.core().join(thread);
        }
        self.reset_connections();
    }

    /// Listens again after [`Port::stop`], in the network namespace of the calling thread.
    pub fn start(&self) -> io::Result<()> {
        let mut acceptor = self.0.acceptor.lock();
        if self.core().stopping.load(SeqCst) {
            return Err(io::Error::other("the target has been dropped"));
        }
        if acceptor.is_some() {
            return Ok(());
        }
        let config = self.config();
        if self.tls().is_some() && config.transport != Transport::Tcp {
            return Err(invalid("only a TCP port can serve TLS"));
        }
        let listener = listen(&config).map_err(|error| {
            let message = format!("cannot listen on {}: {error}", config.address);
            io::Error::new(error.kind(), message)
        })?;
        self.0.config.lock().address = listener.address()?;
        let stop = Arc::new((AtomicBool::new(false), Bell::new()?));
        let (port, signal) = (self.clone(), stop.clone());
        let thread = thread::Builder::new()
            .name("target-port".into())
            .spawn(move || port.accept_until(listener, &signal.0, &signal.1))?;
        *acceptor = Some(Acceptor { stop, thread });
        Ok(())
    }

    /// Resets every connection, as [`Queue::reset`] does, and keeps listening.
    pub fn reset_connections(&self) {
        for queue in self.0.queues.lock().values() {
            queue.reset();
        }
    }

    /// Stops reading and answering, but keeps connections. Over TCP it also accepts new ones.
    ///
    /// Keep-alive timers run on, and so do commands that were already delayed.
    pub fn silence(&self) {
        self.0.silent.store(true, SeqCst);
    }

    /// Ends [`Port::silence`]. Controllers whose keep-alive expired meanwhile lose their
    /// connections, and what waited on those never runs.
    pub fn wake(&self) {
        self.0.silent.store(false, SeqCst);
        for queue in self.0.queues.lock().values() {
            queue.bell().ring();
        }
    }

    /// Returns whether the port is silent.
    pub fn is_silent(&self) -> bool {
        self.0.silent.load(SeqCst)
    }

    /// Returns the open connections, oldest first.
    pub fn queues(&self) -> Vec<Queue> {
        let queues = self.0.queues.lock();
        queues.values().filter(|q| q.is_open()).cloned().collect()
    }

    /// Returns the controllers whose admin queue is open, oldest first.
    pub fn controllers(&self) -> Vec<Controller> {
        let queues = self.queues();
        let admin = queues.iter().filter(|queue| queue.id() == Some(0));
        admin.filter_map(Queue::controller).cloned().collect()
    }

    /// Returns why the last 1,024 connections ended, oldest first.
    pub fn endings(&self) -> Vec<Ending> {
        self.0.endings.lock().iter().cloned().collect()
    }

    /// Returns the totals since the port was added.
    pub fn counters(&self) -> Counters {
        *self.0.counters.lock()
    }

    /// Returns this port's part of [`Target::records`](crate::Target::records).
    pub fn records(&self) -> Vec<Record> {
        self.core().journal.select(|found| found.port == self.id())
    }

    pub(crate) fn core(&self) -> &Core {
        &self.0.core
    }

    pub(crate) fn tls(&self) -> Option<&tls::Service> {
        self.0.tls.as_ref()
    }

    pub(crate) fn count(&self, change: impl FnOnce(&mut Counters)) {
        change(&mut self.0.counters.lock());
    }

    pub(crate) fn service_delay(&self) -> Duration {
        Duration::from_nanos(self.0.service_delay_ns.load(SeqCst))
    }

    /// Gives a new connection its queue and its thread.
    pub(crate) fn serve<L: Link + Send + 'static>(
        &self,
        local: SocketAddr,
        peer: SocketAddr,
        link: impl FnOnce(Queue) -> L,
    ) -> io::Result<()> {
        let number = {
            let mut counters = self.0.counters.lock();
            counters.connections += 1;
            counters.connections
        };
        let queue = Queue::new(self.clone(), number, local, peer)?;
        self.0.queues.lock().insert(number, queue.clone());
        let worker = Worker::new(queue.clone(), link(queue));
        self.core().spawn(move || worker.run())
    }

    pub(crate) fn note_ending(&self, ending: Ending) {
        let mut endings = self.0.endings.lock();
        if endings.len() == ENDINGS_KEPT {
            endings.pop_front();
        }
        endings.push_back(ending);
    }

    pub(crate) fn forget(&self, queue: &Queue) {
        self.0.queues.lock().remove(&queue.number());
    }

    fn accept_until(&self, mut listener: Box<dyn Listener>, stop: &AtomicBool, bell: &Bell) {
        while !stop.load(SeqCst) {
            let result = listener
                .accept(self)
                .and_then(|()| bell.wait([(listener.fd(), PollFlags::IN)], None));
            if let Err(error) = result {
                let id = self.id();
                self.core()
                    .log(format_args!("port {id}: cannot accept: {error}"));
                // The cause, such as a lack of file descriptors, may last.
                let _ = bell.wait([], Some(Instant::now() + ACCEPT_RETRY));
            }
        }
    }
}

fn listen(config: &PortConfig) -> io::Result<Box<dyn Listener>> {
    Ok(match config.transport {
        Transport::Tcp => Box::new(tcp::listen(config.address)?),
        #[cfg(feature = "rdma")]
        Transport::Rdma => Box::new(crate::rdma::listen(config.address)?),
        #[cfg(not(feature = "rdma"))]
        Transport::Rdma => return Err(io::Error::other("this build has no RDMA support")),
    })
}
