// SPDX-License-Identifier: GPL-2.0

//! fio, with verification.

use std::fs;

use anyhow::{ensure, Context, Result};

use crate::system::{command, scratch};

const COMMON: &str =
    "--thread --output-format=json --eta=never --disk_util=0 --clocksource=clock_gettime \
                      --verify=crc32c --verify_fatal=1 --verify_state_save=0 --verify_dump=0";

/// Runs the jobs in `arguments`, each of which must read back and verify some data.
pub(crate) fn fio(arguments: &str) -> Result<()> {
    let file = scratch::path("fio");
    command::run(&format!(
        "fio --output={} {COMMON} {arguments}",
        file.display()
    ))?;
    let text = fs::read_to_string(&file)?;
    fs::remove_file(&file)?;
    // Notes may come before the report.
    let start = text.find('{').context("fio wrote no report")?;
    let report: serde_json::Value = serde_json::from_str(&text[start..])?;
    let jobs = report["jobs"].as_array().filter(|jobs| !jobs.is_empty());
    for job in jobs.context("fio ran no job")? {
        let name = &job["jobname"];
        ensure!(job["error"] == 0, "fio job {name}: error {}", job["error"]);
        let verified = job["read"]["io_bytes"].as_u64();
        ensure!(verified > Some(0), "fio job {name} verified nothing");
    }
    Ok(())
}
