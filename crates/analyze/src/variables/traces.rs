//! Each variable of a thread's own frames, followed through the window.

use std::time::Duration;

use hangprobe_model::{
    FrameId, FrameVariables, Movement, Observation, SchedulerState, ShownVariables, ThreadId,
    Value, Variable,
};
use rustc_hash::FxHashMap;

use crate::facts::Facts;

/// A thread that runs may have been caught without some of its frames, so the best of these last looks is shown.
const RECENT_LOOKS: usize = 8;
/// With fewer, a number that jumps about may seem to count.
const LEAST_READINGS: u64 = 5;

/// One variable of a function, as reached by one chain of the user's functions. It is the same on every rank.
pub(super) type Place = usize;

#[derive(Default)]
pub(super) struct Places<'a> {
    /// By the caller's number, the function and the file's name.
    calls: FxHashMap<(usize, Option<&'a str>, Option<&'a str>), usize>,
    variables: FxHashMap<(usize, Vec<&'a str>), Place>,
}

#[derive(Clone)]
pub(super) struct Trace<'a> {
    pub thread: ThreadId,
    pub place: Place,
    pub frame: FrameId,
    /// With those of its fields.
    pub name: Vec<&'a str>,
    pub value: &'a Value,
    /// It had no other value in the window.
    pub is_steady: bool,
    pub movement: Option<Movement>,
}

fn variables(observation: &Observation) -> &[FrameVariables] {
    observation.variables.as_deref().unwrap_or_default()
}

/// Each with whether it is the user's.
fn frames(
    facts: &Facts,
    observation: &Observation,
) -> impl DoubleEndedIterator<Item = (FrameId, bool)> {
    let stack = &facts.recording.catalog[observation.stack];
    let all = stack.frames.iter().chain(&stack.unplaced_python);
    all.map(|&frame| (frame, is_own(facts, frame)))
}

/// Python's own extension modules may have debug information too.
fn is_own(facts: &Facts, frame: FrameId) -> bool {
    let catalog = &facts.recording.catalog;
    let module = catalog.module_of(&catalog[frame]);
    facts.reader.is_own(frame) && module.is_none_or(|it| !it.path.contains("/lib-dynload/"))
}

/// The last look at a thread that sleeps. Of one that runs, the recent look that tells the most of the function that the
/// report points to.
pub(super) fn shown(facts: &Facts, thread: ThreadId) -> Option<ShownVariables> {
    let (history, catalog) = (&facts.recording[thread].history, &facts.recording.catalog);
    let start = facts.window.start_for(facts.recording.process_of(thread));
    let focus = facts
        .summary(thread)
        .and_then(|it| catalog.frames_of(it.stack).nth(it.focus?));
    let known_at_focus = |observation: &Observation| {
        let all: Vec<_> = frames(facts, observation).collect();
        let is_focus = |it: &&FrameVariables| {
            let frame = all.get(it.frame).map(|&(id, _)| &catalog[id]);
            frame
                .zip(focus)
                .is_some_and(|(it, focus)| it.function == focus.function)
        };
        let values = variables(observation).iter().filter(is_focus).take(1);
        let values = values.flat_map(|frame| &frame.variables);
        values
            .filter(|it| !matches!(it.value, Value::Absent(_)))
            .count()
    };
    let last = history.last()?;
    let is_settled = last.scheduler != SchedulerState::Running && !variables(last).is_empty();
    let recent = history.iter().enumerate().rev();
    let (observation, _) = (recent.take(if is_settled { 1 } else { RECENT_LOOKS }))
        .filter(|(index, it)| it.until() >= start || index + 1 == history.len())
        .filter(|(_, it)| !variables(it).is_empty())
        .max_by_key(|&(index, it)| (known_at_focus(it), index))?;
    let all: Vec<_> = frames(facts, &history[observation]).collect();
    let frames = variables(&history[observation]).iter();
    Some(ShownVariables {
        thread,
        observation,
        frames: frames.map(|it| all.get(it.frame).copied()).collect(),
    })
}

/// Innermost frame first.
pub(super) fn follow<'a>(
    facts: &Facts<'a>,
    shown: &ShownVariables,
    places: &mut Places<'a>,
) -> Vec<Trace<'a>> {
    let (thread, recording) = (shown.thread, facts.recording);
    let history = &recording[thread].history;
    let start = facts.window.start_for(recording.process_of(thread));
    let end = history.last().and_then(|last| last.until());
    let mut looks: Vec<Look> = Vec::new();
    for observation in history.iter().filter(|it| it.until() >= start) {
        let frames = places.own_frames(facts, observation);
        let values = frames
            .into_iter()
            .map(|(call, _, variables)| (call, variables))
            .collect();
        match looks.last_mut() {
            Some(last) if last.values == values => last.samples += 1,
            _ => looks.push(Look {
                time: observation.since().unwrap_or_default(),
                samples: 1,
                values,
            }),
        }
        // Samples that were merged into an observation need not have had its values.
        if let Some(last) = looks
            .last_mut()
            .filter(|_| observation.since() < observation.until())
        {
            last.samples += observation.samples().saturating_sub(1).min(LEAST_READINGS);
        }
    }

    let mut traces = Vec::new();
    for (call, frame, variables) in places.own_frames(facts, &history[shown.observation]) {
        let mut leaves = Vec::new();
        flatten(variables, &[], &mut leaves);
        for (name, value) in leaves {
            let readings: Vec<_> = (looks.iter())
                .filter_map(|look| Some((look, look.value(call, &name)?)))
                .collect();
            let next = places.variables.len();
            traces.push(Trace {
                thread,
                place: *places.variables.entry((call, name.clone())).or_insert(next),
                frame,
                name,
                value,
                is_steady: readings.iter().all(|(_, other)| *other == value),
                movement: end.and_then(|end| movement(thread, &readings, end)),
            });
        }
    }
    traces
}

impl<'a> Places<'a> {
    /// Those that have variables, innermost first, each with the number of its chain of calls.
    fn own_frames(
        &mut self,
        facts: &Facts<'a>,
        observation: &'a Observation,
    ) -> Vec<(usize, FrameId, &'a [Variable])> {
        let (all, mut call): (Vec<_>, _) = (frames(facts, observation).collect(), 0);
        let mut found = Vec::new();
        for (index, &(id, _)) in all.iter().enumerate().rev().filter(|(_, it)| it.1) {
            let frame = &facts.recording.catalog[id];
            // A frame without a source has no variables, and is missing where the stack is cut.
            let Some(file) = frame.file.as_deref() else {
                continue;
            };
            let key = (
                call,
                frame.function.as_deref(),
                Some(hangprobe_model::file_name(file)),
            );
            let next = self.calls.len() + 1;
            call = *self.calls.entry(key).or_insert(next);
            let own = variables(observation).iter().find(|it| it.frame == index);
            found.extend(own.map(|own| (call, id, &own.variables[..])));
        }
        found.reverse();
        found
    }
}

/// Successive samples with the same variables.
struct Look<'a> {
    time: Duration,
    samples: u64,
    values: Vec<(usize, &'a [Variable])>,
}

impl<'a> Look<'a> {
    fn value(&self, call: usize, name: &[&str]) -> Option<&'a Value> {
        let (mut variables, mut value) = (self.values.iter().find(|it| it.0 == call)?.1, None);
        for part in name {
            value = Some(&variables.iter().find(|it| *it.name == **part)?.value);
            variables = match value {
                Some(Value::Fields { fields, .. }) => fields,
                _ => &[],
            };
        }
        value.filter(|value| is_comparable(value))
    }
}

fn flatten<'a>(
    variables: &'a [Variable],
    outer: &[&'a str],
    leaves: &mut Vec<(Vec<&'a str>, &'a Value)>,
) {
    for variable in variables {
        let name = [outer, &[&variable.name]].concat();
        match &variable.value {
            Value::Fields { fields, .. } => flatten(fields, &name, leaves),
            value if is_comparable(value) => leaves.push((name, value)),
            _ => {}
        }
    }
}

/// Addresses differ everywhere, and what is absent says nothing.
fn is_comparable(value: &Value) -> bool {
    match value {
        Value::Address(_) | Value::Absent(_) => false,
        Value::Items { items, .. } => items.iter().all(is_comparable),
        Value::Fields { fields, .. } => fields.iter().all(|field| is_comparable(&field.value)),
        _ => true,
    }
}

/// Of an integer that changed at least twice, always in one direction, and has not come to rest.
fn movement(thread: ThreadId, readings: &[(&Look, &Value)], end: Duration) -> Option<Movement> {
    let samples: u64 = readings.iter().map(|(look, _)| look.samples).sum();
    let mut numbers = (readings.iter())
        .map(|(look, value)| match value {
            Value::Int(number) => Some((look.time, *number)),
            _ => None,
        })
        .collect::<Option<Vec<_>>>()?;
    numbers.dedup_by_key(|(_, number)| *number);
    // The first value may have been there for a long time, so the rate is taken between changes.
    let &[_, (from, first), .., (until, latest)] = &numbers[..] else {
        return None;
    };
    let time = until.checked_sub(from).filter(|time| !time.is_zero())?;
    let is_monotonic = numbers.is_sorted_by(|one, next| one.1 < next.1)
        || numbers.is_sorted_by(|one, next| one.1 > next.1);
    let gap = time / (numbers.len() as u32 - 2);
    let goes_on = end.saturating_sub(until) <= gap.saturating_mul(3).max(time / 4);
    (is_monotonic && goes_on && samples >= LEAST_READINGS).then_some(Movement {
        thread,
        latest,
        per_second: latest.checked_sub(first)? as f64 / time.as_secs_f64(),
    })
}
