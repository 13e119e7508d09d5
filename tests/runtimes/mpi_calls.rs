//! What is read of each blocked MPI call, from stripped programs and libraries.

use std::process::Command;

use hangprobe_model::{Operation, OperationKind, Pattern};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::Mpi::{Mpich4, Mpich5, OpenMpi4, OpenMpi5};
use crate::support::Transport::{Libfabric, SharedMemory, Tcp, Ucx};
use crate::support::{
    Build, Mpi, MpiJob, Scratch, Transport, attach, conda, outline_of, rank_calls, run, settle,
    source, venv, wait_for, wrap,
};

const WORLD: &str = "on WORLD[0-3]";
const TRIO: &str = "on trio[0-1,3]";
const COPY: &str = "on [0-3]";
const SNAPSHOT: &[&str] = &["--samples", "1"];

/// A loop is caught in its test at most looks, and any other call at the first that finds the rank in it.
const MAX_LOOKS: u32 = 60;

type Steps = Vec<(&'static str, String)>;

/// How much is known of a request.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Detail {
    Kind,
    Communicator,
    Peer,
    Tag,
    Amount,
}

/// What a library's queues tell over a transport.
struct Queues {
    receives: Detail,
    sends: Detail,
    /// `None` where messages that matched nothing are not read.
    has_unmatched_bytes: Option<bool>,
}

impl Queues {
    fn of(mpi: Mpi, transport: Transport) -> Self {
        use Detail::*;
        let (receives, sends, has_unmatched_bytes) = match (mpi, transport) {
            (OpenMpi4 | OpenMpi5, SharedMemory | Tcp) => (Amount, Amount, Some(false)),
            (OpenMpi4 | OpenMpi5, Ucx) => (Tag, Peer, Some(true)),
            (OpenMpi4 | OpenMpi5, Libfabric) => (Tag, Communicator, None),
            (Mpich4, _) => (Tag, Kind, Some(true)),
            (Mpich5, SharedMemory) => (Amount, Communicator, Some(true)),
            (Mpich5, Ucx) => (Tag, Communicator, Some(true)),
            (Mpich5, Libfabric | Tcp) => (Communicator, Kind, None),
        };
        Self {
            receives,
            sends,
            has_unmatched_bytes,
        }
    }

    fn request(
        detail: Detail,
        kind: &str,
        [peer, tag, count, bytes]: [u32; 4],
        comm: &str,
    ) -> String {
        let parts = [
            (Detail::Kind, kind.into()),
            (Detail::Peer, peer.to_string()),
            (Detail::Tag, format!("tag {tag}")),
            (Detail::Amount, format!("count {count} bytes {bytes}")),
            (Detail::Communicator, comm.into()),
        ];
        let known = parts.into_iter().filter(|(needs, _)| detail >= *needs);
        Vec::from_iter(known.map(|(_, text)| text)).join(" ")
    }

    fn receive(&self, tag: u32) -> String {
        Self::request(self.receives, "receive", [2, tag, 3, 12], WORLD)
    }

    fn send(&self, tag: u32) -> String {
        Self::request(self.sends, "send", [3, tag + 1, 4, 32], TRIO)
    }

    fn both(&self, tag: u32) -> String {
        format!("{}; {}", self.receive(tag), self.send(tag))
    }

    /// The receive is waited for, and the send is not.
    fn first(&self, tag: u32) -> String {
        match self.sends {
            Detail::Amount => format!("{} | posted: {}", self.receive(tag), self.send(tag)),
            _ => self.receive(tag),
        }
    }

    fn steps(&self) -> Steps {
        let unmatched = match self.has_unmatched_bytes {
            Some(true) => format!(" | unmatched: receive 3 tag 40 bytes 16 {TRIO}"),
            Some(false) => format!(" | unmatched: receive 3 tag 40 {TRIO}"),
            None => String::new(),
        };
        // The send's tag is then only in UCX's request.
        let (open, close) = if self.sends == Detail::Peer {
            ("(", ")")
        } else {
            ("", "")
        };
        vec![
            (
                "recv",
                format!("receive 2 tag 11 count 5 (bytes 40) {WORLD}"),
            ),
            (
                "recv_trio",
                format!("receive 3 tag 12 count 6 (bytes 24) {TRIO}"),
            ),
            (
                "recv_any",
                format!("receive any tag any count 7 (bytes 7) {COPY}"),
            ),
            (
                "recv_bridge",
                "receive 2 tag 14 count 8 (bytes 32) on []".into(),
            ),
            (
                "send",
                format!("send 0 {open}tag 15{close} count 300000 (bytes 2400000) {TRIO}"),
            ),
            (
                "ssend",
                format!("send 3 {open}tag 16{close} count 9 (bytes 36) {WORLD}"),
            ),
            ("probe", format!("receive 3 tag 17 {WORLD}")),
            ("mprobe", format!("receive 0 tag 18 {TRIO}")),
            (
                "sendrecv",
                format!("receive 2 tag 20 count 3 (bytes 24) {WORLD}"),
            ),
            (
                "sendrecv_large",
                format!("send 0 tag 21 count 300000 (bytes 2400000) {WORLD}"),
            ),
            (
                "sendrecv_replace",
                format!("receive 3 tag 24 count 4 (bytes 16) {WORLD}"),
            ),
            ("wait", self.first(30)),
            ("waitall", self.both(32)),
            ("waitany", format!("any: {}", self.both(34))),
            ("waitsome", format!("any: {}", self.both(36))),
            (
                "persistent",
                Self::request(self.receives, "receive", [0, 38, 2, 8], COPY),
            ),
            ("ibarrier", format!("a nonblocking collective {COPY}")),
            (
                "unmatched",
                format!("receive 3 tag 41 count 2 (bytes 16) {TRIO}{unmatched}"),
            ),
            (
                "many",
                Self::request(self.receives, "receive", [3, 42, 1, 4], "on last[0-3]"),
            ),
            ("iprobe", format!("any: receive 0 tag 50 {WORLD}")),
            ("test", format!("any: {}", self.first(52))),
            ("testall", format!("any: {}", self.both(54))),
            (
                "allreduce",
                format!("MPI_Allreduce of all count 5 bytes 40 {COPY}"),
            ),
            (
                "bcast",
                format!("MPI_Bcast root 3 count 6 bytes 144 {TRIO}"),
            ),
        ]
    }
}

/// Nothing that is read of these depends on the transport.
fn other_collectives() -> Steps {
    vec![
        ("barrier", format!("MPI_Barrier of all {WORLD}")),
        ("barrier_trio", format!("MPI_Barrier of all {TRIO}")),
        ("barrier_bridge", "MPI_Barrier on []".into()),
        (
            "reduce",
            format!("MPI_Reduce root 1 count 7 bytes 28 {WORLD}"),
        ),
        (
            "gather",
            format!("MPI_Gather root 1 (count 8) (bytes 32) {WORLD}"),
        ),
        ("gatherv", format!("MPI_Gatherv root 1 {WORLD}")),
        (
            "scatter",
            format!("MPI_Scatter root 2 count 9 bytes 36 {WORLD}"),
        ),
        ("scatterv", format!("MPI_Scatterv root 3 {WORLD}")),
        (
            "allgather",
            format!("MPI_Allgather of all count 10 bytes 40 {WORLD}"),
        ),
        ("allgatherv", format!("MPI_Allgatherv of all {WORLD}")),
        ("allgatherv_empty", format!("MPI_Allgatherv {WORLD}")),
        (
            "alltoall",
            format!("MPI_Alltoall of all count 11 (bytes 44) {WORLD}"),
        ),
        ("alltoallv", format!("MPI_Alltoallv {WORLD}")),
        ("alltoallw", format!("MPI_Alltoallw {WORLD}")),
        (
            "reduce_scatter",
            format!("MPI_Reduce_scatter of all {WORLD}"),
        ),
        (
            "reduce_scatter_block",
            format!("MPI_Reduce_scatter_block of all count 12 bytes 48 {WORLD}"),
        ),
        ("scan", format!("MPI_Scan count 13 bytes 52 {WORLD}")),
        ("exscan", format!("MPI_Exscan count 14 bytes 56 {WORLD}")),
        ("neighbor_alltoall", format!("MPI_Neighbor_alltoall {COPY}")),
        ("comm_split", format!("MPI_Comm_split of all {COPY}")),
        ("comm_dup", format!("MPI_Comm_dup of all {COPY}")),
        ("win_fence", "MPI_Win_fence on [0-1,3]".into()),
        ("win_lock", "lock 3 on [0-1,3]".into()),
    ]
}

/// conda-forge's libraries have their symbols, so a stripped copy is loaded in their place.
fn with_stripped_library(mpi: Mpi, program: Command, scratch: &Scratch) -> Command {
    let (environment, name) = match mpi {
        OpenMpi5 => ("openmpi5", "libmpi.so.40"),
        Mpich5 => ("mpich5", "libmpi.so.12"),
        OpenMpi4 | Mpich4 => return program,
    };
    let (folder, copy) = (conda(environment).join("lib"), scratch.join(name));
    run(Command::new("strip")
        .arg(folder.join(name))
        .arg("-o")
        .arg(&copy))
    .success();
    let mut env = Command::new("env");
    env.arg(format!("LD_PRELOAD={}", copy.display()));
    env.arg(format!("LD_LIBRARY_PATH={}", folder.display()));
    wrap(env, &program)
}

/// Takes a job of four ranks through its steps. A look may come before rank 1 has got to its call, so it is repeated.
fn assert_steps(job: &MpiJob, steps: &Steps, flags: &[&str]) {
    let pids = job.wait_ranks();
    for rank in [0, 2, 3] {
        release(pids[rank]);
    }
    for _ in steps {
        let names = [(); 4].map(|()| job.launcher.wait_line("step"));
        let (name, expected) = steps
            .iter()
            .find(|(name, _)| *name == names[0].trim())
            .unwrap();
        for look in 1.. {
            let seen = rank_calls(pids[1], flags).last().map(outline_of);
            if seen.as_ref().is_some_and(|seen| fits(seen, expected)) {
                break;
            }
            assert!(look < MAX_LOOKS, "{name} gives {seen:?}, not {expected:?}");
        }
        for rank in [0, 2, 3] {
            release(pids[rank]);
        }
    }
}

/// What `expected` has in parentheses may be missing, since some builds of the libraries keep no copy of it.
fn fits(seen: &str, expected: &str) -> bool {
    let Some((before, rest)) = expected.split_once(" (") else {
        return seen == expected;
    };
    let (optional, after) = rest.split_once(')').unwrap();
    fits(seen, &format!("{before}{after}")) || fits(seen, &format!("{before} {optional}{after}"))
}

fn release(pid: u32) {
    kill(Pid::from_raw(pid as i32), Signal::SIGUSR1).unwrap();
}

fn assert_calls(mpi: Mpi, transport: Transport, steps: &Steps, flags: &[&str]) {
    let scratch = Scratch::default();
    let build = Build::new("tests/runtimes/programs/calls.c")
        .mpi(mpi)
        .flags(["-O2", "-s"]);
    let mut program = build.command();
    program.args(steps.iter().map(|(name, _)| name));
    let job = mpi.launch(transport, 4, &with_stripped_library(mpi, program, &scratch));
    assert_steps(&job, steps, flags);
}

fn assert_calls_from_c(mpi: Mpi, transport: Transport) {
    let mut steps = Queues::of(mpi, transport).steps();
    if transport == SharedMemory {
        steps.extend(other_collectives());
    }
    // This one sends at once, whatever the size, and TCP's buffers may take it all.
    if (mpi, transport) == (Mpich5, Libfabric) {
        steps.retain(|(name, _)| !["send", "sendrecv_large"].contains(name));
    }
    assert_calls(mpi, transport, &steps, SNAPSHOT);
}

/// The steps that the programs in other languages have.
fn common_steps(mpi: Mpi, transport: Transport) -> Steps {
    let mut steps = Queues::of(mpi, transport).steps();
    steps
        .retain(|(name, _)| ["recv_trio", "ssend", "waitall", "allreduce", "bcast"].contains(name));
    steps
}

fn assert_calls_from_fortran(mpi: Mpi, transport: Transport, module: &str) {
    let scratch = Scratch::default();
    let build =
        Build::new("tests/runtimes/programs/calls.F90").source("tests/runtimes/programs/steps.c");
    let build = build
        .compiler("gfortran")
        .mpi(mpi)
        .flags(["-O2", "-s", &format!("-D{module}")]);
    let job = mpi.launch(
        transport,
        4,
        &with_stripped_library(mpi, build.command(), &scratch),
    );
    assert_steps(&job, &common_steps(mpi, transport), SNAPSHOT);
}

fn assert_calls_from_python(mpi: Mpi) {
    let mut program = Command::new("env");
    // mpi4py loads the first library that it finds.
    match mpi {
        Mpich5 => program.arg(format!(
            "MPI4PY_LIBMPI={}",
            conda("mpich5").join("lib/libmpi.so.12").display()
        )),
        _ => program.arg("MPI4PY_LIBMPI=libmpi.so.40"),
    };
    program.arg(venv("frameworks").join("bin/python"));
    program.arg(source("tests/runtimes/programs/calls.py"));
    let mut steps = common_steps(mpi, SharedMemory);
    steps.push(("recv_object", format!("receive 2 tag 60 {WORLD}")));
    assert_steps(&mpi.launch(SharedMemory, 4, &program), &steps, SNAPSHOT);
}

/// The program's arguments all follow from the tag, or from the count where there is none.
fn assert_true_while_moving(mpi: Mpi, transport: Transport) {
    let build = Build::new("tests/runtimes/programs/moving.c")
        .mpi(mpi)
        .flag("-O2");
    let job = mpi.launch(transport, 3, &build.command());
    let pid = job.wait_ranks()[0];
    let assert_true = |operation: &Operation| {
        let tag = operation.tag.map(|tag| match tag {
            Pattern::Is(tag) => tag as u64,
            Pattern::Any => panic!("{operation:?}"),
        });
        let Some(key) = tag.or(operation.count.map(|count| count / 7)) else {
            return;
        };
        let step = 1 + key as u32 % 2;
        let (peer, root) = match operation.kind {
            OperationKind::Send => (Some(step), None),
            OperationKind::Receive => (Some(3 - step), None),
            _ => (None, Some(key as u32 % 3)),
        };
        let name = operation
            .communicator
            .as_ref()
            .map(|comm| comm.name.as_deref());
        let is_true = (100..161).contains(&key)
            && operation.count.is_none_or(|count| count == key * 7)
            && operation.bytes.is_none_or(|bytes| bytes == key * 28)
            && operation
                .peer
                .is_none_or(|shown| Some(shown) == peer.map(Pattern::Is))
            && operation.root.is_none_or(|shown| Some(shown) == root)
            && name.is_none_or(|name| name == Some(&format!("number {}", key % 5)));
        assert!(is_true, "the program never makes {operation:?}");
    };
    let mut shown = 0;
    wait_for("enough calls to have been caught", || {
        for call in rank_calls(pid, &["--samples", "12", "--interval", "10ms"]) {
            call.operations
                .iter()
                .chain(&call.posted)
                .chain(&call.unmatched)
                .for_each(assert_true);
            shown += call.operations.len();
        }
        (shown >= 8).then_some(())
    });
}

/// Each rank has made a different number of communicators before, and two threads of each wait on one of two.
fn assert_ids(mpi: Mpi) {
    let build = Build::new("tests/runtimes/programs/two_copies.c")
        .mpi(mpi)
        .flags(["-O2", "-pthread"]);
    let job = mpi.launch(SharedMemory, 2, &build.command());
    let ids = job.wait_ranks().into_iter().map(|pid| {
        wait_for("both threads' calls", || {
            let calls = rank_calls(pid, SNAPSHOT);
            let id_with = |tag| {
                let mut operations = calls.iter().flat_map(|call| &call.operations);
                let operation =
                    operations.find(|operation| operation.tag == Some(Pattern::Is(tag)))?;
                operation.communicator.as_ref()?.id.clone()
            };
            id_with(1).zip(id_with(2))
        })
    });
    let ids = Vec::from_iter(ids);
    assert_eq!(ids[0], ids[1]);
    assert_ne!(ids[0].0, ids[0].1);
}

/// No counter of the ranks shows that the data moves, so only their queues can tell this from a cycle.
fn assert_slow_exchange_is_no_cycle(mpi: Mpi, transport: Transport) {
    let build = Build::new("tests/runtimes/programs/slow_exchange.c").mpi(mpi);
    let (spared, cycle) = (&["stalled", "progressing"][..], &["deadlock"][..]);
    for (first, verdicts) in [
        ("isend", spared),
        ("irecv", spared),
        ("probe", cycle),
        ("recv", cycle),
        ("send", cycle),
    ] {
        // Its blocking send may end as soon as TCP's buffers have taken the data.
        if (first, mpi, transport) == ("send", Mpich5, Libfabric) {
            continue;
        }
        let job = mpi.launch(transport, 2, build.command().arg(first));
        settle(&job.wait_ranks());
        let flags = ["--tree", "--samples", "16", "--interval", "50ms"];
        let report = attach(job.launcher.pid(), &flags);
        assert!(
            verdicts.contains(&&*report.verdict),
            "after {first}: {report}"
        );
    }
}

macro_rules! cases {
    ($(#[$needs:meta] $name:ident: $body:expr;)*) => {$(
        #[test]
        #[$needs]
        fn $name() {
            $body
        }
    )*};
}

cases! {
    #[ignore = "needs openmpi, netns"] open_mpi_4_over_shared_memory: assert_calls_from_c(OpenMpi4, SharedMemory);
    #[ignore = "needs openmpi, netns"] open_mpi_4_over_ucx: assert_calls_from_c(OpenMpi4, Ucx);
    #[ignore = "needs openmpi, netns"] open_mpi_4_over_libfabric: assert_calls_from_c(OpenMpi4, Libfabric);
    #[ignore = "needs openmpi5, binutils, netns"] open_mpi_5_over_shared_memory: assert_calls_from_c(OpenMpi5, SharedMemory);
    #[ignore = "needs openmpi5, binutils, netns"] open_mpi_5_over_ucx: assert_calls_from_c(OpenMpi5, Ucx);
    #[ignore = "needs openmpi5, binutils, netns"] open_mpi_5_over_libfabric: assert_calls_from_c(OpenMpi5, Libfabric);
    #[ignore = "needs mpich, netns"] mpich_4: assert_calls_from_c(Mpich4, SharedMemory);
    #[ignore = "needs mpich5, binutils, netns"] mpich_5_over_shared_memory: assert_calls_from_c(Mpich5, SharedMemory);
    #[ignore = "needs mpich5, binutils, netns"] mpich_5_over_ucx: assert_calls_from_c(Mpich5, Ucx);
    #[ignore = "needs mpich5, binutils, netns"] mpich_5_over_libfabric: assert_calls_from_c(Mpich5, Libfabric);

    #[ignore = "needs openmpi, gfortran, netns"] open_mpi_4_from_fortran_2008: assert_calls_from_fortran(OpenMpi4, SharedMemory, "F08");
    #[ignore = "needs openmpi, gfortran, netns"] open_mpi_4_from_fortran_over_ucx: assert_calls_from_fortran(OpenMpi4, Ucx, "MPIF");
    #[ignore = "needs openmpi, gfortran, netns"] open_mpi_4_from_fortran_over_libfabric: assert_calls_from_fortran(OpenMpi4, Libfabric, "MPIF");
    #[ignore = "needs openmpi5, gfortran, binutils, netns"] open_mpi_5_from_fortran: assert_calls_from_fortran(OpenMpi5, SharedMemory, "MPIF");
    #[ignore = "needs mpich, gfortran, netns"] mpich_4_from_fortran_2008: assert_calls_from_fortran(Mpich4, SharedMemory, "F08");
    #[ignore = "needs mpich5, gfortran, binutils, netns"] mpich_5_from_fortran: assert_calls_from_fortran(Mpich5, SharedMemory, "MPIF");
    #[ignore = "needs frameworks, openmpi, netns"] open_mpi_4_from_python: assert_calls_from_python(OpenMpi4);
    #[ignore = "needs frameworks, mpich5, netns"] mpich_5_from_python: assert_calls_from_python(Mpich5);

    #[ignore = "needs openmpi, netns"] open_mpi_4_shows_only_true_values_while_it_moves: assert_true_while_moving(OpenMpi4, SharedMemory);
    #[ignore = "needs openmpi5, netns"] open_mpi_5_shows_only_true_values_while_it_moves: assert_true_while_moving(OpenMpi5, Ucx);
    #[ignore = "needs mpich, netns"] mpich_4_shows_only_true_values_while_it_moves: assert_true_while_moving(Mpich4, SharedMemory);
    #[ignore = "needs mpich5, netns"] mpich_5_shows_only_true_values_while_it_moves: assert_true_while_moving(Mpich5, SharedMemory);

    #[ignore = "needs openmpi5, netns"] open_mpi_5_tells_a_slow_exchange_from_a_cycle_over_ucx: assert_slow_exchange_is_no_cycle(OpenMpi5, Ucx);
    #[ignore = "needs openmpi, netns"] open_mpi_4_tells_a_slow_exchange_from_a_cycle_over_libfabric: assert_slow_exchange_is_no_cycle(OpenMpi4, Libfabric);
    #[ignore = "needs mpich5, netns"] mpich_5_tells_a_slow_exchange_from_a_cycle_over_ucx: assert_slow_exchange_is_no_cycle(Mpich5, Ucx);
    #[ignore = "needs mpich5, netns"] mpich_5_tells_a_slow_exchange_from_a_cycle_over_libfabric: assert_slow_exchange_is_no_cycle(Mpich5, Libfabric);

    #[ignore = "needs openmpi, netns"] open_mpi_4_gives_a_communicator_one_id_on_all_ranks: assert_ids(OpenMpi4);
    #[ignore = "needs openmpi5, netns"] open_mpi_5_gives_a_communicator_one_id_on_all_ranks: assert_ids(OpenMpi5);
    #[ignore = "needs mpich, netns"] mpich_4_gives_a_communicator_one_id_on_all_ranks: assert_ids(Mpich4);
    #[ignore = "needs mpich5, netns"] mpich_5_gives_a_communicator_one_id_on_all_ranks: assert_ids(Mpich5);
}

#[test]
#[ignore = "needs openmpi, netns"]
fn a_receive_whose_data_is_on_the_way_is_told_apart() {
    let expected = format!("receive 0 tag 44 count 300000 bytes 2400000 matched {WORLD}");
    assert_calls(OpenMpi4, Tcp, &vec![("matched", expected)], SNAPSHOT);
}

#[test]
#[ignore = "needs openmpi, perf-events, netns"]
fn a_loop_that_sleeps_between_its_tests_is_read_at_one_pass() {
    let expected = format!("any: receive 0 tag 56 {WORLD}");
    assert_calls(
        OpenMpi4,
        SharedMemory,
        &vec![("iprobe_sleep", expected)],
        &["--samples", "8"],
    );
}
