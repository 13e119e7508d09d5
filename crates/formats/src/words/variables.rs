//! Values as text, and what stands out among them.

use hangprobe_model::{
    Absence, FrameVariables, Movement, RankSet, ShownVariables, ThreadId, Value, Variable,
    VariableFinding, VariableFindingKind,
};

use super::Words;
use super::ranks::MAX_RANGES;
use crate::labels::{self, Labels, rank_number};

const SUGGESTION: &str = "With --locals, their variables are compared.";
const NONE_DIFFERS: &str = "No variable that was read singles out a rank.";

pub struct VariableText {
    /// Such as `step: 5 on ranks 0-1, 6 on rank 2`.
    pub summary: String,
    /// Such as `train (train.py:9)`.
    pub place: String,
}

/// The variables of one frame.
pub struct FrameText<'a> {
    pub place: String,
    pub is_own: bool,
    pub read: &'a FrameVariables,
}

impl<'a> Words<'a> {
    pub fn variable_findings(&self) -> Vec<VariableText> {
        let (labels, catalog) = (Labels::new(self.recording), &self.recording.catalog);
        let text = |finding: &VariableFinding| VariableText {
            summary: format!("{}: {}", finding.name, self.about(&finding.kind, &labels)),
            place: self.frame_label(&catalog[finding.frame]),
        };
        self.diagnosis.variables.findings.iter().map(text).collect()
    }

    /// Innermost first.
    pub fn frame_variables(&self, shown: &ShownVariables) -> Vec<FrameText<'a>> {
        let sample = &self.recording[shown.thread].history[shown.observation];
        let frames = sample.variables.iter().flat_map(|it| it.iter());
        (frames.zip(&shown.frames))
            .filter_map(|(read, frame)| {
                frame.map(|(frame, is_own)| FrameText {
                    place: self.frame_label(&self.recording.catalog[frame]),
                    is_own,
                    read,
                })
            })
            .collect()
    }

    /// For ranks that cannot be told apart. A pasted dump has no variables to read.
    pub(super) fn variables_hint(&self) -> Option<&'static str> {
        let variables = &self.diagnosis.variables;
        if !variables.were_read {
            return self.recording.schedule.map(|_| SUGGESTION);
        }
        let is_telling = |it: &VariableFinding| !matches!(it.kind, VariableFindingKind::Moves(_));
        (variables.were_compared && !variables.findings.iter().any(is_telling))
            .then_some(NONE_DIFFERS)
    }

    fn about(&self, kind: &VariableFindingKind, labels: &Labels) -> String {
        match kind {
            VariableFindingKind::Differs(values) => {
                let parts = values.iter().map(|(value, ranks)| {
                    format!(
                        "{} on {}",
                        value_text(value),
                        labels::ranks(ranks, MAX_RANGES)
                    )
                });
                parts.collect::<Vec<_>>().join(", ")
            }
            VariableFindingKind::NotFinite(value, threads) => {
                value_text(value) + &self.on(threads, labels)
            }
            VariableFindingKind::Moves(movements) => self.movements(movements, labels),
        }
    }

    fn movements(&self, movements: &[Movement], labels: &Labels) -> String {
        let [slowest, .., fastest] = movements else {
            let one = |it: &Movement| movement(it) + &self.on(&[it.thread], labels);
            return movements.iter().map(one).collect();
        };
        let end = |it: &Movement| movement(it) + &self.on(&[it.thread], labels);
        match movements.len() {
            2 => format!("{}; {}", end(slowest), end(fastest)),
            count => format!(
                "{}, the slowest of {count}; {}, the fastest",
                end(slowest),
                end(fastest)
            ),
        }
    }

    /// Such as ` on rank 2`. Nothing where there is only one thread that it could be.
    fn on(&self, threads: &[ThreadId], labels: &Labels) -> String {
        let rank = |&thread: &ThreadId| {
            let is_main = self.recording[thread].info.is_main;
            rank_number(&self.recording.process_of(thread).info).filter(|_| is_main)
        };
        match threads.iter().map(rank).collect::<Option<RankSet>>() {
            Some(ranks) => format!(" on {}", labels::ranks(&ranks, MAX_RANGES)),
            None if self.diagnosis.variables.shown.len() == 1 => String::new(),
            None => format!(" in {}", labels.threads(threads, 3)),
        }
    }
}

/// Such as `6660, rising by 400 a second`.
fn movement(movement: &Movement) -> String {
    let rate = movement.per_second.abs();
    let (rate, unit) = if rate < 0.5 {
        (rate * 60.0, "minute")
    } else {
        (rate, "second")
    };
    // The times of samples do not bear a third digit.
    let rate = format!("{rate:.1e}").parse().unwrap_or(rate);
    let way = if movement.per_second < 0.0 {
        "falling"
    } else {
        "rising"
    };
    format!("{}, {way} by {rate} a {unit}", movement.latest)
}

/// Such as `step = 5`.
pub fn assignment(variable: &Variable) -> String {
    format!("{} = {}", variable.name, value_text(&variable.value))
}

pub fn value_text(value: &Value) -> String {
    let listed = |mut parts: Vec<String>, length: u64| {
        parts.extend(((parts.len() as u64) < length).then(|| format!("… {length} in all")));
        parts.join(", ")
    };
    match value {
        Value::Bool(truth) => truth.to_string(),
        Value::Int(number) => number.to_string(),
        Value::Float(number) => String::from(*number),
        Value::Text { text, is_cut } => format!("{text:?}{}", if *is_cut { "…" } else { "" }),
        Value::Symbol(name) => name.to_string(),
        Value::Address(address) => format!("{address:#x}"),
        Value::Items {
            type_name,
            items,
            length,
        } => {
            let items = listed(items.iter().map(value_text).collect(), *length);
            match &**type_name {
                "list" => format!("[{items}]"),
                "tuple" => format!("({items})"),
                _ => format!("{type_name} [{items}]").trim_start().to_owned(),
            }
        }
        Value::Fields {
            type_name,
            fields,
            length,
        } => {
            let fields = listed(fields.iter().map(assignment).collect(), *length);
            match &**type_name {
                "dict" | "" => format!("{{{fields}}}"),
                _ => format!("{type_name} {{{fields}}}"),
            }
        }
        Value::Tensor {
            type_name,
            shape,
            element,
            device,
        } => {
            let shape = shape.as_ref().map(|shape| format!("{shape:?}").into());
            let parts = [&shape, element, device].into_iter().flatten();
            parts.fold(format!("<{type_name}"), |text, part| text + " " + part) + ">"
        }
        Value::Opaque(type_name) => format!("<{type_name}>"),
        Value::Absent(Absence::OptimisedOut) => "<optimised out>".to_owned(),
        Value::Absent(Absence::UnknownRegister) => "<unknown register>".to_owned(),
        Value::Absent(Absence::Unreadable) => "<not read>".to_owned(),
        Value::Absent(Absence::Masked) => "<masked>".to_owned(),
    }
}
