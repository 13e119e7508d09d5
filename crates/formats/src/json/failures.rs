//! The failures in a job's log.

use hangprobe_model::{Diagnosis, FailureId, FailureKind, Operation, Part, Recording};
use serde::Serialize;

#[derive(Serialize)]
pub struct Failure<'a> {
    host: Option<&'a str>,
    pid: Option<u32>,
    rank: Option<u32>,
    part: Part,
    #[serde(flatten)]
    kind: Kind<'a>,
    file: &'a str,
    line: usize,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Kind<'a> {
    Signal { signal: i32 },
    Status { status: i32 },
    OutOfMemory,
    MpiAbort,
    Exception { class: Option<&'a str> },
    Timeout { sequence: Option<u64>, seconds: f64 },
    Blocked { seconds: f64 },
}

/// One for each process that failed, the cause first.
pub fn failures<'a>(recording: &'a Recording, report: &Diagnosis) -> Vec<Failure<'a>> {
    let failure = |part, id: FailureId| {
        let (info, failure) = (&recording[id.process].info, id.get(recording));
        let kind = match &failure.kind {
            &FailureKind::Signal(signal) => Kind::Signal { signal },
            &FailureKind::Status(status) => Kind::Status { status },
            FailureKind::OutOfMemory => Kind::OutOfMemory,
            FailureKind::MpiAbort => Kind::MpiAbort,
            FailureKind::Exception { class, .. } => Kind::Exception {
                class: class.as_deref(),
            },
            &FailureKind::Timeout(Operation { sequence, .. }, time) => Kind::Timeout {
                sequence,
                seconds: time.as_secs_f64(),
            },
            FailureKind::Blocked(time) => Kind::Blocked {
                seconds: time.as_secs_f64(),
            },
        };
        Failure {
            host: info.host.as_deref(),
            pid: info.pid,
            rank: id.rank(recording),
            part,
            kind,
            file: &failure.place.file,
            line: failure.place.line,
        }
    };
    let groups = report.post_mortem.iter().flat_map(|it| &it.groups);
    (groups.flat_map(|group| group.members.iter().map(|&id| failure(group.part, id)))).collect()
}
