//! Finds the logs in a directory, and joins each member's rotated files.

use super::error::{LogError, LogErrorKind};
use super::parse::{Entry, LogFile, LogRecord};
use super::separation::separate_members;
use super::{LogLocation, Logs, MemberLog, election_checks, format_name_list};
use itertools::Itertools;
use rayon::prelude::*;
use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use walkdir::WalkDir;

impl Logs {
    /// Reads the log file at `directory`, or every log in that directory and its subdirectories. Logs may be rotated
    /// and compressed.
    pub fn read(directory: &Path) -> Result<Logs, LogError> {
        let walk = WalkDir::new(directory).follow_links(true).sort_by_file_name().into_iter();
        // Skip dangling symbolic links.
        let walk = walk.filter(|entry| {
            !entry.as_ref().is_err_and(|error| error.depth() > 0 && error.path().is_some_and(Path::is_symlink))
        });
        let files: Vec<_> = walk.filter_ok(|entry| entry.file_type().is_file()).try_collect().map_err(|error| {
            let path = error.path().unwrap_or(directory).to_owned();
            let cause = error.into_io_error().unwrap_or_else(|| std::io::Error::other("symbolic links form a loop"));
            LogError::new(path, None, LogErrorKind::Io(cause))
        })?;
        let log_files = files.par_iter().map(|file| {
            let name = if file.depth() == 0 {
                Path::new(file.file_name())
            } else {
                file.path().strip_prefix(directory).unwrap_or(file.path())
            };
            let name = name.to_string_lossy().replace(char::is_control, "\u{fffd}");
            Ok((name, LogFile::read_file(file.path())?))
        });
        let sorted = log_files
            .collect::<Result<Vec<_>, LogError>>()?
            .into_iter()
            .map(|(name, log_file)| log_file.map(|log_file| (name.clone(), log_file)).ok_or(name));
        let (mut log_files, others): (Vec<_>, Vec<_>) = sorted.partition_result();
        if log_files.is_empty() {
            return Err(LogError::new(directory, None, LogErrorKind::NoLogs));
        }
        log_files.sort_by_key(|(_, log_file)| {
            log_file.streams.values().filter_map(|stream| Some(stream.entries.first()?.at)).min()
        });

        let malformed = log_files.iter().filter_map(|(file, log_file)| {
            Some((file, log_file.malformed_lines.first()?, log_file.malformed_lines.len()))
        });
        let notes = malformed.map(|(file, first, count)| {
            format!("Lines of {file} that are not complete entries, and were skipped: {count}, from line {first}.")
        });
        let mut logs = Logs {
            members: Vec::new(),
            events: Vec::new(),
            violations: Vec::new(),
            superseded_elections: Vec::new(),
            votes: 0,
            began: None,
            notes: notes.collect(),
        };
        let others = others.iter().filter(|&name| name != "history.jsonl");
        logs.notes.extend(format_name_list("These files are not JSON logs of mongod, and were not read", others));
        let mut member_logs = BTreeMap::<String, MemberLog>::new();
        for (file, log_file) in log_files {
            let name_start = file.rfind('/').map_or(0, |slash| slash + 1);
            let stem =
                &file[..file.to_ascii_lowercase().rfind(".log").filter(|&end| end > name_start).unwrap_or(file.len())];
            let locate = |Entry { at, line, pid, record }| (LogLocation { file: file.clone(), line, at, pid }, record);
            let name = stem.trim_end_matches("/mongod").trim_end_matches("/mongodb");
            let has_several_sources = log_file.streams.len() > 1;
            // A log collector's file may also have the entries of a mongos or a shell.
            let streams =
                log_file.streams.into_iter().filter(|(_, stream)| !has_several_sources || !stream.entries.is_empty());
            for (label, stream) in streams {
                let name =
                    if has_several_sources && !label.is_empty() { format!("{name}/{label}") } else { name.into() };
                member_logs.entry(name).or_default().extend(stream.entries.into_iter().map(locate));
            }
        }
        let separated = member_logs.into_iter().map(|(name, member_log)| separate_members(name, member_log));
        let member_logs: BTreeMap<_, _> =
            separated.flatten_ok().try_collect().map_err(|kind| LogError::new(directory, None, kind))?;
        member_logs.iter().for_each(|(name, member_log)| logs.add_member(name, member_log));
        super::reconfigs::add_reconfigs(&member_logs, &mut logs);
        logs.events.sort_by_key(|event| event.location.at);
        let configured_hosts = member_logs
            .values()
            .flatten()
            .flat_map(|(_, record)| if let LogRecord::Config { hosts, .. } = record { &hosts[..] } else { &[] });
        let known: HashSet<_> = member_logs.values().flatten().filter_map(|(_, record)| record.get_host()).collect();
        let absent = configured_hosts.unique().filter(|host| !known.is_empty() && !known.contains(host.as_str()));
        logs.notes.extend(format_name_list("These members have no log, so their elections were not checked", absent));
        election_checks::check_elections(&member_logs, &mut logs);
        Ok(logs)
    }
}
