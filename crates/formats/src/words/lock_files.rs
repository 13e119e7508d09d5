//! What is known of a lock file that a thread polls.

use hangprobe_model::{LockFile, ThreadId, ThreadSummary};

use super::Words;

impl Words<'_> {
    /// A sentence for each fact. A holder is named where the wait is.
    pub(super) fn of_lock_file(&self, thread: ThreadId, summary: &ThreadSummary) -> Vec<String> {
        let Some(lock) = summary.details.lock_file.as_deref() else {
            return Vec::new();
        };
        let age = lock.modified.and_then(|time| self.age(thread, time));
        let file = match age {
            Some(age) => format!("The lock file is {age} old."),
            None if lock.holders.is_none() => "The lock file could not be examined.".to_owned(),
            None => format!("The lock file is {}.", lock.path),
        };
        let mut sentences = vec![file];
        if lock.holders.as_ref().is_some_and(Vec::is_empty) {
            sentences.push(of_no_holder(lock));
            sentences.extend(
                lock.maker
                    .as_ref()
                    .map(|(pid, host)| format!("It says that pid {pid} on {host} made it.")),
            );
        }
        sentences
    }

    pub(super) fn lock_file_advice(&self, summary: &ThreadSummary) -> Option<String> {
        let lock = summary.details.lock_file.as_deref()?;
        if !lock.holders.as_ref()?.is_empty() {
            return None;
        }
        let own_host = self
            .recording
            .processes
            .first()
            .and_then(|process| process.info.host.as_ref());
        let elsewhere = lock
            .maker
            .as_ref()
            .filter(|(_, host)| Some(host) != own_host);
        Some(match (lock.is_marker, elsewhere, &lock.shared_file_system) {
            (false, ..) => "The kernel releases this lock when its holder ends, so look for that process. Removing the file would let two in.".to_owned(),
            (true, Some((pid, host)), _) => format!("If pid {pid} on {host} has ended, remove {}.", lock.path),
            (true, None, Some(_)) => format!("If no job on another node is using it, remove {}.", lock.path),
            (true, None, None) => format!("A process that is killed leaves this file behind. If no other user or container has it, remove {}.", lock.path),
        })
    }
}

fn of_no_holder(lock: &LockFile) -> String {
    match &lock.shared_file_system {
        Some(kind) => format!(
            "No process that can be seen here holds it. It is on {kind}, so one on another node may."
        ),
        None => "No process that can be seen here holds it.".to_owned(),
    }
}
