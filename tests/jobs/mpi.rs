//! Every fault, on eight ranks of real MPI libraries. Spinning ranks are costly, so one job goes through several.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{SOLVER, WINDOW, assert_blames, ranks, report, solver};
use crate::support::*;

const GUILTY: u32 = 5;

struct Job {
    job: MpiJob,
    pids: Vec<u32>,
    files: Scratch,
}

impl Job {
    fn start(mpi: Mpi, plan: &str) -> Self {
        let files = Scratch::default();
        let job = mpi.launch(
            Transport::SharedMemory,
            8,
            &solver(mpi, &files, plan, GUILTY),
        );
        let mut job = Self {
            job,
            pids: Vec::new(),
            files,
        };
        job.await_ranks();
        job
    }

    /// A rank that has spun for a while is in its call.
    fn await_ranks(&mut self) {
        self.pids = self.job.wait_ranks();
        for (rank, &pid) in (0..).zip(&self.pids) {
            if rank != GUILTY {
                wait_running(pid);
            }
        }
    }

    fn guilty(&self) -> u32 {
        self.pids[GUILTY as usize]
    }

    fn report(&self) -> Report {
        report(
            hangprobe()
                .args(["attach", "--tree", &self.job.launcher.pid().to_string()])
                .args(WINDOW),
        )
    }
}

fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid.cast_signed()), signal).unwrap();
}

fn at(marker: &str) -> String {
    format!("solver.c:{}", marker_line(SOLVER, marker))
}

fn a_late_rank(mpi: Mpi) {
    let mut job = Job::start(mpi, "late");
    let (guilty, input) = (job.guilty(), job.files.join("in.h5"));
    wait_in_call(guilty, libc::SYS_read);
    let blocked = job.report();
    let (waiting, reading) = (
        format!(
            "Ranks 0-4,7 wait in MPI_Allreduce at {} for ranks 5-6.",
            at("reduces")
        ),
        format!("reading {}", input.display()),
    );
    assert_blames(
        &blocked,
        "stalled",
        &[GUILTY],
        &[
            &waiting,
            "Rank 5",
            &format!("pid {guilty}) holds up"),
            &reading,
        ],
    );
    blocked.finding("for tag 0 from rank 5");
    assert_eq!(blocked.findings[0].basis, "proven");
    assert_eq!(
        ranks(&blocked)
            .iter()
            .map(|&(rank, _)| rank)
            .collect::<Vec<_>>(),
        Vec::from_iter(0..8)
    );
    assert_eq!(blocked.process(job.job.launcher.pid()).rank, None);
    assert_eq!(blocked.json["partial"], false);

    std::fs::write(input, "x").unwrap();
    job.job.launcher.wait_line("relaxing");
    assert_blames(
        &job.report(),
        "progressing",
        &[GUILTY],
        &[&waiting, "is the straggler", "relax"],
    );

    signal(guilty, Signal::SIGUSR1);
    job.await_ranks();
    wait_running(guilty);
    let astray = job.report();
    let strays = format!("in MPI_Barrier at {} (on communicator", at("strays"));
    assert_blames(&astray, "deadlock", &[0, GUILTY], &[&strays]);
    astray.finding(&format!("by way of astray ({})", at("validates")));
}

fn a_rank_that_fails(mpi: Mpi) {
    let job = Job::start(mpi, "alike");
    let guilty = job.guilty();
    wait_running(guilty);
    let alike = job.report();
    let sides = [
        "Ranks 0,2,4,6 wait in MPI_Allreduce",
        "neither side stands out",
    ];
    assert_blames(&alike, "deadlock", &[], &sides);
    alike.finding("are on different communicators");

    signal(guilty, Signal::SIGSTOP);
    wait_state(guilty, 'T');
    assert_blames(
        &job.report(),
        "hung",
        &[GUILTY],
        &["Rank 5", "stopped by a signal"],
    );

    let some = report(
        hangprobe()
            .arg("attach")
            .args(job.pids[..2].iter().map(ToString::to_string))
            .args(WINDOW),
    );
    assert_blames(
        &some,
        "stalled",
        &[],
        &["Ranks 2-7 were not sampled, and may only be slow"],
    );
    assert_eq!(some.json["partial"], true);
    let launcher: u32 = status_field(guilty, "PPid").unwrap().parse().unwrap();
    assert!(
        some.json["findings"][0]["hint"]
            .as_str()
            .unwrap()
            .ends_with(&format!("hangprobe attach --tree {launcher}"))
    );

    signal(guilty, Signal::SIGCONT);
    wait_running(guilty);
    signal(guilty, Signal::SIGUSR2);
    job.job.launcher.wait_line("crashed");
    wait_asleep(guilty);
    assert_blames(
        &job.report(),
        "crashed",
        &[GUILTY],
        &["Rank 5", "crashed", "SIGSEGV"],
    );

    // A launcher that notices the loss ends the job.
    signal(launcher, Signal::SIGSTOP);
    wait_state(launcher, 'T');
    signal(guilty, Signal::SIGKILL);
    wait_until("the rank to die", || !is_alive(guilty));
    assert_blames(&job.report(), "hung", &[GUILTY], &["Rank 5 is gone"]);
}

#[test]
#[ignore = "needs openmpi, netns"]
fn open_mpi_with_a_rank_that_is_blocked_then_slow_then_astray() {
    a_late_rank(Mpi::OpenMpi4);
}

#[test]
#[ignore = "needs mpich, netns"]
fn mpich_with_a_rank_that_is_blocked_then_slow_then_astray() {
    a_late_rank(Mpi::Mpich4);
}

#[test]
#[ignore = "needs openmpi, netns"]
fn open_mpi_with_a_rank_that_is_like_the_rest_then_stopped_then_crashed_then_gone() {
    a_rank_that_fails(Mpi::OpenMpi4);
}

#[test]
#[ignore = "needs mpich, netns"]
fn mpich_with_a_rank_that_is_like_the_rest_then_stopped_then_crashed_then_gone() {
    a_rank_that_fails(Mpi::Mpich4);
}
