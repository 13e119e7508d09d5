//! Says that a process is exiting, and what holds it up.

use hangprobe_model::{ExitStage, Finding, ThreadId};

use super::{FindingText, Words, capitalize};

impl Words<'_> {
    /// The thread of a finding that is exiting, and the sentence that says so.
    pub(super) fn exit_in(&self, finding: &Finding) -> Option<(ThreadId, String)> {
        // The chain of a finding about ranks starts at one that only waits for the suspect.
        let chain = finding
            .chain
            .iter()
            .skip(usize::from(finding.ranks.is_some()));
        let mut threads = chain.chain(finding.threads[..finding.subjects].first());
        threads
            .find_map(|&thread| Some((thread, self.of_exit(thread)?)))
            .filter(|_| finding.is_cause)
    }

    /// The finding goes on to say what that in turn waits for.
    pub(super) fn add_exit(&self, finding: &Finding, text: &mut FindingText) {
        let Some((thread, sentence)) = self.exit_in(finding) else {
            return;
        };
        let freed = self.of_freed_exception(thread);
        text.evidence.splice(0..0, freed.map(str::to_owned));
        match finding.ranks {
            Some(_) => text.evidence.insert(0, sentence),
            None => text.summary = format!("{sentence} {}", text.summary),
        }
    }

    fn of_exit(&self, thread: ThreadId) -> Option<String> {
        let holder =
            (self.holder_of_python_exit(thread)).or_else(|| self.holder_of_exit(thread))?;
        let process = self.process_label(self.recording[thread].info.process);
        let process = capitalize(process.as_deref().unwrap_or("the process"));
        let after = self.after_exception(thread).unwrap_or_default();
        Some(format!(
            "{process} is exiting{after}, and {holder} holds it up."
        ))
    }

    fn holder_of_exit(&self, thread: ThreadId) -> Option<String> {
        let summary = self.summary(thread)?;
        let exit = summary.details.exit?;
        let called = exit.frame.and_then(|index| self.frame(thread, index));
        let called = called.map(|frame| self.frame_label(frame));
        Some(match (exit.stage, called) {
            (ExitStage::Threads, _) => "a thread that is not a daemon".to_owned(),
            (ExitStage::Finalize, _) => summary.wait.as_ref()?.name.to_string(),
            (ExitStage::Destructor, Some(called)) => format!("the static destructor {called}"),
            (_, Some(called)) => format!("the exit handler {called}"),
            (_, None) => "a static destructor or an atexit handler".to_owned(),
        })
    }
}
