// SPDX-License-Identifier: GPL-2.0

//! The directories, and running the command on them.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

/// Bytes that would end a line, a label or a string, steer a terminal, or not be UTF-8.
pub(crate) const HOSTILE: &[u8] = b"a\"} 1\n\\\x1b[2J\xff\xe2\x80\xaez";
pub(crate) const HOSTILE_SHOWN: &str = r#"a"} 1\x0a\\x1b[2J\xff\xe2\x80\xaez"#;

pub(crate) struct Machine(pub(crate) PathBuf);

impl Machine {
    pub(crate) fn empty(name: &str) -> Self {
        let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("top-{name}"));
        let _ = fs::remove_dir_all(&root);
        Self(root)
    }

    /// One controller with `paths` paths, whose target has given hostile names. The module is
    /// one from before disks had `waiting`, and paths `state`.
    pub(crate) fn new(name: &str, paths: u32) -> Self {
        let machine = Self::empty(name);
        machine.put(
            "debug/nvmeof/nvme3/queues",
            "queue=0 in_flight=1 others=9\nqueue=1 in_flight=2 reads=3\nqueue=2 reads=4\n",
        );
        machine.put(
            "debug/nvmeof/nvme3/latency",
            "queue=1 op=read total_ns=300000 114688=3\nqueue=2 op=read total_ns=700000 4096=3 inf=1\n",
        );
        let put = |name: &str, text: &[u8]| {
            machine.put(
                &format!("sys/class/nvme/nvme3/{name}"),
                [text, b"\n"].concat(),
            )
        };
        for name in ["subsysnqn", "model", "serial", "firmware_rev"] {
            put(name, HOSTILE);
        }
        put("address", b"traddr=::1,trsvcid=4420,host_traddr=::2");
        put("state", b"connecting");
        put("last_error", b"cannot connect: connection refused");
        put("transport", b"tcp");
        put("fencing", b"auto");
        put("diag/reset_count", b"1");
        put("diag/reconnect_count", b"5");
        for nsid in 1..=paths {
            let put = |name, text| put(&format!("nvme0c3n{nsid}/{name}"), text);
            put("nsid", nsid.to_string().leak().as_bytes());
            put("stat", b"   7 0 56 1 2 0 16 1 3 0 0 1 0 0 0 4 0");
            put("wwid", b"eui.1");
            put("ana_state", b"non-optimized");
            put("diag/command_error_count", b"0");
            put("diag/command_retries_count", b"0");
            put("diag/multipath_failover_count", b"6");
        }
        machine
    }

    /// The healthy disk `nvme0n1`, with a path through each of `nvme0` and `nvme1`.
    pub(crate) fn healthy(name: &str) -> Self {
        let machine = Self::empty(name);
        machine.put("sys/module/nvmeof/parameters/max_retries", "5\n");
        machine.put("debug/nvmeof/removed/history", "");
        (0..2).for_each(|number| machine.add_controller(number));
        machine.add_disk(1, &[0, 1]);
        machine
    }

    fn add_controller(&self, number: u32) {
        self.put(&format!("debug/nvmeof/nvme{number}/queues"), "queue=1\n");
        self.put(&format!("debug/nvmeof/nvme{number}/latency"), "");
        let address = format!("traddr=127.0.0.1,trsvcid=442{number},src_addr=127.0.0.1");
        for (name, value) in [
            ("address", address.as_str()),
            ("subsysnqn", "nqn.test"),
            ("model", "model"),
            ("serial", "1"),
            ("firmware_rev", "1"),
            ("state", "live"),
            ("last_error", "none"),
            ("transport", "tcp"),
            ("cntrltype", "io"),
            ("diag/reset_count", "0"),
            ("diag/reconnect_count", "0"),
            ("kato", "5"),
            ("io_timeout", "30000"),
            ("admin_timeout", "60000"),
            ("fast_io_fail_tmo", "off"),
            ("ctrl_loss_tmo", "600"),
            ("fencing", "auto"),
            ("fence_time_ms", "11000"),
            ("fence_needed_ms", "11000"),
            ("drain", "0"),
            ("history", ""),
        ] {
            self.set(&format!("nvme{number}/{name}"), value);
        }
    }

    pub(crate) fn add_disk(&self, head: u32, controllers: &[u32]) {
        let (wwid, nsid) = (format!("uuid.{head}"), head.to_string());
        let both = [
            ("wwid", &*wwid),
            ("nsid", &nsid),
            ("stat", "7 0 56 1 2 0 16 1 0 0 0 1"),
        ];
        for (name, value) in both.into_iter().chain([
            ("waiting", ""),
            ("latency", "total_ns=1894113 262144=5 524288=2"),
            ("history", ""),
            ("io_deadline", "off"),
            ("min_io_deadline", "45"),
            ("inaccessible_tmo", "off"),
            ("delayed_removal_secs", "0"),
        ]) {
            self.set(&format!("nvme0n{head}/{name}"), value);
        }
        for controller in controllers {
            let path = format!("nvme0c{controller}n{head}");
            let directory = self
                .0
                .join(format!("sys/class/nvme/nvme{controller}/{path}"));
            fs::create_dir(&directory).unwrap();
            symlink(directory, self.0.join("sys/block").join(&path)).unwrap();
            for (name, value) in both.into_iter().chain([
                ("state", "optimized"),
                ("ana_state", "optimized"),
                ("drain", "0"),
                ("diag/command_error_count", "0"),
                ("diag/command_retries_count", "0"),
                ("diag/multipath_failover_count", "0"),
            ]) {
                self.set(&format!("{path}/{name}"), value);
            }
        }
    }

    /// Sets an attribute of a controller, a disk or a path, such as `nvme0/state`.
    pub(crate) fn set(&self, attribute: &str, value: &str) {
        let owner = attribute.split('/').next().unwrap();
        let class = match owner.matches('n').count() {
            1 => "class/nvme",
            _ => "block",
        };
        self.put(&format!("sys/{class}/{attribute}"), format!("{value}\n"));
    }

    pub(crate) fn remove(&self, directory: &str) {
        fs::remove_dir_all(self.0.join(directory)).unwrap();
    }

    pub(crate) fn put(&self, name: &str, text: impl AsRef<[u8]>) {
        let path = self.0.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_nvmeof-top"));
        command.arg("--sysfs").arg(self.0.join("sys"));
        command.arg("--debugfs").arg(self.0.join("debug"));
        command.env("TZ", "IST-5:30");
        command.args(["-n1", "-i10ms"]);
        command.args(arguments.split_whitespace());
        command
    }

    pub(crate) fn attempt(&self, arguments: &str) -> Output {
        self.command(arguments).output().unwrap()
    }

    pub(crate) fn run(&self, arguments: &str) -> String {
        let output = self.attempt(arguments);
        assert!(output.status.success(), "{output:?}");
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(text.chars().all(|c| c == '\n' || (' '..='~').contains(&c)));
        text
    }

    pub(crate) fn expect_complaint(&self, arguments: &str, status: i32, words: &str) {
        let output = self.attempt(arguments);
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(message.contains(words), "{arguments}: {message}");
        assert_eq!(output.status.code(), Some(status), "{arguments}");
    }
}

/// Fails unless `text` has each of `phrases`, wherever its lines are broken.
#[track_caller]
pub(crate) fn expect_phrases(text: &str, phrases: &[&str]) {
    let flat = Vec::from_iter(text.split_whitespace()).join(" ");
    for phrase in phrases {
        assert!(flat.contains(phrase), "no {phrase:?} in\n{text}");
    }
}
