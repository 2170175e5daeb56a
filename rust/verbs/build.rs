// SPDX-License-Identifier: GPL-2.0

//! Generates the bindings with the `bindgen` command, which the kernel's build needs anyway.

use std::env;
use std::path::Path;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    println!("cargo::rerun-if-changed=bindings.h");
    println!("cargo::rerun-if-env-changed=BINDGEN");
    println!("cargo::rustc-link-lib=ibverbs");
    println!("cargo::rustc-link-lib=rdmacm");

    let out_dir = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    let status = Command::new(env::var_os("BINDGEN").unwrap_or("bindgen".into()))
        .args(["--allowlist-function", "(ibv|rdma)_.*"])
        .args(["--allowlist-type", "ibv_(access|send)_flags"])
        .args(["--with-derive-default", "--no-prepend-enum-name"])
        .args(["--no-layout-tests", "--no-doc-comments"])
        .arg("--output")
        .arg(Path::new(&out_dir).join("bindings.rs"))
        .arg("bindings.h")
        .status();
    if status.is_ok_and(|status| status.success()) {
        return ExitCode::SUCCESS;
    }
    eprintln!(
        "RDMA support needs the packages bindgen, libibverbs-dev and librdmacm-dev. \
         To do without, build nvmeof-target with --no-default-features."
    );
    ExitCode::FAILURE
}
