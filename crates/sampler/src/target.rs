//! What unwinding, naming and the Python reader need of a process. It need not be a live one.

use std::io;
use std::sync::Arc;

use hangprobe_attach::Process;
use hangprobe_model::{Maps, Memory, ProcessFiles};

/// A thread's registers are not asked for here, since a live thread has them only at a capture. They are given to
/// [`Decoder::unwind`](crate::decoder::Decoder::unwind), along with the stack of the same instant.
pub(crate) trait Target: Send + Sync {
    /// In the order in which they started.
    fn thread_ids(&self) -> io::Result<Vec<u32>>;

    fn memory(&self) -> Arc<dyn Memory + Send + Sync>;

    /// As last read. The same `Arc` for as long as nothing has changed.
    fn maps(&self) -> Arc<Maps>;

    fn files(&self) -> Arc<dyn ProcessFiles>;
}

impl Target for Process {
    fn thread_ids(&self) -> io::Result<Vec<u32>> {
        self.thread_ids()
    }

    fn memory(&self) -> Arc<dyn Memory + Send + Sync> {
        self.memory.clone()
    }

    fn maps(&self) -> Arc<Maps> {
        self.memory.maps()
    }

    fn files(&self) -> Arc<dyn ProcessFiles> {
        self.files.clone()
    }
}
