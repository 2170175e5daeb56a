// SPDX-License-Identifier: GPL-2.0

//! The work item that finds witnesses for an association's controller, and proves it gone.
//!
//! [`Prover`] decides what to ask, and [`probe`](super::probe) asks it.

use super::{
    close::FenceWork,
    identified::Identified,
    Association, //
};
use crate::{
    base::{
        now,
        Cause, //
    },
    multipath::io,
};
use core::{
    fmt,
    mem,
    time::Duration, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_spinlock,
        Arc,
        SpinLock, //
    },
};
use kernel_ext::{
    memalloc::{
        with_noio,
        with_reserves, //
    },
    nvme::params,
    work::{
        Work,
        WorkItem, //
    },
};
use nvmeof_proto::host::{
    fence::{
        Fencing,
        Outstanding,
        Settings, //
    },
    proof::{
        may_terminate,
        Answer,
        Condition,
        Peer,
        Prover,
        Step, //
    },
};

/// The last [`Peer::number`] that was given out.
static LAST_NUMBER: Atomic<u64> = Atomic::new(0);

/// The wait after there was no memory for a list of peers.
const RETRY_DELAY: Duration = Duration::from_millis(100);

#[derive(Default)]
struct State {
    /// From when an association with I/O queues is live.
    prover: Option<Prover>,
    /// A QID that the controller allows and the association does not use.
    spare_qid: Option<u16>,
    /// The connection on which a question is being asked.
    connection: Option<Arc<Association>>,
}

#[pin_data]
pub(super) struct Proof {
    /// See [`Peer::number`]. It also names the association's fence.
    number: Atomic<u64>,
    #[pin]
    state: SpinLock<State>,
}

impl Proof {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            number: Atomic::new(0),
            state <- new_spinlock!(State::default()),
        })
    }

    /// Any context.
    pub(super) fn number(&self) -> u64 {
        self.number.load(Relaxed)
    }

    pub(super) fn spare_qid(&self) -> Option<u16> {
        self.state.lock().spare_qid
    }

    pub(super) fn set_spare_qid(&self, qid: Option<u16>) {
        self.state.lock().spare_qid = qid;
    }

    pub(super) fn set_connection(&self, connection: Option<Arc<Association>>) {
        let before = mem::replace(&mut self.state.lock().connection, connection);
        drop(before);
    }

    /// Reports an event to the machine, or asks it something, if there is one.
    fn with<R>(&self, f: impl FnOnce(&mut Prover) -> R) -> Option<R> {
        self.state.lock().prover.as_mut().map(f)
    }
}

/// The kinds of proof that would be at hand, were a controller lost now. It displays as in sysfs.
pub(crate) struct Means {
    probe: bool,
    reset: bool,
}

impl fmt::Display for Means {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match (self.probe, self.reset) {
            (true, true) => "probe reset",
            (true, false) => "probe",
            (false, true) => "reset",
            (false, false) => "none",
        })
    }
}

/// The other associations with the same subsystem, and what a [`Prover`] sees of each.
#[derive(Default)]
struct Peers {
    associations: KVec<Arc<Association>>,
    views: KVec<Peer>,
}

impl Peers {
    fn of(own: &Association) -> Result<Self> {
        let mut associations = own.listener.associations_of_subsystem()?;
        associations.retain(|other| !core::ptr::eq(&**other, own) && other.failure().is_none());
        let mut views = KVec::with_capacity(associations.len(), GFP_KERNEL)?;
        for other in &associations {
            let (state, identity) = (&other.controller, other.identity.as_ref());
            let view = Peer {
                number: other.proof.number(),
                cntlid: identity.map(|found| found.info.id),
                is_responsive: state.is_live_on(other.epoch) && !state.is_silent(),
                offers_reset: identity.is_some_and(|found| found.offers_reset),
            };
            views.push(view, GFP_KERNEL)?;
        }
        Ok(Self {
            associations,
            views,
        })
    }

    fn find(&self, number: u64) -> Option<Identified> {
        let is_it = |other: &&Arc<Association>| number != 0 && other.proof.number() == number;
        Identified::new(self.associations.iter().find(is_it)?)
    }
}

impl Identified {
    /// Numbers an association that is about to be live.
    pub(crate) fn prepare_proof(&self) {
        if self.identity().info.is_io {
            let number = LAST_NUMBER.fetch_add(1, Relaxed) + 1;
            self.proof.number.store(number, Relaxed);
            let lingering = self.fence.with(|fence| fence.timer(Settings::default()));
            self.proof.state.lock().prover = Some(Prover::new(self.identity().instance, lingering));
        }
    }

    /// Has this association, which has become live, and its peers try each other as witnesses.
    pub(crate) fn find_witnesses(&self) {
        let peers = Peers::of(self).unwrap_or_default().associations;
        if !peers.is_empty() {
            ProofWork::start(self.association().as_arc_borrow());
        }
        for peer in &peers {
            ProofWork::start(peer.as_arc_borrow());
        }
    }

    pub(crate) fn means_of_proof(&self) -> Result<Means> {
        let peers = with_noio(|| Peers::of(self))?;
        let any = |test: fn(&Prover, &Peer) -> bool| {
            let has_one = |prover: &mut Prover| peers.views.iter().any(|peer| test(prover, peer));
            self.proof.with(has_one) == Some(true)
        };
        Ok(Means {
            probe: params::fence_probes() != 0 && any(Prover::is_witness),
            reset: any(Prover::can_reset),
        })
    }

    /// Asked again when the spare queue has been joined, as that may have taken seconds.
    pub(super) fn may_terminate(&self) -> bool {
        let is_safe = |peers: Peers| may_terminate(self.identity().info.id, &peers.views);
        self.failure().is_none() && Peers::of(self).is_ok_and(is_safe)
    }

    fn condition(&self) -> Condition {
        // Proof ends the connection. That must cost no request anything but a failover.
        let may_move = || {
            let must_stay = |request: &io::Request| !io::can_be_repeated(request);
            self.queues.outstanding() == Outstanding::Writes
                && !self.queues.io().any(|queue| queue.has_request(&must_stay))
        };
        let is_live = self.controller.is_live_on(self.epoch);
        if is_live && !self.controller.is_silent() {
            Condition::Healthy
        } else if self.config.fence_settings().mode.fencing == Fencing::Off {
            Condition::Irrelevant
        } else if is_live && may_move() {
            Condition::Silent
        } else if self.fence.with(|fence| fence.awaits_proof()) {
            Condition::Fenced
        } else {
            Condition::Irrelevant
        }
    }

    /// Takes one [`Step`], and tells whether to take the next at once.
    fn take_step(&self, condition: Condition) -> bool {
        let this = self.association().as_arc_borrow();
        let Ok(peers) = Peers::of(self) else {
            ProofWork::ensure_in(this, RETRY_DELAY);
            return false;
        };
        let may_probe = params::fence_probes() != 0;
        let next = |prover: &mut Prover| prover.next(condition, &peers.views, may_probe, now());
        match self.proof.with(next).unwrap_or(Step::Rest) {
            Step::Ask(number, question) => {
                let via = peers.find(number);
                drop(peers);
                let answer = via.and_then(|via| self.ask_through(&via, question).ok());
                let answer = answer.unwrap_or(Answer::Unclear);
                self.proof.with(|prover| prover.answered(answer, now()));
                return true;
            }
            Step::Exists => {
                self.fence.with(|fence| fence.controller_exists(now()));
                return true;
            }
            Step::Proved(proof) => match self.fence.with(|fence| fence.proved(proof)) {
                true => FenceWork::start(this),
                false => self.break_off(Cause::Other(
                    "the path is silent, and the target has ended its controller",
                    EIO,
                )),
            },
            Step::Wait(time) => ProofWork::ensure_in(this, time),
            Step::Rest => {}
        }
        false
    }
}

impl Association {
    /// Has `ProofWork` look again, as the target is silent or has just ceased to be.
    pub(crate) fn seek_proof(self: &Arc<Self>) {
        ProofWork::start(self.as_arc_borrow());
    }

    /// Ends what `ProofWork` waits for, which would keep the controller and the module.
    pub(super) fn stop_seeking_proof(self: &Arc<Self>) {
        let connection = self.proof.state.lock().connection.clone();
        connection.inspect(|connection| connection.fail(Cause::CLOSED));
        ProofWork::cancel(self);
    }
}

pub(super) struct ProofWork;

impl WorkItem for ProofWork {
    type Owner = Association;

    fn work(association: &Association) -> &Work<Self> {
        &association.proof_work
    }

    fn run(association: &Arc<Association>) {
        let Some(association) = Identified::new(association) else {
            return;
        };
        while match association.condition() {
            Condition::Irrelevant => false,
            Condition::Healthy => with_noio(|| association.take_step(Condition::Healthy)),
            // Writeback is waiting.
            urgent => with_reserves(|| association.take_step(urgent)),
        } {}
        // The fence may have ended before the last step set its timer.
        if association.fence.with(|fence| fence.has_ended()) {
            Self::cancel(&association);
        }
    }
}
