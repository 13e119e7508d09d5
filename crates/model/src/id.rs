//! Indexes into a recording's tables.

use serde::{Deserialize, Serialize};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u32);

        impl $name {
            pub fn from_index(index: usize) -> Self {
                Self(u32::try_from(index).expect("a table of 2^32 entries does not fit in memory"))
            }

            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids!(
    ModuleId,
    FrameId,
    StackId,
    /// Not a pid: pids repeat across hosts and over time, and a pasted dump may have none.
    ProcessId,
    /// Not a tid, for the same reasons.
    ThreadId
);
