//! Tests symmetry reduction on its hardest input: actors that build every directed graph among themselves.

use splitvote_checker::Options;
use splitvote_checker::actors::{OBSERVER, Observer, System};
use stateright::actor::{Actor, Id, Out, model_timeout};
use stateright::{Rewrite, RewritePlan};
use std::borrow::Cow;
use std::collections::BTreeSet;

/// Directed graphs on 2 to 5 unlabelled vertices: sequence A000273 of the OEIS.
const GRAPHS: [(usize, u64); 4] = [(2, 3), (3, 16), (4, 218), (5, 9_608)];

/// An actor that adds an edge to any peer, in its own state or in the observer's.
struct Vertex {
    count: usize,
    uses_observer: bool,
}

impl Actor for Vertex {
    type Msg = Id;
    type Timer = Id;
    type State = BTreeSet<Id>;
    type Storage = ();
    type Random = ();

    fn on_start(&self, id: Id, _: &Option<()>, out: &mut Out<Self>) -> BTreeSet<Id> {
        (0..self.count).map(Id::from).filter(|&peer| peer != id).for_each(|peer| out.set_timer(peer, model_timeout()));
        BTreeSet::new()
    }

    fn on_timeout(&self, _: Id, state: &mut Cow<BTreeSet<Id>>, &peer: &Id, out: &mut Out<Self>) {
        out.set_timer(peer, model_timeout());
        if self.uses_observer {
            out.send(*OBSERVER, peer);
        } else {
            state.to_mut().insert(peer);
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Edges(BTreeSet<(Id, Id)>);

impl Observer<Id> for Edges {
    fn observe_event(&mut self, from: Id, &to: &Id) {
        self.0.insert((from, to));
    }
}

impl Rewrite<Id> for Edges {
    fn rewrite<S>(&self, plan: &RewritePlan<Id, S>) -> Self {
        Edges(self.0.rewrite(plan))
    }
}

fn count_graphs(count: usize, uses_observer: bool) -> u64 {
    let vertices = (0..count).map(|_| Vertex { count, uses_observer });
    System::with_observer(vertices, Edges::default())
        .delayed(0)
        .symmetry(&vec![0; count])
        .check(&Options::default())
        .states
}

#[test]
fn graphs_spread_over_the_actors_are_counted_up_to_isomorphism() {
    for (vertices, expected) in GRAPHS {
        assert_eq!(count_graphs(vertices, false), expected);
    }
}

#[test]
fn graphs_stored_in_one_component_are_counted_up_to_isomorphism() {
    for &(vertices, expected) in &GRAPHS[..3] {
        assert_eq!(count_graphs(vertices, true), expected);
    }
}
