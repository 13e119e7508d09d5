//! Lets the processes of a large job keep one copy of what they have in common.

use std::hash::Hash;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::{ProbedFacts, ProcessInfo, SystemCall, ThreadInfo};

/// Of each kind. Values that never come again must not pile up in a long run.
const MAX_VALUES: usize = 512;

/// The values that a recording has lately taken in.
#[derive(Clone, Debug, Default)]
pub(crate) struct SharedValues {
    names: FxHashSet<Arc<str>>,
    calls: FxHashSet<Arc<SystemCall>>,
    facts: FxHashSet<Arc<ProbedFacts>>,
}

impl SharedValues {
    pub fn process(&mut self, mut info: ProcessInfo) -> ProcessInfo {
        let job = info.rank.as_mut().and_then(|rank| rank.job.as_mut());
        let names = [
            &mut info.host,
            &mut info.program,
            &mut info.script,
            &mut info.title,
        ];
        for name in names.into_iter().flatten().chain(job) {
            share(&mut self.names, name);
        }
        info
    }

    pub fn thread(&mut self, mut info: ThreadInfo) -> ThreadInfo {
        for name in info.name.iter_mut().chain(&mut info.python_name) {
            share(&mut self.names, name);
        }
        info
    }

    pub fn facts(&mut self, mut facts: ProbedFacts) -> Arc<ProbedFacts> {
        if let Some(known) = self.facts.get(&facts) {
            return known.clone();
        }
        if let Some(call) = &mut facts.call {
            share(&mut self.calls, call);
        }
        let facts = Arc::new(facts);
        remember(&mut self.facts, &facts);
        facts
    }
}

fn share<T: Eq + Hash + ?Sized>(known: &mut FxHashSet<Arc<T>>, value: &mut Arc<T>) {
    match known.get(value) {
        Some(equal) => *value = equal.clone(),
        None => remember(known, value),
    }
}

fn remember<T: Eq + Hash + ?Sized>(known: &mut FxHashSet<Arc<T>>, value: &Arc<T>) {
    if known.len() == MAX_VALUES {
        known.clear();
    }
    known.insert(value.clone());
}
