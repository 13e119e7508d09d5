//! Whom a job's log blames. The lines are written after the sources of PyTorch, Slurm and the kernel.

use super::*;

fn timeout(rank: u32, sequence: u32, operation: &str) -> String {
    let message = format!(
        "[Rank {rank}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum={sequence}, OpType={operation}, \
         NumelIn=8, NumelOut=8, Timeout(ms)=600000) ran for 600003 milliseconds before timing out."
    );
    let (start, group) = (
        watchdog(rank),
        format!("[PG ID 0 PG GUID 0(default_pg) Rank {rank}]"),
    );
    format!(
        "{start} {message}\n\
         {start} {group}  failure detected by watchdog at work sequence id: {sequence} PG status: last enqueued work: {}, \
         last completed work: {}\n\
         {start} {group} Process group watchdog thread terminated with exception: {message}\n\
         Exception raised from checkTimeout at ProcessGroupNCCL.cpp:635 (most recent call first):\n\
         frame #0: c10::Error::Error(std::string) + 0x98 (0x7f01 in /lib/libc10.so)\n\
         frame #1: c10d::ProcessGroupNCCL::watchdogHandler() + 0x22d (0x7f02 in /lib/libtorch_cuda.so)\n\n\
         terminate called after throwing an instance of 'c10::DistBackendError'\n  \
         what():  {group} Process group watchdog thread terminated with exception: {message}\n",
        sequence + 2,
        sequence - 1
    )
}

fn watchdog(rank: u32) -> String {
    format!("[rank{rank}]:[E506 09:00:0{rank}.000000001 ProcessGroupNCCL.cpp:632]")
}

fn dump_signal(rank: u32, enqueued: u32) -> String {
    format!(
        "{} [PG ID 0 PG GUID 0(default_pg) Rank {rank}] Received a dump signal due to a collective timeout from rank 0 and we \
         will try our best to dump the debug info. Last enqueued NCCL work: {enqueued}, last completed NCCL work: 41.This is\n",
        watchdog(rank)
    )
}

fn timeouts(ranks: &[u32]) -> String {
    ranks
        .iter()
        .map(|&rank| timeout(rank, 42, "ALLREDUCE"))
        .collect()
}

fn prefixed(prefix: &str, text: &str) -> String {
    text.lines()
        .map(|line| format!("{prefix}{line}\n"))
        .collect()
}

fn traceback(prefix: &str, root: &str, error: &str) -> String {
    let text = format!(
        "Traceback (most recent call last):\n  File \"fit.py\", line 9, in {root}\n    step()\n  File \"fit.py\", line 4, in step\n{error}"
    );
    prefixed(prefix, &text)
}

fn raises(rank: u32, error: &str) -> String {
    traceback(&format!("[rank{rank}]: "), "<module>", error)
}

const LOST: &str =
    "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:4000";
const TIME_LIMIT: &str = "slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 2024-05-06T09:00:00 DUE TO TIME LIMIT ***\n";

/// Every format can show it, too.
#[track_caller]
fn assert_blames(log: &str, verdict: &str, suspects: &[u32], words: &[&str]) -> Report {
    let report = report(log);
    assert_eq!(
        (&*report.verdict, &report.suspect_ranks[..]),
        (verdict, suspects),
        "{log}\n{report}"
    );
    let first = &report.findings[0];
    let said = format!("{} {}", first.summary, first.evidence.join(" "));
    assert!(words.iter().all(|it| said.contains(it)), "{said}");
    for format in ["text", "html"] {
        let arguments = ["report", "-", "--explain", "--format", format];
        run_with_input(hangprobe().args(arguments), log).success();
    }
    report
}

#[test]
fn the_rank_that_did_not_time_out_is_the_suspect() {
    let words = [
        "Ranks 0-1,3 timed out after 10 min in ALLREDUCE number 42",
        "up to number 44",
    ];
    let report = assert_blames(&timeouts(&[0, 1, 3]), "hung", &[2], &words);
    assert_eq!(report.findings[0].basis, "suspected");
    assert_eq!(report.processes.len(), 3, "{report}");

    // The watchdog aborts, and the agents fail. Neither is a crash, and `srun` numbers the agents.
    let agents = prefixed("0: ", &timeouts(&[0, 1]))
        + &prefixed("1: ", &timeouts(&[3]))
        + "1:   rank      : 3 (local_rank: 1)\n1:   exitcode  : -6 (pid: 70)\n"
        + "srun: error: n[1-2]: tasks 0-1: Exited with exit code 1\n";
    let report = assert_blames(&agents, "hung", &[2], &[]);
    assert_eq!(
        failures(&report),
        [0, 1, 3].map(|rank| format!("{rank} timed_out timeout"))
    );

    let size =
        "n1:5:6 [0] NCCL INFO comm 0x55 rank 0 nranks 4 cudaDev 0 busId 1000 - Init COMPLETE\n";
    assert_blames(
        &(size.to_owned() + &timeouts(&[0, 1, 2])),
        "hung",
        &[3],
        &[],
    );
}

#[test]
fn counts_tell_the_rank_that_is_behind_from_one_that_was_only_cut_short() {
    let log = timeouts(&[0]) + &dump_signal(1, 42) + &dump_signal(2, 41) + &dump_signal(3, 44);
    let report = assert_blames(&log, "hung", &[2], &["Rank 2 never got there", "number 41"]);
    assert_eq!(report.findings[0].basis, "observed");
}

#[test]
fn a_rank_that_timed_out_in_another_call_is_the_suspect() {
    let log = timeouts(&[0, 2]) + &timeout(1, 42, "BROADCAST");
    assert_blames(&log, "hung", &[1], &["ALLREDUCE", "BROADCAST"]);
}

#[test]
fn nobody_is_blamed_for_a_timeout_without_a_reason() {
    assert_blames(
        &timeouts(&[0, 1, 2]),
        "hung",
        &[],
        &["No rank in the log stands out"],
    );
    assert_blames(
        &timeouts(&[5]),
        "hung",
        &[],
        &["Ranks 0-4", "may have been ended first"],
    );
    // In a smaller group, the number in the message is not the rank's in the job.
    let subgroup = timeouts(&[1])
        .replace("[rank1]", "[rank0]")
        .replace("0(default_pg)", "3(tp)");
    let report = assert_blames(&subgroup, "hung", &[], &["process group 3 (tp)"]);
    assert_eq!(failures(&report), ["0 timed_out timeout"]);
}

#[test]
fn what_a_rank_failed_of_counts_for_more_than_its_place_in_the_log() {
    let log = raises(0, LOST)
        + &raises(2, "KeyError: 'x'")
        + &raises(1, LOST)
        + "srun: error: n1: task 3: Terminated\n";
    let report = assert_blames(
        &log,
        "crashed",
        &[2],
        &[
            "Rank 2 failed first",
            "KeyError in step",
            "line 10",
            "Ranks 0-1 only followed",
        ],
    );
    assert_eq!(
        failures(&report),
        [
            "2 first exception",
            "0 lost_peer exception",
            "1 lost_peer exception",
            "3 ended signal"
        ]
    );
    assert!(!report.json.to_string().contains("10.0.0.2"));

    let download = raises(
        1,
        "ConnectionResetError: [Errno 104] Connection reset by peer",
    ) + &timeouts(&[0, 2]);
    assert_blames(&download, "crashed", &[1], &["ConnectionResetError"]);
    assert_blames(
        &(raises(0, LOST) + &raises(2, LOST)),
        "crashed",
        &[1],
        &["Rank 1 reported nothing"],
    );
}

#[test]
fn a_handled_exception_is_no_cause() {
    let handled = traceback("0: ", "decode", "OSError: bad image").repeat(100);
    let report = assert_blames(
        &(handled.clone() + &prefixed("1: ", &raises(1, "KeyError"))),
        "crashed",
        &[1],
        &["may have handled it"],
    );
    assert!(
        report
            .json
            .to_string()
            .contains("only repeat many earlier ones")
    );
    assert_eq!(super::report(handled + TIME_LIMIT).verdict, "unknown");
}

#[test]
fn the_end_of_a_job_is_no_crash() {
    assert_blames(TIME_LIMIT, "unknown", &[], &["time limit"]);
    let log = TIME_LIMIT.to_owned()
        + &raises(1, "RuntimeError: worker died")
        + "srun: error: n1: tasks 0,2-3: Killed\n";
    let report = report(log);
    assert!(report.assert_verdict("unknown").suspect_ranks.is_empty());

    let killed = |call: &str| {
        format!(
            "forrtl: error (78): process killed (SIGTERM)\nImage PC Routine Line Source\n\
             libmpi.so.12  00007F0000100C0E  {call}  Unknown  Unknown\nsea.x  00000000004067A5  MAIN__  42  sea.f90\n"
        )
    };
    let calls = [
        "PMPI_Allreduce",
        "PMPI_Allreduce",
        "PMPI_Barrier",
        "PMPI_Allreduce",
    ];
    let ranks = calls
        .iter()
        .enumerate()
        .map(|(rank, call)| prefixed(&format!("{rank}: "), &killed(call)));
    assert_blames(
        &(TIME_LIMIT.to_owned() + &ranks.collect::<String>()),
        "unknown",
        &[2],
        &["MPI_Barrier"],
    );
}

#[test]
fn a_launcher_tells_of_a_rank_that_left_no_trace() {
    let log = "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.\nsrun: error: n2: task 5: Out Of Memory\n\
               srun: error: n1: tasks 0-4: Terminated\n";
    assert_blames(
        log,
        "crashed",
        &[5],
        &[
            "Rank 5 on n2 failed first",
            "lack of memory",
            "Ranks 0-4 only followed",
        ],
    );
    let log = "=   RANK 0 PID 70 RUNNING AT n1\n=   KILLED BY SIGNAL: 9 (Killed)\n\
               =   RANK 1 PID 71 RUNNING AT n1\n=   KILLED BY SIGNAL: 11 (Segmentation fault)\n";
    assert_blames(log, "crashed", &[1], &["pid 71", "SIGSEGV"]);
    assert_blames(
        "MPI_ABORT was invoked on rank 2 in communicator MPI_COMM_WORLD\n",
        "crashed",
        &[2],
        &["MPI_Abort"],
    );
}

#[test]
fn times_order_the_failures_of_several_files() {
    let suspects = |times: [&str; 2]| {
        let scratch = Scratch::default();
        let files = [(0, "KeyError"), (1, "ValueError")].map(|(rank, error)| {
            scratch.write(error, prefixed(times[rank], &raises(rank as u32, error)))
        });
        Report::of(run(hangprobe().args(["report", "--format", "json"]).args(files)).success())
            .findings
            .remove(0)
            .summary
    };
    assert!(
        suspects(["2024-05-06 09:00:07 ", "2024-05-06 09:00:02 "])
            .starts_with("Rank 1 probably failed first")
    );
    assert!(suspects(["", ""]).contains("no times to show"));
}

#[test]
fn the_kernels_report_is_of_one_task_however_often_it_comes() {
    let task = "[ 9.1] INFO: task loader:71 blocked for more than 120 seconds.\n\
                [ 9.2] task:loader state:D stack:0 pid:71 tgid:70 ppid:1 flags:0x0\n[ 9.3] Call Trace:\n[ 9.4]  <TASK>\n\
                [ 9.5]  schedule+0x4/0xb0\n[ 9.6]  rpc_wait_bit_killable+0x1/0x7 [sunrpc]\n[ 9.7]  vfs_read+0x1/0x9\n\
                [ 9.8]  __x64_sys_read+0x1/0x9\n[ 9.9]  </TASK>\n";
    let words = [
        "Pid 70",
        "more than 2 min in rpc_wait_bit_killable under vfs_read",
    ];
    let report = assert_blames(&task.repeat(3), "hung", &[], &words);
    assert_eq!(
        report.threads().map(|it| it.tid).collect::<Vec<_>>(),
        [Some(71)]
    );
}

#[test]
fn bystanders_get_no_finding() {
    let frozen = "#0  0x1 in pause ()\n#1  0x2 in ucs_debug_freeze ()\n";
    let dumps = [
        format!(
            "Thread 2 (LWP 6):\n{frozen}#2  <signal handler called>\n#3  0x3 in watch ()\nThread 1 (LWP 5):\n{frozen}\
             #2  0x4 in ucs_error_signal_handler (signo=11)\n#3  <signal handler called>\n#4  0x5 in culprit ()\n#5  0x6 in main ()"
        ),
        "Thread 5 (idle): \"MainThread\"\n  run (subprocess.py:550)\n  culprit (a.py:3)\nThread 6 (idle)".to_owned(),
        "Current thread 0x2 (most recent call first):\n  File \"a.py\", line 1 in guard\n  File \"threading.py\", line 9 in _bootstrap\n\
         Thread 0x1 (most recent call first):\n  File \"a.py\", line 3 in culprit\n  File \"a.py\", line 5 in <module>"
            .to_owned(),
    ];
    for dump in dumps {
        let report = report(&dump);
        assert!(
            report.findings.len() == 1 && report.findings[0].summary.contains("culprit"),
            "{report}"
        );
    }
}

#[test]
fn of_several_runs_the_last_is_judged() {
    let failed = |agent: u32, pid: u32| {
        format!(
            "E0506 09:00:00.100000 {agent} torch/distributed/elastic/multiprocessing/api.py:874] failed (exitcode: 1) \
             local_rank: 0 (pid: {pid}) of binary: python\n"
        )
    };
    let tasks = "srun: error: n1: tasks 0-2: Exited with exit code 1\n";
    let mpirun = "  Process name: [[4711,1],0]\n  Exit code:    1\n";
    let preempted = TIME_LIMIT.replace("TIME LIMIT", "PREEMPTION");
    let cancelled = "slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 2024-05-06T11:00:00 ***\n";
    let log = |first_end: &str, last_end: &str| {
        let first = raises(0, "OSError") + &raises(2, LOST) + first_end;
        let start = first.lines().count() + 1;
        (
            first + &raises(2, "KeyError") + &raises(0, LOST) + last_end,
            start,
        )
    };
    for (first_end, last_end) in [
        (&*failed(9, 32), &*failed(9, 65)),
        (tasks, tasks),
        (mpirun, mpirun),
        (&preempted, cancelled),
    ] {
        let (log, start) = log(first_end, last_end);
        let report = assert_blames(&log, "crashed", &[2], &["KeyError"]);
        let json = report.json.to_string();
        assert!(json.contains(&format!("from line {start};")), "{json}");
        assert!(!json.contains("OSError"), "{json}");
    }

    // The agents of two nodes tell of one run, also if their containers give them the same pids.
    for other in [failed(11, 65), failed(9, 32)] {
        let log = raises(0, "OSError") + &failed(9, 32) + &raises(2, LOST) + &other;
        assert_blames(&log, "crashed", &[0], &["OSError"]);
    }
}

#[test]
fn a_peer_that_is_lost_in_a_later_line_of_the_message_is_no_cause() {
    let lost = "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, unhandled system error\n\
                ncclSystemError: System call (e.g. socket, malloc) or external library call failed or device error.\n\
                Last error:\nsocketProgress: Connection closed by remote peer n2<4000>";
    let log = raises(2, lost) + &raises(1, "torch.OutOfMemoryError: CUDA out of memory.");
    assert_blames(&log, "crashed", &[1], &["OutOfMemoryError"]);
}

#[test]
fn timeouts_that_share_a_line_or_are_cut_still_count() {
    let line = |rank| timeouts(&[rank]).lines().next().unwrap().to_owned();
    let cut = line(4).split("NumelOut").next().unwrap().to_owned();
    let log = format!("{}{}\n\n{}\n{cut}\n", line(0), line(1), line(3));
    assert_blames(&log, "hung", &[2], &[]);
}

#[test]
fn an_error_of_mpi_or_a_lone_exit_comes_before_the_kills_that_follow() {
    let killed = "srun: error: n1: tasks 0-1,3: Killed\n";
    for (cause, words) in [
        (
            "Abort(402792462) on node 2 (rank 2 in comm 0): Fatal error in internal_Recv: Message truncated, error stack:\n",
            "an MPI error",
        ),
        (
            "[n1:00043] *** reported by process [1826553857,2]\n[n1:00043] *** on communicator MPI_COMM_WORLD\n\
             [n1:00043] *** MPI_ERR_TRUNCATE: message truncated\n",
            "MPI_ERR_TRUNCATE",
        ),
        (
            "srun: error: n1: task 2: Exited with exit code 3\n",
            "status 3",
        ),
    ] {
        assert_blames(&format!("{killed}{cause}"), "crashed", &[2], &[words]);
    }
}

#[test]
fn a_traceback_that_rich_has_drawn_is_not_dropped_silently() {
    let log = "[rank1]: │ /x/fit.py:4 in step  │\n".to_owned() + &raises(0, LOST);
    let notes = report(log).json["notes"].to_string();
    assert!(notes.contains("line 1 looks like a frame"), "{notes}");
}
