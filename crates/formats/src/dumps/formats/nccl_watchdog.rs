//! The messages of the watchdog in PyTorch's `ProcessGroupNCCL`, and the size of the job from NCCL's own.

use std::time::Duration;

use hangprobe_model::{FailureKind, Operation, OperationKind, Symptom, WorkCounts};

use super::Format;
use crate::dumps::failure;
use crate::dumps::line::{Line, Message};
use crate::dumps::pattern::Pattern;
use crate::dumps::tool::Tool;

pub const FORMAT: Format = Format {
    claims: |text, _| LOST_PEER.is_match(text),
    ..Format::new(parse)
};

/// PyTorch puts these under the first line of an error. They start as a host's prefix does.
static LOST_PEER: Pattern = Pattern::new(
    r"^(?:ncclRemoteError: |socket[A-Za-z]+: .*(?:closed by remote peer|reset by peer|Broken pipe))",
);

/// `[PG ID 2 PG GUID 3(name) Rank 1]`, `[PG 2 (name) Rank 1]` or `[Rank 1]`. The rank is the one in that group.
static WRITER: Pattern = Pattern::new(
    r"\[(?:PG (?:ID [0-9]+ PG GUID )?([0-9a-f]+) ?(?:\(([^\]]*)\))? )?Rank ([0-9]+)\] ",
);
static TIMEOUT: Pattern = Pattern::new(concat!(
    r"Watchdog caught collective operation timeout: WorkNCCL\((?:SeqNum=([0-9]+), )?OpType=([A-Z_]+)",
    r"(?:, NumelIn=([0-9]+))?.*?Timeout\(ms\)=([0-9]+)",
));
static COUNTS: Pattern = Pattern::new(
    r"[Ll]ast enqueued (?:NCCL )?work: (-?[0-9]+),.* last completed (?:NCCL )?work: (-?[0-9]+)",
);
static FAILED: Pattern = Pattern::new(r" at (?:NCCL )?work(?: sequence id)?: ([0-9]+)");
static SIZE: Pattern = Pattern::new(r"NCCL INFO .*comm 0x[0-9a-f]+ rank [0-9]+ n[rR]anks ([0-9]+)");

fn parse(text: &str, _: Option<Tool>) -> Option<Line> {
    if LOST_PEER.is_match(text) {
        return Some(Line::Symptom(Symptom::LostPeer));
    }
    let Some(writer) = WRITER.captures(text) else {
        return Some(Line::JobSize(SIZE.captures(text)?[1].parse().ok()?));
    };
    let id = writer.get(1).map(|id| id.as_str()).filter(|&id| id != "0");
    let group = id.map(|id| match writer.get(2) {
        Some(name) => format!("{id} ({})", name.as_str()).into(),
        None => id.into(),
    });
    let rank = writer[3].parse().ok().filter(|_| group.is_none());
    let message = if let Some(timeout) = timeout(text) {
        Message::Failure(timeout)
    } else if text.contains("Watchdog caught collective operation timeout") {
        // The line was cut, but its rank must not pass for a silent one.
        Message::Failure(FailureKind::Exception {
            class: None,
            is_uncaught: true,
            symptom: Some(Symptom::TimedOut),
        })
    } else if let Some(found) = COUNTS.captures(text) {
        // The counts start at -1.
        Message::Counts(WorkCounts {
            group,
            failed: FAILED.captures(text).and_then(|it| it[1].parse().ok()),
            enqueued: found[1].parse().unwrap_or(0),
            completed: found[2].parse().unwrap_or(0),
        })
    } else {
        let (_, error) = text.split_once("watchdog thread terminated with exception: ")?;
        let is_of_gpu = error.starts_with("CUDA error") || error.starts_with("HIP error");
        Message::Failure(FailureKind::Exception {
            class: Some(
                if is_of_gpu {
                    "a GPU error"
                } else {
                    "an NCCL error"
                }
                .into(),
            ),
            is_uncaught: true,
            symptom: failure::symptom(error, "").filter(|_| !is_of_gpu),
        })
    };
    Some(Line::Says(rank, message))
}

fn timeout(text: &str) -> Option<FailureKind> {
    let found = TIMEOUT.captures(text)?;
    let number = |index| found.get(index)?.as_str().parse::<u64>().ok();
    let kind = match &found[2] {
        "SEND" => OperationKind::Send,
        "RECV" | "RECVANYSOURCE" => OperationKind::Receive,
        name => OperationKind::Collective {
            name: name.into(),
            synchronizes: name.contains("ALL") || name == "BARRIER",
        },
    };
    let operation = Operation {
        sequence: number(1),
        // In the other collectives, the ranks may rightly give different amounts.
        count: number(3).filter(|_| matches!(&found[2], "ALLREDUCE" | "BROADCAST" | "REDUCE")),
        ..Operation::new(kind)
    };
    Some(FailureKind::Timeout(
        operation,
        Duration::from_millis(number(4)?),
    ))
}
