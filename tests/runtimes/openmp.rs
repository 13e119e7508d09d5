use super::{frames_in, main_stack};
use crate::support::{Build, Target, snapshot, threads, wait_all_asleep, wait_asleep, wait_running};

const PROGRAM: &str = "tests/runtimes/programs/openmp.c";

/// The team waits asleep, and then, with the settings `busy`, on the CPU.
#[track_caller]
fn assert_team_is_walked(program: Build, library: &str, entry_point: &str, busy: &[(&str, &str)]) {
    for spins in [false, true] {
        let mut command = program.clone().flags(["-O2", "-fopenmp"]).command();
        command.envs(if spins { busy } else { &[("OMP_WAIT_POLICY", "passive")] }.iter().copied());
        let target = Target::start(&mut command);
        let (pid, straggler) = (target.pid(), target.ready_number(0));
        wait_asleep(straggler);
        if spins {
            threads(pid).into_iter().filter(|&tid| tid != straggler).for_each(wait_running);
        } else {
            wait_all_asleep(pid);
        }

        let report = snapshot(pid);
        let stack = main_stack(&report, pid).assert_chain(&[entry_point, "sweep", "main"]);
        stack.assert_at("main", PROGRAM, "sweeps");
        report.stack(straggler).frame("load_tile");
        assert_eq!(report.threads().count(), 3, "{report}");
        assert!(report.threads().all(|thread| !frames_in(report.stack_of(thread), library).is_empty()), "{report}");
    }
}

#[test]
fn a_libgomp_team_is_walked_at_its_barrier() {
    assert_team_is_walked(Build::new(PROGRAM), "libgomp", "GOMP_parallel", &[("GOMP_SPINCOUNT", "infinite")]);
}

#[test]
#[ignore = "needs libomp"]
fn an_llvm_team_is_walked_at_its_barrier() {
    let program = Build::new(PROGRAM).compiler("clang");
    assert_team_is_walked(program, "libomp", "__kmpc_fork_call", &[("KMP_BLOCKTIME", "infinite")]);
}
