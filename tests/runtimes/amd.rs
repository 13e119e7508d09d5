use super::{assert_ioctl, frames_in, main_stack, names_in};
use crate::support::gpu::{self, HSAKMT, ROCR, Rocr, Stuck};
use crate::support::{Report, snapshot, threads};

#[test]
#[ignore = "needs rocr"]
fn hsakmt_is_walked_from_the_drivers_wait() {
    let stuck = gpu::hsakmt_blocked();
    let report = snapshot(stuck.pid());
    let stack = main_stack(&report, stuck.pid()).assert_at("await_event", HSAKMT, "waits");
    stack.assert_chain(&[
        "hsaKmtWaitOnMultipleEvents",
        "hsaKmtWaitOnEvent",
        "await_event",
        "main",
    ]);
    assert_eq!(names_in(stack, "libhsakmt")[0], None, "{stack}");
    assert_ioctl(&report, stuck.pid(), "AMDKFD_IOC_WAIT_EVENTS");
}

/// The entry point ends in a jump, so only the caller's call instruction can name it.
#[track_caller]
fn snapshot_in_signal_wait(stuck: &Stuck) -> Report {
    let report = snapshot(stuck.pid());
    let stack = main_stack(&report, stuck.pid()).assert_at("await_kernel", ROCR, "waits");
    stack.assert_chain(&["hsa_signal_wait_scacquire", "await_kernel", "main"]);
    assert_eq!(
        stack.frame("hsa_signal_wait_scacquire").found_by,
        "tail_call",
        "{stack}"
    );
    assert_ioctl(&report, threads(stuck.pid())[1], "AMDKFD_IOC_WAIT_EVENTS");
    report
}

#[test]
#[ignore = "needs rocr"]
fn stripped_rocr_is_walked_when_blocked() {
    let stuck = gpu::rocr_blocked(Rocr::Five);
    let report = snapshot_in_signal_wait(&stuck);
    let stack = report
        .stack(stuck.pid())
        .assert_chain(&["hsaKmtWaitOnMultipleEvents", "hsaKmtWaitOnEvent"]);
    assert_eq!(
        names_in(stack, "libhsa-runtime64"),
        [None, None, None, Some("hsa_signal_wait_scacquire")],
        "{stack}"
    );
    assert_ioctl(&report, stuck.pid(), "AMDKFD_IOC_WAIT_EVENTS");
}

#[test]
#[ignore = "needs rocr"]
fn stripped_rocr_is_walked_when_spinning() {
    let stuck = gpu::rocr_spinning(Rocr::Five);
    let report = snapshot_in_signal_wait(&stuck);
    let stack = report.stack(stuck.pid());
    let frames = frames_in(stack, "libhsa-runtime64");
    assert!(frames.len() >= 4, "{stack}");
    assert_eq!(
        frames
            .iter()
            .filter(|frame| frame.function.is_some())
            .count(),
        1,
        "{stack}"
    );
}

const SIGNAL_WAIT: &[&str] = &[
    "rocr::core::InterruptSignal::WaitRelaxed",
    "rocr::core::InterruptSignal::WaitAcquire",
    "rocr::HSA::hsa_signal_wait_scacquire",
    "hsa_signal_wait_scacquire",
];

#[test]
#[ignore = "needs rocr6"]
fn rocr_6_is_walked_when_blocked() {
    let stuck = gpu::rocr_blocked(Rocr::Six);
    let report = snapshot_in_signal_wait(&stuck);
    report
        .stack(stuck.pid())
        .assert_chain(&[&["hsaKmtWaitOnEvent_Ext"], SIGNAL_WAIT].concat());
    report.thread_in("rocr::core::Runtime::AsyncEventsLoop");
}

#[test]
#[ignore = "needs rocr6"]
fn rocr_6_is_walked_when_spinning() {
    let stuck = gpu::rocr_spinning(Rocr::Six);
    snapshot_in_signal_wait(&stuck)
        .stack(stuck.pid())
        .assert_chain(SIGNAL_WAIT);
}
