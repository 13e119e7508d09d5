//! Tests that need nvcc, PyTorch and an NVIDIA GPU. `scripts/test-gpu` runs them.

#[path = "../support/mod.rs"]
mod support;
mod torch;

use support::gpu::KERNELS;
use support::{Build, Target, attach, snapshot, wait_until};

/// How the driver waits for the GPU: on the CPU, yielding it, or asleep.
const WAYS_TO_WAIT: [&str; 3] = ["spin", "yield", "block"];

fn start(work: &str, waiting: &str) -> Target {
    Target::start(
        Build::new(KERNELS)
            .flags(["-O2", "-arch=native"])
            .command()
            .args([work, waiting]),
    )
}

#[track_caller]
fn assert_hung_in(call: &str, caller: &str, marker: &str, target: &Target) {
    let pid = target.pid();
    wait_until(&format!("the program to call {call}"), || {
        snapshot(pid).stack(pid).has(call)
    });
    let report = attach(pid, &[]);
    assert!(
        report
            .assert_verdict("hung")
            .finding(call)
            .tids()
            .contains(&pid),
        "{report}"
    );
    let stack = report
        .stack(pid)
        .assert_chain(&[call, caller, "main"])
        .assert_at(caller, KERNELS, marker);
    assert!(
        stack
            .frames
            .iter()
            .any(|frame| frame.module_name().starts_with("libcuda.so")),
        "{stack}"
    );
    for thread in report.threads() {
        report.stack_of(thread).assert_complete();
    }
}

#[test]
fn an_endless_kernel_hangs_a_synchronize() {
    for waiting in WAYS_TO_WAIT {
        assert_hung_in(
            "cudaDeviceSynchronize",
            "await_device",
            "synchronizes",
            &start("synchronize", waiting),
        );
    }
}

#[test]
fn an_endless_kernel_hangs_a_free() {
    assert_hung_in(
        "cudaFree",
        "release_buffer",
        "frees",
        &start("free", "spin"),
    );
}

#[test]
fn a_loop_of_kernels_progresses_and_stays_right_when_sampled_at_100_hz() {
    for waiting in WAYS_TO_WAIT {
        let mut target = start("healthy", waiting);
        attach(target.pid(), &["--interval", "10ms", "--duration", "10s"])
            .assert_verdict("progressing");
        target.send_line("finish");
        let counts = target.finish().success().stdout;
        let (rounds, wrong_cells) = counts.trim().split_once(' ').unwrap();
        assert!(
            rounds.parse::<u32>().unwrap() > 10,
            "only {rounds} kernels ran"
        );
        assert_eq!(wrong_cells, "0");
    }
}
