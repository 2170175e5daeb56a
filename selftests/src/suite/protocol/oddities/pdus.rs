// SPDX-License-Identifier: GPL-2.0

//! NVMe/TCP PDUs whose faults leave no doubt about their data.

use nvmeof_target::Pdu;

use super::{despite, expect_one_warning};
use crate::suite::prelude::*;

/// Offsets in the common header.
const FLAGS: usize = 1;
const HLEN: usize = 2;
const PDO: usize = 3;
const PLEN: usize = 4;

pub(super) fn register(tests: &mut Registry) {
    tests.tcp("data_offset_of_zero", data_offset);
    tests.tcp("icresp_header_length", icresp_header_length);
    tests.tcp("flags_of_absent_digests", absent_digests);
    tests.tcp("response_length_too_short", short_length);
    tests.tcp("empty_data_pdus", empty_data);
}

fn data_offset(setup: Setup) -> Result<()> {
    despite(setup, |target| {
        CommandCounter::tampering(&target.hooks(), is_read, |request, pdus| {
            if let Some(pdu @ Pdu::Data { .. }) = pdus.first_mut() {
                pdu.edit_header(request.queue(), |header| header[PDO] = 0);
            }
        })
    })
    .map(drop)
}

fn icresp_header_length(setup: Setup) -> Result<()> {
    let (target, mut log) = (TestTarget::new(setup, 1)?, KernelLog::from_now()?);
    let _fault = target.hooks().on_accept(|_, icresp| {
        icresp[HLEN] = 24;
        Greeting::Prompt
    });
    ConnectedDisk::on(target, Volume::new(1), "")?
        .disk
        .exercise()?;
    expect_one_warning(&mut log, "queue 0: wrong PDU header length 24")
}

/// Runs I/O on one queue whose every reply `edit` changes, and expects one line with `words`.
fn despite_edit(
    setup: Setup,
    options: &str,
    words: &str,
    edit: fn(&Request, &mut Vec<Pdu>),
) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, &format!("nr_io_queues=1,{options}"))?;
    let mut log = KernelLog::from_now()?;
    let fault = CommandCounter::tampering(&connected.target.hooks(), Request::is_io, edit);
    connected.expect_no_reconnect(|| (0..2).try_for_each(|_| connected.disk.exercise()))?;
    fault.expect_injected("the oddity")?;
    expect_one_warning(&mut log, words)
}

fn absent_digests(setup: Setup) -> Result<()> {
    for options in ["", "hdr_digest", DIGESTS] {
        despite_edit(
            setup,
            options,
            "disagree with the digests",
            |request, pdus| {
                for pdu in pdus {
                    pdu.edit_header(request.queue(), |header| header[FLAGS] |= 0b11);
                }
            },
        )?;
    }
    Ok(())
}

/// PLEN leaves out the header digest.
fn short_length(setup: Setup) -> Result<()> {
    despite_edit(
        setup,
        "hdr_digest",
        "wrong PDU length 24",
        |request, pdus| {
            for pdu in pdus
                .iter_mut()
                .filter(|pdu| !matches!(pdu, Pdu::Data { .. }))
            {
                pdu.edit_header(request.queue(), |header| header[PLEN] = 24);
            }
        },
    )
}

fn empty_data(setup: Setup) -> Result<()> {
    const DATA_DIGEST: u8 = 0b10;

    for options in ["", "data_digest"] {
        despite_edit(setup, options, "wrong PDU length", |request, pdus| {
            let Some(first @ Pdu::Data { .. }) = pdus.first() else {
                return;
            };
            // The first PDU's header with a DATAL of 0, and the digest of nothing, which is 0.
            let mut empty = first.to_bytes(request.queue());
            empty[FLAGS] &= DATA_DIGEST;
            let length = if empty[FLAGS] == 0 { 24 } else { 28 };
            empty.truncate(length);
            empty[16..].fill(0);
            empty[PLEN..PLEN + 4].copy_from_slice(&[length as u8, 0, 0, 0]);
            pdus.insert(0, Pdu::Raw(empty));
        })?;
    }
    Ok(())
}
