// SPDX-License-Identifier: GPL-2.0

//! The part of QEMU's plugin interface, version 4, that counting needs.

use std::ffi::{c_char, c_int, c_uint, c_void, CStr};
use std::marker::PhantomData;

const INLINE_ADD_U64: c_uint = 0;
const LONGEST_INSTRUCTION: usize = 15;

/// `qemu_plugin_u64`: one field of each virtual CPU's element of a scoreboard.
#[repr(C)]
#[derive(Clone, Copy)]
struct Entry {
    scoreboard: *mut c_void,
    offset: usize,
}

extern "C" {
    fn qemu_plugin_register_vcpu_tb_trans_cb(id: u64, cb: unsafe extern "C" fn(u64, *mut c_void));
    fn qemu_plugin_tb_vaddr(block: *const c_void) -> u64;
    fn qemu_plugin_tb_n_insns(block: *const c_void) -> usize;
    fn qemu_plugin_tb_get_insn(block: *const c_void, index: usize) -> *mut c_void;
    fn qemu_plugin_insn_data(instruction: *const c_void, to: *mut c_void, room: usize) -> usize;
    fn qemu_plugin_scoreboard_new(element_size: usize) -> *mut c_void;
    fn qemu_plugin_u64_sum(entry: Entry) -> u64;
    fn qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(
        instruction: *mut c_void,
        operation: c_uint,
        entry: Entry,
        operand: u64,
    );
}

/// A count for each virtual CPU. It is never freed, as translated code refers to it.
pub(crate) struct Counter(Entry);

// SAFETY: A scoreboard belongs to QEMU as a whole, not to the thread that made it.
unsafe impl Send for Counter {}

impl Counter {
    pub(crate) fn new() -> Self {
        Self(Entry {
            // SAFETY: It takes any size, and aborts rather than fail.
            scoreboard: unsafe { qemu_plugin_scoreboard_new(size_of::<u64>()) },
            offset: 0,
        })
    }

    /// The total over all CPUs; a running one may be a few instructions ahead of it.
    pub(crate) fn sum(&self) -> u64 {
        // SAFETY: The scoreboard is live, and its elements are one `u64` each. QEMU moves
        // them only to add a CPU beyond the sixteenth, and our guests have at most eight.
        unsafe { qemu_plugin_u64_sum(self.0) }
    }
}

/// Straight-line guest code that is being translated. It is valid for `'a`.
pub(crate) struct Block<'a>(*mut c_void, PhantomData<&'a ()>);

impl Block<'_> {
    pub(crate) fn address(&self) -> u64 {
        // SAFETY: The block is valid.
        unsafe { qemu_plugin_tb_vaddr(self.0) }
    }

    pub(crate) fn instructions(&self) -> impl Iterator<Item = Instruction<'_>> {
        // SAFETY: The block is valid.
        let count = unsafe { qemu_plugin_tb_n_insns(self.0) };
        (0..count).map(|index| {
            // SAFETY: The block is valid, and has an instruction at `index`.
            let instruction = unsafe { qemu_plugin_tb_get_insn(self.0, index) };
            Instruction(instruction, PhantomData)
        })
    }
}

/// An instruction of a [`Block`]. It is valid for `'a`.
pub(crate) struct Instruction<'a>(*mut c_void, PhantomData<&'a ()>);

impl Instruction<'_> {
    pub(crate) fn code(&self) -> Vec<u8> {
        let mut code = vec![0; LONGEST_INSTRUCTION];
        // SAFETY: The instruction is valid, and QEMU writes no more than `code.len()` bytes.
        let length = unsafe { qemu_plugin_insn_data(self.0, code.as_mut_ptr().cast(), code.len()) };
        code.truncate(length);
        code
    }

    /// Makes each execution add one to `counter`.
    pub(crate) fn count_in(&self, counter: &Counter) {
        // SAFETY: The instruction is valid, and the scoreboard outlives all translated code.
        unsafe {
            qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(
                self.0,
                INLINE_ADD_U64,
                counter.0,
                1,
            )
        }
    }
}

/// # Safety
///
/// `block` must be a `qemu_plugin_tb` that is valid during the call.
unsafe extern "C" fn on_translation(_id: u64, block: *mut c_void) {
    crate::on_translation(&Block(block, PhantomData));
}

#[export_name = "qemu_plugin_version"]
static VERSION: c_int = 4;

/// # Safety
///
/// `id` must be this plugin's, and `argv` must point to `argc` C strings.
#[no_mangle]
unsafe extern "C" fn qemu_plugin_install(
    id: u64,
    _info: *const c_void,
    argc: c_int,
    argv: *const *const c_char,
) -> c_int {
    let arguments: Vec<_> = (0..usize::try_from(argc).unwrap_or(0))
        // SAFETY: The caller promises `argc` C strings.
        .map(|index| unsafe { CStr::from_ptr(*argv.add(index)) })
        .map(|argument| argument.to_string_lossy().into_owned())
        .collect();
    if let Err(message) = crate::install(&arguments) {
        eprintln!("tcg_counter: {message}");
        return -1;
    }
    // SAFETY: `id` is ours, and QEMU passes the callback a block that is valid during the call.
    unsafe { qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation) };
    0
}
