//! Interns the components of states, so that a state is a few small integers.
//!
//! Millions of states share a few thousand components. Under symmetry a component is interned together with all its
//! renamings, so its orbit and colours are computed once.
//!
//! Ids depend on thread timing, so no ordering may be derived from them.

use super::component::Component;
use super::symmetry::{Colours, Nibbles};
use super::{Checkable, Observer, System};
use crate::StopReason;
use crate::limits::LimitMonitor;
use crate::search::hash_value;
use foldhash::HashSet;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use std::sync::{Arc, OnceLock, PoisonError, RwLock, RwLockReadGuard};

pub(super) type ComponentId = u32;

/// The number of renamings of a component that are generated between two polls of the limits.
const IMAGES_PER_POLL: usize = 32;

/// The id in a held-message slot that has no message.
pub(super) const EMPTY_ID: ComponentId = 0;

/// What a search needs to know of a component: its orbit under renaming, its colours within that orbit, and its recipient.
#[derive(Clone)]
pub(super) struct ComponentInfo {
    /// The id of the orbit's first component. The ids of an orbit are consecutive.
    pub orbit: ComponentId,
    pub orbit_size: u32,
    /// The value from which the orbit's fingerprints are derived. With a checkpoint, it is the same in every process.
    pub seed: u64,
    pub colours: Colours,
    /// The component's other colourings. They exist if the component is invariant under a renaming other than a swap of
    /// two interchangeable actors. For example, a set of two pairs is invariant under exchanging the pairs.
    pub aliases: Vec<Colours>,
    /// The index of a message's recipient, or 0 for another kind of component.
    pub recipient: u8,
}

type ComponentTable<A, O> = IndexMap<Arc<Component<A, O>>, ComponentInfo, RandomState>;

/// The interned components of one search, shared by its threads.
pub(super) struct Interner<'a, A: Checkable, O> {
    pub system: &'a System<A, O>,
    table: RwLock<ComponentTable<A, O>>,
    monitor: &'a LimitMonitor<'a>,
    /// The limit that was reached while a component was being interned.
    pub stop: OnceLock<StopReason>,
}

impl<'a, A: Checkable, O: Observer<A::Msg>> Interner<'a, A, O> {
    pub fn new(system: &'a System<A, O>, monitor: &'a LimitMonitor<'a>) -> Self {
        let interner = Interner { system, table: RwLock::default(), monitor, stop: OnceLock::new() };
        assert_eq!(interner.intern_component(Component::Empty), EMPTY_ID);
        interner
    }

    pub fn read_table(&self) -> RwLockReadGuard<'_, ComponentTable<A, O>> {
        self.table.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Unwinds the stack if a limit has been reached, since one orbit can have factorially many components. Unwinding
    /// to where the search catches a model's panics keeps error handling out of the stepper's inner loops.
    fn unwind_at_limit(&self) {
        if let Some(stop) = self.stop.get().copied().or_else(|| self.monitor.poll_limits().err()) {
            self.stop.get_or_init(|| stop);
            std::panic::resume_unwind(Box::new(stop));
        }
    }

    pub fn intern_component(&self, component: Component<A, O>) -> ComponentId {
        if let Some(id) = self.read_table().get_index_of(&component) {
            return id as ComponentId;
        }
        let (system, component) = (self.system, Arc::new(component));
        let mut orbit = compute_orbit(system, &component, || self.unwind_at_limit());
        let mut content_hash = None;
        if self.monitor.options.checkpoint.is_some() {
            // Colours are relative to the orbit's first component, so that must not depend on which was found first.
            let first = orbit.keys().min_by_key(hash_value).expect("an orbit is not empty").clone();
            (orbit, content_hash) =
                (compute_orbit(system, &first, || self.unwind_at_limit()), Some(hash_value(&first)));
        }
        let offset = orbit.get_index_of(&component).expect("a component is in its orbit") as ComponentId;
        let mut table = self.table.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(id) = table.get_index_of(&component) {
            return id as ComponentId;
        }
        let (first, orbit_size) = (table.len() as ComponentId, orbit.len() as u32);
        for (image, mut aliases) in orbit {
            let colours = aliases.swap_remove(0);
            let recipient =
                if let Component::Message(envelope) = &*image { usize::from(envelope.dst) as u8 } else { 0 };
            let seed = content_hash.unwrap_or(first.into());
            table.insert(image, ComponentInfo { orbit: first, orbit_size, seed, colours, aliases, recipient });
        }
        first + offset
    }
}

/// Returns every renaming of a component with its colourings, starting with the component itself. Calls `poll_limits`
/// periodically for a large orbit.
fn compute_orbit<A: Checkable, O: Observer<A::Msg>>(
    system: &System<A, O>,
    component: &Arc<Component<A, O>>,
    poll_limits: impl Fn(),
) -> IndexMap<Arc<Component<A, O>>, Vec<Colours>, RandomState> {
    let Some((group, rename)) = &system.symmetry else {
        return IndexMap::from_iter([(component.clone(), vec![Colours::default()])]);
    };
    let swap = |component: &Component<A, O>, a, b| rename(component, Nibbles::IDENTITY.with_swap(a, b));
    let colours = group.compute_colours(|a, b| swap(component, a, b) == **component);
    let mut images: IndexMap<_, Vec<_>, _> = IndexMap::default();
    let mut seen = HashSet::from_iter([colours]);
    let mut pending = vec![(component.clone(), colours)];
    while let Some((image, colours)) = pending.pop() {
        for (a, b) in group.iter_transpositions() {
            if seen.insert(colours.with_swap(a, b)) {
                pending.push((Arc::new(swap(&image, a, b)), colours.with_swap(a, b)));
                if seen.len().is_multiple_of(IMAGES_PER_POLL) {
                    poll_limits();
                }
            }
        }
        images.entry(image).or_default().push(colours);
    }
    images
}
