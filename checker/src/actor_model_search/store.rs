//! Stores each distinct part of a state once, under the hash of its contents.

use crate::search::hash_value;
use foldhash::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock};

/// The hash of a part's contents, unless it is in [`Variants`]. It does not depend on thread timing, so an order may be
/// derived from it.
pub(super) type PartId = u64;

/// The hash of each part that has another id, because an unequal part has the same hash. A model can omit fields from
/// its `Hash` to merge states, and its handlers and properties must still see the true values of those fields.
pub(super) type Variants = OnceLock<RwLock<HashMap<PartId, u64>>>;

/// The parts of one type, which all threads share.
pub(super) type SharedStore<T> = Mutex<HashMap<PartId, Arc<T>>>;

/// One thread's view of a [`SharedStore`], which needs the lock only for a part that the thread has not used.
pub(super) struct Store<'a, T> {
    shared: &'a SharedStore<T>,
    cached: HashMap<PartId, Arc<T>>,
    variants: &'a Variants,
}

impl<'a, T: Hash + PartialEq> Store<'a, T> {
    pub fn new(shared: &'a SharedStore<T>, variants: &'a Variants) -> Self {
        Store { shared, cached: HashMap::default(), variants }
    }

    pub fn intern_part(&mut self, part: T) -> PartId {
        let (hash, part) = (hash_value(&part), Arc::new(part));
        let mut id = hash;
        loop {
            let stored = self.cached.entry(id).or_insert_with(|| {
                if id != hash {
                    self.variants
                        .get_or_init(RwLock::default)
                        .write()
                        .unwrap_or_else(PoisonError::into_inner)
                        .insert(id, hash);
                }
                self.shared
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .entry(id)
                    .or_insert_with(|| part.clone())
                    .clone()
            });
            if Arc::ptr_eq(stored, &part) || *stored == part {
                return id;
            }
            id = hash_value(&id);
        }
    }

    #[inline(always)]
    pub fn get_part(&mut self, id: PartId) -> &T {
        self.cached.entry(id).or_insert_with(|| load_part(self.shared, id))
    }
}

#[cold]
fn load_part<T>(shared: &SharedStore<T>, id: PartId) -> Arc<T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)[&id].clone()
}
