// SPDX-License-Identifier: GPL-2.0

//! Secure concatenation.

use rustix::io::Errno;

use super::auth::{expect_failure, PATIENT};
use crate::fixture::dhchap::{message::*, *};
use crate::suite::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    tests.tcp("concat_not_granted", not_granted);
}

fn concat(secrets: String) -> String {
    format!("concat,{secrets},nr_io_queues=1,{PATIENT}")
}

/// However the target gets out of its part, nothing is used in the clear.
fn not_granted(setup: Setup) -> Result<()> {
    let rig = Rig::new(setup, 1)?;
    let used = Tally::watching(&rig.hooks(), |request| {
        matches!(request.kind(), nvmeof_target::Kind::PropertyGet(_))
    });
    let (one_way, mutual) = (concat(one_way(HOST)), concat(mutual(HOST, CONTROLLER)));
    expect_failure(&rig, &one_way, Errno::NOKEY, "does not ask")?;

    let target = Authenticator::on(&rig);
    expect_failure(&rig, &one_way, Errno::PROTO, "concat needs one")?;

    // The key would come from another Diffie-Hellman value than the controller has vouched for.
    let mut challenges = 0;
    target.script().with_group = true;
    target.script().edit = Box::new(move |message| {
        challenges += usize::from(message[1] == CHALLENGE);
        if challenges == 2 && message[1] == CHALLENGE {
            message[303] = 3;
        }
    });
    target.take(REPLY);
    expect_failure(&rig, &mutual, Errno::KEYREJECTED, "refused")?;
    let replies = target.take(REPLY);
    let demands_proof = |(_, reply): &(u16, Vec<u8>)| reply[12..16] != [0; 4];
    ensure!(
        replies.len() == 2 && replies.iter().all(demands_proof),
        "the host did not ask for a second proof"
    );

    target.script().demand = DEMAND_CONCAT;
    target.script().controller = NEXT_CONTROLLER;
    expect_failure(&rig, &mutual, Errno::KEYREJECTED, "not match")?;
    let offers = target.take(NEGOTIATE);
    ensure!(
        offers.len() == 1 && offers[0].1[6] == 2,
        "a target that demands concatenation was offered {offers:?}"
    );

    // Authentication succeeds, but the target has no TLS.
    let result = rig.start_connect(0, &one_way).join("the connect")??;
    ensure!(result.is_err(), "the host connected without TLS");
    ensure!(target.take(REPLY).len() == 1, "no key was generated");
    ensure!(used.count() == 0, "a connection was used in the clear");
    Ok(())
}
