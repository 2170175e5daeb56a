// SPDX-License-Identifier: GPL-2.0

//! Directories of text files in debugfs.
//!
//! C header: `include/linux/debugfs.h`
//!
//! The files of `kernel::debugfs` name no owner, so closing one after the module has been unloaded
//! reads its freed table of operations. These keep the module loaded while they are open.
//!
//! As in C, a failure of debugfs itself is not reported: the files are then simply absent.

use crate::bindings;
use core::fmt::{
    self,
    Display,
    Write, //
};
use kernel::{
    prelude::*,
    seq_file::SeqFile,
    str::CString,
    sync::Arc, //
};

/// The name of a file, and what writes its text. That may sleep, and may run more than once for
/// one read.
pub type File<T> = (&'static CStr, fn(&T, &mut dyn Write) -> Result);

/// A directory. Dropping it sleeps until nothing in it is being read.
///
/// # Invariants
///
/// The pointer is an error, or a directory that we own and that nothing else removes.
pub(crate) struct Entry(pub(crate) *mut bindings::dentry);

// SAFETY: A dentry is not tied to a thread.
unsafe impl Send for Entry {}
// SAFETY: debugfs does its own locking.
unsafe impl Sync for Entry {}

impl Drop for Entry {
    fn drop(&mut self) {
        // SAFETY: The function takes what the type invariant allows.
        unsafe { bindings::ext_debugfs_remove(self.0) };
    }
}

/// A directory at the top of debugfs. Dropping it sleeps.
pub struct Root(Entry);

impl Root {
    /// Makes the directory. Sleeps.
    pub fn new(name: &CStr) -> Result<Arc<Self>> {
        // SAFETY: `name` is a C string, and a null parent stands for the top.
        let raw =
            unsafe { bindings::ext_debugfs_create_dir(name.as_char_ptr(), core::ptr::null_mut()) };
        Ok(Arc::new(Self(Entry(raw)), GFP_KERNEL)?)
    }
}

#[repr(C)]
struct Text<T> {
    raw: bindings::ext_debugfs_text,
    show: fn(&T, &mut dyn Write) -> Result,
    data: Arc<T>,
}

impl<T> Text<T> {
    /// # Safety
    ///
    /// `text` must be a `Text<T>` that outlives the call, and `file` must be lent to it alone.
    unsafe extern "C" fn show_callback(
        text: *const bindings::ext_debugfs_text,
        file: *mut bindings::seq_file,
    ) -> c_int {
        // SAFETY: `raw` is first in `Self`. The file is ours alone during this call.
        let (this, file) = unsafe { (&*text.cast::<Self>(), SeqFile::from_raw(file.cast())) };
        (this.show)(&this.data, &mut Output(file)).map_or_else(Error::to_errno, |()| 0)
    }
}

/// Gives a [`SeqFile`] the [`Write`] that it lacks.
struct Output<'a>(&'a SeqFile);

impl Write for Output<'_> {
    /// If the text does not fit, `seq_read` asks for all of it again with a larger buffer.
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.call_printf(format_args!("{text}"));
        Ok(())
    }
}

/// A directory of read-only files about a `T`. Dropping it sleeps until none is being read.
pub struct Directory<T> {
    /// First, so that the files go before what they point to and before their parent.
    _entry: Entry,
    _texts: KVec<Text<T>>,
    _root: Arc<Root>,
}

impl<T: Send + Sync + 'static> Directory<T> {
    /// Makes the directory `name` in `root`. It keeps `data` until it is dropped. Sleeps.
    pub fn new(
        root: &Arc<Root>,
        name: &dyn Display,
        files: &[File<T>],
        data: &Arc<T>,
    ) -> Result<Self> {
        let name = CString::try_from_fmt(format_args!("{name}"))?;
        let mut texts = KVec::with_capacity(files.len(), GFP_KERNEL)?;
        for &(_, show) in files {
            let raw = bindings::ext_debugfs_text {
                show: Some(Text::<T>::show_callback),
            };
            let data = data.clone();
            texts.push(Text { raw, show, data }, GFP_KERNEL)?;
        }
        // SAFETY: `name` is a C string. The function takes a parent that is an error.
        let entry = unsafe { bindings::ext_debugfs_create_dir(name.as_char_ptr(), root.0 .0) };
        let entry = Entry(entry);
        for ((name, _), text) in files.iter().zip(&texts) {
            let text = core::ptr::from_ref(text).cast_mut().cast();
            // SAFETY: As above. The text is only read, does not move with its vector, and is
            // dropped after `entry`, whose removal waits for readers and admits no more.
            unsafe { bindings::ext_debugfs_create_text(name.as_char_ptr(), entry.0, text) };
        }
        Ok(Self {
            _entry: entry,
            _texts: texts,
            _root: root.clone(),
        })
    }
}
