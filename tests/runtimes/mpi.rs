use std::collections::BTreeSet;

use inferno::flamegraph;

use super::{frames_in, main_stack};
use crate::support::Mpi::{Mpich4, Mpich5, OpenMpi4, OpenMpi5};
use crate::support::Transport::{Libfabric, SharedMemory, Tcp, Ucx};
use crate::support::{
    Build, Mpi, MpiJob, Transport, hangprobe, marker_line, run, snapshot, wait_for, wait_running,
};

const PROGRAM: &str = "tests/runtimes/programs/mismatch.c";

/// Two ranks in different collectives, and the pid of the one that reduces.
fn mismatch(mpi: Mpi, transport: Transport) -> (MpiJob, u32) {
    let job = mpi.launch(
        transport,
        2,
        &Build::new(PROGRAM).mpi(mpi).flag("-O2").command(),
    );
    let pid = job.wait_ranks()[0];
    wait_running(pid);
    (job, pid)
}

/// A rank polls one thing after another, so this takes snapshots until one finds it in `library`. All must be whole.
#[track_caller]
fn assert_walked_from(library: &str, mpi: Mpi, transport: Transport) {
    let (_job, pid) = mismatch(mpi, transport);
    wait_for(&format!("a snapshot in {library}"), || {
        let report = snapshot(pid);
        let stack = main_stack(&report, pid);
        stack
            .assert_at("total_residual", PROGRAM, "reduces")
            .assert_at("main", PROGRAM, "asks for the total");
        let called = &stack.frames[stack.position("total_residual") - 1];
        assert!(
            called.is("PMPI_Allreduce") || called.is("MPI_Allreduce"),
            "{stack}"
        );
        frames_in(stack, library).first().map(drop)
    });
}

macro_rules! walked_from {
    ($(#[$needs:meta] $name:ident: $library:literal, $mpi:ident, $transport:ident;)*) => {$(
        #[test]
        #[$needs]
        fn $name() {
            assert_walked_from($library, $mpi, $transport);
        }
    )*};
}

walked_from! {
    #[ignore = "needs openmpi, netns"] open_mpi_4_over_shared_memory: "mca_btl_vader", OpenMpi4, SharedMemory;
    #[ignore = "needs openmpi, netns"] open_mpi_4_over_tcp: "libevent", OpenMpi4, Tcp;
    #[ignore = "needs openmpi, netns"] open_mpi_4_over_ucx: "libucp", OpenMpi4, Ucx;
    #[ignore = "needs openmpi, netns"] open_mpi_4_over_libfabric: "libfabric", OpenMpi4, Libfabric;
    #[ignore = "needs openmpi5, netns"] open_mpi_5_over_shared_memory: "libopen-pal", OpenMpi5, SharedMemory;
    #[ignore = "needs openmpi5, netns"] open_mpi_5_over_tcp: "libevent", OpenMpi5, Tcp;
    #[ignore = "needs openmpi5, netns"] open_mpi_5_over_ucx: "libucp", OpenMpi5, Ucx;
    #[ignore = "needs openmpi5, netns"] open_mpi_5_over_libfabric: "libfabric", OpenMpi5, Libfabric;
    #[ignore = "needs mpich, netns"] mpich_4: "libmpich", Mpich4, SharedMemory;
    #[ignore = "needs mpich5, netns"] mpich_5: "libmpi", Mpich5, SharedMemory;
}

#[test]
#[ignore = "needs openmpi, netns"]
fn attach_says_where_a_rank_hangs() {
    let (_job, pid) = mismatch(OpenMpi4, SharedMemory);
    let output = run(hangprobe().args(["attach", &pid.to_string()])).success();
    // The other rank was not sampled, and may only be slow.
    assert!(output.stdout.starts_with("STALLED"), "{}", output.stdout);
    let output = output
        .stdout_has("MPI_Allreduce")
        .stdout_has("rank 0 of 2")
        .stdout_has("mca_btl_vader.so");
    output.stdout_has(&format!("mismatch.c:{}", marker_line(PROGRAM, "reduces")));
}

#[test]
#[ignore = "needs openmpi, netns"]
fn folded_stacks_of_a_hung_rank_go_into_inferno_unchanged() {
    let (_job, pid) = mismatch(OpenMpi4, SharedMemory);
    let flags = [
        "--interval",
        "10ms",
        "--duration",
        "2s",
        "--format",
        "folded",
    ];
    let folded = run(hangprobe().args(["attach", &pid.to_string()]).args(flags))
        .success()
        .stdout;

    let lines: Vec<_> = folded
        .lines()
        .map(|line| line.rsplit_once(' ').unwrap())
        .collect();
    assert_eq!(
        lines
            .iter()
            .map(|(stack, _)| stack)
            .collect::<BTreeSet<_>>()
            .len(),
        lines.len(),
        "{folded}"
    );
    let of_main_thread: Vec<_> = lines
        .iter()
        .filter(|(stack, _)| stack.contains("opal_progress"))
        .collect();
    assert!(
        of_main_thread
            .iter()
            .any(|(stack, _)| stack.contains(";mca_btl_vader.so+0x")),
        "{folded}"
    );
    for (stack, _) in of_main_thread {
        assert!(
            stack.starts_with("_start;") && stack.contains(";main;total_residual;"),
            "{stack}"
        );
    }

    let mut svg = Vec::new();
    flamegraph::from_reader(
        &mut flamegraph::Options::default(),
        folded.as_bytes(),
        &mut svg,
    )
    .unwrap();
    let (svg, samples) = (
        String::from_utf8(svg).unwrap(),
        lines.iter().map(|(_, count)| count.parse::<u64>().unwrap()),
    );
    // inferno skips a line that it cannot read.
    assert!(
        svg.contains(&format!("total_samples=\"{}\"", samples.sum::<u64>())),
        "{folded}"
    );
    assert!(svg.contains("MPI_Allreduce ("), "{folded}");
}
