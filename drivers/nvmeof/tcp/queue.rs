// SPDX-License-Identifier: GPL-2.0

//! The [`Queue`] of an NVMe/TCP connection, with TLS or without, and its ICReq/ICResp exchange.

use super::{
    engine::{
        Engine,
        State, //
    },
    gathering::{
        Held,
        Sender,
        Timer, //
    },
    icresp::IcRespBuffer,
};
use crate::{
    base::Cause,
    transport::{
        Core,
        PendingCommand,
        Queue,
        Submission,
        TransferLimits,
        Waiter, //
    },
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::{
        Arc,
        ArcBorrow, //
    },
};
use kernel_ext::{
    block::{
        Batch,
        Request,
        RequestId, //
    },
    net::SocketAddress, //
};
use nvmeof_proto::{
    host::watchdog::Activity,
    statistics::QueueStatistics,
    tcp::pdu::{
        IcReq,
        TermReq,
        TermStatus, //
    },
};

/// How long the target has to accept the connection and to answer the ICReq.
pub(super) const CONNECT_TIME: Duration = Duration::from_secs(10);

/// How a queue is locked and how it moves bytes, which is all that TLS changes.
pub(super) trait SocketQueue: Sender + Sized + 'static {
    type Core: Core;
    /// The memory in which messages are put together.
    type Outbox;
    /// The guard of the queue's lock.
    type Locked<'a>;

    fn engine(&self) -> &Engine<Self::Core>;

    /// Takes the queue's lock. Sleeps.
    fn lock(&self) -> Self::Locked<'_>;

    fn state<'a>(locked: &'a mut Self::Locked<'_>) -> &'a mut State<Self::Core, Self::Outbox>;

    /// Calls [`State::before_submitting`] with the socket locked.
    fn before_submitting(&self, locked: &mut Self::Locked<'_>);

    /// Sends the queued PDUs, as many as fit in each `sendmsg`, and leaves the excess to the
    /// worker.
    fn send(self: ArcBorrow<'_, Self>, locked: &mut Self::Locked<'_>);

    /// Sends an ICReq or an H2CTermReq, and tells whether the socket took all of it.
    fn send_pdu(&self, locked: &mut Self::Locked<'_>, pdu: &[u8]) -> Result<bool>;

    /// Adds the bytes that have arrived to `icresp`. Fails if no more can come although some lack.
    fn receive_icresp(&self, icresp: &mut IcRespBuffer) -> Result<(), Cause>;

    /// Busy-polls the network device once. Does not sleep.
    fn poll_device(&self);

    /// Resets the connection, and waits for the queue's work items. The lock must not be held.
    fn abort(&self);

    /// Whether a packet with the data of a command can still leave this machine.
    fn has_data_in_flight(&self) -> bool;

    fn local_address(&self) -> Result<SocketAddress>;

    fn incoming_cpu(&self) -> Option<u32>;
}

/// Waits for the TCP handshake. The socket's state changes must wake `waiter`.
pub(super) fn wait_for_connection(
    waiter: &Waiter,
    mut is_established: impl FnMut() -> Result<bool>,
) -> Result<(), Cause> {
    let settled = || is_established().map(|up| up.then_some(())).transpose();
    waiter
        .wait_for("the TCP connection", CONNECT_TIME, settled)?
        .map_err(Cause::system("connect"))
}

/// Sends the ICReq, and opens the queue if an acceptable ICResp comes within `limit`. Data that
/// arrives must wake the core's [`Waiter`].
///
/// The caller must then start the queue's worker: another PDU or a FIN may have come already.
pub(super) fn initialize<Q: SocketQueue>(queue: &Arc<Q>, limit: Duration) -> Result<(), Cause> {
    let (engine, failed) = (queue.engine(), Cause::system("connect"));
    let icreq = IcReq::new(engine.digests());
    let sent = queue.send_pdu(&mut queue.lock(), icreq.as_bytes());
    if !sent.map_err(&failed)? {
        return Err(failed(ENOMEM));
    }
    let mut icresp = IcRespBuffer::new();
    let received = || {
        let received = queue.receive_icresp(&mut icresp);
        (received.is_err() || icresp.is_whole()).then_some(received)
    };
    let waiter = engine.core.waiter();
    let received = waiter.wait_for("the target's greeting", limit, received);
    (received.and_then(|received| received)).map_err(|cause| icresp.explain(cause))?;
    let foreign = icresp
        .foreign_protocol()
        .map(|text| Cause::Other(text, EINVAL));
    let timer = Timer::new(queue.clone()).map_err(&failed)?;
    let mut locked = queue.lock();
    let opened = Q::state(&mut locked).open(icresp, engine.digests(), Held::new(timer));
    opened.map_err(|cause| foreign.unwrap_or(cause))
}

impl<C: Core, Q: SocketQueue<Core = C>> Queue<C::Driver> for Q {
    fn submit_requests(self: ArcBorrow<'_, Self>, requests: Batch<'_, C::Driver>, last: bool) {
        let mut locked = self.lock();
        self.before_submitting(&mut locked);
        let state = Q::state(&mut locked);
        let is_urgent = self.engine().enqueue_requests(state, requests);
        if last && (is_urgent || !state.try_to_hold()) {
            self.send(&mut locked);
        }
    }

    fn commit(self: ArcBorrow<'_, Self>) {
        self.send(&mut self.lock());
    }

    /// Only drives the device. Replies are handled as ever: in softirq, perhaps on another CPU, or
    /// with TLS by the worker, as decrypting sleeps.
    fn poll(&self) -> bool {
        self.poll_device();
        self.engine().poll()
    }

    fn submit(
        self: ArcBorrow<'_, Self>,
        submission: Submission<C::Driver>,
        spare: u16,
    ) -> Result<(), PendingCommand<C::Driver>> {
        let mut locked = self.lock();
        self.engine()
            .enqueue(Q::state(&mut locked), submission, spare)?;
        self.engine().publish(Q::state(&mut locked));
        self.send(&mut locked);
        Ok(())
    }

    fn abandon_reads(&self) -> bool {
        self.engine().abandon_reads(Q::state(&mut self.lock()));
        false
    }

    fn has_request(&self, test: &dyn Fn(&Request<C::Driver>) -> bool) -> bool {
        Q::state(&mut self.lock())
            .connection
            .has_job(|pending| pending.request().is_some_and(test))
    }

    fn reserve_id(&self, request: RequestId) -> Option<u16> {
        Q::state(&mut self.lock())
            .connection
            .reserve_id(|pending| pending.request().is_some_and(|own| own.id() == request))
    }

    fn close(&self) {
        {
            let mut locked = self.lock();
            if let Some(term_req) = Q::state(&mut locked).close() {
                // The connection is reset whether or not the H2CTermReq goes.
                let _ = self.send_pdu(&mut locked, term_req.as_bytes());
            }
        }
        self.abort();
        self.engine().drain(Q::state(&mut self.lock()));
    }

    fn has_packets_out(&self) -> bool {
        self.has_data_in_flight()
    }

    fn terminate(&self) {
        let term_req = TermReq::from_host(TermStatus::SEQUENCE_ERROR, 0);
        // The caller finds out by other means whether it has had an effect.
        let _ = self.send_pdu(&mut self.lock(), term_req.as_bytes());
    }

    fn activity(&self) -> Activity {
        self.engine().activity()
    }

    fn outstanding(&self) -> u32 {
        self.engine().outstanding()
    }

    fn move_statistics(&self, total: &mut QueueStatistics) {
        Q::state(&mut self.lock()).meter.move_into(total);
    }

    fn limits(&self) -> TransferLimits {
        self.engine().limits()
    }

    fn source_address(&self) -> Option<SocketAddress> {
        self.local_address().ok()
    }

    fn receiving_cpu(&self) -> Option<u32> {
        self.incoming_cpu()
    }
}
