//! Parses the command line so that no message can quote a connection string's secrets.

use clap::Parser;
use splitvote_model::config::connection_string::redact_argument;
use std::ffi::OsString;

/// Parses the process's arguments. Only the value of `--uri` keeps its secrets: a connection string anywhere else is a
/// usage error, and the error message would quote it.
pub fn parse_arguments<T: Parser>() -> Result<T, clap::Error> {
    let original: Vec<OsString> = std::env::args_os().collect();
    let redact = |argument: &OsString| redact_argument(&argument.to_string_lossy()).map(OsString::from);
    let mut arguments: Vec<_> = original.iter().map(|argument| redact(argument).unwrap_or(argument.clone())).collect();
    // clap's errors quote arguments, so they come from a pass in which `--uri` is redacted too.
    T::try_parse_from(&arguments)
        .map_err(|error| T::try_parse_from(arguments.iter().map(redact_user_info)).err().unwrap_or(error))?;
    for index in (1..original.len()).take_while(|&index| original[index] != "--") {
        if original[index - 1] == "--uri" || original[index].as_encoded_bytes().starts_with(b"--uri=") {
            arguments[index].clone_from(&original[index]);
        }
    }
    T::try_parse_from(arguments)
}

/// Redacts the `user:password@` of a connection string that has no scheme. A file name can have that form too, so this
/// applies only to arguments that have already failed to parse.
fn redact_user_info(argument: &OsString) -> OsString {
    let text = argument.to_string_lossy();
    let user_info = text.split_once(':').filter(|(user, rest)| !user.contains('{') && !rest.starts_with("//"));
    let hosts = user_info.and_then(|(user, rest)| Some((user, rest.rsplit_once('@')?.1.split('?').next()?)));
    hosts.map_or_else(|| argument.clone(), |(user, hosts)| format!("{user}:<redacted>@{hosts}").into())
}
