// SPDX-License-Identifier: GPL-2.0

//! The thread of one connection, on any transport.
//!
//! It sleeps in one place only, so commands flow while others are delayed and while the host is
//! slow to read. The replies to everything that arrived together leave together.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{iter, mem};

use crate::link::{Arrival, Link};
use crate::queue::Mail;
use crate::request::Stage;
use crate::{
    command, Action, Completion, Controller, Ending, Greeting, Pdu, Queue, Reply, Request,
};

/// With this much data in replies, sending does not wait for the rest of the batch.
const EARLY_FLUSH: usize = 256 << 10;

/// Longer delays are cut to this, which `Instant` can hold.
const MAX_DELAY: Duration = Duration::from_secs(365 * 24 * 3600);

pub(crate) struct Worker<L> {
    queue: Queue,
    link: L,
    /// The time of the last wake-up. Reading the clock is costly under emulation.
    now: Instant,
    /// Requests by when they are due, and then by order of arrival.
    delayed: BTreeMap<(Instant, u64), Request>,
    delays: u64,
    delayed_accept: Option<(Instant, Vec<u8>)>,
    outgoing: VecDeque<Pdu>,
    unsent_data: usize,
    paused_until: Option<Instant>,
    gathered: Vec<Vec<Pdu>>,
    gather_until: Option<Instant>,
    commands: u64,
    // Last, so that it runs when the connection and the requests are gone.
    registration: Registration,
}

/// Takes a queue off its controller's and its port's lists, even if a hook panics.
struct Registration(Queue);

impl Drop for Registration {
    fn drop(&mut self) {
        self.0.close(Ending::Failed("its thread stopped".into()));
        self.0.retire();
        self.0.port().forget(&self.0);
    }
}

impl<L: Link> Worker<L> {
    pub(crate) fn new(queue: Queue, link: L) -> Self {
        Self {
            registration: Registration(queue.clone()),
            queue,
            link,
            now: Instant::now(),
            delayed: BTreeMap::new(),
            delays: 0,
            delayed_accept: None,
            outgoing: VecDeque::new(),
            unsent_data: 0,
            paused_until: None,
            gathered: Vec::new(),
            gather_until: None,
            commands: 0,
        }
    }

    pub(crate) fn run(mut self) {
        let Err(mut ending) = self.serve();
        if ending == Ending::AdminQueueClosed {
            ending = self.host_ending().unwrap_or(ending);
        }
        let queue = &self.queue;
        queue.close(ending.clone());
        queue.port().core().log(format_args!("{queue}: {ending}"));
        queue.port().note_ending(ending.clone());
        queue.retire();
        self.link.close(&ending);
        run_leftovers(queue, self.delayed);
        drop(self.registration);
    }

    fn serve(&mut self) -> Result<Infallible, Ending> {
        loop {
            // In this order, so that a port just woken does not judge keep-alives by an old time.
            let silent = self.queue.port().is_silent();
            self.now = Instant::now();
            self.check_open()?;
            for mail in self.queue.take_mail() {
                match mail {
                    Mail::Enter(request) => self.enter(request)?,
                    Mail::Proceed(request) => self.proceed(request)?,
                    Mail::Send(pdus) => self.outgoing.extend(pdus),
                    Mail::Aborted(id) => self.end_delay(id)?,
                }
            }
            while let Some(due) = self.delayed.first_entry().filter(|e| e.key().0 <= self.now) {
                let request = due.remove();
                if !is_fenced(&self.queue, self.now) {
                    self.proceed(request)?;
                }
            }
            if !silent {
                self.receive_and_send()?;
            }
            let next_due = self.delayed.keys().next().map(|(due, _)| *due);
            if self.queue.port().is_silent() {
                self.queue.bell().wait([], next_due)?;
                continue;
            }
            let deadlines = [
                next_due,
                self.delayed_accept.as_ref().map(|(due, _)| *due),
                self.paused_until,
                self.gather_until,
                self.queue
                    .controller()
                    .and_then(|c| c.keep_alive_deadline()),
            ];
            self.link.wait(deadlines.into_iter().flatten().min())?;
        }
    }

    fn end_delay(&mut self, id: u16) -> Result<(), Ending> {
        let found = self.delayed.iter().find(|(_, request)| request.id() == id);
        let request = found
            .map(|(key, _)| *key)
            .and_then(|key| self.delayed.remove(&key));
        request.map_or(Ok(()), |request| self.proceed(request))
    }

    /// Reads and answers commands, and enforces KATO. A silent port skips this.
    fn receive_and_send(&mut self) -> Result<(), Ending> {
        if is_fenced(&self.queue, self.now) {
            return Err(Ending::KeepAliveExpired);
        }
        if let Some((_, answer)) = self.delayed_accept.take_if(|(due, _)| *due <= self.now) {
            self.link.accept(answer)?;
        }
        while !self.queue.port().is_silent() {
            let Some(arrival) = self.link.receive()? else {
                break;
            };
            self.arrive(arrival)?;
            self.check_open()?;
            if self.unsent_data >= EARLY_FLUSH {
                self.flush()?;
            }
        }
        if self.gather_until.is_some_and(|due| due <= self.now) {
            self.release_gathered()?;
        }
        self.flush()
    }

    fn check_open(&self) -> Result<(), Ending> {
        self.queue.ending().cloned().map_or(Ok(()), Err)
    }

    /// Finds an H2CTermReq or a close that the host sent on this queue as it closed the admin
    /// queue.
    fn host_ending(&mut self) -> Option<Ending> {
        if let Err(ending) = self.link.wait(Some(self.now)) {
            return Some(ending);
        }
        iter::from_fn(|| self.link.receive().transpose()).find_map(Result::err)
    }

    fn arrive(&mut self, arrival: Arrival) -> Result<(), Ending> {
        match arrival {
            Arrival::ConnectRequest(answer) => self.answer_connect_request(answer),
            Arrival::Capsule(request) => {
                self.count_arrival();
                self.enter(request)
            }
            Arrival::Invalid(request, status) => {
                self.count_arrival();
                self.enter(request.answered(status))
            }
            Arrival::Data(request) => self.proceed(request),
            Arrival::BadData(request, status) => self.enter(request.answered(status)),
        }
    }

    fn answer_connect_request(&mut self, mut answer: Vec<u8>) -> Result<(), Ending> {
        let hooks = &self.queue.port().core().hooks;
        let scripted = hooks.accept(&self.queue, &mut answer);
        match scripted.unwrap_or_else(|| self.queue.config().greeting.clone()) {
            Greeting::Prompt => self.link.accept(answer)?,
            Greeting::After(delay) => self.delayed_accept = Some((self.after(delay), answer)),
            Greeting::Never => {}
            Greeting::Reject(reason) => {
                self.link.reject(&reason);
                return Err(Ending::Reset);
            }
        }
        Ok(())
    }

    fn count_arrival(&mut self) {
        self.commands += 1;
        self.queue.port().count(|counters| counters.received += 1);
        if let Some(controller) = self.queue.controller() {
            let mut state = controller.state();
            state.counters.received += 1;
            if controller.config().tbkas {
                state.restart_keep_alive(self.now);
            }
        }
    }

    /// Asks the hooks of the request's stage, and does as they say.
    fn enter(&mut self, mut request: Request) -> Result<(), Ending> {
        let port = self.queue.port();
        let hooks = &port.core().hooks;
        let action = match &mut request.stage {
            Stage::Capsule => hooks.capsule(&request),
            Stage::Command(_) => match (hooks.command(&request), port.service_delay()) {
                (Action::Pass, delay) if request.is_io() && !delay.is_zero() => {
                    Action::Delay(delay)
                }
                (Action::Pass, _) => self.pause_for(&request),
                (action, _) => action,
            },
            Stage::Reply(reply) => {
                let mut reply = mem::replace(reply, Reply::success());
                let action = hooks.reply(&request, &mut reply);
                request.stage = Stage::Reply(reply);
                action
            }
        };
        match action {
            Action::Pass => return self.proceed(request),
            Action::Fail(status) => return self.replace_reply(request, status.into()),
            Action::Reply(reply) => return self.replace_reply(request, reply),
            Action::Delay(delay) => {
                self.delays += 1;
                let key = (self.after(delay), self.delays);
                self.delayed.insert(key, request);
            }
            Action::Drop => {}
            Action::Disconnect => return Err(Ending::Reset),
            Action::Hold(holder) => holder.put(request),
        }
        Ok(())
    }

    /// Delays all but Fabrics commands while the controller activates firmware.
    fn pause_for(&self, request: &Request) -> Action {
        let controller = request.controller();
        let paused = controller.filter(|_| request.command().fabrics_type().is_none());
        match paused.map(|controller| controller.state().pause_left(self.now)) {
            Some(left) if !left.is_zero() => Action::Delay(left),
            _ => Action::Pass,
        }
    }

    fn replace_reply(&mut self, request: Request, reply: Reply) -> Result<(), Ending> {
        match request.stage {
            Stage::Reply(_) => self.proceed(request.answered(reply)),
            _ => self.enter(request.answered(reply)),
        }
    }

    /// Does the work of the request's stage.
    fn proceed(&mut self, mut request: Request) -> Result<(), Ending> {
        match &mut request.stage {
            Stage::Capsule => self.collect_data(request),
            Stage::Command(_) => match command::run(request, self.now) {
                Some(answered) => self.enter(answered),
                None => Ok(()),
            },
            Stage::Reply(reply) => {
                let reply = mem::replace(reply, Reply::success());
                self.send_reply(&request, reply)
            }
        }
    }

    fn collect_data(&mut self, mut request: Request) -> Result<(), Ending> {
        if let Err(status) = command::check_size(&request) {
            return self.enter(request.answered(status));
        }
        if request.missing() == 0 {
            let controller = request.controller().filter(|_| request.is_io());
            let admit = |found: &Controller| found.admit(self.queue.id()?, request.id());
            request.stage = Stage::Command(controller.and_then(admit));
            return self.enter(request);
        }
        let mut pdus = vec![self.link.solicit(&request)];
        self.queue.port().core().hooks.send(&request, &mut pdus);
        self.outgoing.extend(pdus);
        self.link.expect(request)
    }

    fn send_reply(&mut self, request: &Request, reply: Reply) -> Result<(), Ending> {
        let mut completion = Completion::new(request.id(), reply.status, reply.result);
        if let Some(binding) = self.queue.binding() {
            completion.sq_id = binding.id.into();
            completion.sq_head = match binding.flow_control {
                true => (self.commands % u64::from(binding.entries)) as u16,
                false => u16::MAX,
            }
            .into();
        }
        self.unsent_data += reply.data.len();
        let mut pdus = Vec::with_capacity(2);
        self.link.frame(request, reply.data, completion, &mut pdus);
        self.queue.port().core().hooks.send(request, &mut pdus);

        let Some(gather) = self.queue.config().gather.filter(|_| request.is_io()) else {
            self.outgoing.extend(pdus);
            return Ok(());
        };
        if self.gathered.is_empty() {
            self.gather_until = gather.timeout.map(|timeout| self.after(timeout));
        }
        self.gathered.push(pdus);
        if self.gathered.len() >= gather.commands {
            self.release_gathered()?;
        }
        Ok(())
    }

    fn release_gathered(&mut self) -> Result<(), Ending> {
        self.gather_until = None;
        let group = self.queue.config().gather.map_or(1, |gather| gather.group);
        for (index, pdus) in mem::take(&mut self.gathered).into_iter().enumerate() {
            self.outgoing.extend(pdus);
            if (index + 1) % group == 0 {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Ending> {
        self.check_open()?;
        if self.queue.port().is_silent() {
            return Ok(());
        }
        self.unsent_data = 0;
        self.paused_until.take_if(|due| *due <= self.now);
        while self.paused_until.is_none() {
            match self.outgoing.pop_front() {
                None => break,
                Some(Pdu::Pause(pause)) => self.paused_until = Some(self.after(pause)),
                Some(Pdu::Close) if self.link.flush()? => return Err(Ending::Closed),
                Some(Pdu::Close) => {
                    self.outgoing.push_front(Pdu::Close);
                    return Ok(());
                }
                Some(pdu) => self.link.push(pdu)?,
            }
        }
        self.link.flush().map(drop)
    }

    fn after(&self, delay: Duration) -> Instant {
        self.now + delay.min(MAX_DELAY)
    }
}

fn is_fenced(queue: &Queue, now: Instant) -> bool {
    let controller = queue.controller();
    controller.is_some_and(|controller| controller.state().is_expired(now))
}

/// Runs the I/O commands that were delayed when the connection ended, each at its time.
fn run_leftovers(queue: &Queue, mut delayed: BTreeMap<(Instant, u64), Request>) {
    delayed.retain(|_, request| request.is_io() && matches!(request.stage, Stage::Command(_)));
    let stopping = &queue.port().core().stopping;
    while let Some(next) = delayed.first_entry() {
        let (due, now) = (next.key().0, Instant::now());
        if stopping.load(SeqCst) || is_fenced(queue, now) {
            return;
        }
        if due <= now {
            command::run(next.remove(), now);
        } else if queue.bell().wait([], Some(due)).is_err() {
            return;
        }
    }
}
