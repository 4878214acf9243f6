//! Builds the description of one step from the actions of several actors.

use std::fmt;

/// `(subject, verb_phrases)` pairs, which display as "n2 pulls from n1 and takes …; n1 commits …".
#[derive(Default)]
pub(crate) struct StepDescription(Vec<(String, Vec<String>)>);

impl StepDescription {
    pub fn add_clause(&mut self, subject: impl fmt::Display, verb: &str) {
        let subject = subject.to_string();
        match self.0.last_mut() {
            Some((last, verbs)) if *last == subject => verbs.push(verb.into()),
            _ => self.0.push((subject, vec![verb.into()])),
        }
    }
}

impl fmt::Display for StepDescription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (subject, verbs)) in self.0.iter().enumerate() {
            write!(f, "{}{subject}", if index == 0 { "" } else { "; " })?;
            for (index, verb) in verbs.iter().enumerate() {
                let separator = match index {
                    0 => " ",
                    _ if index + 1 == verbs.len() => " and ",
                    _ => ", ",
                };
                write!(f, "{separator}{verb}")?;
            }
        }
        Ok(())
    }
}
