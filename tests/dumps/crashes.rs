//! What real runtimes, libraries and launchers print when a program fails.

use super::*;

const C: &str = "tests/dumps/programs/faults.c";
const FORTRAN: &str = "tests/dumps/programs/faults.f90";

fn faults() -> Build {
    Build::new(C).flags(["-O0", "-rdynamic"])
}

#[track_caller]
fn assert_starts_in(report: &Report, function: &str) {
    assert_all_read(report);
    let stack = report.stack_of(report.thread_in(function));
    assert_eq!(
        stack.frames[0].function.as_deref(),
        Some(function),
        "{report}"
    );
}

fn mpi_log(mpi: Mpi, how: &str) -> String {
    let mut program = faults().flag("-DWITH_MPI").mpi(mpi).command();
    let output = mpi
        .launch(Transport::SharedMemory, 3, program.arg(how))
        .launcher
        .finish();
    output.stderr + &output.stdout
}

#[test]
#[ignore = "needs openmpi, openmpi5, netns"]
fn open_mpi_gives_the_trace_and_its_launcher_the_rank() {
    for (mpi, how, signal) in [
        (Mpi::OpenMpi4, "assert", "SIGABRT in pack"),
        (Mpi::OpenMpi5, "fault", "SIGSEGV in pack"),
    ] {
        let log = mpi_log(mpi, how);
        let report = report(&log);
        assert_all_read(report.assert_first("crashed", "first_failure", &["Rank 1", signal]));
        assert_eq!(
            (&report.suspect_ranks[..], report.processes.len()),
            (&[1][..], 1),
            "{log}"
        );
    }
}

/// Debian's MPICH runs on UCX, whose handler prints the trace.
#[test]
#[ignore = "needs mpich, netns"]
fn ucx_gives_the_trace_without_its_handler() {
    let log = mpi_log(Mpi::Mpich4, "fault");
    assert!(log.contains("ucs_handle_error"), "{log}");
    let report = report(&log);
    assert_starts_in(report.assert_verdict("crashed"), "pack");
}

#[test]
fn a_programs_own_call_of_backtrace_is_read() {
    let report = report(run(faults().command().arg("backtrace")).stderr);
    assert_all_read(&report);
    (report.stack_of(report.thread_in("pack")))
        .assert_chain(&["pack", "main"])
        .assert_complete();
}

#[test]
#[ignore = "needs gfortran"]
fn gfortran_tells_a_signal_from_an_error() {
    let program = Build::new(FORTRAN).flag("-O0");
    let signalled = report(run(&mut program.command()).stderr);
    assert_starts_in(
        signalled.assert_first("crashed", "crash", &["SIGSEGV", "faults.f90:7"]),
        "grid::store",
    );
    let stopped = report(run(program.command().arg("open")).stderr);
    let words = ["Fortran runtime error", "faults.f90:6"];
    assert_starts_in(
        stopped.assert_first("crashed", "first_failure", &words),
        "grid::store",
    );
}

#[test]
#[ignore = "needs julia"]
fn julia_is_read_on_a_signal_and_on_an_exception() {
    let scratch = Scratch::default();
    for body in ["unsafe_load(Ptr{Int}(n))", "error(n)"] {
        let text = format!(
            "@noinline pack(n) = {body}\n@noinline step(n) = pack(n) + 1\nprintln(step(16))\n"
        );
        let mut julia = Command::new(conda("julia").join("bin/julia"));
        julia
            .arg("--startup-file=no")
            .arg(scratch.write("faults.jl", text));
        let report = report(run(julia.env("JULIA_DEPOT_PATH", scratch.path())).stderr);
        assert_all_read(report.assert_verdict("crashed"));
        let stack = report.stack_of(report.thread_in("pack"));
        assert_eq!(
            stack.assert_chain(&["pack", "step"]).frame("step").line,
            Some(2)
        );
    }
}

#[test]
#[ignore = "needs lldb"]
fn lldb_shows_a_crashed_thread_once() {
    let mut lldb = Command::new("lldb");
    lldb.args(["-x", "-b", "-o", "run", "-k", "bt all", "-k", "quit", "--"])
        .arg(faults().path());
    let report = report(run(lldb.env_remove("DEBUGINFOD_URLS")).stdout);
    assert_starts_in(
        report.assert_first("crashed", "crash", &["SIGSEGV", "faults.c"]),
        "pack",
    );
    assert_eq!(report.threads().count(), 1, "{report}");
    report
        .stack_of(report.thread_in("pack"))
        .assert_chain(&["pack", "main"]);
}

#[test]
#[ignore = "needs g++, gdb"]
fn gdbs_table_of_threads_gives_each_its_innermost_frame() {
    let target = stuck();
    let innermost = |command| {
        let report = report(gdb_dump(target.pid(), &[command]));
        let frame = |&tid| report.stack(tid).frames[0].function.clone();
        threads(target.pid()).iter().map(frame).collect::<Vec<_>>()
    };
    assert_eq!(innermost("info threads"), innermost("thread apply all bt"));
}

fn python_log(arguments: &[&str]) -> String {
    let network = Network::default();
    let mut python = Command::new(conda("pytorch").join("bin/python"));
    python.args(arguments).envs([
        ("GLOO_SOCKET_IFNAME", "lo"),
        ("TORCH_SHOW_CPP_STACKTRACES", "1"),
        ("TORCH_DISABLE_ADDR2LINE", "1"),
    ]);
    run(&mut network.enter(&python)).stderr
}

#[test]
#[ignore = "needs pytorch, netns"]
fn under_torchrun_the_rank_that_failed_is_told_from_the_one_that_lost_it() {
    let script = source("tests/dumps/programs/one_rank_fails.py");
    for (how, cause, words) in [
        ("c10", "1 first exception", "RuntimeError in load"),
        ("kill", "1 first signal", "SIGKILL"),
    ] {
        let launcher = "-m torch.distributed.run --master-addr 127.0.0.1 --nproc-per-node 2 --monitor-interval 3";
        let arguments: Vec<_> = launcher
            .split(' ')
            .chain([script.to_str().unwrap(), how])
            .collect();
        let log = python_log(&arguments);
        let report = report(&log);
        assert_all_read(report.assert_first("crashed", "first_failure", &["Rank 1", words]));
        assert_eq!(
            (&*failures(&report)[0], &report.suspect_ranks[..]),
            (cause, &[1][..]),
            "{log}"
        );
        // The launcher may end it before it has noticed.
        assert!(
            ["0 lost_peer exception", "0 ended signal"].contains(&&*failures(&report)[1]),
            "{log}"
        );
        assert_eq!(
            report.json.to_string().contains("structured_mm::meta"),
            how == "c10"
        );
    }
}

#[test]
#[ignore = "needs pytorch, netns"]
fn the_frames_of_a_c10_error_are_read() {
    let code = "import datetime, os; del os.environ['TORCH_SHOW_CPP_STACKTRACES']; import torch.distributed as d; \
                d.TCPStore('127.0.0.1', 2998, timeout=datetime.timedelta(seconds=0.2))";
    let log = python_log(&["-c", code]);
    assert!(log.contains("frame #0: "), "{log}");
    let report = report(&log);
    assert_all_read(&report);
    let stack = report.stack_of(report.thread_in("Py_RunMain"));
    stack.assert_order(&[
        "c10::Error::Error",
        "c10d::TCPStore::TCPStore",
        "Py_RunMain",
    ]);
}
