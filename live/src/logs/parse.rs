//! Parses one log file into the entries that concern elections, configs and initial syncs.

use super::error::{LogError, LogErrorKind, MAX_LINE_BYTES};
use super::prefix::{Source, split_prefix};
use encoding_rs_io::DecodeReaderBytesBuilder;
use jiff::Timestamp;
use serde_json::Value;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::path::Path;

/// A file that is not named as a log is skipped if it has no entry in this many bytes.
const MAX_BYTES_BEFORE_FIRST_ENTRY: usize = 1 << 16;

/// The id of the line that a recording adds to the log of a member that it kills. No `mongod` uses it.
pub(crate) const KILLED_LOG_ID: u32 = 0;

/// The parsed content of one log line.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum LogRecord {
    /// A process began.
    Started,
    /// A process ended. This is the last line before a start, or the line that a recording adds when it kills the
    /// process.
    Ended,
    Config {
        name: String,
        id: Option<String>,
        hosts: Vec<String>,
        /// The config's version, term and member list, or `None` if the entry has no version.
        content: Option<Box<LoggedConfig>>,
    },
    /// The member's name in the config.
    Host(String),
    Term(i64),
    /// The member's state changed. `thread` is the `ctx` field of the log entry.
    State {
        name: String,
        thread: Option<String>,
    },
    /// `thread` began a `replSetStepDown`, which may be rejected.
    StepDownRequested {
        thread: Option<String>,
    },
    StepDownCompleted,
    /// The reason for an imminent step-down.
    SteppingDown(&'static str),
    StartedElection {
        term: i64,
        candidate: i64,
    },
    Voted {
        term: i64,
        candidate: i64,
        voter: Option<String>,
        replica_set: Option<String>,
    },
    /// A voter replied to this member's vote request.
    VoteResponse {
        term: i64,
        voter: String,
        is_granted: bool,
    },
    WonElection(i64),
    /// The term of the last entry that the member shares with its sync source.
    CommonPoint(i64),
    /// The number of oplog entries that the member rolled back.
    RolledBack(Option<i64>),
    InitialSyncStarted,
    InitialSyncCompleted,
}

/// The parts of a config that a reconfig changes.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct LoggedConfig {
    pub version: i64,
    /// The config's term, or `None` if it was forced.
    pub term: Option<i64>,
    /// A description of each host's kind, such as `non-voting`.
    pub kinds: BTreeMap<String, &'static str>,
}

/// Describes the kind of the config's `member`.
fn describe_member_kind(member: &Value) -> &'static str {
    let is_zero = |field: &str| member[field].as_f64() == Some(0.0);
    match () {
        () if member["arbiterOnly"] == true => "an arbiter",
        () if is_zero("votes") => "non-voting",
        () if member["newlyAdded"] == true => "newlyAdded",
        () if is_zero("priority") => "a voter with priority 0",
        () => "electable",
    }
}

impl LogRecord {
    /// Returns the member's own host name in the config, if this record has it.
    pub fn get_host(&self) -> Option<&str> {
        if let LogRecord::Host(host) | LogRecord::Voted { voter: Some(host), .. } = self { Some(host) } else { None }
    }
}

#[derive(Debug)]
pub(super) struct Entry {
    pub at: Timestamp,
    pub line: usize,
    pub pid: Option<u32>,
    pub record: LogRecord,
}

/// One log file.
#[derive(Default)]
pub(super) struct LogFile {
    /// The entries, grouped by the label in their prefix.
    pub streams: BTreeMap<String, Stream>,
    /// The line numbers of the lines that are not complete log entries.
    pub malformed_lines: Vec<usize>,
}

/// The entries of a file that have the same label.
#[derive(Default)]
pub(super) struct Stream {
    pub entries: Vec<Entry>,
    /// The line number and text of the latest entry, whether or not a check uses it.
    last_line: (usize, String),
}

type RecordParser = fn(&Value) -> Option<LogRecord>;

/// Returns the parser for entries with `id`, or `None` if no check uses them.
fn get_record_parser(id: u32) -> Option<RecordParser> {
    fn sanitize_string(value: &Value) -> Option<String> {
        Some(value.as_str()?.chars().filter(|character| !character.is_control()).take(300).collect())
    }
    Some(match id {
        KILLED_LOG_ID => |_| Some(LogRecord::Ended),
        4615611 => |_| Some(LogRecord::Started),
        21392 | 20722 => |entry| {
            let config = &entry["attr"]["config"];
            let hosts = config["members"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|member| sanitize_string(&member["host"]))
                .collect();
            Some(LogRecord::Config {
                name: sanitize_string(&config["_id"])?,
                id: sanitize_string(&config["settings"]["replicaSetId"]["$oid"]),
                hosts,
                content: config["version"].as_i64().map(|version| {
                    let members = config["members"].as_array().into_iter().flatten();
                    let kinds = members
                        .filter_map(|member| Some((sanitize_string(&member["host"])?, describe_member_kind(member))));
                    let term = config["term"].as_i64().filter(|&term| term >= 0);
                    Box::new(LoggedConfig { version, term, kinds: kinds.collect() })
                }),
            })
        },
        21164 => |_| Some(LogRecord::InitialSyncStarted),
        21163 => |_| Some(LogRecord::InitialSyncCompleted),
        21393 => |entry| sanitize_string(&entry["attr"]["hostAndPort"]).map(LogRecord::Host),
        21827 => |entry| entry["attr"]["newTerm"].as_i64().map(LogRecord::Term),
        21358 => |entry| {
            sanitize_string(&entry["attr"]["newState"])
                .map(|state| LogRecord::State { name: state.to_lowercase(), thread: sanitize_string(&entry["ctx"]) })
        },
        21809 => |_| Some(LogRecord::SteppingDown("it sees no majority")),
        21475 => |_| Some(LogRecord::SteppingDown("a heartbeat showed that it must")),
        21402 => |_| Some(LogRecord::SteppingDown("a new term has begun")),
        21579 => |entry| Some(LogRecord::StepDownRequested { thread: sanitize_string(&entry["ctx"]) }),
        21580 => |_| Some(LogRecord::StepDownCompleted),
        6015300 => |entry| {
            let vote = &entry["attr"]["lastVote"];
            Some(LogRecord::StartedElection {
                term: vote["term"].as_i64()?,
                candidate: vote["candidateIndex"].as_i64()?,
            })
        },
        23980 => |entry| parse_vote(&entry["attr"]),
        51799 => |entry| {
            let (term, voter) = (entry["attr"]["term"].as_i64()?, sanitize_string(&entry["attr"]["from"])?);
            (entry["attr"]["dryRun"] == false).then_some(LogRecord::VoteResponse {
                term,
                voter,
                is_granted: entry["attr"]["vote"] == "yes",
            })
        },
        21450 => |entry| entry["attr"]["term"].as_i64().map(LogRecord::WonElection),
        21607 => |entry| entry["attr"]["commonPointOpTime"]["t"].as_i64().map(LogRecord::CommonPoint),
        21612 => |entry| Some(LogRecord::RolledBack(entry["attr"]["totalEntriesRolledBackIncludingNoops"].as_i64())),
        _ => return None,
    })
}

/// Parses a granted vote from an entry's `attr`. The server prints the request, the response and its own status as
/// strings, in the shell's syntax.
fn parse_vote(attr: &Value) -> Option<LogRecord> {
    let field = |document: &str, name: &str| {
        let (_, rest) = attr[document].as_str()?.split_once(&format!(" {name}: "))?;
        rest.split([',', ' ']).next()
    };
    let voter = attr["replicaSetStatus"].as_str().and_then(|status| {
        let (_, own) = status.split_once("self: true")?.0.rsplit_once(" name: \"")?;
        Some(own.split_once('"')?.0.replace(char::is_control, ""))
    });
    let (term, candidate) =
        (field("request", "term")?.parse().ok()?, field("request", "candidateIndex")?.parse().ok()?);
    let is_cast = field("request", "dryRun")? == "false" && field("response", "voteGranted")? == "true";
    let replica_set = field("request", "setName").map(|name| name.trim_matches('"').into());
    is_cast.then_some(LogRecord::Voted { term, candidate, voter, replica_set })
}

/// Extracts the id from `line` without parsing the JSON, since most entries are skipped.
fn extract_id(line: &str) -> Option<u32> {
    let (_, rest) = line.strip_prefix("{\"t\":")?.split_once("\"id\":")?;
    rest.split(',').next()?.trim().parse().ok()
}

fn parse_entry(line: &str) -> Option<(Timestamp, Value)> {
    let entry: Value = serde_json::from_str(line).ok()?;
    Some((entry["t"]["$date"].as_str()?.parse().ok()?, entry))
}

impl LogFile {
    /// Reads the log at `path`. Returns `None` if it is not a log of `mongod` 4.4 or later.
    pub fn read_file(path: &Path) -> Result<Option<LogFile>, LogError> {
        let has_log_name = path.file_name().is_some_and(|name| {
            let name = name.to_string_lossy().to_lowercase();
            name.contains(".log") || name.starts_with("syslog") || name.starts_with("messages")
        });
        let bytes = match File::open(path).and_then(splitvote_histories::decompress_stream) {
            Err(error) if error.kind() == ErrorKind::Unsupported && !has_log_name => return Ok(None),
            opened => opened.map_err(|error| LogError::new(path, None, LogErrorKind::Io(error)))?,
        };
        let mut text = BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(bytes));
        let (mut log_file, mut buffer, mut skipped_bytes) = (LogFile::default(), Vec::new(), 0);
        for line_number in 1.. {
            let build_error = |kind| LogError::new(path, Some(line_number), kind);
            buffer.clear();
            let length = text.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut buffer);
            let length = length.map_err(|error| build_error(LogErrorKind::Io(error)))?;
            if length == 0
                || !has_log_name && log_file.streams.is_empty() && skipped_bytes > MAX_BYTES_BEFORE_FIRST_ENTRY
            {
                break;
            }
            let line = String::from_utf8_lossy(&buffer);
            if line.trim_end().contains('\r')
                && line.split_once("}\r").is_some_and(|(_, rest)| rest.contains("{\"t\":"))
            {
                return Err(build_error(LogErrorKind::BareCarriageReturn));
            }
            let split = split_prefix(&line).and_then(|(source, entry)| Some((source, extract_id(&entry)?, entry)));
            let Some((Source { label, pid }, id, entry)) = split else {
                let is_utf16 = line.trim_start_matches('\0').starts_with("{\0\"\0t\0\"\0");
                if is_utf16 {
                    return Err(build_error(LogErrorKind::Utf16WithoutBom));
                }
                skipped_bytes += length;
                log_file.malformed_lines.extend((!line.trim().is_empty()).then_some(line_number));
                continue;
            };
            if length as u64 >= MAX_LINE_BYTES {
                return Err(build_error(LogErrorKind::LineTooLong));
            }
            let Stream { entries, last_line } = log_file.streams.entry(label).or_default();
            match get_record_parser(id).map(|parser| parse_entry(&entry).map(|(at, fields)| (at, parser(&fields)))) {
                Some(Some((at, Some(record)))) => {
                    let ended = if record == LogRecord::Started { parse_entry(&last_line.1) } else { None };
                    entries.extend(ended.map(|(at, _)| Entry { at, line: last_line.0, pid, record: LogRecord::Ended }));
                    entries.push(Entry { at, line: line_number, pid, record });
                }
                Some(None) => log_file.malformed_lines.push(line_number),
                Some(Some((_, None))) | None => {}
            }
            // A process writes a few lines before its startup entry.
            if !entry.contains(r#""ctx":"main""#) && !entry.contains(r#""ctx":"-""#) || last_line.0 == 0 {
                last_line.0 = line_number;
                last_line.1.replace_range(.., &entry);
            }
        }
        Ok((!log_file.streams.is_empty()).then_some(log_file))
    }
}
