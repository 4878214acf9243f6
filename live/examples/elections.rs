//! Lists the elections in a directory of `mongod` logs: `cargo run -p splitvote-live --example elections -- DIR`.

use splitvote_live::logs::{EventKind, Logs};
use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let directory = std::env::args_os().nth(1).ok_or("usage: elections LOG_DIRECTORY")?;
    let logs = Logs::read(directory.as_ref())?;
    for event in logs.events.iter().filter(|event| event.kind == EventKind::Election) {
        println!("{}  term {}  {}", event.location.at, event.term, event.member);
    }
    println!("{:?}", logs.verdict());
    Ok(())
}
