// SPDX-License-Identifier: GPL-2.0

//! Block requests: from a path's hardware queue to a command, and from its outcome to an end.
//!
//! A path never keeps a request while it has no association. The request gives its bios back to the
//! head, which holds them without a tag.

mod complete;
mod passthru;
mod special;
mod submit;

pub(crate) use self::{
    complete::{
        can_be_repeated,
        can_fail_over,
        complete,
        needs_fence,
        requeue, //
    },
    passthru::{
        answer_for,
        log_user_failure,
        note_user_reply,
        PassthruData, //
    },
    submit::{
        prepare,
        prepare_plain, //
    },
};

use self::complete::fail_over;
use super::{
    head::Head,
    ops::AssociationOps,
    path::{
        Metering,
        Path, //
    },
};
use crate::transport::Queue;
use kernel::{
    prelude::*,
    sync::{
        Arc,
        ArcBorrow, //
    },
};
use kernel_ext::block::{
    self,
    Batch,
    PathOperations,
    RequestId, //
};
use nvmeof_proto::host::retry::Retries;

pub(crate) type Request = block::Request<PathDriver>;

/// The I/O queues of a live association.
pub(crate) struct Route {
    queues: KVec<Arc<dyn Queue<PathDriver>>>,
    association: Arc<dyn AssociationOps>,
}

impl Route {
    pub(crate) fn new(
        queues: KVec<Arc<dyn Queue<PathDriver>>>,
        association: Arc<dyn AssociationOps>,
    ) -> Self {
        Self {
            queues,
            association,
        }
    }

    /// The queue for a hardware queue. They share if a reconnect was granted fewer.
    #[inline]
    fn queue(&self, index: usize) -> Option<ArcBorrow<'_, dyn Queue<PathDriver>>> {
        let shared = || self.queues.get(index.checked_rem(self.queues.len())?);
        let queue = self.queues.get(index).or_else(shared);
        queue.map(Arc::as_arc_borrow)
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct RequestData {
    retries: Retries,
    metering: Metering,
}

/// The blk-mq driver of path disks.
pub(crate) struct PathDriver;

impl PathOperations for PathDriver {
    type Head = Head;
    type Disk = Path;
    type Route = Route;
    type RequestData = RequestData;
    type PassthruData = PassthruData;

    #[inline]
    fn submit(route: Option<&Route>, index: usize, requests: Batch<'_, Self>, last: bool) {
        match route.and_then(|route| Some((route, route.queue(index)?))) {
            Some((route, queue)) => {
                queue.submit_requests(requests, last);
                route.association.has_io();
            }
            None => requests.for_each(fail_over),
        }
    }

    fn commit(route: &Route, index: usize) {
        if let Some(queue) = route.queue(index) {
            queue.commit();
        }
    }

    fn poll(route: &Route, index: usize) -> bool {
        route.queue(index).is_none_or(|queue| queue.poll())
    }

    fn timed_out(path: &Path, request: RequestId) {
        path.controller.ops().timed_out(path, request);
    }
}
