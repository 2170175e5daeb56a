// SPDX-License-Identifier: GPL-2.0

//! Small inputs that initiators get wrong. Each row can also judge the C driver.

mod environment;
mod integrity;
mod reclaim;
mod stalls;

use std::process::ExitCode;
use std::sync::Arc;

use signal_hook::consts::SIGUSR1;

use super::prelude::*;
use crate::fixture::Transport;
use crate::harness::Report;

/// Makes the program a single thread that connects and nothing else, for tests to signal.
pub(crate) const CONNECTOR_FLAG: &str = "connector";

struct Row {
    name: &'static str,
    input: &'static str,
    body: fn(Setup) -> Result<()>,
    backend: Backend,
    transports: &'static [Transport],
    cpus: usize,
    suits_debug: bool,
}

impl Row {
    const fn new(name: &'static str, input: &'static str, body: fn(Setup) -> Result<()>) -> Self {
        Self {
            name,
            input,
            body,
            backend: Backend::Userspace,
            transports: Transport::ALL,
            cpus: 1,
            suits_debug: true,
        }
    }
}

const ROWS: &[Row] = &[
    Row::new(
        "row01_late_write",
        "A path drops with a write, which the target applies late; the block is written again",
        integrity::late_write,
    ),
    Row::new(
        "row02_lost_flush",
        "A path drops on receiving a flush",
        integrity::lost_flush,
    ),
    Row::new(
        "row03_other_volume",
        "A write waits for a reconnect, after which its NSID is another volume",
        integrity::other_volume,
    ),
    Row {
        // With RDMA the adapter places the data, and the driver never sees it arrive.
        transports: &[Transport::Tcp],
        ..Row::new(
            "row04_reversed_data",
            "The two data PDUs of a read arrive in reverse order",
            integrity::reversed_data,
        )
    },
    Row::new(
        "row05_ana_log_fails",
        "The only path becomes accessible again, and that read of the ANA log fails",
        stalls::ana_log_fails,
    ),
    Row {
        suits_debug: false,
        ..Row::new(
            "row06_never_greeted",
            "`ctrl_loss_tmo=6`; the target accepts connections but never greets",
            stalls::never_greeted,
        )
    },
    Row::new(
        "row07_silent_disconnect",
        "`keep_alive_tmo=60`; the target goes silent; `nvme disconnect`",
        stalls::silent_disconnect,
    ),
    Row {
        suits_debug: false,
        ..Row::new(
            "row08_slow_neighbour",
            "One connect waits 8 s for a greeting; another goes to a healthy port",
            stalls::slow_neighbour,
        )
    },
    Row {
        cpus: 4,
        ..Row::new(
            "row09_offline_cpu",
            "Connect with the third of four CPUs offline",
            environment::offline_cpu,
        )
    },
    Row {
        suits_debug: false,
        ..Row::new(
            "row10_mdts_zero",
            "The target reports MDTS 0",
            integrity::mdts_zero,
        )
    },
    Row::new(
        "row11_one_reset",
        "Default timers; the connection is reset once",
        stalls::one_reset,
    ),
    Row::new(
        "row12_silent_path",
        "Default timers; the active one of two paths goes silent",
        stalls::silent_path,
    ),
    Row::new(
        "row13_sysfs_during_restarts",
        "Every sysfs file is read in a loop while the target restarts",
        environment::sysfs_during_restarts,
    ),
    Row::new(
        "row14_raid0",
        "RAID-0 over two remote disks, with I/O across chunk edges",
        integrity::raid0,
    ),
    Row {
        // A target in user space would itself be swapped out.
        backend: Backend::Nvmet,
        ..Row::new(
            "row15_swap",
            "Swap and dirty pages on remote disks under forced reclaim, with resets",
            environment::swap,
        )
    },
    Row {
        // siw makes its sockets in the namespace of the calling task, which is a kernel worker.
        transports: &[Transport::Tcp, Transport::Rxe],
        ..Row::new(
            "row17_network_namespace",
            "Connect from a network namespace, reset, delete the namespace",
            environment::network_namespace,
        )
    },
    Row::new(
        "row18_signals",
        "The connecting process gets a handled signal; another gets SIGKILL",
        environment::signals,
    ),
    Row::new(
        "row19_new_ana_group",
        "A namespace appears in a new ANA group, with only a namespace event",
        stalls::new_ana_group,
    ),
];

pub(super) fn register(tests: &mut Registry) {
    for row in ROWS {
        let added = tests
            .over(row.backend, row.transports, row.name, row.body)
            .cpus(row.cpus);
        if row.suits_debug {
            added.debug();
        }
    }
    tests.ours("recovery_starts_no_io", reclaim::recovery_starts_no_io);
    tests.tcp("sockets_use_reserves", reclaim::sockets_use_reserves);
}

/// Formats the outcomes of the group's tests as Markdown.
pub(crate) fn table(reports: &[Report]) -> String {
    let driver = Driver::current().name();
    let mut lines = vec![
        format!("| Test | Input | Verdict | Outcome with the {driver} driver |"),
        "|---|---|---|---|".into(),
    ];
    for report in reports {
        let name = report.name.trim_start_matches("faults::");
        let Some(row) = ROWS.iter().find(|row| name.starts_with(row.name)) else {
            continue;
        };
        let (verdict, outcome) = match &report.outcome {
            Ok(observed) => ("right", observed),
            Err(failure) => ("**wrong**", failure),
        };
        let outcome = outcome.replace('|', "\\|").replace('\n', " ");
        lines.push(format!(
            "| `{name}` | {} | {verdict} | {outcome} |",
            row.input
        ));
    }
    lines.join("\n") + "\n"
}

/// The whole of a process started with [`CONNECTOR_FLAG`].
pub(crate) fn connector(options: &str) -> Result<ExitCode> {
    signal_hook::flag::register(SIGUSR1, Arc::default())?;
    fabrics::request(options)??;
    Ok(ExitCode::SUCCESS)
}
