//! Converts a model's own command-line options to text and back, so that a script can rebuild its model.

use anyhow::{Result, anyhow};
use clap::parser::ValueSource;
use clap::{ArgAction, ArgMatches, Args, Command};

/// Returns a command with only the options of `A`.
fn build_command<A: Args>() -> Command {
    A::augment_args(Command::new("model").no_binary_name(true))
}

/// Returns a field name or a flag of `A` that `command` or one of its subcommands also has.
pub(super) fn find_reserved_option<A: Args>(command: &Command) -> Option<String> {
    let list_names = |command: &Command| -> Vec<String> {
        let names = command
            .get_arguments()
            .flat_map(|option| [Some(option.get_id().to_string()), option.get_long().map(|long| format!("--{long}"))]);
        names.flatten().collect()
    };
    let reserved: Vec<_> = command.get_subcommands().chain([command]).flat_map(list_names).collect();
    list_names(&build_command::<A>()).into_iter().find(|name| reserved.contains(name))
}

/// Returns the options of `A` that were given in `matches`, as command-line arguments.
pub(super) fn list_given_arguments<A: Args>(matches: &ArgMatches) -> Vec<String> {
    let (mut command, mut arguments) = (build_command::<A>().disable_help_flag(true), Vec::new());
    command.build();
    for option in command.get_arguments() {
        let id = option.get_id().as_str();
        if matches.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        let flag =
            option.get_long().map(|long| format!("--{long}")).or(option.get_short().map(|short| format!("-{short}")));
        let repeat_flag = |count: u8| std::iter::repeat_n(flag.clone(), count.into()).flatten();
        match option.get_action() {
            ArgAction::Count => arguments.extend(repeat_flag(matches.get_count(id))),
            action if !action.takes_values() => arguments.extend(repeat_flag(1)),
            _ => {
                for values in matches.get_raw_occurrences(id).into_iter().flatten() {
                    let values: Vec<_> = values.map(|value| value.to_string_lossy().into_owned()).collect();
                    let joined = option.get_value_delimiter().map(|delimiter| values.join(&delimiter.to_string()));
                    match (&flag, &joined.map_or(values, |joined| vec![joined])[..]) {
                        (Some(flag), [value]) => arguments.push(format!("{flag}={value}")),
                        (_, values) => arguments.extend(repeat_flag(1).chain(values.iter().cloned())),
                    }
                }
            }
        }
    }
    arguments
}

/// Parses the `arguments` that [`list_given_arguments`] returned.
pub(super) fn parse_arguments<A: Args>(arguments: &[String]) -> Result<A> {
    let parsed = build_command::<A>().try_get_matches_from(arguments).and_then(|matches| A::from_arg_matches(&matches));
    parsed.map_err(|error| anyhow!("the model rejects the arguments {arguments:?}: {}", error.kind()))
}
