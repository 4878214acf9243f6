//! Reads the workload and the consistency levels that a Jepsen or Maelstrom store records.

use crate::history::parse::entry::Function;
use crate::models::ModelSpec;
use crate::{Consistency, History, Model};
use itertools::Itertools;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

/// The number of leading bytes of `jepsen.log` that are searched for the command line.
const LOG_HEAD_BYTES: u64 = 1 << 16;

/// The files that only a test's directory has.
const STORE_FILE_NAMES: [&str; 3] = ["jepsen.log", "results.edn", "test.jepsen"];

/// The settings that a store implies for its history.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct StoreSettings {
    /// The workload's model, with the source of that choice as a phrase.
    pub model: Option<(Model, &'static str)>,
    /// The levels that the test expected, with the source of that choice as a phrase.
    pub levels: Option<(Vec<Consistency>, &'static str)>,
    /// The levels that the test expected, and that cannot be checked.
    pub unknown_levels: Vec<String>,
}

const COMMAND_LINE: &str = "the command line in jepsen.log";
const DIRECTORY_NAME: &str = "the name of the store's directory";

/// Returns the directory of the test that `path` names: that directory, a file in it, or a store with a `latest` test.
fn find_test_directory(path: &Path) -> Option<PathBuf> {
    let path = path.canonicalize().ok()?;
    let directory =
        if path.is_dir() { path.join("latest").canonicalize().unwrap_or(path) } else { path.parent()?.into() };
    let name = directory.file_name()?.to_str()?;
    let is_dated = name.split_once('T').is_some_and(|(date, _)| date.len() == 8 && date.parse::<u32>().is_ok());
    let is_in_store = directory.parent()?.parent().is_some_and(|store| store.ends_with("store"));
    (is_dated || is_in_store || name == "latest" || STORE_FILE_NAMES.iter().any(|file| directory.join(file).is_file()))
        .then_some(directory)
}

fn read_command_line(directory: &Path) -> Option<String> {
    let (path, mut head) = (Some(directory.join("jepsen.log")).filter(|path| path.is_file())?, Vec::new());
    File::open(path).ok()?.take(LOG_HEAD_BYTES).read_to_end(&mut head).ok()?;
    Some(String::from_utf8_lossy(&head).split_once("Command line:")?.1.trim_start().lines().next()?.into())
}

/// Returns the value of the last of the options `names` in `command_line`.
fn find_option<'a>(command_line: &'a str, names: &[&str]) -> Option<&'a str> {
    let words =
        command_line.split([' ', '=']).map(|word| word.trim_matches(['"', '\''])).filter(|word| !word.is_empty());
    words.tuple_windows().filter(|(name, _)| names.contains(name)).map(|(_, value)| value).last()
}

/// Returns the one value that a run of words in `name` spells, preferring longer runs.
fn find_in_name<T: std::str::FromStr + PartialEq>(name: &str, is_accepted: impl Fn(&T) -> bool) -> Option<T> {
    let words = name.split(|character: char| !character.is_alphanumeric()).collect_vec();
    let list_values = |length| {
        words.windows(length).filter_map(|run| run.join("-").parse().ok()).filter(&is_accepted).dedup().collect_vec()
    };
    (1..=words.len()).rev().map(list_values).find(|values| !values.is_empty())?.into_iter().exactly_one().ok()
}

impl StoreSettings {
    /// Returns the settings for `history`, which was read from `path`. They are empty unless that is in a store.
    pub fn from_path(path: &Path, history: &History) -> StoreSettings {
        let Some(directory) = find_test_directory(path) else { return StoreSettings::default() };
        let command_line = read_command_line(&directory).unwrap_or_default();
        let test_name = directory.parent().and_then(Path::file_name).and_then(|name| name.to_str()).unwrap_or_default();
        let fits = |&model: &Model| {
            let spec = ModelSpec::find(model);
            model != Model::Custom && history.operations().iter().all(|operation| spec.has_function(operation.function))
        };
        // A longer name such as "etcd register sequential" may have a model's name as an ordinary word.
        let is_distinctive = |model: &Model| {
            matches!(
                model,
                Model::PnCounter
                    | Model::GSet
                    | Model::Comments
                    | Model::LongFork
                    | Model::ReentrantMutex
                    | Model::OwnerAwareMutex
            )
        };
        let find_model = |name: &str| {
            // The operations of these models can also be those of another, which inference tells apart.
            let is_ambiguous =
                |model: &Model| matches!(model, Model::Register | Model::MultiRegister | Model::Kv | Model::Sequential);
            name.parse()
                .ok()
                .filter(|model| !is_ambiguous(model))
                .or_else(|| find_in_name(name, is_distinctive))
                .filter(fits)
        };
        let recorded_model = find_option(&command_line, &["-w", "--workload"]).and_then(find_model);
        let model = recorded_model.zip(Some(COMMAND_LINE)).or(find_model(test_name).zip(Some(DIRECTORY_NAME)));

        let has_transactions =
            history.operations().first().is_some_and(|operation| operation.function == Function::Txn)
                && fits(&Model::ListAppend)
                && model.is_none_or(|(model, _)| ModelSpec::find(model).check_key.is_none());
        let is_isolation = |level: &Consistency| {
            !matches!(level, Consistency::Linearizable | Consistency::Sequential | Consistency::All)
        };
        let names = find_option(&command_line, &["--consistency-models", "--expected-consistency-model"])
            .filter(|_| has_transactions);
        let (recorded_levels, unknown_levels): (Vec<_>, Vec<_>) =
            (names.into_iter().flat_map(|names| names.split(',')))
                .map(|name| name.parse().ok().filter(is_isolation).ok_or_else(|| name.to_owned()))
                .partition_result();
        let named_level = find_in_name(test_name, is_isolation).filter(|_| has_transactions && names.is_none());
        let levels = (!recorded_levels.is_empty()).then_some((recorded_levels, COMMAND_LINE));
        StoreSettings {
            model,
            levels: levels.or(named_level.map(|level| (vec![level], DIRECTORY_NAME))),
            unknown_levels,
        }
    }
}
