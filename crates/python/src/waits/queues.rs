//! The wait for the lock under which a `multiprocessing` queue's pipe is written.

use crate::{Frame, Object, Objects, ThreadStack};

impl Objects<'_> {
    /// The descriptor of the pipe whose write lock the thread awaits. The thread must sleep on a futex in shared memory.
    pub fn pipe_of_awaited_queue(&self, stack: &ThreadStack) -> Option<i32> {
        let mut frames = self.frames(stack);
        let innermost = frames.next()?;
        let writer = if innermost.is("queues.py", "_feed") {
            innermost.local("send_bytes")?.receiver()?
        } else {
            writer_of_simple_queue(&innermost, &frames.next()?)?
        };
        writer.attribute("_handle")?.int()?.try_into().ok()
    }
}

/// A `SimpleQueue`, such as a pool has for its results, has no feeder thread.
fn writer_of_simple_queue<'a>(innermost: &Frame<'a>, caller: &Frame<'a>) -> Option<Object<'a>> {
    caller
        .is("multiprocessing/queues.py", "put")
        .then_some(())?;
    let queue = caller.local("self")?;
    (queue.attribute("_wlock")? == innermost.local("self")?).then(|| queue.attribute("_writer"))?
}
