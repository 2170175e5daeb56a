// SPDX-License-Identifier: GPL-2.0

//! The nvmeof selftests. See Documentation/selftests.md.

mod fixture;
mod harness;
mod host;
mod suite;
mod system;

use std::io::Write;
use std::ops::Range;
use std::process::ExitCode;

use anyhow::{bail, ensure, Context, Result};
use lexopt::prelude::*;

use fixture::{Backend, Setup, Transport};
use harness::{Clock, Group, Part, Report, Runner, Test};
use suite::protocol::variations;
use suite::troubles::differential;
use suite::{faults, soak};

const USAGE: &str = "\
Usage: nvmeof-selftests [--list] [--all] [--group GROUP]... [--transport T]
                        [--clock virtual|real] [--quick] [NAME|PATTERN]...
       nvmeof-selftests faults-table
       nvmeof-selftests soak --faults N [--seed S] [--transport T | --nvmet | --tls]
       nvmeof-selftests differential --schedules N [--seed S]
       nvmeof-selftests variations --targets N [--seed S]

Tests the loaded NVMe over Fabrics host driver and prints KTAP. Run it as root in the test VM.
With no arguments it runs every test that suits the kernel and the number of CPUs.

  NAME           run this test, whether or not it suits the kernel
  PATTERN        run the tests whose names contain this; * stands for any text
  --group GROUP  data, lifecycle, abi, multipath, faults, troubles, protocol, security, discovery,
                 observe, namespaces, passthrough, rdma or soak
  --transport T  run over tcp, rxe or siw (default: tcp, and the rdma group)
  --clock CLOCK  only the tests that are meant for virtual time, or for real CPUs
  --quick        leave out the long tests, as `make test` does
  --all          include the tests that do not suit this machine
  --list         print the names instead of running the tests
  faults-table   run the faults group and print its outcomes as a Markdown table
  soak           run verified I/O through N faults, chosen by the seed S (default: random)
  --nvmet        run the soak against the kernel's target, over TCP
  --tls          run the soak over TCP with TLS
  differential   compare the two drivers on N schedules of troubles, from the seed S (default: 0)
  variations     compare the two drivers' disks on N varied targets, from the seed S (default: 0)

The status is 0 if every test passed, 1 if one failed and 2 if they could not be run.";

#[derive(Default)]
struct Arguments {
    list: bool,
    all: bool,
    part: Part,
    groups: Vec<Group>,
    words: Vec<String>,
    faults: Option<u32>,
    nvmet: bool,
    tls: bool,
    schedules: Option<u32>,
    targets: Option<u32>,
    seed: Option<u64>,
    transport: Option<Transport>,
    /// Set by the runner: the test that this process is to be.
    child: Option<String>,
}

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("nvmeof-selftests: {error:#}");
        ExitCode::from(2)
    })
}

fn run() -> Result<ExitCode> {
    let mut arguments = Arguments::default();
    let mut parser = lexopt::Parser::from_env();
    while let Some(argument) = parser.next()? {
        match argument {
            Short('h') | Long("help") => {
                println!("{USAGE}");
                return Ok(ExitCode::SUCCESS);
            }
            Long("list") => arguments.list = true,
            Long("all") => arguments.all = true,
            Long("clock") => arguments.part.clock = Some(Clock::named(&parser.value()?.string()?)?),
            Long("quick") => arguments.part.quick = true,
            Long("group") => {
                for name in parser.value()?.string()?.split(',') {
                    arguments.groups.push(group(name)?);
                }
            }
            Long("faults") => arguments.faults = Some(parser.value()?.parse()?),
            Long("nvmet") => arguments.nvmet = true,
            Long("tls") => arguments.tls = true,
            Long("schedules") => arguments.schedules = Some(parser.value()?.parse()?),
            Long("targets") => arguments.targets = Some(parser.value()?.parse()?),
            Long("seed") => arguments.seed = Some(parser.value()?.parse()?),
            Long("transport") => arguments.transport = Some(transport(&parser.value()?.string()?)?),
            Long("child") => arguments.child = Some(parser.value()?.string()?),
            Long(harness::CLEANER_FLAG) => return harness::run_cleaner(),
            Long(faults::CONNECTOR_FLAG) => return faults::connector(&parser.value()?.string()?),
            Value(word) => arguments.words.push(word.string()?),
            other => bail!("{}; see --help", other.unexpected()),
        }
    }
    ensure!(
        !arguments.nvmet || (arguments.faults.is_some() && arguments.transport.is_none()),
        "--nvmet goes only with `soak --faults N` and --seed"
    );
    ensure!(
        !arguments.tls
            || (arguments.faults.is_some() && arguments.transport.is_none() && !arguments.nvmet),
        "--tls goes only with `soak --faults N` and --seed"
    );
    match (arguments.faults, arguments.schedules, arguments.targets) {
        (_, _, Some(count)) => run_seeds(
            &arguments,
            ["variations", "--targets"],
            count,
            variations::test,
        ),
        (_, Some(count), None) => run_seeds(
            &arguments,
            ["differential", "--schedules"],
            count,
            differential::test,
        ),
        (Some(faults), None, None) => run_soak(&arguments, faults),
        (None, None, None) => run_suite(&arguments),
    }
}

fn group(name: &str) -> Result<Group> {
    let found = Group::ALL.into_iter().find(|group| group.name() == name);
    let names = Group::ALL.map(Group::name).join(", ");
    found.with_context(|| format!("there is no group {name:?}; the groups are {names}"))
}

fn transport(name: &str) -> Result<Transport> {
    let found = Transport::ALL.iter().find(|known| known.name() == name);
    let complaint = || format!("there is no transport {name:?}; use tcp, or rxe or siw for RDMA");
    found.copied().with_context(complaint)
}

fn run_soak(arguments: &Arguments, faults: u32) -> Result<ExitCode> {
    ensure!(
        arguments.words == ["soak"]
            && arguments.groups.is_empty()
            && !arguments.list
            && arguments.part == Part::default(),
        "--faults goes only with `soak`, --seed, --transport, --nvmet and --tls"
    );
    ensure!(faults > 0, "--faults must be at least 1");
    let seed = arguments.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let transport = arguments.transport.unwrap_or(Transport::Tcp);
    let (backend, choice) = match arguments.nvmet {
        true => (Backend::Nvmet, "--nvmet".into()),
        false if arguments.tls => (Backend::Userspace, "--tls".into()),
        false => (
            Backend::Userspace,
            format!("--transport={}", transport.name()),
        ),
    };
    let test = soak::test(
        faults,
        seed,
        Setup {
            backend,
            transport,
            ..Setup::DEFAULT
        },
        arguments.tls,
    );
    if arguments.child.is_some() {
        return Ok(harness::run_child(&test));
    }
    let repeat = [
        "soak".into(),
        format!("--faults={faults}"),
        format!("--seed={seed}"),
        choice,
    ];
    Ok(status(&runner(false)?.run(&[&test], &repeat)))
}

/// Runs a comparison of the two drivers, which `word` names, on the `count` seeds of its `option`.
fn run_seeds(
    arguments: &Arguments,
    [word, option]: [&str; 2],
    count: u32,
    test: fn(Range<u64>) -> Test,
) -> Result<ExitCode> {
    ensure!(
        arguments.words == [word]
            && arguments.groups.is_empty()
            && !arguments.list
            && arguments.part == Part::default()
            && arguments.faults.is_none()
            && arguments.schedules.and(arguments.targets).is_none()
            && arguments.transport.is_none(),
        "{option} goes only with `{word}` and --seed"
    );
    ensure!(count > 0, "{option} must be at least 1");
    let first = arguments.seed.unwrap_or(0);
    let end = first
        .checked_add(count.into())
        .context("--seed is too large")?;
    let test = test(first..end);
    if arguments.child.is_some() {
        return Ok(harness::run_child(&test));
    }
    let repeat = [
        word.into(),
        format!("{option}={count}"),
        format!("--seed={first}"),
    ];
    Ok(status(&runner(false)?.run(&[&test], &repeat)))
}

fn run_suite(arguments: &Arguments) -> Result<ExitCode> {
    ensure!(
        arguments.seed.is_none(),
        "--seed goes only with `soak --faults N`, `differential --schedules N` or `variations --targets N`"
    );
    let registry = suite::registry();
    if let Some(name) = &arguments.child {
        return Ok(harness::run_child(
            registry.find(name).context("no such test")?,
        ));
    }
    if arguments.words == ["faults-table"] {
        let tests = registry.select(&[Group::Faults], &[], arguments.transport, true)?;
        print!("{}", faults::table(&runner(true)?.run(&tests, &[])));
        return Ok(ExitCode::SUCCESS);
    }
    let mut tests = registry.select(
        &arguments.groups,
        &arguments.words,
        arguments.transport,
        arguments.all,
    )?;
    arguments.part.narrow(&registry, &mut tests)?;
    if arguments.list {
        // A reader such as head(1) may leave early.
        let _ = tests
            .iter()
            .try_for_each(|test| writeln!(std::io::stdout(), "{}", test.name));
        return Ok(ExitCode::SUCCESS);
    }
    Ok(status(&runner(false)?.run(&tests, &[])))
}

fn runner(use_stderr: bool) -> Result<Runner> {
    // The tests unload modules, take CPUs offline and make allocations fail.
    ensure!(
        matches!(std::env::var("NVMEOF_DRIVER").as_deref(), Ok("rust" | "c")),
        "NVMEOF_DRIVER is not `rust` or `c`; run this in the test VM: tools/vm -- nvmeof-selftests"
    );
    ensure!(rustix::process::geteuid().is_root(), "the tests need root");
    Runner::new(use_stderr)
}

fn status(reports: &[Report]) -> ExitCode {
    match reports.iter().all(|report| report.outcome.is_ok()) {
        true => ExitCode::SUCCESS,
        false => ExitCode::FAILURE,
    }
}
