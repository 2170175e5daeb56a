// SPDX-License-Identifier: GPL-2.0

//! Each way to end or pass on stolen bios consumes them.

use kernel_ext::block::*;

pub fn after_resubmitting<T: HeadOperations>(bios: Stolen<T>) {
    bios.resubmit();
    bios.fail(); //~ E0382
}

pub fn after_failing<T: HeadOperations>(bios: Stolen<T>) {
    bios.fail();
    bios.resubmit(); //~ E0382
}

pub fn while_fenced<T: HeadOperations>(bios: Stolen<T>, fenced: &mut Stolen<T>) {
    fenced.append(bios);
    bios.resubmit(); //~ E0382
}
