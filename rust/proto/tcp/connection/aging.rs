// SPDX-License-Identifier: GPL-2.0

//! Raising the priority of commands that have waited long.
//!
//! A ninth of a slow link can be too little to send a deep queue within `io_timeout`. So priorities
//! hold a command up for two rounds at most, and it then queues with those that were overtaking it.

use super::{
    Connection,
    Slot, //
};
use crate::time::{
    millis,
    Instant, //
};
use core::{
    mem,
    ops::DerefMut,
    time::Duration, //
};

const AGING_INTERVAL: Duration = millis(750);

impl<T, S: DerefMut<Target = [Slot<T>]>> Connection<S> {
    /// To be called whenever the socket is full, after [`sent`](Self::sent).
    pub fn age(&mut self, now: Instant) {
        if now < self.next_aging {
            return;
        }
        self.next_aging = now + AGING_INTERVAL;
        let overtaker = self.send_lists.take_overtaker();
        // The command of a PDU that must go first has to stay at the head of its send list.
        let partial = self.partial.map(|partial| partial.id);
        let mut raised = false;
        for exchange in self.slots.iter_mut() {
            let is_old = mem::replace(&mut exchange.aged, true);
            let may_move = partial != Some(exchange.capsule.command.command_id.get());
            let higher = overtaker.filter(|higher| (*higher as u8) < exchange.priority as u8);
            if let Some(higher) = higher.filter(|_| is_old && may_move) {
                (exchange.priority, raised) = (higher, true);
            }
        }
        if raised {
            self.rebuild_send_lists();
        }
    }

    /// Puts each waiting command on the send list of its priority, behind those that were on it.
    fn rebuild_send_lists(&mut self) {
        let old = mem::take(&mut self.send_lists);
        for first in old.heads() {
            let mut next = Some(first);
            while let Some((id, exchange)) = next.and_then(|id| Some((id, self.slots.get_mut(id)?)))
            {
                next = exchange.next.take();
                let list = exchange.send_list();
                self.send_lists.push(list, id, &mut self.slots);
            }
        }
    }
}
