//! The models that a history can be checked against. Each has one entry in [`MODELS`], and each that
//! is checked one key at a time has one module here.

mod append_alternatives;
mod bank;
mod comments;
mod container;
mod counter;
pub(crate) mod custom;
mod echo;
mod etcd;
mod eventual_counter;
mod inc_register;
mod kafka;
mod kv;
mod long_fork;
mod multi_register;
mod mutable_set;
mod owned_mutex;
mod persistent_array;
mod register;
mod register_transactions;
mod sequential_subkeys;
mod set;
mod subset_sum;
mod total_queue;
mod unique_ids;
pub(crate) mod value_shapes;

use crate::history::parse::entry::Function::{self, *};
use crate::key_history::{KeyHistory, KeyResult};
use crate::settings::ConsistencyKind;
use crate::{Consistency, Error, Model, Setting};
use itertools::Itertools;

/// A function that checks the sub-history of one key.
pub(crate) type KeyChecker<'a> = &'a (dyn Fn(&KeyHistory) -> Result<KeyResult, Error> + std::marker::Sync);

/// Everything that the analysis needs to know about one model.
pub(crate) struct ModelSpec {
    pub model: Model,
    /// The values of `:f` that the model's operations may have. If it is empty, they may have any.
    pub functions: &'static [Function],
    /// The checker of one key, or `None` if transactions span keys and are checked for isolation.
    pub check_key: Option<KeyChecker<'static>>,
    /// The kinds of consistency level that may be requested.
    pub consistency_kinds: &'static [ConsistencyKind],
    pub is_linearizable_by_default: bool,
    /// Whether a value may be any pair, so that `[key value]` pairs are ambiguous.
    pub allows_pair_values: bool,
    /// Whether a read returns a value that was written, so that both must have the same shape.
    pub reads_written_values: bool,
    /// Whether a pass needs a read after an acknowledged write on every key that has one.
    pub needs_read_on_every_key: bool,
    /// The model's own message for a history with no observed key, if the model has its own coverage rule.
    pub missing_evidence: Option<&'static str>,
    /// Whether a value may be a `[key value]` pair of an independent key.
    pub allows_keys: bool,
    /// Whether the verdict depends on which operations overlap.
    pub needs_real_time: bool,
    /// Whether the result counts lost, duplicated and unexpected elements.
    pub counts_elements: bool,
    /// What a pass establishes, unless that is linearizability or an isolation level.
    pub guarantee: &'static str,
}

const REGISTER: ModelSpec = ModelSpec {
    model: Model::Register,
    functions: &[Read, Write, Cas, Delete],
    check_key: Some(&register::check_register),
    consistency_kinds: &[ConsistencyKind::Linearizable, ConsistencyKind::Sequential, ConsistencyKind::Causal],
    is_linearizable_by_default: true,
    allows_pair_values: true,
    reads_written_values: true,
    needs_read_on_every_key: false,
    missing_evidence: None,
    allows_keys: true,
    needs_real_time: true,
    counts_elements: false,
    guarantee: "",
};

/// The default field values for the other `ModelSpec` constants.
const BASE: ModelSpec = ModelSpec {
    consistency_kinds: &[ConsistencyKind::Linearizable],
    is_linearizable_by_default: false,
    allows_pair_values: false,
    reads_written_values: false,
    ..REGISTER
};

const TRANSACTION_FUNCTIONS: &[Function] = &[Txn, Read, Write, Missing];

const MUTEX: ModelSpec = ModelSpec {
    model: Model::Mutex,
    functions: &[Acquire, Release],
    check_key: Some(&register::check_mutex),
    is_linearizable_by_default: true,
    missing_evidence: Some("No lock was acquired or released more than once"),
    ..BASE
};

const SET: ModelSpec = ModelSpec {
    model: Model::Set,
    functions: &[Add, Read],
    check_key: Some(&set::check_set),
    allows_pair_values: true,
    needs_read_on_every_key: true,
    counts_elements: true,
    guarantee: "no element is lost, duplicated or unexpected",
    ..BASE
};

const G_SET: ModelSpec = ModelSpec {
    model: Model::GSet,
    check_key: Some(&set::check_eventual_set),
    missing_evidence: Some("The history lacks either a successful read or an element that was acknowledged or read"),
    guarantee: "no element is lost or unexpected",
    ..SET
};

const PRIORITY_QUEUE: ModelSpec = ModelSpec {
    model: Model::PriorityQueue,
    functions: &[Insert, Poll, Peek, Enqueue, Dequeue, Push, Pop, Drain],
    check_key: Some(&container::check_min_priority_queue),
    is_linearizable_by_default: true,
    allows_pair_values: true,
    ..BASE
};

/// The default field values for a workload with its own shape of values, and no consistency levels.
const WORKLOAD: ModelSpec = ModelSpec { consistency_kinds: &[], allows_keys: false, needs_real_time: false, ..BASE };

const QUEUE_FUNCTIONS: &[Function] = &[Enqueue, Dequeue, Peek, Drain];

const MODELS: &[ModelSpec] = &[
    REGISTER,
    ModelSpec {
        model: Model::MultiRegister,
        functions: TRANSACTION_FUNCTIONS,
        check_key: Some(&multi_register::check_multi_register),
        is_linearizable_by_default: true,
        reads_written_values: true,
        ..BASE
    },
    ModelSpec {
        model: Model::Kv,
        functions: &[Get, Put, Append, Cas, Delete, Read, Write],
        check_key: Some(&kv::check_kv),
        is_linearizable_by_default: true,
        allows_pair_values: true,
        ..BASE
    },
    MUTEX,
    SET,
    ModelSpec {
        model: Model::Counter,
        functions: &[Add, Inc, Read],
        guarantee: "every read is a sum that the adds allow",
        check_key: Some(&counter::check_counter),
        needs_read_on_every_key: true,
        ..BASE
    },
    ModelSpec {
        model: Model::PnCounter,
        functions: &[Add, Inc, Read],
        guarantee: "every final read is a sum that the adds allow",
        check_key: Some(&eventual_counter::check_eventual_counter),
        consistency_kinds: &[],
        missing_evidence: Some(
            "The history lacks either an add that did not fail or a successful read marked `:final? true`",
        ),
        ..BASE
    },
    ModelSpec {
        model: Model::Bank,
        functions: &[Transfer, Read],
        guarantee: "every read has every account and the same total",
        check_key: Some(&bank::check_bank),
        consistency_kinds: &[],
        missing_evidence: Some(
            "The bank has no transfer, or too few successful reads (two, or one if its initial total is given)",
        ),
        ..BASE
    },
    ModelSpec {
        model: Model::ListAppend,
        functions: TRANSACTION_FUNCTIONS,
        check_key: None,
        consistency_kinds: &[ConsistencyKind::Isolation, ConsistencyKind::Causal],
        ..BASE
    },
    ModelSpec {
        model: Model::RwRegister,
        functions: TRANSACTION_FUNCTIONS,
        check_key: None,
        consistency_kinds: &[ConsistencyKind::Isolation, ConsistencyKind::Causal],
        reads_written_values: true,
        ..BASE
    },
    ModelSpec {
        model: Model::IncRegister,
        functions: &[Inc, Add, Read, Write, Cas],
        check_key: Some(&inc_register::check_inc_register),
        is_linearizable_by_default: true,
        ..BASE
    },
    ModelSpec { model: Model::OwnerAwareMutex, check_key: Some(&owned_mutex::check_owner_aware_mutex), ..MUTEX },
    ModelSpec { model: Model::ReentrantMutex, check_key: Some(&owned_mutex::check_reentrant_mutex), ..MUTEX },
    ModelSpec {
        model: Model::MutableSet,
        functions: &[Add, Insert, Remove, Contains, Read],
        check_key: Some(&mutable_set::check_mutable_set),
        is_linearizable_by_default: true,
        allows_pair_values: true,
        ..BASE
    },
    G_SET,
    ModelSpec { model: Model::Broadcast, functions: &[Broadcast, Read], ..G_SET },
    ModelSpec {
        model: Model::Queue,
        functions: QUEUE_FUNCTIONS,
        check_key: Some(&total_queue::check_total_queue),
        needs_read_on_every_key: false,
        ..SET
    },
    ModelSpec {
        model: Model::FifoQueue,
        functions: QUEUE_FUNCTIONS,
        check_key: Some(&container::check_fifo_queue),
        ..PRIORITY_QUEUE
    },
    ModelSpec {
        model: Model::Stack,
        functions: &[Push, Pop, Peek, Drain],
        check_key: Some(&container::check_stack),
        ..PRIORITY_QUEUE
    },
    PRIORITY_QUEUE,
    ModelSpec { model: Model::MinPriorityQueue, ..PRIORITY_QUEUE },
    ModelSpec {
        model: Model::MaxPriorityQueue,
        check_key: Some(&container::check_max_priority_queue),
        ..PRIORITY_QUEUE
    },
    ModelSpec {
        model: Model::Echo,
        functions: &[Echo],
        check_key: Some(&echo::check_echo),
        guarantee: "every reply has its request's value",
        ..WORKLOAD
    },
    ModelSpec {
        model: Model::UniqueIds,
        functions: &[Generate],
        check_key: Some(&unique_ids::check_unique_ids),
        missing_evidence: Some("Fewer than two ids were generated"),
        guarantee: "no id is generated twice",
        ..WORKLOAD
    },
    ModelSpec {
        model: Model::Kafka,
        functions: &[Send, Poll, Txn, Assign, Subscribe, Other],
        check_key: Some(&kafka::check_kafka),
        needs_real_time: true,
        guarantee: "no message is lost, duplicated, skipped, reordered or unexpected",
        ..WORKLOAD
    },
    ModelSpec {
        model: Model::Comments,
        functions: &[Write, Read],
        check_key: Some(&comments::check_comments),
        consistency_kinds: &[],
        guarantee: "no read has a write without an earlier one",
        ..BASE
    },
    ModelSpec {
        model: Model::Sequential,
        functions: &[Write, Add, Read],
        check_key: Some(&sequential_subkeys::check_subkeys),
        guarantee: "no read has a subkey without an earlier one",
        ..WORKLOAD
    },
    ModelSpec {
        model: Model::LongFork,
        functions: TRANSACTION_FUNCTIONS,
        check_key: Some(&long_fork::check_long_fork),
        missing_evidence: Some("No keys that were written were read together twice"),
        guarantee: "no two reads disagree on the order of two writes",
        ..WORKLOAD
    },
    ModelSpec {
        model: Model::Etcd,
        functions: &[Missing],
        check_key: Some(&etcd::check_etcd),
        allows_keys: false,
        ..PRIORITY_QUEUE
    },
    ModelSpec { model: Model::Custom, functions: &[], check_key: Some(&reject_missing_model), ..PRIORITY_QUEUE },
];

fn reject_missing_model(_: &KeyHistory) -> Result<KeyResult, Error> {
    Err(Error::without_line("the model custom needs a model file, or `analyze_with_model`"))
}

impl Model {
    /// Returns whether the model can be checked at the level `consistency`.
    pub fn supports_level(self, consistency: Consistency) -> bool {
        ModelSpec::find(self).consistency_kinds.contains(&consistency.get_kind())
    }

    /// Returns what a pass establishes, unless that is linearizability or an isolation level.
    pub fn describe_guarantee(self) -> &'static str {
        ModelSpec::find(self).guarantee
    }
}

impl ModelSpec {
    /// Returns the `MODELS` entry for `model`.
    pub fn find(model: Model) -> &'static ModelSpec {
        MODELS.iter().find(|spec| spec.model == model).expect("every model has an entry")
    }

    pub fn has_function(&self, function: Function) -> bool {
        self.functions.is_empty() || self.functions.contains(&function)
    }

    /// Returns an error unless this model can be checked at the level `consistency`.
    pub fn validate_consistency(&self, consistency: Consistency) -> Result<(), Error> {
        let kind = consistency.get_kind();
        if self.consistency_kinds.contains(&kind) {
            return Ok(());
        }
        let models = MODELS.iter().filter(|spec| spec.consistency_kinds.contains(&kind)).map(|spec| spec.model);
        let mut cause = format!("{consistency} applies to the models {}, got {}", models.format(", "), self.model);
        if self.check_key.is_none() && kind == ConsistencyKind::Linearizable {
            cause += "; for transactions, the equivalent is strict-serializable";
        }
        Err(Error::without_line(cause).with_setting(Setting::Consistency))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use strum::VariantNames;

    /// The model of each entry. A use of the entries at run time would compile every checker into the unit tests.
    const LISTED_MODELS: [Model; MODELS.len()] = {
        let (mut models, mut index) = ([Model::Register; MODELS.len()], 0);
        while index < models.len() {
            models[index] = MODELS[index].model;
            index += 1;
        }
        models
    };

    #[test]
    fn every_model_has_exactly_one_entry() {
        let names = LISTED_MODELS.iter().map(Model::to_string).sorted().collect_vec();
        assert_eq!(names, Model::VARIANTS.iter().copied().sorted().collect_vec());
    }
}
