//! The variables of Python's frames.

use std::time::Duration;

use hangprobe_attach::Thread;
use hangprobe_model::{Absence, FrameVariables, Memory, Value, Variable};
use hangprobe_python::ThreadStack;

use super::copies::Plan;
use crate::python::Python;

/// To find a running thread at the lines of its sample again.
const TRIES: usize = 6;
const GAP: Duration = Duration::from_micros(100);

pub(super) struct PythonFrames<'a> {
    pub python: &'a Python,
    pub stack: &'a ThreadStack,
    /// The index in the named stack of each of its innermost frames.
    pub indexes: &'a [usize],
}

impl PythonFrames<'_> {
    pub fn read(&self, memory: &dyn Memory) -> Vec<FrameVariables> {
        let Some(objects) = self.python.objects_in(memory) else {
            return Vec::new();
        };
        let frames = objects.frames(self.stack).zip(self.indexes);
        frames
            .filter_map(|(frame, &index)| {
                let (variables, omitted) = frame.variables()?;
                Some(FrameVariables {
                    frame: index,
                    variables,
                    omitted,
                })
            })
            .collect()
    }

    /// The values of an instant at which a frame and its callers were again at the lines of the sample. A number or a
    /// string comes from a copy made then, while the thread was off its CPU. Any other value must be the same before and after.
    pub fn read_running(&self, thread: &Thread, live: &dyn Memory) -> Vec<FrameVariables> {
        let plan = Plan::default();
        let before = self.read(&plan.noting(live));
        let stack_now = || self.python.try_read(thread.inner_tid());
        let (mut moved, mut exact) = (usize::MAX, Vec::new());
        for _ in 0..TRIES {
            let (mut copy, planned) = (plan.blank_copy(), plan.len());
            let still = thread.while_preempted(|| {
                copy.fill(live);
                stack_now()
            });
            let is_exact = still.is_some();
            let now = still.unwrap_or_else(stack_now);
            let moved_now = now.map_or(usize::MAX, |now| self.moved_frames(&now, live));
            if moved_now < moved || moved_now == moved && is_exact {
                moved = moved_now;
                exact = match is_exact {
                    true => self.read(&plan.noting(&copy)),
                    false => Vec::new(),
                };
                // A thread that sleeps in between is rarely on a CPU's queue.
                if moved == 0 && (!is_exact || plan.len() == planned) {
                    break;
                }
            }
            std::thread::sleep(GAP);
        }
        let mut frames = self.read(live);
        let innermost = self.indexes.get(moved);
        frames.retain(|frame| innermost.is_some_and(|&innermost| frame.frame >= innermost));
        for frame in &mut frames {
            for variable in &mut frame.variables {
                let [before, exact] = [&before, &exact].map(|it| find(it, frame.frame, variable));
                settle(&mut variable.value, before, exact);
            }
        }
        frames
    }

    /// How many of the innermost frames have returned, or are at another line.
    fn moved_frames(&self, now: &ThreadStack, memory: &dyn Memory) -> usize {
        let Some(objects) = self.python.objects_in(memory) else {
            return usize::MAX;
        };
        let (then, now) = (objects.frames(self.stack), objects.frames(now));
        let pairs = then.clone().rev().zip(now.rev());
        then.count() - (pairs.take_while(|(then, now)| then.is_at_place_of(now))).count()
    }
}

fn find<'a>(frames: &'a [FrameVariables], frame: usize, like: &Variable) -> Option<&'a Value> {
    named(&frames.iter().find(|it| it.frame == frame)?.variables, like)
}

fn named<'a>(variables: &'a [Variable], like: &Variable) -> Option<&'a Value> {
    Some(&variables.iter().find(|it| it.name == like.name)?.value)
}

/// Keeps of the value that was read `after` an instant what it is known to have been at that instant.
fn settle(after: &mut Value, before: Option<&Value>, exact: Option<&Value>) {
    fn fields(value: Option<&Value>) -> &[Variable] {
        match value {
            Some(Value::Fields { fields, .. }) => fields,
            _ => &[],
        }
    }
    match (&mut *after, exact) {
        // The copy may lack blocks, and these are read whole or not at all.
        (
            _,
            Some(whole @ (Value::Int(_) | Value::Float(_) | Value::Bool(_) | Value::Text { .. })),
        ) => {
            *after = whole.clone();
        }
        (Value::Fields { fields: own, .. }, _) if matches!(before, Some(Value::Fields { .. })) => {
            for field in own {
                let [before, exact] = [before, exact].map(|it| named(fields(it), field));
                settle(&mut field.value, before, exact);
            }
        }
        (same, _) if Some(&*same) == before => {}
        _ => *after = Value::Absent(Absence::Unreadable),
    }
}
