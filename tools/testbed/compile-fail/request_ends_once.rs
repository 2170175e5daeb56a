// SPDX-License-Identifier: GPL-2.0

//! Each way to end a request consumes it.

use core::time::Duration;
use kernel_ext::block::*;

pub fn after_completing<T: PathOperations>(request: Request<T>, done: &mut Completions) {
    done.push(request);
    done.push(request); //~ E0382
}

pub fn after_failing<T: PathOperations>(request: Request<T>, done: &mut Completions) {
    request.fail(Failure::Io);
    done.push(request); //~ E0382
}

pub fn after_requeueing<T: PathOperations>(request: Request<T>) {
    request.requeue(Duration::ZERO);
    request.fail(Failure::Io); //~ E0382
}

pub fn after_stealing<T: PathOperations>(request: Request<T>) {
    request.steal().resubmit();
    request.fail(Failure::Io); //~ E0382
}

pub fn after_withholding<T: PathOperations>(request: Request<T>) {
    request.withhold().deliver();
    request.fail(Failure::Io); //~ E0382
}
