//! Selects the notation of a history file.

use splitvote_histories::Notation;
use std::path::Path;

/// Returns the notation for a history file at `path`: EDN for the extension `.edn`, and JSON otherwise.
pub fn get_history_notation(path: Option<&Path>) -> Notation {
    let is_edn = path.and_then(Path::extension).is_some_and(|extension| extension.eq_ignore_ascii_case("edn"));
    if is_edn { Notation::Edn } else { Notation::Json }
}
