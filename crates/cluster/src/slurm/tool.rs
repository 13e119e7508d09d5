//! Runs Slurm's commands, under a deadline.

use std::io::Read;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::SlurmError;
use crate::child::Launched;

/// These say how to reach the cluster. Slurm's other variables describe whatever job hangprobe itself runs in.
const KEPT_VARIABLES: [&str; 4] = [
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SLURM_CLUSTERS",
    "SLURM_JWT",
];

const MAX_ANSWER_BYTES: u64 = 4 << 20;

pub(super) fn tool(name: &str) -> Command {
    let mut command = Command::new(name);
    for (variable, _) in std::env::vars_os() {
        let text = variable.to_string_lossy();
        let is_slurms = ["SLURM_", "SRUN_", "SQUEUE_", "SCANCEL_"]
            .iter()
            .any(|prefix| text.starts_with(prefix));
        if is_slurms && !KEPT_VARIABLES.contains(&&*text) {
            command.env_remove(&variable);
        }
    }
    command
}

pub(super) fn ask(command: &mut Command, timeout: Duration) -> Result<String, SlurmError> {
    let name = command.get_program().to_string_lossy().into_owned();
    let (mut tool, output) = Launched::spawn(command.stdin(Stdio::null()))
        .map_err(|error| SlurmError::Start(name.clone(), error))?;
    let mut answer = Vec::new();
    let read = output
        .set_read_timeout(Some(timeout))
        .and_then(|()| output.take(MAX_ANSWER_BYTES).read_to_end(&mut answer));
    match read
        .ok()
        .and_then(|_| tool.wait_until(Instant::now() + timeout))
    {
        Some(status) if status.success() => Ok(String::from_utf8_lossy(&answer).into_owned()),
        Some(status) => Err(SlurmError::Failed(
            name,
            tool.last_words().unwrap_or_else(|| status.to_string()),
        )),
        None => Err(SlurmError::Failed(
            name,
            format!("no answer in {timeout:?}"),
        )),
    }
}
