//! Who holds the write lock of a `multiprocessing` queue.

use std::path::Path;

use super::{WINDOW, on_pythons, script, settled};
use crate::support::{Target, attach};

on_pythons!(the_blocked_writer_holds_the_lock);

fn the_blocked_writer_holds_the_lock(python: &Path) {
    for class in ["Queue", "SimpleQueue"] {
        let target = Target::start(script(python, "queues.py").arg(class));
        let flags = [&WINDOW[..], &["--tree"]].concat();
        let report = settled(target.pid(), &flags, |it| it.verdict == "deadlock");
        let waiting_for = |kind: &str| {
            let mut found = Vec::new();
            for process in &report.processes {
                let threads = process.threads.iter();
                let waiters = threads.filter(|it| it.json["wait"]["kind"] == kind);
                found.extend(waiters.map(|it| (process.pid.unwrap(), it)));
            }
            found
        };
        let (writers, waiters) = (waiting_for("pipe_write"), waiting_for("queue_lock"));
        report.assert_verdict("deadlock");
        assert_eq!((writers.len(), waiters.len()), (1, 2), "{report}");
        for (_, waiter) in &waiters {
            let owner = &waiter.json["wait"]["owners"][0]["thread"]["tid"];
            assert_eq!(*owner, writers[0].1.tid.unwrap(), "{report}");
        }
        // With the holder out of sight, nothing shows that the queue will never be read.
        let alone = [&WINDOW[..], &["--no-follow"]].concat();
        attach(waiters[0].0, &alone).assert_verdict("stalled");
    }
}
