//! Formats the steps of a plan as commands for mongosh.

use itertools::Itertools;
use serde_json::Value;
use splitvote_model::audit::PlanStep;
use splitvote_model::config::topology::MemberKind;

const WAIT_FOR_COMMITMENT: &str =
    "while (!db.adminCommand({replSetGetConfig: 1, commitmentStatus: true}).commitmentStatus) sleep(1000);";

pub const WAIT_FOR_MARK_REMOVAL: &str =
    "while (db.getSiblingDB(\"local\").system.replset.findOne().members.some(m => m.newlyAdded)) sleep(1000);";

/// Formats `text` as a JavaScript string of printable ASCII, so that neither a terminal nor mongosh interprets it.
fn format_string(text: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ b' '..=b'~') if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    format!("\"{}\"", text.encode_utf16().map(escape).join(""))
}

/// Formats `value` as a JavaScript literal.
fn format_literal(value: &Value) -> String {
    // In an object literal, only a computed `__proto__` is an ordinary key.
    let format_key = |key: &str| if key == "__proto__" { format!("[{key:?}]") } else { format_string(key) };
    match value {
        Value::String(text) => format_string(text),
        Value::Array(items) => format!("[{}]", items.iter().map(format_literal).join(", ")),
        Value::Object(fields) => {
            let mut fields =
                fields.iter().map(|(key, field)| format!("{}: {}", format_key(key), format_literal(field)));
            format!("{{{}}}", fields.join(", "))
        }
        scalar => scalar.to_string(),
    }
}

pub fn format_default_write_concern(w: &Value) -> String {
    format!("db.adminCommand({{setDefaultRWConcern: 1, defaultWriteConcern: {{w: {}}}}});", format_literal(w))
}

/// Returns the lines that perform `step` on a replica set whose config is `previous`, and wait until the next may start.
pub fn format_step(step: &PlanStep, previous: &Value) -> Vec<String> {
    let mut lines = vec!["cfg = rs.conf();".to_owned(), "cfg.members = [".into()];
    let members = step.config["members"].as_array().into_iter().flatten();
    lines.extend(members.map(|member| format!("  {},", format_literal(member))));
    lines.push("];".into());
    for (path, old, new) in
        [("cfg", previous, &step.config), ("cfg.settings", &previous["settings"], &step.config["settings"])]
    {
        let fields = new.as_object().into_iter().flatten();
        let changed = fields.filter(|&(name, value)| {
            !["version", "configsvr", "members", "settings"].contains(&&**name) && old[name] != *value
        });
        lines.extend(changed.map(|(name, value)| format!("{path}.{name} = {};", format_literal(value))));
    }
    lines.push("rs.reconfig(cfg);".into());
    let added = step.changes.iter().filter(|(_, old, new)| *old == MemberKind::Removed && new.is_data_bearing());
    let added_hosts = added.clone().map(|(host, ..)| format_string(host)).join(", ");
    if !added_hosts.is_empty() {
        lines.push(format!(
            "while (rs.status().members.some(m => [{added_hosts}].includes(m.name) && m.state != 2)) sleep(1000);"
        ));
    }
    lines.extend(added.into_iter().any(|(.., new)| new.is_voter()).then(|| WAIT_FOR_MARK_REMOVAL.into()));
    lines.push(WAIT_FOR_COMMITMENT.into());
    lines
}
