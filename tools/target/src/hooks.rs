// SPDX-License-Identifier: GPL-2.0

//! Closures that script faults.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::sync::Shared;
use crate::{Greeting, Pdu, Queue, Reply, Request, Status};

/// What a hook wants done with a request.
pub enum Action {
    /// Ask the next hook, and go on as usual after the last.
    Pass,
    /// Answer with this status and no data. A command that has not run yet never will.
    Fail(Status),
    /// Answer with this. A command that has not run yet never will.
    Reply(Reply),
    /// Go on after this time, while other commands flow.
    ///
    /// A delayed command still runs if its connection is lost meanwhile, but not once its
    /// controller's keep-alive has expired.
    Delay(Duration),
    /// Forget the request and never answer.
    Drop,
    /// Forget the request and reset its connection.
    Disconnect,
    /// Hand the request over to the test.
    Hold(Holder),
}

/// Carries requests from a hook to the test. Clones share one list.
#[derive(Clone)]
pub struct Holder {
    sender: Sender<Request>,
    receiver: Arc<Shared<Receiver<Request>>>,
}

impl Holder {
    /// Creates an empty holder.
    pub fn new() -> Self {
        let (sender, receiver) = mpsc::channel();
        let receiver = Arc::new(Shared::new(receiver));
        Self { sender, receiver }
    }

    /// Takes the oldest request, waiting up to `timeout` for one.
    pub fn take(&self, timeout: Duration) -> Option<Request> {
        self.receiver.lock().recv_timeout(timeout).ok()
    }

    /// Takes every request that is there now, oldest first.
    pub fn take_all(&self) -> Vec<Request> {
        self.receiver.lock().try_iter().collect()
    }

    pub(crate) fn put(&self, request: Request) {
        // This cannot fail, as `self` keeps the receiver alive.
        let _ = self.sender.send(request);
    }
}

impl Default for Holder {
    fn default() -> Self {
        Self::new()
    }
}

/// Adds hooks to one port or to all.
///
/// A command meets them in the order [`on_capsule`](Self::on_capsule),
/// [`on_command`](Self::on_command), [`on_reply`](Self::on_reply), [`on_send`](Self::on_send).
/// Hooks of one kind are asked in the order they were added, until one does not pass.
///
/// A hook runs on the thread of the connection, and on one at a time. It may use every handle of
/// this crate, but should not sleep: that is what [`Action::Delay`] and [`Action::Hold`] are for.
pub struct Hooks {
    registry: Arc<Registry>,
    port: Option<u16>,
}

/// Removes its hook when dropped.
#[must_use = "the hook is removed when this is dropped; bind it or call `keep`"]
pub struct Hook {
    registry: Weak<Registry>,
    entry: Weak<Entry>,
}

type AcceptFn = dyn FnMut(&Queue, &mut Vec<u8>) -> Greeting + Send;
type RequestFn = dyn FnMut(&Request) -> Action + Send;
type ReplyFn = dyn FnMut(&Request, &mut Reply) -> Action + Send;
type SendFn = dyn FnMut(&Request, &mut Vec<Pdu>) + Send;

enum Callback {
    Accept(Shared<Box<AcceptFn>>),
    Capsule(Shared<Box<RequestFn>>),
    Command(Shared<Box<RequestFn>>),
    Reply(Shared<Box<ReplyFn>>),
    Send(Shared<Box<SendFn>>),
}

struct Entry {
    port: Option<u16>,
    callback: Callback,
}

/// The hooks of a target. They are called on a snapshot, so that one may add or remove others.
#[derive(Default)]
pub(crate) struct Registry {
    entries: Shared<Arc<Vec<Arc<Entry>>>>,
    in_use: AtomicBool,
}

impl Hooks {
    pub(crate) fn new(registry: Arc<Registry>, port: Option<u16>) -> Self {
        Self { registry, port }
    }

    /// Calls `hook` when a host opens a connection, with the bytes about to answer it: the ICResp
    /// on TCP, the private data on RDMA. It may change them. [`Greeting::Prompt`] passes.
    pub fn on_accept(
        &self,
        hook: impl FnMut(&Queue, &mut Vec<u8>) -> Greeting + Send + 'static,
    ) -> Hook {
        self.add(Callback::Accept(Shared::new(Box::new(hook))))
    }

    /// Calls `hook` when a command arrives, before any data outside its capsule is asked for.
    pub fn on_capsule(&self, hook: impl FnMut(&Request) -> Action + Send + 'static) -> Hook {
        self.add(Callback::Capsule(Shared::new(Box::new(hook))))
    }

    /// Calls `hook` when a command has all its data and is about to run.
    pub fn on_command(&self, hook: impl FnMut(&Request) -> Action + Send + 'static) -> Hook {
        self.add(Callback::Command(Shared::new(Box::new(hook))))
    }

    /// Calls `hook` when a command has its answer, which it may change.
    pub fn on_reply(
        &self,
        hook: impl FnMut(&Request, &mut Reply) -> Action + Send + 'static,
    ) -> Hook {
        self.add(Callback::Reply(Shared::new(Box::new(hook))))
    }

    /// Calls `hook` with what is about to be sent for a command: one R2T, or a reply's data and
    /// response. It may change, reorder, remove and add PDUs.
    pub fn on_send(&self, hook: impl FnMut(&Request, &mut Vec<Pdu>) + Send + 'static) -> Hook {
        self.add(Callback::Send(Shared::new(Box::new(hook))))
    }

    /// Applies `action` to the next command that `matches`, just before it would run.
    pub fn once(
        &self,
        mut matches: impl FnMut(&Request) -> bool + Send + 'static,
        action: Action,
    ) -> Hook {
        let mut action = Some(action);
        self.on_command(move |request| action.take_if(|_| matches(request)).unwrap_or(Action::Pass))
    }

    fn add(&self, callback: Callback) -> Hook {
        let port = self.port;
        let entry = Arc::new(Entry { port, callback });
        let hook = Hook {
            registry: Arc::downgrade(&self.registry),
            entry: Arc::downgrade(&entry),
        };
        self.registry.change(|entries| entries.push(entry));
        hook
    }
}

impl Hook {
    /// Leaves the hook in place for as long as the target lives.
    pub fn keep(mut self) {
        self.registry = Weak::new();
    }
}

impl Drop for Hook {
    fn drop(&mut self) {
        if let (Some(registry), Some(entry)) = (self.registry.upgrade(), self.entry.upgrade()) {
            registry.change(|entries| entries.retain(|other| !Arc::ptr_eq(other, &entry)));
        }
    }
}

impl Registry {
    pub(crate) fn clear(&self) {
        self.change(Vec::clear);
    }

    pub(crate) fn accept(&self, queue: &Queue, answer: &mut Vec<u8>) -> Option<Greeting> {
        self.find(queue, |callback| match callback {
            Callback::Accept(hook) => {
                Some(hook.lock()(queue, answer)).filter(|found| *found != Greeting::Prompt)
            }
            _ => None,
        })
    }

    pub(crate) fn capsule(&self, request: &Request) -> Action {
        self.decide(request, |callback| match callback {
            Callback::Capsule(hook) => hook.lock()(request),
            _ => Action::Pass,
        })
    }

    pub(crate) fn command(&self, request: &Request) -> Action {
        self.decide(request, |callback| match callback {
            Callback::Command(hook) => hook.lock()(request),
            _ => Action::Pass,
        })
    }

    pub(crate) fn reply(&self, request: &Request, reply: &mut Reply) -> Action {
        self.decide(request, |callback| match callback {
            Callback::Reply(hook) => hook.lock()(request, reply),
            _ => Action::Pass,
        })
    }

    pub(crate) fn send(&self, request: &Request, pdus: &mut Vec<Pdu>) {
        self.find(request.queue(), |callback| {
            if let Callback::Send(hook) = callback {
                hook.lock()(request, pdus);
            }
            None::<()>
        });
    }

    fn decide(&self, request: &Request, mut ask: impl FnMut(&Callback) -> Action) -> Action {
        self.find(request.queue(), |callback| {
            Some(ask(callback)).filter(|action| !matches!(action, Action::Pass))
        })
        .unwrap_or(Action::Pass)
    }

    fn find<T>(&self, queue: &Queue, ask: impl FnMut(&Callback) -> Option<T>) -> Option<T> {
        if !self.in_use.load(SeqCst) {
            return None;
        }
        let entries = self.entries.lock().clone();
        entries
            .iter()
            .filter(|entry| entry.port.is_none_or(|id| id == queue.port().id()))
            .map(|entry| &entry.callback)
            .find_map(ask)
    }

    fn change(&self, change: impl FnOnce(&mut Vec<Arc<Entry>>)) {
        let mut entries = self.entries.lock();
        let old = entries.clone();
        change(Arc::make_mut(&mut entries));
        self.in_use.store(!entries.is_empty(), SeqCst);
        // A closure may own another `Hook`, so it must be dropped outside the lock.
        drop(entries);
        drop(old);
    }
}
