//! The facts about calls between ranks that a recording holds.

use std::fs::File;
use std::io::{BufRead, BufReader};

use flate2::read::MultiGzDecoder;
use hangprobe_model::{Operation, OperationKind, Pattern, RankCall};
use serde_json::Value;

use super::{Scratch, hangprobe, run};

/// Each that `hangprobe attach PID FLAGS` saves, in order. One that stays the same is saved once.
#[track_caller]
pub fn rank_calls(pid: u32, flags: &[&str]) -> Vec<RankCall> {
    fn collect(value: &Value, calls: &mut Vec<RankCall>) {
        if let Some(call) = value.get("rank_call").filter(|call| !call.is_null()) {
            calls.push(serde_json::from_value(call.clone()).unwrap());
        }
        let fields = value.as_object().into_iter().flat_map(|it| it.values());
        let parts = fields.chain(value.as_array().into_iter().flatten());
        parts.for_each(|part| collect(part, calls));
    }
    let scratch = Scratch::default();
    let saved = scratch.join("saved.rec");
    let mut command = hangprobe();
    command.args(["attach", &pid.to_string()]).args(flags);
    run(command.arg("--save").arg(&saved)).success();
    let mut calls = Vec::new();
    for line in BufReader::new(MultiGzDecoder::new(File::open(saved).unwrap())).lines() {
        collect(&serde_json::from_str(&line.unwrap()).unwrap(), &mut calls);
    }
    calls
}

/// Such as `any: receive 2 tag 7 on trio[0-1,3] | posted: send 3 on [0-3]`.
pub fn outline_of(call: &RankCall) -> String {
    let list = |operations: &[Operation]| Vec::from_iter(operations.iter().map(outline)).join("; ");
    let mut text = format!(
        "{}{}",
        if call.needs_any { "any: " } else { "" },
        list(&call.operations)
    );
    // Those with no peer include the library's own, which depend on its algorithms.
    let posted = Vec::from_iter(call.posted.iter().filter(|it| it.peer.is_some()).cloned());
    for (label, operations) in [("posted", &posted), ("unmatched", &call.unmatched)] {
        if !operations.is_empty() {
            text += &format!(" | {label}: {}", list(operations));
        }
    }
    text
}

fn outline(operation: &Operation) -> String {
    fn pattern<T: ToString>(pattern: Pattern<T>) -> String {
        match pattern {
            Pattern::Any => "any".into(),
            Pattern::Is(value) => value.to_string(),
        }
    }
    let kind = match &operation.kind {
        OperationKind::Send => "send".into(),
        OperationKind::Receive => "receive".into(),
        OperationKind::WindowLock { .. } => "lock".into(),
        OperationKind::Collective {
            name,
            synchronizes: true,
        } => format!("{name} of all"),
        OperationKind::Collective { name, .. } => name.to_string(),
    };
    let parts = [
        Some(kind),
        operation.peer.map(pattern),
        operation.tag.map(|tag| format!("tag {}", pattern(tag))),
        operation.root.map(|root| format!("root {root}")),
        operation.count.map(|count| format!("count {count}")),
        operation.bytes.map(|bytes| format!("bytes {bytes}")),
        operation.is_matched.then(|| "matched".into()),
        operation.communicator.as_ref().map(|comm| {
            let name = comm.name.as_deref().unwrap_or_default();
            let members = comm.members.clone().unwrap_or_default();
            format!("on {}[{members}]", name.trim_start_matches("MPI_COMM_"))
        }),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(" ")
}
