//! A real Slurm of two nodes.

use std::process::Command;

use super::cluster::Cluster;
use super::stand_ins::RANK;
use super::{WINDOW, assert_blames, ranks, report, solver};
use crate::support::*;

struct Slurm {
    _daemons: Vec<Target>,
    cluster: Cluster,
}

impl Slurm {
    fn start() -> Self {
        let cluster = Cluster::start();
        let directory = cluster.files.path().display().to_string();
        let settings = format!(
            "ClusterName=test\nSlurmctldHost=head\nSlurmUser=root\nAuthInfo=socket={directory}/munge\n\
             StateSaveLocation=/run\nSlurmdSpoolDir=/run\nTmpFS=/run\nProctrackType=proctrack/linuxproc\n\
             SelectType=select/cons_tres\nSlurmdParameters=config_overrides\n\
             NodeName=n[1-2] CPUs=2\nPartitionName=all Nodes=ALL Default=YES\n"
        );
        cluster.files.write("slurm.conf", settings);
        cluster.head.shell(&format!(
            "mungekey --create --keyfile /run/key
             munged --force --socket {directory}/munge --key-file /run/key --pid-file /run/munged.pid \
                    --seed-file /run/seed --log-file /run/munged.log"
        ));
        let daemon = |machine: &super::cluster::Machine, name: &str| {
            Target::spawn(
                machine
                    .enter(Command::new(name).arg("-D"))
                    .env("SLURM_CONF", cluster.files.join("slurm.conf")),
            )
        };
        let mut daemons = vec![daemon(&cluster.head, "/usr/sbin/slurmctld")];
        wait_until("slurmctld to start", || {
            daemons[0]
                .stderr()
                .contains("Running as primary controller")
        });
        daemons.extend(
            cluster
                .nodes
                .iter()
                .map(|node| daemon(node, "/usr/sbin/slurmd")),
        );
        let slurm = Self {
            _daemons: daemons,
            cluster,
        };
        wait_until("both nodes to be idle", || {
            slurm.ask("sinfo --noheader --format=%D%t") == "2idle"
        });
        slurm
    }

    fn on_head(&self, command: &Command) -> Command {
        let mut command = self.cluster.head.enter(command);
        command.env("SLURM_CONF", self.cluster.files.join("slurm.conf"));
        command
    }

    fn ask(&self, script: &str) -> String {
        run(&mut self.on_head(Command::new("sh").args(["-c", script])))
            .stdout
            .trim()
            .to_owned()
    }

    /// Becomes job 1, and returns once its tasks are ready.
    fn srun(&self, flags: &str, tasks: usize, program: &Command) -> Target {
        let mut srun = Command::new("srun");
        srun.args(["--nodes=2", "--unbuffered", &format!("--ntasks={tasks}")])
            .args(flags.split(' '));
        let srun = Target::spawn(&mut self.on_head(&wrap(srun, program)));
        (0..tasks).for_each(|_| drop(srun.wait_line("ready")));
        srun
    }

    fn job(&self, flags: &[&str]) -> Command {
        self.on_head(hangprobe().args(["job", "--slurm"]).args(flags))
    }
}

#[test]
#[ignore = "needs root, netns, slurm, openmpi"]
fn an_mpi_job_is_sampled_and_then_cancelled_by_the_watchdog() {
    let slurm = Slurm::start();
    let files = &slurm.cluster.files;
    let mut program = solver(Mpi::OpenMpi4, files, "late", 2);
    let mut srun = slurm.srun(
        "--mpi=pmix",
        4,
        program.envs([("OMPI_MCA_pml", "ob1"), ("OMPI_MCA_btl", "self,tcp")]),
    );

    // These would describe the job that hangprobe itself was started in.
    let mut job = slurm.job(&["1.0"]);
    let found = report(
        job.args(WINDOW)
            .envs([("SLURM_NTASKS", "99"), ("SLURM_MEM_PER_NODE", "999999")]),
    );
    assert_eq!(
        ranks(&found),
        [(0, "n1"), (1, "n1"), (2, "n2"), (3, "n2")],
        "{found}"
    );
    assert_eq!(found.processes.len(), 4, "{found}");
    assert_blames(
        &found,
        "hung",
        &[2],
        &["2 ranks wait in MPI_Allreduce", "Rank 2 (n2, pid", "in.h5"],
    );
    assert!(!srun.has_exited());

    run(&mut slurm.job(&["2"]))
        .code(1)
        .stderr_has("Slurm job 2 is not running");
    run(&mut slurm.job(&["1.7"]))
        .code(1)
        .stderr_has("Slurm job 1.7 is not running");
    run(&mut slurm.job(&["1", "--stall=1", "--kill"]))
        .success()
        .stdout_has("never got there");
    assert!(!srun.wait_exit().success());
}

#[test]
#[ignore = "needs root, netns, slurm"]
fn a_rank_is_gone_only_if_its_node_answers() {
    let slurm = Slurm::start();
    let (files, n2) = (&slurm.cluster.files, &slurm.cluster.nodes[1]);
    let _srun = slurm.srun("--kill-on-bad-exit=0", 2, &Build::new(RANK).command());
    n2.shell(
        "kill -9 $(scontrol listpids 1.0 | awk '$4 == 0 { print $1 }')"
            .replace(
                "scontrol",
                &format!("SLURM_CONF={}/slurm.conf scontrol", files.path().display()),
            )
            .as_str(),
    );

    // From a directory that anyone can write to, the binary is sent along.
    let mut copy = Command::new(files.copy(hangprobe().get_program().as_ref()));
    let gone = report(&mut slurm.on_head(copy.args([
        "job",
        "--slurm=1",
        "--duration=0.3",
        "--timeout=60",
    ])));
    assert_blames(
        &gone,
        "hung",
        &[1],
        &["Rank 0 waits in MPI_Allreduce", "Rank 1 is gone"],
    );

    slurm.cluster.cut_off(n2);
    let half = report(&mut slurm.job(&["1", "--duration=0.3", "--timeout=3"]));
    assert_blames(&half, "hung", &[], &["Node n2 could not be sampled"]);
    assert!(
        half.json["findings"]
            .to_string()
            .contains("may only be slow"),
        "{half}"
    );
}
