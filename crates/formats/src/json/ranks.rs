//! The calls between ranks, and the GPUs.

use hangprobe_model::{
    Diagnosis, GpuDevice, GpuState, NcclStatus, OperationKind, Pattern, RankCall, RankSet,
};
use serde::Serialize;

#[derive(Serialize)]
pub struct RankWait<'a> {
    job: Option<&'a str>,
    ranks: String,
    operation: Operation<'a>,
    awaited: String,
    matched: bool,
    in_cycle: String,
}

#[derive(Serialize)]
pub struct Call<'a> {
    operations: Vec<Operation<'a>>,
    needs_any: bool,
    posted: Vec<Operation<'a>>,
    unmatched: Vec<Operation<'a>>,
}

#[derive(Serialize)]
struct Operation<'a> {
    kind: &'static str,
    name: Option<&'a str>,
    communicator: Option<Communicator<'a>>,
    peer: Option<Wildcard>,
    tag: Option<Wildcard>,
    root: Option<u32>,
    holder: Option<u32>,
    count: Option<u64>,
    bytes: Option<u64>,
    sequence: Option<u64>,
}

#[derive(Serialize)]
struct Communicator<'a> {
    name: Option<&'a str>,
    id: Option<&'a str>,
    size: Option<u32>,
    members: Option<String>,
}

/// A number, or `"any"`.
#[derive(Serialize)]
#[serde(untagged)]
enum Wildcard {
    Number(i64),
    Any(&'static str),
}

#[derive(Serialize)]
pub struct Gpu<'a> {
    devices: &'a [GpuDevice],
    errors: Vec<GpuError<'a>>,
    nccl: Option<&'a NcclStatus>,
}

#[derive(Serialize)]
struct GpuError<'a> {
    pci_address: &'a str,
    xid: Option<u32>,
    names_process: bool,
    age_seconds: f64,
    text: &'a str,
}

pub fn waits(report: &Diagnosis) -> Vec<RankWait<'_>> {
    let of_jobs = report.comparisons.iter().flat_map(|comparison| {
        comparison.waits.iter().map(|wait| RankWait {
            job: comparison.job.name.as_deref(),
            ranks: wait.ranks().to_string(),
            operation: operation(&wait.operation),
            awaited: wait.awaited.to_string(),
            matched: wait.is_matched,
            in_cycle: RankSet::from_iter(wait.in_cycle.iter().copied()).to_string(),
        })
    });
    of_jobs.collect()
}

pub fn call(call: &RankCall) -> Call<'_> {
    Call {
        operations: call.operations.iter().map(operation).collect(),
        needs_any: call.needs_any,
        posted: call.posted.iter().map(operation).collect(),
        unmatched: call.unmatched.iter().map(operation).collect(),
    }
}

pub fn gpu(state: &GpuState) -> Gpu<'_> {
    let errors = state.errors.iter().map(|error| GpuError {
        pci_address: &error.pci_address,
        xid: error.xid,
        names_process: error.names_process,
        age_seconds: error.age.as_secs_f64(),
        text: &error.text,
    });
    Gpu {
        devices: &state.devices,
        errors: errors.collect(),
        nccl: state.nccl.as_ref(),
    }
}

fn operation(operation: &hangprobe_model::Operation) -> Operation<'_> {
    let (kind, name, holder) = match &operation.kind {
        OperationKind::Send => ("send", None, None),
        OperationKind::Receive => ("receive", None, None),
        OperationKind::Collective { name, .. } => ("collective", Some(&**name), None),
        OperationKind::WindowLock { holder } => ("window_lock", None, *holder),
    };
    Operation {
        kind,
        name,
        communicator: operation.communicator.as_deref().map(|it| Communicator {
            name: it.name.as_deref(),
            id: it.id.as_deref(),
            size: it.size,
            members: it.members.as_ref().map(ToString::to_string),
        }),
        peer: operation.peer.map(wildcard),
        tag: operation.tag.map(wildcard),
        root: operation.root,
        holder,
        count: operation.count,
        bytes: operation.bytes,
        sequence: operation.sequence,
    }
}

fn wildcard(pattern: Pattern<impl Into<i64>>) -> Wildcard {
    match pattern {
        Pattern::Is(number) => Wildcard::Number(number.into()),
        Pattern::Any => Wildcard::Any("any"),
    }
}
