// SPDX-License-Identifier: GPL-2.0

//! Shared objects that readers find without taking a lock.

use core::{
    marker::PhantomData,
    ptr, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Full,
            Relaxed, //
        },
        rcu,
        srcu,
        Arc,
        ArcBorrow,
        Srcu, //
    },
};

/// A place for an `Arc`. The types built on it say what keeps a reader's borrow alive.
///
/// # Invariants
///
/// The pointer is null or owns a reference, from [`Arc::into_raw`].
pub(crate) struct Slot<T>(Atomic<*const T>, PhantomData<Arc<T>>);

impl<T> Slot<T> {
    pub(crate) const fn new() -> Self {
        Self(Atomic::new(ptr::null()), PhantomData)
    }

    /// # Safety
    ///
    /// Whoever takes the object out must not drop it before `'a` ends.
    #[inline]
    pub(crate) unsafe fn borrow<'a>(&self) -> Option<ArcBorrow<'a, T>> {
        let object = self.0.load(Acquire);
        // SAFETY: The slot owned a reference when it was read, which the caller says lasts.
        (!object.is_null()).then(|| unsafe { ArcBorrow::from_raw(object) })
    }

    /// Swaps the contents. Readers may still be borrowing the old ones.
    pub(crate) fn swap(&self, new: Option<Arc<T>>) -> Option<Arc<T>> {
        let old = self.0.xchg(new.map_or(ptr::null(), Arc::into_raw), Full);
        // SAFETY: The slot owned this reference, and no longer does.
        (!old.is_null()).then(|| unsafe { Arc::from_raw(old) })
    }
}

impl<T> Drop for Slot<T> {
    fn drop(&mut self) {
        self.swap(None);
    }
}

/// An optional `Arc` that can live in a `static`.
pub struct Global<T>(Slot<T>);

impl<T> Global<T> {
    /// Holds nothing.
    pub const fn empty() -> Self {
        Self(Slot::new())
    }

    /// The current object.
    pub fn get(&self) -> Option<Arc<T>> {
        let _reading = rcu::read_lock();
        // SAFETY: `set` waits for RCU readers before it drops the object.
        unsafe { self.0.borrow() }.map(Arc::from)
    }

    /// Replaces the object. Sleeps.
    pub fn set(&self, new: Option<Arc<T>>) {
        if let Some(_old) = self.0.swap(new) {
            rcu::synchronize_rcu();
        }
    }
}

/// Up to `N` objects. Readers write no shared memory and may sleep; removal never allocates.
#[pin_data]
pub struct Set<T, const N: usize> {
    /// No slot from this index on has ever been used.
    used: Atomic<usize>,
    slots: [Slot<T>; N],
    #[pin]
    readers: Srcu,
}

impl<T, const N: usize> Set<T, N> {
    /// An empty set.
    pub fn new() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            used: Atomic::new(0),
            slots <- pin_init::init_array_from_fn(|_| Slot::new()),
            readers <- kernel::new_srcu!(),
        })
    }

    /// Adds `object`, or fails with `ENOSPC`.
    pub fn insert(&self, object: Arc<T>) -> Result {
        let raw = Arc::into_raw(object);
        // INVARIANT: The slot that takes the pointer owns its reference.
        let take = |slot: &Slot<T>| slot.0.cmpxchg(ptr::null(), raw, Full).is_ok();
        let Some(index) = self.slots.iter().position(take) else {
            // SAFETY: No slot took the reference.
            drop(unsafe { Arc::from_raw(raw) });
            return Err(ENOSPC);
        };
        let mut used = 0;
        while used <= index {
            match self.used.cmpxchg(used, index + 1, Full) {
                Ok(_) => break,
                Err(current) => used = current,
            }
        }
        Ok(())
    }

    /// Takes `object` out, and waits until no reader has it.
    pub fn remove(&self, object: &Arc<T>) {
        let raw = Arc::as_ptr(object);
        let clear = |slot: &Slot<T>| slot.0.cmpxchg(raw, ptr::null(), Full).is_ok();
        if self.slots.iter().any(clear) {
            self.readers.synchronize_expedited();
            // SAFETY: The slot owned this reference, and its readers have finished.
            drop(unsafe { Arc::from_raw(raw) });
        }
    }

    /// Begins reading. Any context.
    #[inline]
    pub fn read(&self) -> Members<'_, T> {
        Members {
            _reading: self.readers.read_lock(),
            slots: self.slots.get(..self.used.load(Relaxed)).unwrap_or(&[]),
        }
    }
}

/// The members of a [`Set`], none of which is dropped while this exists.
pub struct Members<'a, T> {
    _reading: srcu::Guard<'a>,
    slots: &'a [Slot<T>],
}

impl<T> Members<'_, T> {
    /// Visits the members. Two visits may differ.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = ArcBorrow<'_, T>> + Clone {
        // SAFETY: `Set::remove` waits for the SRCU section, which outlives the borrows.
        self.slots.iter().filter_map(|s| unsafe { s.borrow() })
    }
}

#[cfg(CONFIG_NVMEOF_KUNIT_TEST)]
#[kunit_tests(nvmeof_published)]
mod tests {
    use super::*;

    #[test]
    fn set_is_bounded_and_reuses_slots() -> Result {
        let set = KBox::try_pin_init(Set::<u32, 2>::new(), GFP_KERNEL)?;
        let first = Arc::new(1, GFP_KERNEL)?;
        set.insert(first.clone())?;
        set.insert(Arc::new(2, GFP_KERNEL)?)?;
        assert_eq!(set.insert(Arc::new(4, GFP_KERNEL)?), Err(ENOSPC));
        set.remove(&first);
        set.insert(Arc::new(8, GFP_KERNEL)?)?;
        assert_eq!(set.read().iter().map(|n| *n).sum::<u32>(), 10);
        assert!(Arc::into_unique_or_drop(first).is_some());
        Ok(())
    }

    #[test]
    fn global_releases_what_it_replaces() -> Result {
        let (global, value) = (Global::empty(), Arc::new(5, GFP_KERNEL)?);
        global.set(Some(value.clone()));
        assert_eq!(global.get().map(|n| *n), Some(5));
        global.set(None);
        assert!(global.get().is_none());
        assert!(Arc::into_unique_or_drop(value).is_some());
        Ok(())
    }
}
