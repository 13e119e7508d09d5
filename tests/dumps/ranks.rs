//! Dumps of a real MPI job, whose rank 0 is in another collective than the rest.

use super::*;

const RANKS: usize = 4;

#[track_caller]
fn assert_rank_0_is_blamed(report: &Report, pids: &[u32]) {
    assert_all_read(report);
    let ranks: Vec<_> = report
        .processes
        .iter()
        .map(|process| (process.rank.unwrap(), process.pid.unwrap()))
        .collect();
    assert!(
        (0..)
            .zip(pids.iter().copied())
            .all(|rank| ranks.contains(&rank))
            && ranks.len() == RANKS,
        "{report}"
    );
    assert_eq!(
        report.assert_verdict("unknown").suspect_ranks,
        [0],
        "{report}"
    );
}

#[test]
#[ignore = "needs openmpi, netns, gdb"]
fn the_odd_rank_is_found_in_several_files_in_one_and_in_a_launchers_log() {
    let program = Build::new("tests/runtimes/programs/mismatch.c")
        .mpi(Mpi::OpenMpi4)
        .command();
    let job = Mpi::OpenMpi4.launch(Transport::SharedMemory, RANKS, &program);
    let pids = job.wait_ranks();
    pids.iter().for_each(|&pid| wait_running(pid));
    // Stopped ranks leave the processors to gdb.
    for &pid in &pids {
        nix::sys::signal::kill(
            nix::unistd::Pid::from_raw(pid.cast_signed()),
            nix::sys::signal::SIGSTOP,
        )
        .unwrap();
    }
    let dumps: Vec<_> = pids
        .iter()
        .map(|&pid| gdb_dump(pid, &["thread apply all bt"]))
        .collect();
    drop(job);

    let scratch = Scratch::default();
    let files = (0..RANKS)
        .rev()
        .map(|rank| scratch.write(format!("bt.{rank}.txt"), &dumps[rank]));
    let several =
        Report::of(run(hangprobe().args(["report", "--format", "json"]).args(files)).success());
    assert_rank_0_is_blamed(&several, &pids);
    assert_rank_0_is_blamed(&report(dumps.concat()), &pids);

    let longest = dumps.iter().map(|dump| dump.lines().count()).max().unwrap();
    let line = |index: usize| {
        Some(format!(
            "[1,{}]<stdout>:{}\n",
            index % RANKS,
            dumps[index % RANKS].lines().nth(index / RANKS)?
        ))
    };
    assert_rank_0_is_blamed(
        &report((0..longest * RANKS).filter_map(line).collect::<String>()),
        &pids,
    );
}
