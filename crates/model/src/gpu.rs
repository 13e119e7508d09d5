//! What is known of a job's GPUs without a call to their driver.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Of one process, read when its job seemed stuck.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuState {
    /// When this was read, on the clock of the process's samples.
    pub time: Option<Duration>,
    /// Its pid as it knows it itself, where that is another, as in a container.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inner_pid: Option<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<GpuDevice>,
    /// What the kernel has logged of the process or its devices since it started, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<GpuError>,
    /// The answer for its whole job. Of a job's processes on a node, one has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nccl: Option<NcclStatus>,
}

impl GpuState {
    /// Of those that name the process, or else of all, the first: later errors tend to follow from it.
    pub fn telling_error(&self) -> Option<&GpuError> {
        self.errors.iter().min_by_key(|error| !error.names_process)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GpuDevice {
    /// Such as `/dev/nvidia3`.
    pub path: Arc<str>,
    /// Such as `0000:1b:00.0`.
    pub pci_address: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuError {
    /// As the log has it, which for NVIDIA is without the function: `0000:1b:00`.
    pub pci_address: Arc<str>,
    /// NVIDIA's number for the kind of error.
    pub xid: Option<u32>,
    /// The log names this very process.
    pub names_process: bool,
    /// How long before [`GpuState::time`] it was logged.
    pub age: Duration,
    pub text: Arc<str>,
}

/// What NCCL's RAS thread says of a job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NcclStatus {
    pub version: Arc<str>,
    pub communicators: Vec<NcclCommunicator>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NcclCommunicator {
    pub hash: Arc<str>,
    pub size: u32,
    pub members: Vec<NcclMember>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NcclMember {
    /// In this communicator.
    pub rank: Option<u32>,
    /// The IP address of its node.
    pub host: Option<Arc<str>>,
    pub pid: Option<u32>,
    /// The number that `nvidia-smi` gives its GPU.
    pub device: Option<u32>,
    pub state: NcclState,
    /// NCCL's `ncclResult_t`, if the communicator has failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<u32>,
    /// How many of each collective it has launched, which is not how many have ended. None means zero.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub launched: BTreeMap<Arc<str>, u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NcclState {
    /// It has been silent for so long that NCCL has given it up.
    Dead,
    Unresponsive,
    /// It answers, but does not have the communicator.
    Left,
    Aborted,
    Initializing,
    Finalizing,
    Running,
}
