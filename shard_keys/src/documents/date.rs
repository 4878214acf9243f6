//! Parses the date formats of mongosh and of Extended JSON.

use bson::DateTime;
use regex::Regex;
use std::sync::LazyLock;

/// Matches ISO 8601 dates as mongosh's `ISODate` accepts them, and as old tools wrote them.
static DATE: LazyLock<Regex> = LazyLock::new(|| {
    let time = r"(?:[T ](\d\d)(?::?(\d\d)(?::?(\d\d(?:\.\d+)?))?)?(?:Z|([+-]\d\d):?(\d\d)?)?)?";
    Regex::new(&format!(r"^(\d{{4}})-?(\d\d)-?(\d\d){time}$")).expect("the pattern is valid")
});

/// Parses the ISO 8601 date in `text`. A time without a zone is in UTC.
pub(super) fn parse_date(text: &str) -> Option<DateTime> {
    DateTime::parse_rfc3339_str(text).ok().or_else(|| {
        let parts = DATE.captures(text)?;
        let [year, month, day, hour, minute, second, _, minutes] =
            std::array::from_fn(|index| parts.get(index + 1).map_or("00", |part| part.as_str()));
        let hours = parts.get(7).map_or("+00", |part| part.as_str());
        DateTime::parse_rfc3339_str(format!("{year}-{month}-{day}T{hour}:{minute}:{second}{hours}:{minutes}")).ok()
    })
}
