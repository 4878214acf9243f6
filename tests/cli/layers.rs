//! Enforces the layers of `docs/architecture.md`. A top-level module may import only from its own and lower layers, and
//! the imports between sibling modules, at any depth, must have no cycle.

use crate::support::ROOT;
use itertools::Itertools;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Each crate's source directory, with the modules of each layer from the lowest to the highest.
const LAYERS: [(&str, &[&[&str]]); 6] = [
    (
        "checker/src",
        &[
            &[
                "checkpoint",
                "limits",
                "memory",
                "network_kind",
                "observer_id",
                "options",
                "outcome",
                "panics",
                "prefetch",
                "property_set",
            ],
            &["liveness", "search", "simulation"],
            &["actor_model_search", "actors", "fuzz", "model_search"],
            &["stateright_engine", "trace"],
            &["protocol"],
            &["cli"],
        ],
    ),
    (
        "histories/src",
        &[
            &["error", "input", "integer_interner", "limits", "value"],
            &["history"],
            &["coverage", "graph", "key_history", "linearize", "report", "settings"],
            &["causal", "decision", "isolation", "sequential_consistency"],
            &["models"],
            &["analyze", "store"],
        ],
    ),
    (
        "shard_keys/src",
        &[
            &["error", "number", "sample_data"],
            &["documents"],
            &["hash", "key", "pattern"],
            &["chunks", "key_statistics", "routing_table", "zones"],
            &["distribution", "target"],
            &["balancer", "key_comparison"],
        ],
    ),
    (
        "model/src",
        &[
            &["liveness", "mutation", "operation"],
            &["config"],
            &["replica_set", "sharded_cluster", "specs", "transactions"],
            &["simulation"],
            &["script"],
            &["campaign", "check"],
            &["audit"],
        ],
    ),
    ("live/src", &[&["logs"], &["runner"], &["conformance"]]),
    ("src", &[&["output"], &["args", "report"], &["commands"]]),
];

/// The names from a crate's root to a module or an item.
type ModulePath = Vec<String>;

/// Every path that each module of a crate mentions.
type MentionedPaths = BTreeMap<ModulePath, Vec<ModulePath>>;

/// Reads the paths in every source file under `directory`, without comments and unit tests.
fn read_modules(directory: &Path, module_path: &[String]) -> MentionedPaths {
    let mut modules = MentionedPaths::new();
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let is_root = ["lib", "main", "mod"].contains(&name.as_str());
        let child_path =
            if is_root { module_path.to_vec() } else { [module_path, std::slice::from_ref(&name)].concat() };
        if path.is_dir() {
            modules.extend(read_modules(&path, &child_path));
        } else if path.extension().is_some_and(|extension| extension == "rs") && name != "tests" {
            let text = fs::read_to_string(&path).unwrap();
            let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            modules.insert(child_path, list_paths(&lines.map(|line| line.split("//").next().unwrap()).join("\n")));
        }
    }
    modules
}

/// Returns each path of several segments in `code`, with `prefix::{...}` groups expanded.
fn list_paths(code: &str) -> Vec<ModulePath> {
    let (mut paths, mut prefixes) = (Vec::new(), vec![String::new()]);
    let is_separator = |character: char| !character.is_alphanumeric() && !"_:".contains(character);
    for token in code.split_inclusive(is_separator) {
        let path = format!("{}{}", prefixes.last().unwrap(), token.trim_end_matches(is_separator));
        if token.ends_with("::{") {
            prefixes.push(path);
            continue;
        }
        if path.contains("::") && !path.ends_with(':') {
            paths.push(path.split("::").map(String::from).collect());
        }
        if token.ends_with('}') && prefixes.len() > 1 {
            prefixes.pop();
        }
    }
    paths
}

/// Returns the module that defines what `path` names in `module`, following re-exports, or `None` if the path does not
/// start in this crate.
fn resolve_path(modules: &MentionedPaths, module: &[String], path: &[String]) -> Option<ModulePath> {
    let get_child = |parent: &[String], name: &String| {
        Some([parent, std::slice::from_ref(name)].concat()).filter(|child| modules.contains_key(child))
    };
    let mut current = module.to_vec();
    for (index, name) in path.iter().enumerate() {
        match name.as_str() {
            "crate" => current.clear(),
            "super" => drop(current.pop()),
            _ if let Some(child) = get_child(&current, name) => current = child,
            _ if index == 0 => return None,
            _ if current == module => break,
            _ => {
                let mut imports = modules[&current].iter().filter(|import| import.last() == Some(name));
                return imports.find_map(|import| resolve_path(modules, &current, import)).or(Some(current));
            }
        }
    }
    Some(current)
}

/// Returns the siblings that each module imports. An import by or of a descendant counts for its ancestor.
fn find_sibling_imports(modules: &MentionedPaths) -> BTreeMap<String, BTreeSet<String>> {
    let mut imports: BTreeMap<_, BTreeSet<_>> = modules.keys().map(|path| (path.join("::"), BTreeSet::new())).collect();
    for (module, paths) in modules {
        for target in paths.iter().filter_map(|path| resolve_path(modules, module, path)) {
            if let Some(depth) = module.iter().zip(&target).position(|(own, other)| own != other) {
                imports.entry(module[..=depth].join("::")).or_default().insert(target[..=depth].join("::"));
            }
        }
    }
    imports
}

/// Describes each top-level module without a layer, each import from a higher layer, and any cycle.
fn find_layer_violations(modules: &MentionedPaths, layers: &[&[&str]]) -> Vec<String> {
    let get_layer = |module: &str| layers.iter().position(|layer| layer.contains(&module));
    let (mut imports, mut violations) = (find_sibling_imports(modules), Vec::new());
    for (module, imported) in imports.iter().filter(|(module, _)| !module.is_empty() && !module.contains("::")) {
        let Some(layer) = get_layer(module) else {
            violations.push(format!("{module} has no layer"));
            continue;
        };
        let higher = imported.iter().filter(|other| get_layer(other).is_none_or(|other_layer| other_layer > layer));
        violations.extend(higher.map(|other| format!("{module} imports {other}")));
    }
    // Removing modules that import no remaining module leaves only cycles and their importers.
    while let Some((leaf, _)) =
        imports.iter().find(|(_, imported)| imported.iter().all(|other| !imports.contains_key(other)))
    {
        imports.remove(&leaf.clone());
    }
    violations.extend((!imports.is_empty()).then(|| format!("cycle among {}", imports.keys().join(", "))));
    violations
}

/// Builds a crate from `(module_path, code)` pairs.
fn parse_modules(sources: &[(&str, &str)]) -> MentionedPaths {
    let parse_path = |path: &str| path.split_terminator("::").map(String::from).collect();
    sources.iter().map(|(path, code)| (parse_path(path), list_paths(code))).collect()
}

#[test]
fn no_module_imports_a_higher_layer_or_is_in_a_cycle() {
    let violations = LAYERS.iter().flat_map(|(directory, layers)| {
        let modules = read_modules(&Path::new(ROOT).join(directory), &[]);
        find_layer_violations(&modules, layers).into_iter().map(move |violation| format!("{directory}: {violation}"))
    });
    assert_eq!(violations.collect::<Vec<_>>(), Vec::<String>::new());
}

#[test]
fn an_import_from_a_higher_layer_is_detected_in_every_spelling() {
    for (code, is_violation) in [
        ("use crate::high::Item;", true),
        ("use crate::{low::{First, Second}, Item};", true),
        ("fn run() { super::high::run() }", true),
        ("use crate::low::{First, high};", false),
    ] {
        let modules = parse_modules(&[("", "pub use high::Item;"), ("low", code), ("high", "")]);
        let violations = find_layer_violations(&modules, &[&["low"], &["high"]]);
        assert_eq!(violations == ["low imports high"], is_violation, "{code}");
    }
}

#[test]
fn a_cycle_between_nested_modules_is_detected_through_a_reexport() {
    let modules = parse_modules(&[
        ("", ""),
        ("parent", "pub use first::Item;"),
        ("parent::first", "use super::second::Other;"),
        ("parent::second", "use crate::parent::Item;"),
    ]);
    assert_eq!(find_layer_violations(&modules, &[&["parent"]]), ["cycle among parent::first, parent::second"]);
}
