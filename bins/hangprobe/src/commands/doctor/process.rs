//! Takes one real sample of a process.

use std::time::Duration;

use hangprobe_analyze::Rules;
use hangprobe_attach::{Refusal, identify, status_field};
use hangprobe_model::{FrameKind, Recording};

use super::check::{self, Check, Fixes};
use super::machine::{Machine, namespace};
use crate::sampling::{Probing, Session};

pub fn sample(pid: u32) -> Result<Recording, Refusal> {
    let mut session = Session::start(
        &Probing::default(),
        &Rules::builtin().into(),
        Duration::from_secs(1),
        |_| {},
    );
    session.add(identify(pid)?)?;
    session.sample();
    Ok(session.finish())
}

/// How many threads gave frames of their own code.
pub fn stacks_read(recording: &Recording) -> usize {
    let stacks = recording
        .threads
        .iter()
        .filter_map(|thread| Some(thread.latest()?.stack));
    stacks
        .filter(|&stack| {
            recording
                .catalog
                .frames_of(stack)
                .any(|frame| frame.kind != FrameKind::Kernel)
        })
        .count()
}

pub fn fixes_for(refusal: &Refusal, machine: &Machine) -> Fixes {
    match refusal {
        Refusal::NoSuchProcess(_) => check::PID_NAMESPACE,
        Refusal::OtherUser { .. }
        | Refusal::OtherGroup { .. }
        | Refusal::NoCapability(_)
        | Refusal::Protected(_) => check::CAPABILITY,
        Refusal::Yama { .. } => machine.yama_fixes().unwrap_or_default(),
        Refusal::Filtered(_) => check::SECCOMP,
        Refusal::Other { .. } => check::SECURITY_MODULE,
        _ => &[],
    }
}

pub fn check(pid: u32, machine: &Machine) -> Check {
    let recording = match sample(pid) {
        Ok(recording) => recording,
        Err(refusal) => {
            return Check::refused("process", refusal.to_string(), fixes_for(&refusal, machine));
        }
    };
    let (read, threads) = (stacks_read(&recording), recording.threads.len());
    let mut findings = vec![format!("pid {pid}: {read} of its {threads} stacks read")];
    if ["pid", "mnt"]
        .iter()
        .any(|kind| namespace(&pid.to_string(), kind) != namespace("self", kind))
    {
        findings.push("it is in a container, whose files are read through /proc".to_owned());
    }
    let tracer = status_field(&pid.to_string(), "TracerPid");
    let tracer = tracer.ok().flatten().filter(|tracer| tracer != "0");
    findings.extend(
        tracer.as_ref().map(|tracer| {
            format!("pid {tracer} traces it, so its running threads cannot be stopped")
        }),
    );
    findings.extend(recording.notes.iter().map(|note| note.text.clone()));
    match findings.join("; ") {
        finding if read == 0 => Check::refused("process", finding, &[]),
        finding if read < threads || tracer.is_some() => Check::limited("process", finding, &[]),
        finding => Check::fine("process", finding),
    }
}
