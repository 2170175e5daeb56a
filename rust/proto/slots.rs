// SPDX-License-Identifier: GPL-2.0

//! The commands in flight on one queue, found by the identifiers that the target sends back.
//!
//! An identifier is a slot's index and a generation, so a stale one is recognised unless the slot
//! has been reused a multiple of 64 times. That catches a target's mistakes. Memory safety does not
//! rest on it: a slot owns its entry, and gives it up only once.

use core::ops::DerefMut;

const INDEX_BITS: u32 = 10;
const INDEX_MASK: u16 = (1 << INDEX_BITS) - 1;

/// The most slots in a table. The last index stays free, so no identifier is the reserved `0xffff`.
pub const MAX_SLOTS: usize = INDEX_MASK as usize;

/// The index of the slot that has this identifier.
#[inline]
pub fn index_of(id: u16) -> usize {
    usize::from(id & INDEX_MASK)
}

/// Room for one entry. Start with the default.
pub struct Slot<T> {
    id: u16,
    next_free: u16,
    entry: Option<T>,
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self {
            id: 0,
            next_free: 0,
            entry: None,
        }
    }
}

/// A table of entries in storage `S`, of which it uses the first [`MAX_SLOTS`].
pub struct Slots<S> {
    storage: S,
    first_free: u16,
    capacity: u16,
    used: u16,
    /// See [`reserve`](Self::reserve).
    reserved: u16,
}

impl<T, S: DerefMut<Target = [Slot<T>]>> Slots<S> {
    /// Makes an empty table.
    pub fn new(mut storage: S) -> Self {
        let mut capacity = 0;
        for (id, slot) in (0..INDEX_MASK).zip(storage.iter_mut()) {
            capacity = id + 1;
            *slot = Slot {
                id,
                next_free: capacity,
                entry: None,
            };
        }
        Self {
            storage,
            first_free: 0,
            capacity,
            used: 0,
            reserved: u16::MAX,
        }
    }

    /// How many entries there are.
    #[inline]
    pub fn used(&self) -> u16 {
        self.used
    }

    /// How many more entries fit.
    #[inline]
    pub fn free(&self) -> u16 {
        self.capacity - self.used
    }

    /// Stores what `make` makes of `input` and the new identifier, or gives `input` back if full.
    #[inline(always)]
    pub fn insert<I>(&mut self, input: I, make: impl FnOnce(I, u16) -> T) -> Result<u16, I> {
        let slot = self.storage.get_mut(usize::from(self.first_free));
        let Some(slot) = slot.filter(|slot| self.used < self.capacity && slot.entry.is_none())
        else {
            return Err(input);
        };
        slot.id = slot.id.wrapping_add(1 << INDEX_BITS);
        if slot.id == self.reserved {
            slot.id = slot.id.wrapping_add(1 << INDEX_BITS);
        }
        slot.entry = Some(make(input, slot.id));
        self.first_free = slot.next_free;
        self.used += 1;
        Ok(slot.id)
    }

    /// Gives no later entry the identifier `id`, until the next call. An Abort that names it could
    /// otherwise hit that entry.
    pub fn reserve(&mut self, id: u16) {
        self.reserved = id;
    }

    /// Looks at every entry, with its identifier.
    pub fn identified<'a>(&'a self) -> impl Iterator<Item = (u16, &'a T)>
    where
        T: 'a,
    {
        let slots = self.storage.iter();
        slots.filter_map(|slot| Some((slot.id, slot.entry.as_ref()?)))
    }

    /// The entry with this identifier, which may be any number.
    #[inline]
    pub fn get(&self, id: u16) -> Option<&T> {
        let slot = self.storage.get(usize::from(id & INDEX_MASK))?;
        slot.entry.as_ref().filter(|_| slot.id == id)
    }

    /// As [`get`](Self::get).
    #[inline]
    pub fn get_mut(&mut self, id: u16) -> Option<&mut T> {
        let slot = self.storage.get_mut(usize::from(id & INDEX_MASK))?;
        slot.entry.as_mut().filter(|_| slot.id == id)
    }

    /// Takes the entry with this identifier out.
    #[inline]
    pub fn take(&mut self, id: u16) -> Option<T> {
        let index = id & INDEX_MASK;
        let slot = self.storage.get_mut(usize::from(index))?;
        if slot.id != id || slot.entry.is_none() {
            return None;
        }
        slot.next_free = core::mem::replace(&mut self.first_free, index);
        self.used -= 1;
        slot.entry.take()
    }

    /// Looks at every entry.
    pub fn iter<'a>(&'a self) -> impl Iterator<Item = &'a T>
    where
        T: 'a,
    {
        self.storage.iter().filter_map(|s| s.entry.as_ref())
    }

    /// Visits every entry.
    pub fn iter_mut<'a>(&'a mut self) -> impl Iterator<Item = &'a mut T>
    where
        T: 'a,
    {
        self.storage.iter_mut().filter_map(|s| s.entry.as_mut())
    }

    /// Takes out every entry that `wanted` picks, and passes it to `taken`.
    pub fn take_all(&mut self, mut wanted: impl FnMut(&T) -> bool, mut taken: impl FnMut(T)) {
        for index in 0..usize::from(self.capacity) {
            let slot = self.storage.get(index);
            let id = slot.filter(|slot| slot.entry.as_ref().is_some_and(&mut wanted));
            if let Some(entry) = id.map(|slot| slot.id).and_then(|id| self.take(id)) {
                taken(entry);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(size: usize) -> Slots<Vec<Slot<u32>>> {
        Slots::new((0..size).map(|_| Slot::default()).collect())
    }

    #[test]
    fn a_stale_identifier_finds_nothing() {
        let mut slots = table(1);
        let old = slots.insert(1, |n, _| n).unwrap();
        assert_eq!(slots.take(old), Some(1));
        assert_eq!(slots.take(old), None);
        let new = slots.insert(2, |n, _| n).unwrap();
        let found: Vec<u16> = (0..=u16::MAX)
            .filter(|id| slots.get(*id).is_some())
            .collect();
        assert_eq!(found, [new]);
        assert_ne!(new, old);
    }

    #[test]
    fn a_reserved_identifier_is_not_given_again() {
        let mut slots = table(1);
        let reserved = slots.insert(0, |n, _| n).unwrap();
        slots.reserve(reserved);
        let mut id = reserved;
        for n in 1..200 {
            assert_eq!(slots.take(id), Some(n - 1));
            id = slots.insert(n, |n, _| n).unwrap();
            assert_ne!(id, reserved);
        }
    }

    #[test]
    fn a_full_table_gives_the_entry_back() {
        let mut slots = table(MAX_SLOTS + 5);
        for n in 0..MAX_SLOTS as u32 {
            slots.insert(n, |n, _| n).unwrap();
        }
        assert_eq!(slots.insert(7, |n, _| n), Err(7));
        let mut taken = 0;
        slots.take_all(|n| n % 2 == 0, |_| taken += 1);
        assert_eq!((taken, slots.free(), slots.used()), (512, 512, 511));
    }
}
