//! The settings that place members in data centres.

use splitvote_checker::simulation::Micros;

/// The tag that names a member's data centre, and the one-way latencies between data centres.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DataCentres {
    /// The name of the tag.
    pub tag: String,
    /// The latencies. Of those that apply to a pair of data centres, the last one that names the pair counts, or else
    /// the last one.
    pub latencies: Vec<DataCentreLatency>,
}

/// The time that a message between two data centres takes, in addition to the latencies of its sender and recipient.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DataCentreLatency {
    /// The two data centres, in any order, or `None` for every pair.
    pub names: Option<[String; 2]>,
    /// The one-way latency.
    pub latency: Micros,
}

impl Default for DataCentres {
    fn default() -> Self {
        DataCentres { tag: "dc".into(), latencies: Vec::new() }
    }
}
