//! Tests that every document format gives the same BSON, and that every error has its location.

use crate::bson_generators;
use bson::{Bson, Document, RawDocumentBuf, doc};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use splitvote_shard_keys::documents;
use splitvote_shard_keys::documents::{format_value, parse_document};
use splitvote_shard_keys::{Error, ErrorKind};
use std::io::Write;

fn read_documents(bytes: impl AsRef<[u8]>) -> Result<Vec<Vec<u8>>, Error> {
    let all = documents::read_all(bytes.as_ref(), |document| match document.get("reject") {
        Ok(Some(_)) => Err(Error::new(ErrorKind::KeyValue, "rejected")),
        _ => Ok(document.as_bytes().to_vec()),
    });
    Ok(all?.into_iter().map(|(_, bytes)| bytes).collect())
}

fn encode_bson(document: &Document) -> Vec<u8> {
    RawDocumentBuf::try_from(document).unwrap().into_bytes()
}

/// Generates enough documents to fill several batches.
fn generate_documents() -> Vec<Document> {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let mut document = |_| {
        (0..rng.random_range(0..8))
            .map(|index| (format!("f{index}"), bson_generators::generate_value(&mut rng, 3)))
            .collect()
    };
    (0..20_000).map(&mut document).collect()
}

#[test]
fn every_form_of_a_file_gives_the_bson_crates_own_bytes() {
    let documents = generate_documents();
    let expected: Vec<_> = documents.iter().map(encode_bson).collect();
    let json: Vec<_> = documents.iter().map(|document| Bson::from(document).into_canonical_extjson()).collect();
    let lines: String = json.iter().map(|value| format!("{value}\n")).collect();
    assert!(lines.len() > 1 << 20);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&expected.concat()).unwrap();
    for (form, bytes) in [
        ("bson", expected.concat()),
        ("gzip", gzip.finish().unwrap()),
        ("lines", lines.clone().into_bytes()),
        ("windows", format!("\u{feff}\r\n{}", lines.trim_end().replace('\n', "\r\n\r\n")).into_bytes()),
        ("utf-16", format!("\u{feff}{lines}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("pretty", json.iter().map(|value| format!("{value:#}\n")).collect::<String>().into_bytes()),
        ("indented", lines.replace('\n', "\n ").into_bytes()),
        (
            "flush left",
            json.iter()
                .map(|value| format!("{value:#}\n"))
                .collect::<String>()
                .lines()
                .flat_map(|line| [line.trim(), "\n"])
                .collect::<String>()
                .into_bytes(),
        ),
        ("array", serde_json::to_vec(&json).unwrap()),
        ("pretty array", serde_json::to_vec_pretty(&json).unwrap()),
    ] {
        assert!(read_documents(bytes).unwrap() == expected, "{form}");
    }
}

#[test]
fn relaxed_json_and_mongoshs_syntax_are_read_as_the_bson_crate_reads_them() {
    for document in generate_documents().iter().take(3000) {
        let relaxed = Bson::from(document).into_relaxed_extjson();
        let expected = encode_bson(Bson::try_from(relaxed.clone()).unwrap().as_document().unwrap());
        assert_eq!(read_documents(relaxed.to_string()).unwrap(), std::slice::from_ref(&expected), "{relaxed}");
        assert_eq!(parse_document(&relaxed.to_string()).unwrap().as_bytes(), expected, "{relaxed}");
        assert_eq!(
            parse_document(&format_value(&document.into())).unwrap().as_bytes(),
            expected,
            "{}",
            format_value(&document.into())
        );
    }
}

#[test]
fn mongoshs_constructors_are_read_outside_strings_only() {
    let typed = r#"{a: NumberLong(5), 'b.c': new Date("2024-02-03"), d: /^a[/]\/b/i, e: "ObjectId('x') /y/", // (why
        f: Timestamp({t: 1, i: 2}), g: BinData(0, "AQ=="), h: [MinKey(), MaxKey,], MinKey : MinKey, aMaxKey: 1,}"#;
    let regex = bson::Regex { pattern: r"^a[/]\/b".try_into().unwrap(), options: "i".try_into().unwrap() };
    let binary = bson::Binary { subtype: 0.into(), bytes: vec![1] };
    let expected = doc! {
        "a": 5i64, "b.c": bson::DateTime::from_millis(1_706_918_400_000), "d": regex, "e": "ObjectId('x') /y/",
        "f": bson::Timestamp { time: 1, increment: 2 }, "g": binary, "h": [Bson::MinKey, Bson::MaxKey], "MinKey": Bson::MinKey, "aMaxKey": 1,
    };
    assert_eq!(parse_document(typed).unwrap().as_bytes(), encode_bson(&expected));
    for (printed, extended_json) in [
        ("undefined, undefinedField: 1", "{$undefined: true}, undefinedField: 1"),
        ("Code('function (a, b) {}')", "{$code: 'function (a, b) {}'}"),
        ("MD5('01')", "BinData(5, 'AQ==')"),
        ("HexData(128, '01')", "BinData(128, 'AQ==')"),
        (r#"Binary(Buffer.from("01", "hex"), 0)"#, "BinData(0, 'AQ==')"),
        ("Binary.fromInt8Array(new Int8Array([ -1 ]))", "BinData(9, 'AwD/')"),
        ("Binary.fromFloat32Array(new Float32Array([ 1 ]))", "BinData(9, 'JwAAAIA/')"),
        ("Binary.fromPackedBits(new Uint8Array([ 128 ]), 7)", "BinData(9, 'EAeA')"),
    ] {
        let [actual, expected] =
            [printed, extended_json].map(|value| parse_document(&format!("{{a: {value}}}")).unwrap());
        assert_eq!(actual, expected, "{printed}");
    }
    for date in ["20240203", "2024-02-03T00:00", "2024-02-03 01:30:00.000+0130"] {
        assert_eq!(
            parse_document(&format!("{{a: ISODate('{date}')}}")),
            parse_document("{a: Date(1706918400000)}"),
            "{date}"
        );
    }
    for wrong in [
        "{a: ObjectId('x')}",
        "{a: Date('2024')}",
        "{a: Date('2024-02-03T10:00')}",
        "{a: Math.random()}",
        "[1]",
        "{a: 1} {b: 2}",
        &"{a:".repeat(100_000),
    ] {
        assert!(parse_document(wrong).is_err(), "{wrong:.20}");
    }
}

#[test]
fn a_regular_expression_is_read_or_rejected_as_by_the_bson_crate() {
    for parts in [
        r#"{"pattern": "^a\\.", "options": "xmi"}"#,
        r#"{"options": "", "pattern": "é"}"#,
        r#"{"pattern": "a"}"#,
        r#"{"pattern": "a\u0000", "options": ""}"#,
        r#"{"pattern": "a", "options": "", "more": 1}"#,
        r#"{"pattern": 1, "options": ""}"#,
    ] {
        let text = format!(r#"{{"a": {{"$regularExpression": {parts}}}}}"#);
        let reference = Bson::try_from(serde_json::from_str::<serde_json::Value>(&text).unwrap()).ok();
        assert_eq!(
            read_documents(&text).ok(),
            reference.map(|value| vec![encode_bson(value.as_document().unwrap())]),
            "{parts}"
        );
    }
}

#[test]
fn an_error_has_its_location_and_its_message() {
    let (many, good) = ("{\"a\": 1}\n".repeat(200_000), encode_bson(&doc! { "a": 1 }));
    let array = many.replace('\n', ",");
    for (bytes, message) in [
        (format!("{many}{{\"reject\": 1}}").into_bytes(), "line 200001: rejected"),
        (format!("[{array}{{\"reject\": 1}}]").into_bytes(), "line 1 (document 200001): rejected"),
        ([good.repeat(90_000), encode_bson(&doc! { "reject": 1 })].concat(), "document 90001: rejected"),
        ([&good.repeat(90_000), &good[..7]].concat(), "document 90001: this document is truncated"),
        (format!("{many}\n{{\"a\": [1,").into_bytes(), "line 200002: this document is truncated"),
        (format!("[{array}").into_bytes(), "line 1: the array is truncated"),
        (format!("{many}{{a: 1}}\n{{a 1}}").into_bytes(), "line 200002: this is not a document"),
        (b"test> db.c.find()\n[\n  { a: 1 },\n  { reject: 1 }\n]".into(), "line 4: rejected"),
        (b"[\n  { a: 1 },\n".into(), "line 1: the array is truncated"),
        (b"{ a: 1 }\n{ a: 'x".into(), "line 2: this document is truncated"),
        (b"[\n  { a: 1 },\n  ... 5 more items\n]".into(), "line 3: expected a document"),
        (b"{ a: [ 1, ... 5 more items ] }".into(), "line 1: this is not a document"),
        (b"{}\n5".into(), "line 2: invalid type: integer `5`, expected a document"),
        (b"{}\n{\"a\": \"\xff\"}".into(), "line 2: this is not UTF-8"),
        (b"{\"a\": {\"$oid\": \"xyz\"}}".into(), "line 1: this is not a valid $oid"),
        (b"{\"a\": {\"$binary\": 1}}".into(), "line 1: this is not a valid $binary"),
        (b"{\"a\": {\"$numberInt\": \"1\", \"b\": 1}}".into(), "line 1: $numberInt must be the only field"),
        (b"{\"a\\u0000\": 1}".into(), "line 1: a field's name has a zero byte"),
        (format!("{{\"a\": {}", "[".repeat(1_000_000)).into_bytes(), "line 1: values nest deeper"),
        (b"{\0\"\0a\0".into(), "this is UTF-16 with no byte-order mark"),
        (vec![0x6d, 0xe2, 0x99, 0x81, 0], "this is a mongodump archive"),
        (vec![0; 100], "document 1: this is not BSON"),
    ] {
        let error = read_documents(bytes).unwrap_err().to_string();
        assert!(error.starts_with(message), "{error}\nis not\n{message}");
    }
}

#[test]
fn infinite_streams_are_rejected() {
    use std::io::{Cursor, Read, repeat};
    let read_error = |stream: Box<dyn Read + Send>| documents::read_all(stream, |_| Ok(())).unwrap_err().to_string();
    for start in ["", "[", "[{},", "[{}]", "{}"] {
        let message = read_error(Box::new(start.as_bytes().chain(repeat(b'\n'))));
        assert!(message.contains("limit of 64 MiB"), "{start}: {message}");
    }
    let max_documents = "{}\n".repeat(documents::MAX_LOADED_DOCUMENTS);
    assert_eq!(
        documents::read_all(max_documents.as_bytes(), |_| Ok(())).unwrap().len(),
        documents::MAX_LOADED_DOCUMENTS
    );
    assert!(read_error(Box::new(Cursor::new(max_documents + "{}"))).contains("limit of 2000000 documents"));
}

#[test]
fn the_shells_output_and_legacy_binary_give_the_same_bson_as_extended_json() {
    let id = bson::oid::ObjectId::from_bytes([1; 12]);
    let binary = bson::Binary { subtype: 3.into(), bytes: vec![1] };
    let expected =
        [doc! { "n": 5_i64, "text": "a}\n'b\"", "data": binary }, doc! { "owner": { "$ref": "users", "$id": id } }];
    let mongosh = format!(
        r#"[direct: mongos] test> db.c.find()
[
  {{
    n: Long('5'),
    text: 'a}}\n' +
      `'b"`,
    data: Binary.createFromBase64('AQ==', 3)
  }}
]
Type "it" for more
[direct: mongos] test> it
[ {{ owner: DBRef('users', ObjectId('{id}')) }} ]
"#
    );
    let legacy_shell = format!(
        r#"{{ "n" : NumberLong(5), "text" : "a}}\n'b\"", "data" : BinData(3,"AQ==") }}
{{ "owner" : DBRef("users", ObjectId("{id}")) }}"#
    );
    let legacy_export = legacy_shell.replace(r#"BinData(3,"AQ==")"#, r#"{"$binary": "AQ==", "$type": "3"}"#);
    for text in [mongosh, format!("[{}]", legacy_shell.replace("}\n{", "},\n{")), legacy_shell, legacy_export] {
        assert_eq!(read_documents(&text).unwrap(), expected.each_ref().map(encode_bson), "{text}");
    }
}
