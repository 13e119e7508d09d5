use super::{frames_in, main_stack};
use crate::support::{Build, Target, snapshot, threads, wait_asleep, wait_running};

const PROGRAM: &str = "tests/runtimes/programs/openmp.c";

struct Runtime {
    compiler: &'static str,
    library: &'static str,
    entry_point: &'static str,
}

const GNU: Runtime = Runtime {
    compiler: "gcc",
    library: "libgomp",
    entry_point: "GOMP_parallel",
};
const LLVM: Runtime = Runtime {
    compiler: "clang",
    library: "libomp",
    entry_point: "__kmpc_fork_call",
};

/// `settings` say how the team waits at its barrier, and `wait_there` waits until a thread does.
#[track_caller]
fn assert_team_is_walked(runtime: Runtime, settings: &[(&str, &str)], wait_there: fn(u32)) {
    let mut program = Build::new(PROGRAM)
        .compiler(runtime.compiler)
        .flags(["-O2", "-fopenmp"])
        .command();
    let target = Target::start(program.envs(settings.iter().copied()));
    let (pid, straggler) = (target.pid(), target.ready_number(0));
    wait_asleep(straggler);
    threads(pid)
        .into_iter()
        .filter(|&tid| tid != straggler)
        .for_each(wait_there);

    let report = snapshot(pid);
    main_stack(&report, pid)
        .assert_chain(&[runtime.entry_point, "sweep", "main"])
        .assert_at("main", PROGRAM, "sweeps");
    report.stack(straggler).frame("load_tile");
    for tid in threads(pid) {
        assert!(
            !frames_in(report.stack(tid), runtime.library).is_empty(),
            "{report}"
        );
    }
}

#[test]
fn a_gnu_team_is_walked_asleep_at_its_barrier() {
    assert_team_is_walked(GNU, &[("OMP_WAIT_POLICY", "passive")], wait_asleep);
}

/// libgomp does not spin for long in a team that is larger than the machine.
#[test]
#[ignore = "needs two-cpus"]
fn a_gnu_team_is_walked_spinning_at_its_barrier() {
    assert_team_is_walked(
        GNU,
        &[("GOMP_SPINCOUNT", "infinite"), ("OMP_THREAD_LIMIT", "2")],
        wait_running,
    );
}

#[test]
#[ignore = "needs libomp"]
fn an_llvm_team_is_walked_asleep_at_its_barrier() {
    assert_team_is_walked(LLVM, &[("OMP_WAIT_POLICY", "passive")], wait_asleep);
}

#[test]
#[ignore = "needs libomp"]
fn an_llvm_team_is_walked_spinning_at_its_barrier() {
    assert_team_is_walked(LLVM, &[("KMP_BLOCKTIME", "infinite")], wait_running);
}
