// SPDX-License-Identifier: GPL-2.0

//! Proving through another path that a controller runs no more commands.
//!
//! A *probe* is the Connect command of an I/O queue, with the controller's CNTLID and a QID that
//! cannot exist. The target refuses it for one or the other, and so tells whether it still has the
//! controller. nvmet and SPDK forget one only after its last command.
//!
//! Another node of a cluster refuses the CNTLID too, as it never had it. So the only word that
//! counts is that of a *witness*: a path that knew the controller while it was healthy, and whose
//! own association has been unbroken since. Cross-Controller Reset needs no witness.

use super::fence::Proof;
use crate::{
    command::{
        ConnectData,
        Reply, //
    },
    reset::Instance,
    status::{
        ConnectFailure,
        Status, //
    },
    time::{
        millis,
        seconds,
        Instant, //
    },
};
use core::{
    mem::offset_of,
    time::Duration, //
};

/// The QID of a probe.
pub const PROBE_QID: u16 = 0xffff;

/// How long the target has to answer each [`Question`], once it is connected.
pub const ANSWER_TIME: Duration = seconds(2);

/// The wait between rounds of questions doubles from this, as each probe is logged by the target.
const FIRST_INTERVAL: Duration = millis(10);
const LONGEST_INTERVAL: Duration = seconds(1);

/// A probe that takes this long has met the same loss of packets as the silent path, which then
/// gets `RECOVERY_TIME` to retransmit before it is terminated.
const SLOW_PROBE: Duration = millis(500);
const RECOVERY_TIME: Duration = millis(1500);

/// How often a path that gives no clear answer is tried as a witness.
const CALIBRATION_ATTEMPTS: u8 = 3;

/// The highest CNTLID that a target may give out (Base Specification 2.2, section 3.1.3).
const HIGHEST_CNTLID: u16 = 0xffef;

/// Another association of the same host with the same subsystem, which has not failed.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    /// Associations are numbered from 1 as they become live. Until then this is 0.
    pub number: u64,
    /// Its CNTLID, once it has been identified.
    pub cntlid: Option<u16>,
    /// Whether it is live and not silent.
    pub is_responsive: bool,
    /// Whether it takes Cross-Controller Reset.
    pub offers_reset: bool,
}

/// The state of the association whose controller is in question.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// It is live and answers.
    Healthy,
    /// It is silent, and has writes outstanding that another path could take.
    Silent,
    /// It has been closed, and its fence stands.
    Fenced,
    /// Nothing waits for it.
    Irrelevant,
}

/// Something to ask through a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    /// Probe this CNTLID on a new connection to the peer's port. See [`Answer::to_probe`].
    Probe(u16),
    /// Send Keep Alive to the peer. Success is [`Answer::Yes`].
    KeepAlive,
    /// Send Cross-Controller Reset to the peer, and read its log if that has only begun. A reset
    /// that is done is [`Answer::Yes`].
    Reset,
    /// Join a spare I/O queue to the controller at the peer's port, and send H2CTermReq on it.
    /// nvmet then ends the controller. The answer does not matter, as only a probe proves that.
    Terminate,
}

/// What came of a [`Question`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// For a probe: the target has the controller.
    Yes,
    /// For a probe: it has none with this CNTLID.
    No,
    /// Any other reply, or none.
    Unclear,
}

impl Answer {
    /// Reads the completion of a probe.
    pub fn to_probe(reply: Reply) -> Self {
        // CAST: The offsets are small, and Connect's result has 32 bits.
        const CNTLID: u32 = ConnectFailure::IN_DATA | offset_of!(ConnectData, cntlid) as u32;
        const QID: u32 = 42;
        match (reply.status.kind(), reply.result as u32) {
            (Status::CONNECT_INVALID_PARAMETER, CNTLID) => Self::No,
            (Status::CONNECT_INVALID_PARAMETER, QID) | (Status::INVALID_QUEUE_ID, _) => Self::Yes,
            _ => Self::Unclear,
        }
    }
}

/// The answer of [`Prover::next`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Step {
    /// Ask through the peer with this number, and report to [`Prover::answered`].
    Ask(u64, Question),
    /// Call [`Fence::controller_exists`](super::fence::Fence::controller_exists), and go on.
    Exists,
    /// Call [`Fence::proved`](super::fence::Fence::proved), and fail the association.
    Proved(Proof),
    /// Go on after this time.
    Wait(Duration),
    /// Go on when the condition has changed, or a peer has become live.
    Rest,
}

/// Where a round of questions has got to. Most hold the number of a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Idle,
    /// Does the peer know the controller?
    Calibrate(u64),
    /// Does it deny one that does not exist? A target that checks the QID first would not.
    Control(u64),
    /// Does the witness still know the controller?
    Recheck(u64),
    Reset(u64),
    /// The round goes on with a witness, if there is one.
    AfterReset,
    Probe(u64),
    /// The witness knows the CNTLID, which may by now be that of a newer controller.
    Known(u64),
    /// Is the newer controller, of the peer `heir`, in the same table as the witness's?
    Reuse {
        witness: u64,
        heir: u64,
    },
    Terminate(u64),
    /// Is the witness still the node that was calibrated?
    Confirm(u64, Proof),
    Proved(Proof),
}

/// Whether [`Question::Terminate`] can hit no other controller than the one that has had `cntlid`.
/// A peer that is connecting may be given that at any moment.
pub fn may_terminate(cntlid: u16, peers: &[Peer]) -> bool {
    peers
        .iter()
        .all(|peer| peer.cntlid.is_some_and(|id| id != cntlid))
}

/// Finds witnesses for one association's controller, and proves it gone.
#[derive(Clone, Debug)]
pub struct Prover {
    instance: Instance,
    /// The numbers of peers, or 0.
    witnesses: [u64; 2],
    /// When to probe through each witness once more. It may have known another of this host's
    /// controllers under the same CNTLID, which would have timed out by then.
    rechecks: [Option<Instant>; 2],
    /// How long the target may keep a controller whose connection has gone.
    lingering: Duration,
    /// Two controllers have had one CNTLID at once, so a probe cannot tell which it is about.
    ids_repeat: bool,
    /// The last peer that was tried as a witness, and how often it may be tried again.
    tried: (u64, u8),
    stage: Stage,
    condition: Condition,
    rounds: u32,
    next_round: Instant,
    round_began: Instant,
    /// Set by the first slow probe of a silence.
    spared_until: Option<Instant>,
    has_terminated: bool,
}

impl Prover {
    /// Knows no witness yet. `lingering` is the length of the fence's timer under `auto`.
    pub fn new(instance: Instance, lingering: Duration) -> Self {
        Self {
            instance,
            witnesses: [0; 2],
            rechecks: [None; 2],
            lingering,
            ids_repeat: false,
            tried: (0, 0),
            stage: Stage::Idle,
            condition: Condition::Healthy,
            rounds: 0,
            next_round: Instant::default(),
            round_began: Instant::default(),
            spared_until: None,
            has_terminated: false,
        }
    }

    /// Whether `peer` could be probed now.
    pub fn is_witness(&self, peer: &Peer) -> bool {
        peer.is_responsive && !self.ids_repeat && self.witnesses.contains(&peer.number)
    }

    /// Whether `peer` could reset the controller now.
    pub fn can_reset(&self, peer: &Peer) -> bool {
        peer.is_responsive && peer.offers_reset && self.instance.ciu != 0
    }

    /// What to do next. `may_probe` is the `fence_probes` parameter.
    pub fn next(
        &mut self,
        condition: Condition,
        peers: &[Peer],
        may_probe: bool,
        now: Instant,
    ) -> Step {
        if condition != self.condition {
            (self.condition, self.rounds, self.next_round) = (condition, 0, now);
            self.spared_until = None;
            if !matches!(self.stage, Stage::Confirm(..) | Stage::Proved(_)) {
                self.stage = Stage::Idle;
            }
        }
        let own = self.instance.cntlid;
        let holders = |id| peers.iter().filter(move |peer| peer.cntlid == Some(id));
        let id_of = |number| peers.iter().find(|peer| peer.number == number)?.cntlid;
        if condition == Condition::Healthy {
            let is_repeated = |id| id == own || holders(id).count() > 1;
            self.ids_repeat |= peers.iter().filter_map(|peer| peer.cntlid).any(is_repeated);
        }
        let may_probe = may_probe && !self.ids_repeat;
        loop {
            self.stage = match self.stage {
                Stage::Proved(proof) => return Step::Proved(proof),
                Stage::Idle if condition == Condition::Irrelevant => return Step::Rest,
                Stage::Idle if now < self.next_round => return Step::Wait(self.next_round - now),
                Stage::Idle if condition == Condition::Healthy && !may_probe => return Step::Rest,
                Stage::Idle if condition == Condition::Healthy => {
                    let candidate = self.candidate(peers);
                    let witnesses = self.rechecks.iter_mut().zip(self.witnesses);
                    let due = witnesses.filter(|(at, number)| at.is_some() && *number != 0);
                    match (candidate, due.min()) {
                        (Some(peer), _) => Stage::Calibrate(peer),
                        (None, Some((Some(at), _))) if now < *at => return Step::Wait(*at - now),
                        (None, Some((at, witness))) => {
                            *at = None;
                            Stage::Recheck(witness)
                        }
                        (None, None) => return Step::Rest,
                    }
                }
                Stage::Idle => {
                    let interval = FIRST_INTERVAL * (1 << self.rounds.min(16));
                    self.next_round = now + LONGEST_INTERVAL.min(interval);
                    (self.rounds, self.round_began) = (self.rounds.saturating_add(1), now);
                    let source = self.in_turn(peers, |peer| self.can_reset(peer));
                    source.map_or(Stage::AfterReset, Stage::Reset)
                }
                Stage::AfterReset => {
                    let witness = self.in_turn(peers, |peer| may_probe && self.is_witness(peer));
                    witness.map_or(Stage::Idle, Stage::Probe)
                }
                Stage::Control(peer) => {
                    let is_free = |id: &u16| *id != own && holders(*id).next().is_none();
                    let unused = (0..=HIGHEST_CNTLID).rev().find(is_free).unwrap_or(0);
                    return Step::Ask(peer, Question::Probe(unused));
                }
                Stage::Known(witness) => match holders(own).next() {
                    Some(heir) => Stage::Reuse {
                        witness,
                        heir: heir.number,
                    },
                    None => {
                        let is_spared = self.spared_until.is_some_and(|until| now < until);
                        let is_safe = may_terminate(own, peers) && !is_spared;
                        self.stage = match condition {
                            Condition::Silent if is_safe && !self.has_terminated => {
                                Stage::Terminate(witness)
                            }
                            _ => Stage::Idle,
                        };
                        return Step::Exists;
                    }
                },
                Stage::Reuse { witness, heir } => match id_of(witness) {
                    Some(id) if holders(id).count() == 1 && id != own => {
                        return Step::Ask(heir, Question::Probe(id))
                    }
                    _ => Stage::Idle,
                },
                Stage::Calibrate(peer) | Stage::Recheck(peer) | Stage::Probe(peer) => {
                    return Step::Ask(peer, Question::Probe(own))
                }
                Stage::Reset(peer) => return Step::Ask(peer, Question::Reset),
                Stage::Terminate(peer) => return Step::Ask(peer, Question::Terminate),
                Stage::Confirm(witness, _) => return Step::Ask(witness, Question::KeepAlive),
            };
        }
    }

    /// Takes what came of the last [`Step::Ask`].
    pub fn answered(&mut self, answer: Answer, now: Instant) {
        if matches!(self.stage, Stage::Probe(_)) && now - self.round_began >= SLOW_PROBE {
            self.spared_until.get_or_insert(now + RECOVERY_TIME);
        }
        self.stage = match (self.stage, answer) {
            (Stage::Calibrate(_) | Stage::Control(_), Answer::Unclear) => {
                self.next_round = now + LONGEST_INTERVAL;
                Stage::Idle
            }
            (Stage::Calibrate(peer), Answer::Yes) => Stage::Control(peer),
            (Stage::Control(peer), Answer::No) => {
                let mut places = self.witnesses.iter_mut().zip(&mut self.rechecks);
                if let Some((free, recheck)) = places.find(|(number, _)| **number == 0) {
                    (*free, *recheck) = (peer, Some(now + self.lingering));
                }
                self.tried.1 = 0;
                Stage::Idle
            }
            (Stage::Calibrate(_) | Stage::Control(_), _) => {
                self.tried.1 = 0;
                Stage::Idle
            }
            (Stage::Recheck(witness), Answer::No) => {
                self.witnesses = self
                    .witnesses
                    .map(|own| if own == witness { 0 } else { own });
                Stage::Idle
            }
            (Stage::Reset(_), Answer::Yes) => Stage::Proved(Proof::Reset),
            (Stage::Reset(_), _) => Stage::AfterReset,
            (Stage::Probe(witness), Answer::Yes) => Stage::Known(witness),
            (Stage::Probe(witness), Answer::No) => Stage::Confirm(witness, Proof::Probe),
            (Stage::Reuse { witness, .. }, Answer::Yes) => Stage::Confirm(witness, Proof::Reuse),
            (Stage::Confirm(_, proof), Answer::Yes) => Stage::Proved(proof),
            (Stage::Terminate(_), _) => {
                self.has_terminated = true;
                Stage::Idle
            }
            _ => Stage::Idle,
        };
    }

    /// The next peer to try as a witness, if there is room for one.
    fn candidate(&mut self, peers: &[Peer]) -> Option<u64> {
        let has = |number| peers.iter().any(|peer| peer.number == number);
        self.witnesses = self.witnesses.map(|own| if has(own) { own } else { 0 });
        if !self.witnesses.contains(&0) {
            return None;
        }
        let (last, attempts) = self.tried;
        let numbers = peers.iter().filter(|p| p.is_responsive).map(|p| p.number);
        let is_due = |number: &u64| *number > last || (*number == last && attempts > 0);
        let next = numbers.filter(is_due).min()?;
        let attempts = if next == last {
            attempts
        } else {
            CALIBRATION_ATTEMPTS
        };
        self.tried = (next, attempts - 1);
        Some(next)
    }

    /// Each round takes the next of the peers that `suit`.
    fn in_turn(&self, peers: &[Peer], suit: impl Fn(&&Peer) -> bool) -> Option<u64> {
        let turn = (self.rounds as usize).checked_rem(peers.iter().filter(&suit).count())?;
        peers.iter().filter(&suit).nth(turn).map(|peer| peer.number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN: u16 = 7;

    fn peer(number: u64, cntlid: u16) -> Peer {
        Peer {
            number,
            cntlid: Some(cntlid),
            is_responsive: true,
            offers_reset: false,
        }
    }

    /// Runs for a minute against `target`. Gives the last step and every question.
    fn run(
        prover: &mut Prover,
        condition: Condition,
        peers: &[Peer],
        target: impl Fn(Question) -> Answer,
    ) -> (Step, Vec<Question>) {
        let (mut now, mut asked) = (Instant::default(), Vec::new());
        loop {
            match prover.next(condition, peers, true, now) {
                Step::Ask(_, question) => {
                    asked.push(question);
                    prover.answered(target(question), now);
                }
                Step::Exists => {}
                Step::Wait(time) if now.0 < seconds(60) => now = now + time,
                last => return (last, asked),
            }
        }
    }

    fn having(ids: &[u16]) -> impl Fn(Question) -> Answer + '_ {
        |question| match question {
            Question::Probe(id) if !ids.contains(&id) => Answer::No,
            _ => Answer::Yes,
        }
    }

    fn calibrated(peers: &[Peer], target: impl Fn(Question) -> Answer) -> Prover {
        let mut prover = Prover::new(
            Instance {
                cntlid: OWN,
                ciu: 0,
                cirn: 0,
            },
            seconds(16),
        );
        let (last, _) = run(&mut prover, Condition::Healthy, peers, target);
        assert_eq!(last, Step::Rest);
        prover
    }

    #[test]
    fn a_witness_knows_the_controller_and_no_other() {
        let (other, twin) = ([peer(1, 8)], [peer(1, OWN)]);
        assert!(calibrated(&other, having(&[OWN, 8])).is_witness(&other[0]));
        assert!(!calibrated(&other, having(&[8])).is_witness(&other[0]));
        assert!(!calibrated(&other, |_| Answer::Yes).is_witness(&other[0]));
        assert!(!calibrated(&other, |_| Answer::Unclear).is_witness(&other[0]));
        assert!(!calibrated(&twin, having(&[OWN])).is_witness(&twin[0]));
    }

    #[test]
    fn a_node_that_knew_only_a_lingering_controller_is_no_witness() {
        let (peers, probes) = ([peer(1, 8)], std::cell::Cell::new(0));
        let prover = calibrated(&peers, |question| match probes.replace(probes.get() + 1) {
            0 => having(&[OWN, 8])(question),
            _ => having(&[8])(question),
        });
        assert!(probes.get() == 3 && !prover.is_witness(&peers[0]));
    }

    #[test]
    fn no_probe_counts_once_two_controllers_have_had_one_id() {
        let mut prover = calibrated(&[peer(1, 8)], having(&[OWN]));
        let twins = [peer(1, 8), peer(2, 8)];
        assert_eq!(
            run(&mut prover, Condition::Healthy, &twins, having(&[])).0,
            Step::Rest
        );
        let (last, asked) = run(&mut prover, Condition::Fenced, &twins[..1], having(&[]));
        assert!(matches!(last, Step::Wait(_)) && asked.is_empty());
    }

    #[test]
    fn a_reused_id_is_proof_only_in_the_table_of_the_witness() {
        let peers = [peer(1, 8), peer(2, OWN)];
        let outcome = |ids| {
            let mut prover = calibrated(&peers[..1], having(&[OWN]));
            run(&mut prover, Condition::Fenced, &peers, having(ids)).0
        };
        assert_eq!(outcome(&[OWN, 8]), Step::Proved(Proof::Reuse));
        assert!(matches!(outcome(&[OWN]), Step::Wait(_)));
    }

    #[test]
    fn a_controller_is_terminated_once_and_only_while_its_id_cannot_be_reused() {
        let connecting = Peer {
            cntlid: None,
            ..peer(2, 0)
        };
        let terminations = |condition, peers: &[Peer]| {
            let mut prover = calibrated(&peers[..1], having(&[OWN]));
            let (_, asked) = run(&mut prover, condition, peers, having(&[OWN]));
            assert!((60..75).contains(&asked.len()), "{}", asked.len());
            asked.iter().filter(|q| **q == Question::Terminate).count()
        };
        assert_eq!(terminations(Condition::Silent, &[peer(1, 8)]), 1);
        assert_eq!(terminations(Condition::Fenced, &[peer(1, 8)]), 0);
        assert_eq!(
            terminations(Condition::Silent, &[peer(1, 8), connecting]),
            0
        );
    }

    #[test]
    fn a_loss_that_also_delayed_the_probe_gets_time_to_end() {
        let peers = [peer(1, 8)];
        let (mut prover, mut now) = (calibrated(&peers, having(&[OWN])), Instant::default());
        loop {
            match prover.next(Condition::Silent, &peers, true, now) {
                Step::Ask(_, Question::Terminate) => break,
                Step::Ask(..) => {
                    now = now.max(Instant(seconds(2)));
                    prover.answered(Answer::Yes, now);
                }
                Step::Wait(time) => now = now + time,
                step => assert_eq!(step, Step::Exists),
            }
        }
        assert!((millis(3500)..millis(4600)).contains(&now.0), "{now:?}");
    }

    #[test]
    fn only_a_refusal_of_the_cntlid_means_gone() {
        let answer =
            |status: Status, result| Answer::to_probe(Reply::new(status.with_dnr(), result));
        let invalid = Status::CONNECT_INVALID_PARAMETER;
        assert_eq!(answer(invalid, 0x10010), Answer::No);
        assert_eq!(answer(invalid, 42), Answer::Yes);
        assert_eq!(answer(Status::INVALID_QUEUE_ID, 0), Answer::Yes);
        assert_eq!(answer(invalid, 0x10100), Answer::Unclear);
        assert_eq!(answer(Status::CONNECT_BUSY, 0x10010), Answer::Unclear);
    }
}
