// SPDX-License-Identifier: GPL-2.0

//! The `nvmeof-target` command.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use nvmeof_target::proto::opcode::cns;
use nvmeof_target::Status;

use crate::host::{dword, Host, NQN};

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_nvmeof-target");

pub(crate) struct Server(pub(crate) Child);

impl Server {
    fn start(arguments: &[&str]) -> (Self, SocketAddr) {
        let mut command = Command::new(PROGRAM);
        command.args(arguments).args(["--listen=0", "--nqn", NQN]);
        let mut server = Self(command.stdout(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(server.0.stdout.take().unwrap()).lines();
        let address = lines.find_map(|line| {
            let line = line.unwrap();
            Some(line.strip_prefix("listening on tcp://")?.parse().unwrap())
        });
        (server, address.unwrap())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
fn a_file_keeps_its_data_and_identity_across_restarts() {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("restart.img");
    let _ = fs::remove_file(&path);
    let arguments = [
        "--file",
        path.to_str().unwrap(),
        "--size",
        "1M",
        "-m",
        "2x4k",
    ];
    let runs = [0, 1].map(|run| {
        let (_server, address) = Server::start(&arguments);
        assert!(address.ip().is_loopback());
        let (mut admin, mut io) = Host::default().connect(address);
        assert_eq!(dword(&admin.identify(cns::NAMESPACE, 1), 0), 2048);
        assert_eq!(dword(&admin.identify(cns::NAMESPACE, 3), 0), 8);
        assert_eq!(io.read_blocks(0, 1).data, [run; 512]);
        assert_eq!(io.write_blocks(0, &[1; 512]), Status::SUCCESS);
        [1, 2].map(|nsid| admin.identify(cns::NAMESPACE_DESCRIPTORS, nsid))
    });
    assert!(runs[0][0] == runs[1][0]);
    assert!(runs[0][1] != runs[1][1]);
}

#[test]
fn mistakes_are_named() {
    for (arguments, cause) in [
        ("", "nothing to serve"),
        ("disk.img", "needs --file"),
        ("--memory lots", "--memory \"lots\": expected a size"),
        ("--memory 100", "less than one block"),
        ("--file /no/such/file", "--size SIZE creates it"),
        ("-m 1M --block-size 1000", "not a power of two"),
        ("-m 1M --in-capsule 100", "multiple of 16"),
        ("-m 1M --listen 70000", "port up to 65535"),
        ("-m 1M --advertise here", "expected an IP address"),
        ("-m 1M -n a -n a", "exists already"),
        (
            "-m 1M --tls-key secret",
            "--tls-key: a TLS key has the form",
        ),
        ("-m 1M --tls-keyfile /dev/null", "a TLS key has the form"),
        ("-m 1M --tls-optional", "needs a key"),
        ("-m 1M --fast", "--fast"),
    ] {
        let output = (Command::new(PROGRAM).args(arguments.split_whitespace()))
            .output()
            .unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success());
        assert!(message.contains(cause), "{arguments}: {message}");
    }
}

#[test]
fn fdp_is_announced_only_when_asked_for() {
    for (arguments, wanted) in [(&["-m", "1M", "--fdp", "4,1M"][..], 1), (&["-m", "1M"], 0)] {
        let (_server, address) = Server::start(arguments);
        let (mut admin, _io) = Host::default().connect(address);
        let ctratt = dword(&admin.identify(cns::CONTROLLER, 0), 96);
        let group = dword(&admin.identify(cns::NAMESPACE, 1), 100) >> 16;
        assert_eq!([(ctratt >> 19) & 1, group], [wanted; 2]);
    }
}
