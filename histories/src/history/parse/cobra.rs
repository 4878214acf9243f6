//! Parses Cobra's binary logs. Each is one session, and has records of a tag byte and big-endian 64-bit integers.

use super::sessions::{Event, INITIAL_VALUE, Sessions};

/// The write ids with which a read says that it found nothing, or the initial value.
const INITIAL_WRITE_IDS: [i64; 2] = [0xdead_beef, 0xbebe_ebee];

fn read_integers<const N: usize>(bytes: &mut &[u8]) -> Result<[i64; N], &'static str> {
    let (words, _) = bytes.split_off(..8 * N).ok_or("the log is cut off")?.as_chunks();
    Ok(std::array::from_fn(|index| i64::from_be_bytes(words[index])))
}

/// Adds the transactions in `bytes` to `session`. After an error, `bytes` starts near its cause.
pub(super) fn read_log(sessions: &mut Sessions, session: i64, bytes: &mut &[u8]) -> Result<(), &'static str> {
    let (mut open_id, mut events) = (None, Vec::new());
    while let Some(&tag) = bytes.split_off_first() {
        match (tag, open_id) {
            (b'S', None) => open_id = Some(read_integers::<1>(bytes)?),
            (b'W', Some(_)) => {
                let [write_id, key, _] = read_integers(bytes)?;
                events.push((true, key, write_id));
            }
            (b'R', Some(_)) => {
                let [_, write_id, key, _] = read_integers(bytes)?;
                events.push((false, key, if INITIAL_WRITE_IDS.contains(&write_id) { INITIAL_VALUE } else { write_id }));
            }
            (b'C' | b'A', Some(_)) => {
                if open_id.take() != Some(read_integers(bytes)?) {
                    return Err("a transaction ends with another id than it started with");
                }
                let transaction = sessions.add_numbered_transaction(session, tag == b'C');
                for (is_write, key, value) in events.drain(..) {
                    sessions.add_event(Event { is_write, key, value, transaction });
                }
            }
            _ => return Err("expected S to start a transaction, then R or W, then C or A"),
        }
    }
    open_id.map_or(Ok(()), |_| Err("the log is cut off within a transaction"))
}
