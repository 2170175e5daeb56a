// SPDX-License-Identifier: GPL-2.0

//! One schedule, from its seed to its end.

use crate::{
    agenda::{Agenda, Event, Work},
    application::{Task, TASKS},
    association::Association,
    controller::Controller,
    fencing::Table,
    plan::{Plan, Trouble, FIRST_STEERED, START},
    random::Random,
    referee::{Invariant, Referee, Sight},
    routing::Head,
    target::Target,
};
use nvmeof_proto::{
    ana::AnaState,
    host::lifecycle::State,
    time::{seconds, Instant},
};

/// Far beyond the end of every fault, timeout and fence.
const HORIZON: Instant = Instant(seconds(400));

/// Stops a schedule that spins without time passing.
const MAX_EVENTS: usize = 100_000;

/// A change to a machine's input or action that removes a protection, to show that an invariant can
/// fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sabotage {
    FencingOff,
    FenceIgnoresTbkas,
    FenceIgnoresQuiesceTime,
    ShutdownTakenOnTrust,
    AnyNodeIsBelieved,
    SuspectsNotListed,
    RangesBesideAnotherHost,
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
    /// The last takes the place of a writer that has been killed.
    pub(crate) tasks: [Task; TASKS + 1],
    pub(crate) suspects: Table,
    /// The last that was given to a write.
    pub(crate) version: u32,
    pub(crate) head: Head,
    pub(crate) controllers: Vec<Controller>,
    /// By session. A fence outlives its controller.
    pub(crate) associations: Vec<Association>,
    pub(crate) target: Target,
    pub(crate) referee: Referee,
    sabotage: Option<Sabotage>,
    faults_left: usize,
}

impl World {
    pub(crate) fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let mut random = Random(seed);
        let (mut plan, now) = (Plan::new(&mut random), Instant::default());
        if seed >= FIRST_STEERED {
            plan.steer(&mut random);
        }
        let mut agenda = Agenda::default();
        for task in 0..TASKS {
            agenda.add(START, Event::Submit { task });
        }
        for (fault, times) in plan.faults.iter().enumerate() {
            agenda.add(times.from, Event::FaultBegins { fault });
            agenda.add(times.until, Event::FaultEnds { fault });
        }
        let mut world = Self {
            now,
            agenda,
            tasks: Default::default(),
            suspects: Table::default(),
            version: 0,
            head: Head::new(&plan),
            controllers: Vec::new(),
            associations: Vec::new(),
            target: Target::new(&plan, &mut random),
            referee: Referee::default(),
            sabotage,
            faults_left: plan.faults.len(),
            random,
            plan,
        };
        (0..world.plan.paths).for_each(|path| world.create_controller(path));
        world
    }

    /// Runs `work` at once, even if it was due later.
    pub(crate) fn start(&mut self, work: Work) {
        self.agenda.start(self.now, work);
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
                self.check_progress(at);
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
            && self.tasks[..TASKS].iter().all(|task| task.finished)
            && self.tasks[TASKS].replaces.is_none()
            && self.controllers.iter().all(|c| self.is_settled(c))
            && !self.target.may_still_write(self.now)
    }

    /// Whether a controller is as it should be once every fault is over.
    fn is_settled(&self, controller: &Controller) -> bool {
        let path = controller.path_state(self.now);
        let is_best = path.verified && !path.silent && path.ana == Some(AnaState::Optimized);
        match controller.state() {
            State::Live => is_best || self.head.requeue.is_retired(),
            state => state == State::Dead,
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::FaultBegins { fault } => self.begin_fault(fault),
            Event::FaultEnds { fault } => self.end_fault(fault),
            Event::Submit { task } => self.submit(task),
            Event::Work(Work::Recover { path }) => self.recover(path),
            Event::Work(Work::Monitor { path }) => self.monitor(path),
            Event::Work(Work::Scan { path }) => self.scan(path),
            Event::Work(Work::ReadAna { path }) => self.read_ana(path),
            Event::Work(Work::Fence { session }) => self.poll_fence(session),
            Event::Work(Work::AbortDeadline { session }) => self.check_abort(session),
            Event::Work(Work::Prove { session }) => self.prove(session),
            Event::Work(Work::Release) => self.release_changes(),
            Event::Asked {
                session,
                via,
                question,
            } => self.answer_question(session, via, question),
            Event::Answered { session, answer } => self.take_answer(session, answer),
            Event::Stops { session } => self.stop_session(session),
            Event::Work(Work::Requeue) => self.requeue(),
            Event::Work(Work::RemoveHead) => self.remove_head_if_due(),
            Event::Dispatch { path, request } => self.dispatch(path, request),
            Event::ReachesTarget(command) => self.receive_command(command),
            Event::Runs(command) => self.run_command(command),
            Event::ReachesHost { session, answer } => self.deliver(session, answer),
            Event::KeepAliveTimer { session } => self.check_keep_alive(session),
        }
    }

    fn begin_fault(&mut self, index: usize) {
        let fault = self.plan.faults[index];
        self.note_fault(fault);
        match fault.trouble {
            Trouble::UserReset => self.reset(fault.path),
            Trouble::UserDrain => self.set_drained(fault.path, true),
            Trouble::UserDelete { .. } => {
                self.referee.paths[fault.path].condemn(self.now);
                self.delete(fault.path);
            }
            _ => self.disturb_target(fault),
        }
    }

    fn end_fault(&mut self, index: usize) {
        let fault = self.plan.faults[index];
        let controller = &self.controllers[fault.path];
        self.faults_left -= 1;
        match fault.trouble {
            Trouble::Ana { .. } => self.restore_ana(fault.path),
            Trouble::UserDrain => self.set_drained(fault.path, false),
            Trouble::OtherVolume => self.restore_volume(fault.path),
            Trouble::NoNamespace => self.restore_namespace(fault.path),
            Trouble::UserDelete { returns } if returns && controller.state() == State::Dead => {
                self.referee.paths[fault.path] = Default::default();
                self.referee.saw(Sight::ConnectAfterDelete);
                self.create_controller(fault.path);
            }
            _ => {}
        }
    }
}
