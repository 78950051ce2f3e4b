//! Whoever decides what passes a segment gets: the command's job, or a tool.

use crate::reason::Reason;
use crate::replay::Replay;

pub trait Client: Send + Sync {
    /// Called once for each segment of the client's range, on whichever thread ends that segment.
    /// The program gets its own memory back whatever this does. An error declines the segment.
    fn drive(&self, replay: &mut Replay<'_>) -> Result<(), Reason>;
}
