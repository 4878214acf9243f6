//! The guarantees of the links between actors, which searches and simulations share.

/// What the links between actors may do to messages. Every kind may delay a message forever.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum NetworkKind {
    /// Messages may be lost and reordered, and arrive at most once.
    #[default]
    Unordered,
    /// Messages may be lost, reordered and delivered more than once, as with UDP or a sender that retries.
    Duplicating,
    /// Each link delivers its messages in order and without gaps, as a TCP connection does. A crash of either actor
    /// may lose the messages in flight, and later ones use a new connection.
    Fifo,
}

impl std::fmt::Display for NetworkKind {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            NetworkKind::Unordered => "links that lose and reorder messages",
            NetworkKind::Duplicating => "links that lose, reorder and duplicate messages",
            NetworkKind::Fifo => "FIFO links",
        })
    }
}
