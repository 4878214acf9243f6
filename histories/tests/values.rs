//! Tests that values are equal exactly when Clojure's `=` holds for them.

use splitvote_histories::{History, Value};

/// Asserts that the spellings within each of `groups` are one value, and that the groups all differ.
fn assert_equivalence_classes(groups: &[&[&str]], parse_value: impl Fn(&str) -> Value) {
    let spellings = groups.iter().enumerate().flat_map(|(index, group)| group.iter().map(move |text| (index, text)));
    for (left_group, left) in spellings.clone() {
        for (right_group, right) in spellings.clone() {
            assert_eq!(parse_value(left) == parse_value(right), left_group == right_group, "{left} and {right}");
        }
    }
}

fn parse_input(entry: String) -> Value {
    let history = History::parse(entry).unwrap();
    history.input(&history.operations()[0]).unwrap()
}

#[test]
fn edn_spellings_of_one_value_are_equal() {
    let groups: &[&[&str]] = &[
        &["16", "+16", "0x10", "0X10N", "020", "2r10000", "36rG", "16N", "32/2"],
        &["-255", "-0xff", "-0377", "-16rFF"],
        &["0", "-0", "00", "0/5"],
        &["20"],
        &["18446744073709551616", "18446744073709551616N", "0x10000000000000000"],
        &["1/2", "2/4"],
        &["-1/2"],
        &["16.0", "1.6e1", "16."],
        &["0.0", "-0.0"],
        &["0.5"],
        &["16M", "16.00M", "1.6E+1M"],
        &["0.05M", "5e-2M", "0.050M"],
        &["0M", "-0.00M"],
        &["##Inf", "1e999"],
        &["\\a", "\\u0061", "\\o141"],
        &["\\newline", "\\u000a"],
        &["\\u"],
        &["\"a\""],
        &["#:a{:b 1 :c/d 2 :_/e 3 f 4}", "{:a/b 1 :c/d 2 :e 3 a/f 4}"],
        &["#uuid \"AAAAAAAA-0000-0000-0000-000000000000\"", "#uuid \"aaaaaaaa-0000-0000-0000-000000000000\""],
        &["#inst \"2020\"", "#inst \"2020-01-01T00:00:00.000-00:00\"", "#inst \"2019-12-31T19:00:00.0009-05:00\""],
        &["#inst \"2020-01-01T00:00:00.001Z\""],
    ];
    assert_equivalence_classes(groups, |text| parse_input(format!("{{:type :invoke :value {text} }}")));
}

#[test]
fn json_spellings_of_one_number_are_equal() {
    let groups: &[&[&str]] = &[
        &["10000000000000000", "1e+16", "1.0E16", "10000000000000000.0"],
        &["10000000000000001"],
        &["1000000000000000000000", "1e21"],
        &["0", "-0", "-0.0", "0e5"],
        &["0.1", "1e-1", "0.10000000000000001"],
        &["1e400", "10e399"],
    ];
    assert_equivalence_classes(groups, |text| parse_input(format!("{{\"type\": \"invoke\", \"value\": {text}}}")));
}

#[test]
fn an_oversized_radix_integer_is_rejected() {
    assert!(format!("0x{}", "f".repeat(5_000)).parse::<Value>().unwrap_err().cause.contains("at most 4096 characters"));
}
