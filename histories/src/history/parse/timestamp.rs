//! The `:time` of an entry, as a value that can be compared exactly.

use super::literals::parse_instant;
use super::scanner::{ScanResult, Scanner};
use crate::Value;

const FRACTION_SCALE: f64 = 1e9;

/// A number in whatever unit the history uses, or a date as seconds since 1970. It is fixed-point
/// because an `f64` cannot distinguish nanoseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Timestamp {
    integer: i64,
    billionths: u32,
}

impl Timestamp {
    pub const MIN: Timestamp = Timestamp { integer: i64::MIN, billionths: 0 };
    pub const MAX: Timestamp = Timestamp { integer: i64::MAX, billionths: 0 };

    /// Consumes a value, and returns `None` unless it is a number or an RFC 3339 date.
    #[inline(always)]
    pub fn scan(scanner: &mut Scanner) -> ScanResult<Option<Timestamp>> {
        match scanner.scan_digits() {
            Some(integer) => Ok(Some(Timestamp { integer, billionths: 0 })),
            None => Self::scan_slow_path(scanner),
        }
    }

    fn scan_slow_path(scanner: &mut Scanner) -> ScanResult<Option<Timestamp>> {
        let mut value_scanner = scanner.clone();
        scanner.skip_value()?;
        Ok(value_scanner.scan_value().ok().as_ref().and_then(Timestamp::from_value))
    }

    pub fn from_value(value: &Value) -> Option<Timestamp> {
        match value {
            &Value::Int(integer) => Some(Timestamp { integer, billionths: 0 }),
            Value::Atom(text) => {
                let number: f64 = text.trim_end_matches('M').parse().ok()?;
                let billionths = ((number - number.floor()) * FRACTION_SCALE) as u32;
                Some(Timestamp { integer: number.floor() as i64, billionths })
            }
            Value::Text(text) if let Ok(integer) = text.parse() => Some(Timestamp { integer, billionths: 0 }),
            Value::Text(text) => parse_instant(text).filter(|date| date.as_second() >= 0).map(|date| Timestamp {
                integer: date.as_second(),
                billionths: date.subsec_nanosecond().unsigned_abs(),
            }),
            Value::Tagged(tagged) => Timestamp::from_value(&tagged.1),
            // Extended JSON wraps numbers and dates, as in `{"$date": {"$numberLong": "5"}}`.
            Value::Map(fields)
                if let [(name, value)] = &fields[..]
                    && name.name().is_some_and(|name| name.starts_with('$')) =>
            {
                Timestamp::from_value(value)
            }
            _ => None,
        }
    }
}
