//! The variables in which a few ranks differ from the rest.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hangprobe_model::{RankComparison, RankSet, Value, VariableFinding, VariableFindingKind};
use rustc_hash::FxHashMap;

use super::traces::{Place, Trace};
use super::{finding, has_float};
use crate::facts::Facts;

/// A variable with more values than this singles out nobody.
const MAX_VALUES: usize = 4;
/// Above this, an integer that differs between two ranks is an address, a time or a hash.
const LARGEST_COUNT: u128 = 1 << 30;

/// A rank's number, and what it has at some place.
type Reading<'t, 'a> = (u32, &'t Trace<'a>);

/// The most telling first. `None` if no two ranks have a variable in common. `traces` has an entry for each thread.
pub(super) fn find(
    facts: &Facts,
    comparison: &RankComparison,
    traces: &[Vec<Trace>],
) -> Option<Vec<(Place, VariableFinding)>> {
    let mut places = BTreeMap::<Place, Vec<Reading>>::new();
    for member in comparison.groups.iter().flat_map(|group| &group.members) {
        let own = (member.thread).filter(|&thread| facts.process_of(thread) == member.process);
        let threads = own.into_iter().chain(facts.main_thread(member.process));
        // Ranks are not read at one instant, so what changes would differ by chance.
        let steady = (threads.flat_map(|thread| &traces[thread.index()])).filter(|it| it.is_steady);
        for trace in steady {
            let readings = places.entry(trace.place).or_default();
            if readings.last().is_none_or(|last| last.0 != member.number) {
                readings.push((member.number, trace));
            }
        }
    }
    places.retain(|_, readings| readings.len() > 1);

    let suspects: RankSet = comparison.suspect_ranks().collect();
    let line = |reading: &Reading| facts.recording.catalog[reading.1.frame].line;
    let mut found = Vec::new();
    for (&place, readings) in &places {
        let Some(classes) = classes(readings) else {
            continue;
        };
        let singles_out = match comparison.job.ranks.len() {
            2 => tells_two_apart(facts, readings),
            _ => classes[0].len() * 2 > readings.len(),
        };
        if !singles_out {
            continue;
        }
        let (odd, mut few) = (classes[1][0], classes[1..].iter().flatten());
        let order = (
            !readings.iter().any(|it| has_float(it.1.value, f64::is_nan)),
            !few.clone().all(|it| suspects.contains(it.0)),
            // Rank 0 has duties of its own.
            few.all(|it| it.0 == 0),
            line(&odd) != line(&classes[0][0]),
            !matches!(odd.1.value, Value::Int(_)),
            readings.len() - classes[0].len(),
        );
        let ranks = |class: &[Reading]| class.iter().map(|it| it.0).collect();
        let values = classes.iter().map(|it| (it[0].1.value.clone(), ranks(it)));
        let kind = VariableFindingKind::Differs(values.collect());
        found.push((order, (place, finding(odd.1, kind))));
    }
    found.sort_by_key(|(order, _)| *order);
    (!places.is_empty()).then(|| found.into_iter().map(|(_, found)| found).collect())
}

/// The ranks by their value, the most first, if there are a few values.
fn classes<'t, 'a>(readings: &[Reading<'t, 'a>]) -> Option<Vec<Vec<Reading<'t, 'a>>>> {
    let mut classes = FxHashMap::<&Value, Vec<Reading>>::default();
    for &reading in readings {
        classes.entry(reading.1.value).or_default().push(reading);
        (classes.len() <= MAX_VALUES).then_some(())?;
    }
    let mut classes: Vec<_> = classes.into_values().collect();
    classes.sort_by_key(|class| (Reverse(class.len()), class[0].0));
    (classes.len() > 1).then_some(classes)
}

/// Two ranks have no majority. So their data and their own numbers are left out by what they are.
fn tells_two_apart(facts: &Facts, readings: &[Reading]) -> bool {
    let all_are = |number: &dyn Fn(&Reading) -> Option<u32>| {
        (readings.iter())
            .all(|it| number(it).is_some_and(|number| *it.1.value == Value::Int(number.into())))
    };
    let is_identity = all_are(&|it| Some(it.0))
        || all_are(&|it| 1u32.checked_sub(it.0))
        || all_are(&|it| facts.recording.process_of(it.1.thread).info.pid);
    let is_state = |reading: &Reading| match reading.1.value {
        Value::Int(number) => number.unsigned_abs() < LARGEST_COUNT,
        Value::Bool(_) | Value::Symbol(_) => true,
        _ => false,
    };
    let outline = |reading: &Reading| match reading.1.value {
        Value::Tensor { shape, element, .. } => Some((shape.clone(), element.clone())),
        Value::Items { length, .. } => Some((Some(vec![*length]), None)),
        _ => None,
    };
    outline(&readings[0]) != outline(&readings[1]) || !is_identity && readings.iter().any(is_state)
}
