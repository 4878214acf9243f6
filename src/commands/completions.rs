//! `splitvote completions`: a shell's script for completing commands and options.

use anyhow::Result;
use clap_complete::Shell;
use splitvote_checker::cli::{Printer, Status};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  splitvote completions bash > ~/.local/share/bash-completion/completions/splitvote
  splitvote completions fish > ~/.config/fish/completions/splitvote.fish")]
pub struct Arguments {
    /// Whose script to print
    shell: Shell,
}

pub fn run(&Arguments { shell }: &Arguments, mut command: clap::Command, printer: Printer) -> Result<Status> {
    let (mut script, name) = (Vec::new(), command.get_name().to_owned());
    clap_complete::generate(shell, &mut command, name, &mut script);
    let script = String::from_utf8(script)?;
    printer.print_text(script.trim_end())?;
    printer.print_json(|| serde_json::json!({ "shell": shell.to_string(), "script": script }))?;
    Ok(Status::Valid)
}
