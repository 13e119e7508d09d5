//! Variables, and what stands out among them.

use hangprobe_model::{
    Absence, Diagnosis, Recording, StackId, ThreadId, Value as Read, Variable as Named,
    VariableFindingKind,
};
use serde::Serialize;

use super::ThreadKey;
use super::stacks::{Frame, frame};
use crate::words::{Words, value_text};

#[derive(Serialize)]
pub(super) struct Variables<'a> {
    stack: StackId,
    frames: Vec<FrameVariables<'a>>,
}

#[derive(Serialize)]
struct FrameVariables<'a> {
    frame: usize,
    function: Option<&'a str>,
    own: bool,
    omitted: usize,
    variables: Vec<Variable<'a>>,
}

#[derive(Serialize)]
struct Variable<'a> {
    name: &'a str,
    argument: bool,
    #[serde(flatten)]
    value: Value<'a>,
}

/// Numbers are text too: JSON has no NaN, and many of its readers round a large integer.
#[derive(Serialize)]
struct Value<'a> {
    kind: &'static str,
    value: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fields: Option<Vec<Variable<'a>>>,
}

#[derive(Serialize)]
pub(super) struct Finding<'a> {
    kind: &'static str,
    name: &'a str,
    summary: String,
    frame: Frame<'a>,
    values: Vec<Held<'a>>,
}

#[derive(Serialize)]
struct Held<'a> {
    value: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    ranks: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    threads: Vec<ThreadKey<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    per_second: Option<f64>,
}

pub(super) fn of_thread<'a>(
    recording: &'a Recording,
    report: &Diagnosis,
    thread: ThreadId,
) -> Option<Variables<'a>> {
    let shown = report.variables.shown_of(thread)?;
    let sample = &recording[thread].history[shown.observation];
    let frames = sample.variables.as_deref()?.iter().zip(&shown.frames);
    let frames = frames.filter_map(|(read, frame)| {
        frame.map(|(frame, own)| FrameVariables {
            frame: read.frame,
            function: recording.catalog[frame].function.as_deref(),
            own,
            omitted: read.omitted,
            variables: read.variables.iter().map(variable).collect(),
        })
    });
    Some(Variables {
        stack: sample.stack,
        frames: frames.collect(),
    })
}

fn variable(variable: &Named) -> Variable<'_> {
    let kind = match &variable.value {
        Read::Bool(_) => "bool",
        Read::Int(_) => "int",
        Read::Float(_) => "float",
        Read::Text { .. } => "text",
        Read::Symbol(_) => "symbol",
        Read::Address(_) => "address",
        Read::Items { .. } => "items",
        Read::Fields { .. } => "fields",
        Read::Tensor { .. } => "tensor",
        Read::Opaque(_) => "opaque",
        Read::Absent(Absence::OptimisedOut) => "optimised_out",
        Read::Absent(Absence::UnknownRegister) => "unknown_register",
        Read::Absent(Absence::Unreadable) => "unreadable",
        Read::Absent(Absence::Masked) => "masked",
    };
    let fields = match &variable.value {
        Read::Fields { fields, .. } => Some(fields.iter().map(self::variable).collect()),
        _ => None,
    };
    Variable {
        name: &variable.name,
        argument: variable.is_argument,
        value: Value {
            kind,
            value: value_text(&variable.value),
            fields,
        },
    }
}

/// `None` unless variables were asked for.
pub(super) fn findings<'a>(
    recording: &'a Recording,
    report: &'a Diagnosis,
    key: impl Fn(ThreadId) -> ThreadKey<'a>,
) -> Option<Vec<Finding<'a>>> {
    let held = |value: &Read, threads: &[ThreadId]| Held {
        value: value_text(value),
        ranks: None,
        threads: threads.iter().copied().map(&key).collect(),
        per_second: None,
    };
    let texts = Words::new(recording, report).variable_findings();
    let findings = report
        .variables
        .findings
        .iter()
        .zip(texts)
        .map(|(finding, text)| {
            let (kind, values) = match &finding.kind {
                VariableFindingKind::Differs(values) => {
                    let values = values.iter().map(|(value, ranks)| Held {
                        ranks: Some(ranks.to_string()),
                        ..held(value, &[])
                    });
                    ("differs", values.collect())
                }
                VariableFindingKind::NotFinite(value, threads) => {
                    ("not_finite", vec![held(value, threads)])
                }
                VariableFindingKind::Moves(movements) => {
                    let values = movements.iter().map(|it| Held {
                        per_second: Some(it.per_second),
                        ..held(&Read::Int(it.latest), &[it.thread])
                    });
                    ("moves", values.collect())
                }
            };
            Finding {
                kind,
                name: &finding.name,
                summary: text.summary,
                frame: frame(&recording.catalog, finding.frame),
                values,
            }
        });
    report.variables.were_read.then(|| findings.collect())
}
