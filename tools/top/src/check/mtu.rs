// SPDX-License-Identifier: GPL-2.0

//! Finds a path that passes small packets and drops large ones without telling the sender.
//!
//! Connecting and Keep Alive work on such a path, so it looks healthy until a large transfer hangs.

use std::collections::BTreeMap;
use std::path::Path;
use std::{io, panic, thread};

use super::echo::{Echo, Pinger};
use super::report::{Remark, Report};
use super::route::Flow;
use crate::controller::Controller;

const CHECK: &str = "mtu";

/// Sizes are those of whole IP packets, as an MTU is.
const SMALL: usize = 64;
const ETHERNET: usize = 1500;

/// How often a size is tried before it counts as lost.
const ATTEMPTS: usize = 3;
const FLOWS_AT_ONCE: usize = 64;

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    Passes(usize),
    Drops { passes: usize, lost: usize },
    NoAnswer,
    Unsteady,
}

pub(super) fn review(report: &mut Report, sysfs: &Path, controllers: &[&Controller]) {
    let mut flows: BTreeMap<Flow, Vec<_>> = BTreeMap::new();
    for controller in controllers {
        let users = flows.entry(Flow::of(sysfs, controller)).or_default();
        users.push(controller.name);
    }
    for flows in Vec::from_iter(flows).chunks(FLOWS_AT_ONCE) {
        thread::scope(|scope| {
            let probes = flows.iter().map(|(flow, _)| scope.spawn(|| examine(flow)));
            for (probe, (_, users)) in Vec::from_iter(probes).into_iter().zip(flows) {
                let remark = probe.join().unwrap_or_else(|e| panic::resume_unwind(e));
                users
                    .iter()
                    .for_each(|name| report.add(name, remark.clone()));
            }
        });
    }
}

fn examine(flow: &Flow) -> Remark {
    let target = &flow.target;
    let unknown = |why: &str| {
        let text = format!("Cannot tell whether large packets reach {target}: {why}.");
        Remark::unknown(CHECK, text)
    };
    match Pinger::open(flow).and_then(|mut pinger| probe(&mut pinger)) {
        Ok(Verdict::Passes(size)) => Remark::info(
            CHECK,
            format!("Packets of {size} bytes, the most that the route takes, get an answer."),
        ),
        Ok(Verdict::Drops { passes, lost }) => Remark::finding(
            CHECK,
            format!(
                "{target} answers packets of {passes} bytes, but not of {lost}, which is the \
                 route's MTU. Such a path connects and looks healthy, and large transfers can \
                 hang on it. Set the same MTU on this host, the target and every switch between."
            ),
        ),
        Ok(Verdict::NoAnswer) => unknown("it does not answer small pings (ICMP echo) either"),
        Ok(Verdict::Unsteady) => unknown("it answers pings (ICMP echo) only now and then"),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            unknown("this user may not send pings; run this as root")
        }
        Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => {
            unknown("the controller's source address is not in this network namespace")
        }
        Err(error) => unknown(&error.to_string()),
    }
}

fn passes(echo: &mut impl Echo, size: usize) -> io::Result<bool> {
    for _ in 0..ATTEMPTS {
        if echo.is_answered(size)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn probe(echo: &mut impl Echo) -> io::Result<Verdict> {
    if !passes(echo, SMALL)? {
        return Ok(Verdict::NoAnswer);
    }
    let mut size = echo.mtu()?;
    while !passes(echo, size)? {
        // A router that refuses a packet says so, which lowers the route's MTU. That is no fault.
        match echo.mtu()? {
            lower if lower < size => size = lower,
            _ => return confirm_loss(echo, size),
        }
    }
    Ok(Verdict::Passes(size))
}

/// Tells a loss that is due to size from one by chance, or by a limit on the rate of answers.
fn confirm_loss(echo: &mut impl Echo, lost: usize) -> io::Result<Verdict> {
    for _ in 0..ATTEMPTS {
        if echo.is_answered(lost)? {
            return Ok(Verdict::Passes(lost));
        }
        if !(echo.is_answered(SMALL)? && echo.is_answered(SMALL)?) {
            return Ok(Verdict::Unsteady);
        }
    }
    let passes = match lost > ETHERNET && passes(echo, ETHERNET)? {
        true => ETHERNET,
        false => SMALL,
    };
    Ok(Verdict::Drops { passes, lost })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A network that answers as `answers` says, given the size, the count so far and the MTU.
    struct Model<F> {
        mtu: usize,
        sent: usize,
        answers: F,
    }

    impl<F: Fn(usize, usize, &mut usize) -> bool> Echo for Model<F> {
        fn mtu(&self) -> io::Result<usize> {
            Ok(self.mtu)
        }

        fn is_answered(&mut self, size: usize) -> io::Result<bool> {
            self.sent += 1;
            Ok((self.answers)(size, self.sent, &mut self.mtu))
        }
    }

    fn verdict(answers: impl Fn(usize, usize, &mut usize) -> bool) -> Verdict {
        let (mtu, sent) = (9000, 0);
        probe(&mut Model { mtu, sent, answers }).unwrap()
    }

    #[test]
    fn only_a_steady_loss_of_large_packets_is_a_fault() {
        let drops = |passes| Verdict::Drops { passes, lost: 9000 };
        assert_eq!(verdict(|_, _, _| true), Verdict::Passes(9000));
        assert_eq!(verdict(|size, _, _| size <= 5000), drops(1500));
        assert_eq!(verdict(|size, _, _| size <= 1400), drops(SMALL));
        assert_eq!(verdict(|_, _, _| false), Verdict::NoAnswer);
        assert_eq!(verdict(|_, sent, _| sent == 1), Verdict::Unsteady);
        assert_eq!(verdict(|_, sent, _| sent % 5 == 1), Verdict::Unsteady);
        assert_eq!(verdict(|_, sent, _| sent % 4 == 1), Verdict::Passes(9000));
    }

    #[test]
    fn a_router_that_reports_its_mtu_is_no_fault() {
        let router = |size, _, mtu: &mut usize| {
            *mtu = if size > 1400 { 1400 } else { *mtu };
            size <= 1400
        };
        assert_eq!(verdict(router), Verdict::Passes(1400));
    }
}
