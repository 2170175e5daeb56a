// SPDX-License-Identifier: GPL-2.0

//! Delivers lost writes, later ones and the answers of other paths to [`Fence`], [`Suspects`] and
//! [`Prover`], and performs their actions.
//!
//! [`Fence`]: nvmeof_proto::host::fence::Fence
//! [`Prover`]: nvmeof_proto::host::proof::Prover

use crate::{
    agenda::{Event, Work},
    application::{Failure, Operation, Request, TASKS},
    referee::Sight,
    world::{Sabotage, World},
};
use nvmeof_proto::host::{
    deadline::CHECK_INTERVAL,
    fence::{Action, Ending, Fencing, InDoubt, Mode, Outstanding, Proof, RangeUse, Settings},
    proof::{Answer, Condition, Peer, Question, Step},
    ranges::Memory,
    suspects::{Changes, Origin, Repeat, Suspects},
};
use std::{collections::VecDeque, ops::Range};

pub(crate) struct Host;

impl Memory for Host {
    type Vector<T> = Vec<T>;

    fn try_push<T>(vector: &mut Vec<T>, item: T) -> bool {
        vector.push(item);
        true
    }

    fn truncate<T>(vector: &mut Vec<T>, length: usize) {
        vector.truncate(length);
    }
}

impl Changes for Host {
    type Change = Request;
    type List = VecDeque<Request>;

    fn push(list: &mut Self::List, change: Request) {
        list.push_back(change);
    }

    fn pop(list: &mut Self::List) -> Option<Request> {
        list.pop_front()
    }

    fn sectors(change: &Request) -> Range<u64> {
        let block = match change.operation {
            Operation::Write { block, .. } => block,
            Operation::Append { task, .. } => TASKS + task,
            Operation::Read { .. } | Operation::Flush => return 0..0,
        };
        block as u64..block as u64 + 1
    }

    fn is_tracked(change: &Request) -> bool {
        change.is_tracked
    }

    fn track(change: &mut Request) -> bool {
        change.is_tracked = true;
        true
    }

    fn untrack(change: &mut Request) {
        change.is_tracked = false;
    }
}

pub(crate) type Table = Suspects<Host>;

impl World {
    /// The association `session` has lost `request`.
    pub(crate) fn suspect(&mut self, session: usize, doubt: InDoubt, request: Request) {
        let repeat = match (doubt.may_resubmit(), self.plan.has_second_host) {
            (false, _) => Repeat::AfterFence,
            (true, true) => Repeat::IfOnlyHost,
            (true, false) => Repeat::InLocalFileSystem,
        };
        let is_listed = !self.suffers(Sabotage::SuspectsNotListed)
            && (self.suspects).add(session as u64, Host::sectors(&request), repeat);
        match self.associations[session].fence.hold(doubt, is_listed) {
            Some(list) => list.push(request),
            None => self.fail_over(request),
        }
        self.perhaps_restart_writer(request);
    }

    /// Gives `request` back unless the volume holds it.
    pub(crate) fn admit(&mut self, request: Request, origin: Origin) -> Option<Request> {
        let admitted = self.suspects.admit(request, origin);
        if admitted.is_none() {
            self.start(Work::Release);
            if self.plan.deadline.is_some() {
                self.agenda.ensure(self.now + CHECK_INTERVAL, Work::Requeue);
            }
        }
        admitted
    }

    /// Fails `request`, unless it could still land.
    pub(crate) fn fail_request(&mut self, request: Request, failure: Failure) {
        if self.suspects.hold_retries(&Host::sectors(&request)) {
            // It is sent again after the fence, as it would have been without ranges.
            let history = &mut self.tasks[request.task].history;
            (history.do_not_retry, history.not_before) = (false, None);
            self.fail_over(request);
        } else {
            self.end(request, Err(failure));
        }
    }

    pub(crate) fn release_changes(&mut self) {
        for request in self.suspects.release().changes {
            if self.suspects.has_suspects() {
                self.referee.saw(Sight::ReleasedDuringFence);
            }
            self.fail_over(request);
        }
    }

    pub(crate) fn fence_settings(&self) -> Settings {
        let mode = Mode {
            fencing: match self.suffers(Sabotage::FencingOff) {
                true => Fencing::Off,
                false => Fencing::Auto,
            },
            ranges: match self.suffers(Sabotage::RangesBesideAnotherHost) {
                true => RangeUse::Always,
                false => self.plan.ranges,
            },
        };
        Settings {
            mode,
            loss: self.plan.timeouts.loss,
            ..Settings::default()
        }
    }

    pub(crate) fn poll_fence(&mut self, session: usize) {
        let (settings, has_packets) = (
            self.fence_settings(),
            self.target.has_packets(session, self.now),
        );
        loop {
            match self.associations[session]
                .fence
                .poll(settings, has_packets, self.now)
            {
                Action::Wait(time) => {
                    return self.agenda.start(self.now + time, Work::Fence { session })
                }
                Action::ReportPackets => self.referee.saw(Sight::PacketsStuck),
                Action::RetryRanges(ranges) => {
                    self.suspects.retry_ranges(session as u64, ranges);
                    self.start(Work::Release);
                }
                Action::Release(held, ending) => {
                    ending.inspect(|ending| self.check_release(session, *ending));
                    held.resubmit.into_iter().for_each(|r| self.fail_over(r));
                    self.suspects.remove(session as u64);
                    self.start(Work::Release);
                    for request in held.fail {
                        self.end(request, Err(Failure::InDoubt));
                    }
                    return;
                }
            }
        }
    }

    /// Has the live associations look for witnesses, as one more has joined them.
    pub(crate) fn start_provers(&mut self) {
        for path in 0..self.controllers.len() {
            self.live_session(path)
                .inspect(|session| self.start(Work::Prove { session: *session }));
        }
    }

    /// The other associations that have not failed, each with its session.
    fn peers(&self, session: usize) -> (Vec<Peer>, Vec<usize>) {
        let others = self
            .controllers
            .iter()
            .enumerate()
            .filter_map(|(path, controller)| {
                let other = controller.association.filter(|other| *other != session)?;
                let association = Some(&self.associations[other]).filter(|found| !found.failed)?;
                let peer = Peer {
                    number: association.number,
                    cntlid: association
                        .prover
                        .as_ref()
                        .map(|_| self.target.instance(other).cntlid),
                    is_responsive: self.live_session(path).is_some() && !controller.silent,
                    offers_reset: self.plan.resets,
                };
                Some((peer, other))
            });
        others.unzip()
    }

    fn condition(&self, session: usize) -> Condition {
        let association = &self.associations[session];
        let may_move =
            association.outstanding() == Outstanding::Writes && self.has_responsive_path();
        match self.live_session(association.path) == Some(session) {
            true if !self.controllers[association.path].silent => Condition::Healthy,
            true if may_move => Condition::Silent,
            false if association.fence.awaits_proof() => Condition::Fenced,
            _ => Condition::Irrelevant,
        }
    }

    pub(crate) fn prove(&mut self, session: usize) {
        let ((peers, sessions), condition) = (self.peers(session), self.condition(session));
        let association = &mut self.associations[session];
        let Some(prover) = association
            .prover
            .as_mut()
            .filter(|_| !association.is_asking)
        else {
            return;
        };
        match prover.next(condition, &peers, true, self.now) {
            Step::Ask(number, question) => {
                association.is_asking = true;
                match peers.iter().position(|peer| peer.number == number) {
                    Some(index) => self.ask(session, sessions[index], question),
                    None => self.take_answer(session, Answer::Unclear),
                }
            }
            Step::Exists => {
                association.fence.controller_exists(self.now);
                association.existed_at = Some(self.now);
                self.start(Work::Prove { session });
            }
            Step::Proved(_) if condition == Condition::Irrelevant => {}
            Step::Proved(proof) => self.take_proof(session, proof),
            Step::Wait(time) => self.agenda.start(self.now + time, Work::Prove { session }),
            Step::Rest => {}
        }
    }

    fn ask(&mut self, session: usize, via: usize, question: Question) {
        let at = self.arrival_time(via, self.now);
        let asked = Event::Asked {
            session,
            via,
            question,
        };
        self.agenda.add(at, asked);
    }

    pub(crate) fn take_answer(&mut self, session: usize, answer: Answer) {
        let is_believed = answer == Answer::No && self.suffers(Sabotage::AnyNodeIsBelieved);
        let association = &mut self.associations[session];
        association.is_asking = false;
        association
            .prover
            .as_mut()
            .unwrap()
            .answered(answer, self.now);
        if is_believed {
            association.fence.proved(Proof::Probe);
        }
        self.start(Work::Prove { session });
    }

    fn take_proof(&mut self, session: usize, proof: Proof) {
        let association = &mut self.associations[session];
        let stands = association.fence.proved(proof);
        association.proved_at.get_or_insert(self.now);
        if stands {
            self.start(Work::Fence { session });
        } else {
            association.timed_out = true;
            self.referee.saw(Sight::ProvedWhileSilent);
            self.fail(session);
        }
    }
}

/// What an ending counts as.
pub(crate) fn sight_of(ending: Ending) -> Sight {
    match ending {
        Ending::Proved(Proof::Shutdown) => Sight::FenceLiftedByShutdown,
        Ending::Proved(Proof::Probe) => Sight::FenceLiftedByProbe,
        Ending::Proved(Proof::Reuse) => Sight::FenceLiftedByReuse,
        Ending::Proved(Proof::Reset) => Sight::FenceLiftedByReset,
        Ending::Timer | Ending::DespitePackets | Ending::DespiteWitness => Sight::Fence,
    }
}
