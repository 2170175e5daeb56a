// SPDX-License-Identifier: GPL-2.0

//! Errors that the user has injected through debugfs.

use kernel_ext::nvme::fault_inject::FaultInjector;
use nvmeof_proto::{
    command::{
        Outcome,
        Reply, //
    },
    status::Status,
};

/// Gives an answered command the status that `faults` asks for, if any. The command has run all
/// the same. `opcode` gives `None` to spare it. Any context.
#[inline]
pub(crate) fn inject_fault(
    faults: &FaultInjector,
    opcode: impl FnOnce() -> Option<u8>,
    outcome: Outcome,
) -> Outcome {
    match outcome {
        Outcome::Answered(reply) if faults.is_armed() => {
            Outcome::Answered(opcode().map_or(reply, |opcode| draw_fault(faults, opcode, reply)))
        }
        _ => outcome,
    }
}

/// As [`inject_fault`], for a command that is known to have been answered.
#[cold]
pub(crate) fn draw_fault(faults: &FaultInjector, opcode: u8, reply: Reply) -> Reply {
    let Some(fault) = faults.draw(opcode) else {
        return reply;
    };
    match Status::from_wire(fault.status << 1) {
        // A status of 0 would turn a failure into a success.
        status if status.is_success() => reply,
        status if fault.dont_retry => Reply::new(status.with_dnr(), reply.result),
        status => Reply::new(status, reply.result),
    }
}
