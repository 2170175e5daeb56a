// SPDX-License-Identifier: GPL-2.0

//! One DH-HMAC-CHAP transaction on one queue.

use crate::{
    association::{
        credentials::{
            Credentials,
            SecretPair, //
        },
        queues::ADMIN,
        Association, //
    },
    base::Cause,
    transport::Data, //
};
use core::time::Duration;
use kernel::prelude::*;
use kernel_ext::{
    nvme::auth::{
        equal,
        fill_random,
        next_sequence,
        Secret,
        SessionKey, //
    },
    secret::Wiped,
    system::random_u32, //
};
use nvmeof_proto::{
    auth::{
        receive_command,
        send_command,
        AuthError,
        Challenge,
        Demand,
        Explanation,
        Group,
        Hash,
        Purpose,
        Role,
        Transaction,
        RECEIVE_SIZE, //
    },
    command::Command, //
};

/// How long to wait for the target to take the news of a failure. It may just hang up.
const FAILURE_TIME: Duration = Duration::from_secs(1);

/// How often in a row a target must hang up in place of a verdict for that to be a rejection.
const CONCLUSIVE_HANG_UPS: u8 = 3;

/// What a transaction that succeeded leaves behind.
pub(super) struct Session {
    pub(super) hash: Hash,
    /// The controller's Diffie-Hellman value.
    peer: Wiped,
    pub(super) key: Option<SessionKey>,
    /// The controller's challenge and the host's.
    pub(super) challenges: [Wiped; 2],
}

pub(super) struct Exchange<'a> {
    association: &'a Association,
    credentials: &'a Credentials,
    /// The secrets as they were at the start.
    keys: SecretPair,
    /// A Diffie-Hellman value for which the controller has proved itself.
    proven: Option<&'a [u8]>,
    queue: usize,
    transaction: Transaction,
}

fn compose(parts: &[&[u8]]) -> Result<(Command, Data), Cause> {
    let mut data = Data::new();
    for part in parts {
        data.extend_from_slice(part, GFP_KERNEL)?;
    }
    // CAST: No message is longer than a page.
    Ok((send_command(data.len() as u32), data))
}

impl<'a> Exchange<'a> {
    pub(super) fn new(
        association: &'a Association,
        credentials: &'a Credentials,
        queue: usize,
        purpose: Purpose,
    ) -> Self {
        Self {
            association,
            credentials,
            keys: credentials.keys(),
            proven: None,
            queue,
            transaction: Transaction {
                // CAST: Any number will do.
                id: random_u32() as u16,
                purpose,
            },
        }
    }

    /// Asks for no second proof if the controller uses the same Diffie-Hellman value as in the
    /// mutual transaction `earlier`.
    pub(super) fn after(self, earlier: Option<&'a Session>) -> Self {
        Self {
            proven: earlier.map(|session| &*session.peer),
            ..self
        }
    }

    pub(super) fn run(&self) -> Result<Session, Cause> {
        self.send(&[self.transaction.negotiate().as_bytes()])?;
        let message = self.receive()?;
        let challenge = self.transaction.challenge(&message);
        let session = challenge
            .map_err(Cause::Authentication)
            .and_then(|challenge| self.answer(&challenge));
        session.inspect_err(|cause| self.give_up(cause))
    }

    fn answer(&self, challenge: &Challenge<'_>) -> Result<Session, Cause> {
        let needs_proof = self.keys.controller.is_some() && self.proven != Some(challenge.public);
        let demand = match self.transaction.purpose {
            _ if needs_proof => Demand::Proof(next_sequence()),
            Purpose::GenerateKey => Demand::KeyOnly,
            Purpose::Authenticate | Purpose::PrepareKey => Demand::None,
        };
        let (public, key) = self.agree(challenge)?.unzip();
        let mut own = Wiped::zeroed(challenge.value.len())?;
        if demand != Demand::None {
            fill_random(&mut own).map_err(Cause::system("make a challenge"))?;
        }
        let session = Session {
            hash: challenge.hash,
            peer: Wiped::copy_of(challenge.public)?,
            key,
            challenges: [Wiped::copy_of(challenge.value)?, own],
        };

        let secret = &self.keys.host.secret;
        self.send(&[
            self.transaction.reply(challenge, demand).as_bytes(),
            &self.response(&session, Role::Host, secret, challenge.sequence)?,
            &session.challenges[1],
            public.as_deref().unwrap_or_default(),
        ])?;
        let message = self.receive_verdict()?;
        let proof = self.transaction.verdict(&message, challenge.hash, demand);
        let proof = proof.map_err(Cause::Authentication)?;

        if let (Demand::Proof(sequence), Some(key)) = (demand, &self.keys.controller) {
            let expected = self.response(&session, Role::Controller, &key.secret, sequence)?;
            if !proof.is_some_and(|proof| equal(proof, &expected)) {
                return Err(Cause::Authentication(AuthError::WrongProof));
            }
            self.send(&[self.transaction.success().as_bytes()])?;
        }
        self.report(challenge, demand);
        Ok(session)
    }

    /// The host's Diffie-Hellman value and the session key, unless the group is null.
    fn agree(&self, challenge: &Challenge<'_>) -> Result<Option<(Wiped, SessionKey)>, Cause> {
        if challenge.group == Group::Null {
            return Ok(None);
        }
        let (group, hash) = (challenge.group as u8, challenge.hash as u8);
        let agreed = self
            .credentials
            .diffie_hellman()?
            .agree(group, hash, challenge.public);
        agreed
            .map(Some)
            .map_err(Cause::system("agree on a session key"))
    }

    /// What `role`, which has `secret`, answers to the other side's challenge.
    fn response(
        &self,
        session: &Session,
        role: Role,
        secret: &Secret,
        sequence: u32,
    ) -> Result<Wiped, Cause> {
        let options = &self.association.config.options;
        let (host, subsystem) = (&options.host.nqn, &options.nqn);
        let context = self.transaction.context(role, sequence, host, subsystem);
        let challenge = match role {
            Role::Host => &session.challenges[0],
            Role::Controller => &session.challenges[1],
        };
        let failed = Cause::system("compute a response");
        let augmented = session.key.as_ref().map(|key| key.augment(challenge));
        let augmented = augmented.transpose().map_err(&failed)?;
        let challenge = augmented.as_ref().unwrap_or(challenge);
        let (hash, prover) = (session.hash as u8, context.prover().as_bytes());
        secret
            .respond(hash, prover, challenge, &context.parts())
            .map_err(&failed)
    }

    fn report(&self, challenge: &Challenge<'_>, demand: Demand) {
        let who = match demand {
            Demand::Proof(_) => "host and controller",
            Demand::None | Demand::KeyOnly => "host",
        };
        let (hash, group) = (challenge.hash.name(), challenge.group.name());
        if self.queue == ADMIN {
            log_limited!(
                pr_info,
                self.association.controller,
                "{who} authenticated with {hash} and group {group}"
            );
        }
    }

    fn send(&self, parts: &[&[u8]]) -> Result<(), Cause> {
        self.transfer("Authentication Send", compose(parts)?)
            .map(drop)
    }

    fn receive(&self) -> Result<Data, Cause> {
        let room = Data::from_elem(0, RECEIVE_SIZE as usize, GFP_KERNEL)?;
        self.transfer("Authentication Receive", (receive_command(), room))
    }

    /// nvmet closes the connection as it sends a refusal, which often does not get out. A network
    /// can look the same, but not at this very step time after time.
    fn receive_verdict(&self) -> Result<Data, Cause> {
        let received = self.receive();
        let is_hang_up = |cause: &Cause| [EPIPE, ECONNRESET].contains(&cause.errno());
        let hung_up = received.as_ref().is_err_and(is_hang_up);
        match self.credentials.count_hang_ups(hung_up) {
            0 => received,
            CONCLUSIVE_HANG_UPS.. => Err(Cause::Authentication(AuthError::HungUp)),
            _ => Err(Cause::Inconclusive(AuthError::HungUp)),
        }
    }

    /// Runs a command once. Whether a failed one has moved the target on cannot be known, so only a
    /// new transaction can try again.
    fn transfer(&self, name: &'static str, command: (Command, Data)) -> Result<Data, Cause> {
        let limit = self.association.config.admin_timeout();
        let (reply, data) = self.association.exchange(self.queue, command, limit)?;
        if reply.status.is_success() {
            Ok(data)
        } else {
            Err(Cause::Command(name, reply))
        }
    }

    /// Tells the target why the transaction ends, as a courtesy.
    fn give_up(&self, cause: &Cause) {
        let explanation = match cause {
            Cause::Authentication(error) | Cause::Inconclusive(error) => error.explanation(),
            _ => Some(Explanation::FAILED),
        };
        let failure = explanation.map(|explanation| self.transaction.failure(explanation));
        if let Some(Ok(command)) = failure.map(|failure| compose(&[failure.as_bytes()])) {
            let _ = self
                .association
                .execute_on(self.queue, command, false, FAILURE_TIME);
        }
    }
}
