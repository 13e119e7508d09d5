//! Finds the variables that single out a rank, that are not finite, or that count. It changes no verdict.

mod differences;
mod traces;

use std::collections::{BTreeMap, BTreeSet};

use hangprobe_model::{
    RankComparison, Value, VariableDiagnosis, VariableFinding, VariableFindingKind as Kind,
};

use crate::facts::Facts;
use traces::{Place, Places, Trace};

const MAX_FINDINGS: usize = 256;

pub(crate) fn diagnose(facts: &Facts, comparisons: &[RankComparison]) -> VariableDiagnosis {
    let mut latest = facts.recording.threads.iter().filter_map(|it| it.latest());
    if !latest.any(|sample| sample.variables.is_some()) {
        return VariableDiagnosis::default();
    }
    let shown: Vec<_> = (facts.threads())
        .filter_map(|thread| traces::shown(facts, thread))
        .collect();
    let (mut places, mut traces) = (Places::default(), vec![Vec::new(); facts.roles.len()]);
    for shown in shown.iter().filter(|it| !facts.recording[it.thread].exited) {
        traces[shown.thread.index()] = traces::follow(facts, shown, &mut places);
    }
    let (mut differences, mut were_compared) = (Vec::new(), false);
    for comparison in comparisons.iter().filter(|it| !it.job.has_repeats) {
        let found = differences::find(facts, comparison, &traces);
        were_compared |= found.is_some();
        differences.extend(found.into_iter().flatten());
    }

    let all = || traces.iter().flatten();
    let told: BTreeSet<_> = differences.iter().map(|(place, _)| *place).collect();
    let untold = || all().filter(|trace| !told.contains(&trace.place));
    let not_finite = |test: fn(f64) -> bool| {
        let found = untold().filter(move |trace| has_float(trace.value, test));
        by_place(found).map(|traces| {
            let threads = traces.iter().map(|trace| trace.thread).collect();
            finding(traces[0], Kind::NotFinite(traces[0].value.clone(), threads))
        })
    };
    let counters = by_place(all().filter(|trace| trace.movement.is_some())).map(|traces| {
        let mut movements: Vec<_> = traces.iter().filter_map(|trace| trace.movement).collect();
        movements.sort_by(|one, other| one.per_second.abs().total_cmp(&other.per_second.abs()));
        finding(traces[0], Kind::Moves(movements))
    });
    // Infinity is often only where a search for a minimum starts.
    let findings = not_finite(f64::is_nan)
        .chain(differences.iter().map(|(_, finding)| finding.clone()))
        .chain(counters)
        .chain(not_finite(f64::is_infinite));
    VariableDiagnosis {
        were_read: true,
        were_compared,
        findings: findings.take(MAX_FINDINGS).collect(),
        shown,
    }
}

fn has_float(value: &Value, test: fn(f64) -> bool) -> bool {
    match value {
        Value::Float(number) => test(number.get()),
        Value::Items { items, .. } => items.iter().any(|item| has_float(item, test)),
        _ => false,
    }
}

/// Infinities of the two signs are kept apart.
fn by_place<'t, 'a: 't>(
    traces: impl Iterator<Item = &'t Trace<'a>>,
) -> impl Iterator<Item = Vec<&'t Trace<'a>>> {
    let mut gathered = BTreeMap::<(Place, bool), Vec<_>>::new();
    for trace in traces {
        let is_negative = has_float(trace.value, |number| number == f64::NEG_INFINITY);
        gathered
            .entry((trace.place, is_negative))
            .or_default()
            .push(trace);
    }
    gathered.into_values()
}

fn finding(trace: &Trace, kind: Kind) -> VariableFinding {
    VariableFinding {
        name: trace.name.join("."),
        frame: trace.frame,
        kind,
    }
}
