// SPDX-License-Identifier: GPL-2.0

//! The options, replies and error numbers of /dev/nvme-fabrics.

use std::io::Write;
use std::net::Ipv4Addr;

use rustix::io::Errno;

use crate::host::fabrics::{expect_errno, expect_refusal, HOST_ID, HOST_NQN, NQN_PREFIX};
use crate::suite::prelude::*;

const LISTED: &[&str] = &[
    "transport=%s",
    "traddr=%s",
    "trsvcid=%s",
    "nqn=%s",
    "queue_size=%d",
    "nr_io_queues=%d",
    "reconnect_delay=%d",
    "ctrl_loss_tmo=%d",
    "keep_alive_tmo=%d",
    "hostnqn=%s",
    "host_traddr=%s",
    "host_iface=%s",
    "hostid=%s",
    "duplicate_connect",
    "disable_sqflow",
    "hdr_digest",
    "data_digest",
    "nr_write_queues=%d",
    "nr_poll_queues=%d",
    "tos=%d",
    "keyring=%d",
    "tls_key=%d",
    "fast_io_fail_tmo=%d",
    "discovery",
    "dhchap_secret=%s",
    "dhchap_ctrl_secret=%s",
    "tls",
    "concat",
];

pub(super) fn register(tests: &mut Registry) {
    tests.tcp("option_list", option_list);
    tests.tcp("connect_reply", connect_reply);
    tests.tcp("option_syntax", option_syntax);
    tests.tcp("option_values", option_values);
    tests.tcp("invalid_options", invalid_options).debug();
    tests.tcp("mangled_options", mangled_options).debug();
    tests.tcp("connect_errors", connect_errors).debug();
    tests.tcp_both("duplicate_connect", duplicate_connect);
}

fn option_list(_: Setup) -> Result<()> {
    let reply = fabrics::read_reply(&fabrics::open()?)?;
    let list = reply
        .strip_prefix("instance=-1,cntlid=-1,")
        .and_then(|list| list.strip_suffix('\n'))
        .with_context(|| format!("the reply is {reply:?}"))?;
    for option in LISTED {
        ensure!(
            list.split(',').any(|o| o == *option),
            "{option} is not in {list}"
        );
    }
    Ok(())
}

fn connect_reply(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let mut device = fabrics::open()?;
    let request = target.options(0, "");
    ensure!(
        device.write(request.as_bytes())? == request.len(),
        "a short write"
    );

    // libnvme looks for these as soon as the write returns.
    let [controller] = Controller::all()[..] else {
        bail!("there are {} controllers", Controller::all().len());
    };
    controller.expect("state", "live")?;
    controller.get("address")?;
    controller.subsystem()?;

    let reply = fabrics::read_reply(&device)?;
    let id = target
        .port(0)
        .controllers()
        .first()
        .context("no controller")?
        .id();
    let wanted = format!("instance={},cntlid={id}\n", controller.instance);
    ensure!(reply == wanted, "the reply is {reply:?}, not {wanted:?}");
    let again = target.options(0, "duplicate_connect");
    expect_errno(device.write(again.as_bytes()), Errno::INVAL).context("a second write")?;
    drop(device);
    controller.expect("state", "live")
}

fn option_syntax(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let request = target.options(0, "queue_size=64,,nr_io_queues=1,queue_size=32");
    let controller = fabrics::connect(&format!(",{}\n", request.replace(",nqn", "\nnqn")))?;
    controller.expect("sqsize", 31)?;
    controller.delete()?;

    let port = target.address(0).port();
    let bare = format!(
        "transport=tcp,traddr=127.0.0.1,trsvcid={port},nqn={}",
        target.nqn
    );
    let controller = fabrics::connect(&bare)?;
    let id = controller.get("hostid")?;
    controller.expect("hostnqn", format!("nqn.2014-08.org.nvmexpress:uuid:{id}"))
}

fn option_values(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let address = format!("traddr=127.0.0.1,trsvcid={}", target.address(0).port());
    let all_queues = (machine::cpus() + 1).to_string();
    let from_source = format!("{address},host_traddr=127.0.0.2,src_addr=127.0.0.2");
    let by_interface = format!("{address},host_iface=lo,src_addr=127.0.0.1");
    let cases: &[(&str, &[(&str, &str)])] = &[
        (
            "queue_size=16,nr_io_queues=1,keep_alive_tmo=7,reconnect_delay=3,ctrl_loss_tmo=30,\
             fast_io_fail_tmo=9,tos=300",
            &[
                ("sqsize", "15"),
                ("queue_count", "2"),
                ("kato", "7"),
                ("reconnect_delay", "3"),
                ("ctrl_loss_tmo", "30"),
                ("fast_io_fail_tmo", "9"),
            ],
        ),
        (
            "nr_io_queues=999,keep_alive_tmo=0,ctrl_loss_tmo=-1,fast_io_fail_tmo=-1",
            &[
                ("queue_count", &all_queues),
                ("kato", "5"),
                ("ctrl_loss_tmo", "off"),
                ("fast_io_fail_tmo", "off"),
            ],
        ),
        (
            "queue_size=1024,nr_io_queues=1,nr_write_queues=1,nr_poll_queues=1",
            &[("sqsize", "1023"), ("queue_count", "4")],
        ),
        ("host_traddr=127.0.0.2", &[("address", &from_source)]),
        ("host_iface=lo", &[("address", &by_interface)]),
    ];
    for (options, attributes) in cases {
        let controller = target.connect(0, options)?;
        for (name, value) in *attributes {
            controller.expect(name, value).context(*options)?;
        }
        if options.contains("host_traddr") {
            let source = Ipv4Addr::new(127, 0, 0, 2);
            let queues = target.port(0).queues();
            ensure!(
                queues.iter().any(|queue| queue.peer().ip() == source),
                "not from {source}"
            );
        }
        controller.delete()?;
    }
    Ok(())
}

fn invalid_options(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let long_nqn = format!("{NQN_PREFIX}{}", "x".repeat(223));
    for option in [
        "no_such_option",
        "transport=pigeon",
        "traddr=localhost",
        "traddr=127.0.0.1.1",
        "trsvcid=65536",
        "trsvcid=http",
        "host_traddr=nowhere",
        "queue_size=15",
        "queue_size=1025",
        "queue_size=many",
        "queue_size=99999999999999999999",
        "nr_io_queues=0",
        "nr_io_queues=-1",
        "nr_write_queues=0",
        "nr_poll_queues=0",
        "keep_alive_tmo=-1",
        "reconnect_delay=0",
        "tos=-1",
        "hostid=not-a-uuid",
        "hdr_digest=1",
        &format!("nqn={long_nqn}"),
        &format!("hostnqn={long_nqn}"),
    ] {
        expect_refusal(&target.options(0, option), Errno::INVAL)?;
    }
    let complete = target.options(0, "");
    for required in ["transport=", "traddr=", "nqn="] {
        let rest: Vec<_> = complete
            .split(',')
            .filter(|o| !o.starts_with(required))
            .collect();
        expect_refusal(&rest.join(","), Errno::INVAL)?;
    }
    expect_refusal(&target.options(0, &",".repeat(4096)), Errno::NOMEM)?;
    ensure!(
        target.port(0).counters().connections == 0,
        "a bad request reached the target"
    );
    ensure!(
        Controller::all().is_empty(),
        "a bad request left a controller"
    );
    Ok(())
}

/// Damages the optional part of a request, so that it can only reach the test's own target.
fn mangled_options(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let valid = b"queue_size=32,nr_io_queues=1,keep_alive_tmo=10,ctrl_loss_tmo=-1,tos=8,hdr_digest";
    let mut random = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for _ in 0..scaled(60, 10) {
        let mut mangled = valid.to_vec();
        for _ in 0..3 {
            let nasty = b"\0\n,=-%9\xff ";
            mangled[random.usize(..valid.len())] = nasty[random.usize(..nasty.len())];
        }
        let request = [target.options(0, "").as_bytes(), b",", &mangled].concat();
        match fabrics::request(request)? {
            Ok(controller) => drop(controller.delete()?),
            error => {
                expect_errno(error, Errno::INVAL).context(mangled.escape_ascii().to_string())?;
                refused += 1;
            }
        }
    }
    ensure!(refused > 0, "every mangled request was accepted");
    ensure!(
        Controller::all().is_empty(),
        "a bad request left a controller"
    );
    Ok(())
}

fn connect_errors(setup: Setup) -> Result<()> {
    let config = ControllerConfig {
        allowed_hosts: Some(vec![HOST_NQN.into()]),
        ..TestTarget::config()
    };
    let target = TestTarget::configured(setup, 2, config)?;
    target.set_port_up(1, false)?;
    expect_refusal(&target.options(1, ""), Errno::CONNREFUSED)?;

    let other_id = "hostid=5e1f7e57-0000-4000-8000-000000000002";
    let other_nqn = format!("hostnqn={NQN_PREFIX}stranger");
    for (options, errno) in [
        ("host_iface=nosuch0", Errno::NODEV),
        // No interface has this address, whereas earlier tests may have left those of `Adapter`.
        ("host_traddr=203.0.113.1", Errno::ADDRNOTAVAIL),
        (&format!("nqn={NQN_PREFIX}absent"), Errno::IO),
        (&format!("{other_nqn},{other_id}"), Errno::IO),
    ] {
        expect_refusal(&target.options(0, options), errno)?;
    }
    ensure!(
        Controller::all().is_empty(),
        "a failed connect left a controller"
    );

    // A host's NQN and ID go together for as long as a controller uses them.
    target.connect(0, "")?.expect("hostid", HOST_ID)?;
    for clash in [other_id, &other_nqn] {
        expect_refusal(
            &target.options(0, &format!("duplicate_connect,{clash}")),
            Errno::INVAL,
        )?;
    }
    Ok(())
}

fn duplicate_connect(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    expect_refusal(&connected.target.options(0, ""), Errno::ALREADY)?;
    let second = connected.target.connect(0, "duplicate_connect")?;
    second.path(1)?;
    connected.a().delete()?;
    connected.disk.exercise()
}
