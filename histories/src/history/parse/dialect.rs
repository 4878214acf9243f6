//! The two syntaxes that one scanner parses.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Edn,
    Json,
}
