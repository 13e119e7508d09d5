//! What stands out among the variables.

use crate::{FrameId, RankSet, ThreadId, Value};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct VariableDiagnosis {
    /// The user asked for variables.
    pub were_read: bool,
    /// Some variable was compared between ranks.
    pub were_compared: bool,
    /// The most telling first.
    pub findings: Vec<VariableFinding>,
    /// Of the threads that have variables, in their order.
    pub shown: Vec<ShownVariables>,
}

impl VariableDiagnosis {
    pub fn shown_of(&self, thread: ThreadId) -> Option<&ShownVariables> {
        let index = self
            .shown
            .binary_search_by_key(&thread.index(), |it| it.thread.index());
        index.ok().map(|index| &self.shown[index])
    }
}

/// The look at a thread whose variables stand for it.
#[derive(Clone, Debug, PartialEq)]
pub struct ShownVariables {
    pub thread: ThreadId,
    /// An index into the thread's history.
    pub observation: usize,
    /// For each of its frames with variables: the frame, and whether it is the user's.
    pub frames: Vec<Option<(FrameId, bool)>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct VariableFinding {
    /// Such as `step` or `self.config.seed`.
    pub name: String,
    /// On the first thread that stands out.
    pub frame: FrameId,
    pub kind: VariableFindingKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum VariableFindingKind {
    /// The commonest value first.
    Differs(Vec<(Value, RankSet)>),
    /// It is NaN or infinite, or has such an item.
    NotFinite(Value, Vec<ThreadId>),
    /// The slowest first.
    Moves(Vec<Movement>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Movement {
    pub thread: ThreadId,
    pub latest: i128,
    pub per_second: f64,
}
