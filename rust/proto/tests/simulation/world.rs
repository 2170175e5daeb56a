// SPDX-License-Identifier: GPL-2.0

//! One schedule, from its seed to its end.

use crate::{
    agenda::{Agenda, Event},
    application::{Task, TASKS},
    controller::Controller,
    plan::{Plan, Trouble, START},
    random::Random,
    referee::{Invariant, Referee, Sight},
    routing::Head,
    target::Target,
};
use nvmeof_proto::{
    lifecycle::State,
    time::{seconds, Instant},
};

/// Far beyond the end of every fault, timeout and fence.
const HORIZON: Instant = Instant(seconds(300));

/// Stops a schedule that spins without time passing.
const MAX_EVENTS: usize = 100_000;

/// A protection that the host goes without, to show that an invariant can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sabotage {
    FencingOff,
    FenceIgnoresTbkas,
    FenceIgnoresQuiesceTime,
    ShutdownTakenOnTrust,
    LostFlushSucceeds,
    LostReadSucceeds,
    MovedReadKeepsItsSlot,
    ReadsStayOnSilentPath,
    AnaEventsIgnored,
    NoKeepAlive,
    LossTimeoutIgnored,
    FastFailIgnored,
    NoWaitForReconnect,
    RetryDelayIgnored,
}

pub(crate) struct World {
    pub(crate) now: Instant,
    pub(crate) agenda: Agenda,
    pub(crate) random: Random,
    pub(crate) plan: Plan,
    pub(crate) tasks: [Task; TASKS],
    pub(crate) head: Head,
    pub(crate) controllers: Vec<Controller>,
    pub(crate) target: Target,
    pub(crate) referee: Referee,
    sabotage: Option<Sabotage>,
    faults_left: usize,
}

impl World {
    pub(crate) fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let mut random = Random(seed);
        let (plan, now) = (Plan::new(&mut random), Instant::default());
        let mut agenda = Agenda::default();
        let mut controllers = Vec::new();
        for path in 0..plan.paths {
            controllers.push(Controller::new(plan.timeouts, now));
            agenda.add(now, Event::Recover { path });
        }
        for task in 0..TASKS {
            agenda.add(START, Event::Submit { task });
        }
        for (fault, times) in plan.faults.iter().enumerate() {
            agenda.add(times.from, Event::FaultBegins { fault });
            agenda.add(times.until, Event::FaultEnds { fault });
        }
        Self {
            now,
            agenda,
            tasks: Default::default(),
            head: Head::new(&plan),
            controllers,
            target: Target::new(&mut random),
            referee: Referee::default(),
            sabotage,
            faults_left: plan.faults.len(),
            random,
            plan,
        }
    }

    pub(crate) fn suffers(&self, sabotage: Sabotage) -> bool {
        self.sabotage == Some(sabotage)
    }

    /// Runs until all is quiet or an invariant fails.
    pub(crate) fn run(&mut self, trace: bool) {
        if trace {
            println!("{:#?}", self.plan);
        }
        while self.referee.broken.is_none() && !self.is_over() {
            let next = self.agenda.pop();
            let in_time = next.filter(|(at, _)| *at < HORIZON && self.agenda.total() < MAX_EVENTS);
            let Some((at, event)) = in_time else {
                return self.require(Invariant::NothingWaitsForEver, false);
            };
            if at > self.now {
                self.check_deadlines(at);
                self.now = at;
            }
            if trace {
                println!("{:12.6} {event:?}", at.0.as_secs_f64());
            }
            self.handle(event);
        }
    }

    fn is_over(&self) -> bool {
        self.faults_left == 0
            && self.tasks.iter().all(|task| task.finished)
            && self.controllers.iter().all(Controller::is_settled)
            && !self.target.may_still_write(self.now)
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::FaultBegins { fault } => self.begin_fault(fault),
            Event::FaultEnds { fault } => self.end_fault(fault),
            Event::Submit { task } => self.submit(task),
            Event::Recover { path } => self.recover(path),
            Event::Monitor { path } => self.monitor(path),
            Event::ReadAna { path } => self.read_ana(path),
            Event::Requeue => self.requeue(),
            Event::Retry { path, request } => self.dispatch(path, request),
            Event::FenceEnds(request) => self.fail_over(request),
            Event::ReachesTarget(command) => self.receive_command(command),
            Event::Runs(command) => self.run_command(command),
            Event::ReachesHost { session, answer } => self.deliver(session, answer),
            Event::KeepAliveTimer { session } => self.check_keep_alive(session),
        }
    }

    fn begin_fault(&mut self, index: usize) {
        let fault = self.plan.faults[index];
        let lifecycle = &mut self.controllers[fault.path].lifecycle;
        match fault.trouble {
            Trouble::UserReset => {
                lifecycle.reset();
                self.recover(fault.path);
            }
            Trouble::UserDelete { .. } => {
                lifecycle.delete();
                self.referee.paths[fault.path].condemn(self.now);
                self.enforce_deadlines(fault.path);
            }
            _ => self.disturb_target(fault),
        }
    }

    fn end_fault(&mut self, index: usize) {
        let fault = self.plan.faults[index];
        let controller = &mut self.controllers[fault.path];
        self.faults_left -= 1;
        match fault.trouble {
            Trouble::Ana { .. } => self.restore_ana(fault.path),
            Trouble::UserDelete { returns } if returns && controller.state() == State::Dead => {
                *controller = Controller::new(self.plan.timeouts, self.now);
                self.referee.paths[fault.path] = Default::default();
                self.referee.saw(Sight::ConnectAfterDelete);
                self.recover(fault.path);
            }
            _ => {}
        }
    }
}
