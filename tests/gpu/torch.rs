//! PyTorch and NCCL. Three ranks share the one GPU.

use std::fs;
use std::process::Command;

use crate::support::{Report, Scratch, Target, attach, descendants, settle, source, wait_until};

const PROGRAM: &str = "tests/gpu/programs/torch_gpu.py";

/// Runs the program in that mode until it is ready, and samples it.
fn report(mode: &str, ranks: usize) -> Report {
    let files = Scratch::default();
    let mut command = Command::new("python3");
    if ranks > 1 {
        command.args([
            "-m",
            "torch.distributed.run",
            "--standalone",
            "--local-addr=127.0.0.1",
        ]);
        command.arg(format!("--nproc-per-node={ranks}"));
    }
    let calls = files.write("ready", "");
    let job = Target::spawn(
        command
            .arg(source(PROGRAM))
            .arg(mode)
            .env("READY_FILE", &calls),
    );
    wait_until("the job to be ready", || {
        fs::read_to_string(&calls).unwrap().lines().count() >= ranks
    });
    settle(&[vec![job.pid()], descendants(job.pid())].concat());
    attach(job.pid(), &["--tree", "--duration", "4s"])
}

/// A thread of the first finding must be at a line that ends in `culprit: MODE`.
#[track_caller]
fn assert_fault(mode: &str, ranks: usize, verdict: &str, kind: &str, suspects: &[u32]) -> Report {
    let report = report(mode, ranks);
    let first = &report.findings[0];
    assert_eq!(
        (&*report.verdict, &*first.kind, &*report.suspect_ranks),
        (verdict, kind, suspects),
        "{report}"
    );
    let text = fs::read_to_string(source(PROGRAM)).unwrap();
    let is_marked = |line: u32| {
        text.lines()
            .nth(line as usize - 1)
            .unwrap()
            .ends_with(&format!("culprit: {mode}"))
    };
    let frames = first
        .tids()
        .into_iter()
        .flat_map(|tid| &report.stack(tid).frames);
    let mut own = frames.filter(|frame| {
        frame
            .file
            .as_deref()
            .is_some_and(|file| file.ends_with(PROGRAM))
    });
    assert!(
        own.any(|frame| frame.line.is_some_and(is_marked)),
        "{report}"
    );
    report
}

#[test]
fn training_progresses() {
    for (mode, ranks) in [("trains", 1), ("long_kernels", 1), ("ddp_trains", 3)] {
        report(mode, ranks).assert_verdict("progressing");
    }
}

#[test]
fn whatever_comes_behind_an_endless_kernel_is_hung() {
    for mode in ["reads", "launches", "backward"] {
        let report = assert_fault(
            &format!("{mode}_behind_endless_kernel"),
            1,
            "hung",
            "gpu_wait",
            &[],
        );
        report.finding("/dev/nvidia");
    }
}

#[test]
fn nccl_names_the_rank_that_is_behind_where_all_stacks_are_the_same() {
    assert_fault("rank_is_behind", 3, "hung", "behind_rank", &[1])
        .finding("rank 1 has launched only 5");
}

#[test]
fn a_rank_in_another_groups_collective_is_suspected() {
    assert_fault("rank_is_in_other_group", 3, "hung", "behind_rank", &[1]);
}

#[test]
fn a_rank_that_does_not_wait_is_confirmed_by_nccls_counts() {
    let report = assert_fault("rank_sleeps", 3, "stalled", "absent_rank", &[1]);
    assert_eq!(report.findings[0].basis, "proven");
    assert_fault(
        "ddp_rank_runs_out_of_data",
        3,
        "stalled",
        "absent_rank",
        &[1],
    );
}

#[test]
fn a_stopped_rank_does_not_answer_nccl() {
    assert_fault("rank_is_stopped", 3, "hung", "absent_rank", &[1])
        .finding("no answer from rank 1");
}
