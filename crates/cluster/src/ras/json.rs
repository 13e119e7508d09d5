//! The status of NCCL 2.28.7 and later, which lists every rank.

use std::collections::BTreeMap;
use std::sync::Arc;

use hangprobe_model::{NcclCommunicator, NcclMember, NcclState, NcclStatus};
use serde::Deserialize;

use super::RasError;

/// The `ncclResult_t` of a call that has not ended, which is no error.
const IN_PROGRESS: u32 = 7;

#[derive(Deserialize)]
struct Status {
    nccl_version: Arc<str>,
    communicators: Vec<Communicator>,
}

#[derive(Deserialize)]
struct Communicator {
    hash: Arc<str>,
    size: u32,
    ranks: Vec<Rank<Present>>,
    missing_ranks: Vec<Rank<Missing>>,
}

/// Unknown numbers are -1.
#[derive(Deserialize)]
struct Rank<S> {
    rank: u32,
    host: Arc<str>,
    pid: i64,
    nvml_dev: i64,
    status: S,
    #[serde(default)]
    collective_counts: BTreeMap<Arc<str>, u64>,
}

#[derive(Clone, Copy, Deserialize)]
struct Present {
    init_state: u32,
    async_error: u32,
    finalize_called: bool,
    destroy_flag: bool,
    abort_flag: bool,
}

#[derive(Clone, Copy, Deserialize)]
struct Missing {
    unresponsive: bool,
    considered_dead: bool,
}

pub fn parse(bytes: &[u8]) -> Result<NcclStatus, RasError> {
    let status: Status = serde_json::from_slice(bytes).map_err(|error| match error.is_eof() {
        true => RasError::Truncated,
        false => RasError::Malformed(error),
    })?;
    let communicator = |it: Communicator| NcclCommunicator {
        hash: it.hash,
        size: it.size,
        members: (it.ranks.into_iter().map(present))
            .chain(it.missing_ranks.into_iter().map(missing))
            .collect(),
    };
    Ok(NcclStatus {
        version: status.nccl_version,
        communicators: status.communicators.into_iter().map(communicator).collect(),
    })
}

fn present(rank: Rank<Present>) -> NcclMember {
    let status = rank.status;
    let state = if status.abort_flag {
        NcclState::Aborted
    } else if status.finalize_called || status.destroy_flag {
        NcclState::Finalizing
    } else if status.init_state == 0 {
        NcclState::Running
    } else {
        NcclState::Initializing
    };
    let mut results = [status.init_state, status.async_error].into_iter();
    member(
        rank,
        state,
        results.find(|result| ![0, IN_PROGRESS].contains(result)),
    )
}

fn missing(rank: Rank<Missing>) -> NcclMember {
    let state = match (rank.status.considered_dead, rank.status.unresponsive) {
        (true, _) => NcclState::Dead,
        (_, true) => NcclState::Unresponsive,
        _ => NcclState::Left,
    };
    member(rank, state, None)
}

fn member<S>(mut rank: Rank<S>, state: NcclState, error: Option<u32>) -> NcclMember {
    rank.collective_counts.retain(|_, count| *count > 0);
    let pid = rank.pid.try_into().ok();
    NcclMember {
        rank: Some(rank.rank),
        host: pid.and(Some(rank.host)),
        pid,
        device: rank.nvml_dev.try_into().ok(),
        state,
        error,
        launched: rank.collective_counts,
    }
}
