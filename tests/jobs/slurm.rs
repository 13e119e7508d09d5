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
             SelectTypeParameters=CR_CPU\nSchedulerParameters=bf_interval=1,batch_sched_delay=0\n\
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

    /// Submits a script, and waits until this many of its processes have said that they are ready.
    fn sbatch(&self, flags: &str, script: &str, ready: usize) {
        let files = &self.cluster.files;
        let script = files.write("batch", format!("#!/bin/sh\n{script}\n"));
        let output = files.write("output", "");
        let mut sbatch = Command::new("sbatch");
        sbatch.args(["--open-mode=append", "--output"]).arg(output);
        run(&mut self.on_head(sbatch.args(flags.split(' ')).arg(script))).success();
        wait_until("the tasks to start", || {
            self.output().matches("ready").count() >= ready
        });
    }

    /// What the batch scripts have printed.
    fn output(&self) -> String {
        std::fs::read_to_string(self.cluster.files.join("output")).unwrap()
    }

    #[track_caller]
    fn wait_running(&self, jobs: &str) {
        wait_until(&format!("only {jobs:?} to run"), || {
            self.ask("squeue --noheader --states=running --format=%i | sort | xargs") == jobs
        });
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
        "stalled",
        &[2],
        &[
            "Ranks 0-1 wait in MPI_Allreduce",
            "Rank 2 (n2, pid",
            "in.h5",
        ],
    );
    assert!(!srun.has_exited());

    run(&mut slurm.job(&["2"]))
        .code(1)
        .stderr_has("Slurm job 2 is not running");
    run(&mut slurm.job(&["1.7"]))
        .code(1)
        .stderr_has("Slurm job 1.7 is not running");
    run(&mut slurm.job(&["1", "--stall=1", "--kill", "--act-on=stalled"]))
        .success()
        .stdout_has("holds up");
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
    assert_blames(&half, "stalled", &[], &["Node n2 could not be sampled"]);
    assert!(
        half.json["findings"]
            .to_string()
            .contains("may only be slow"),
        "{half}"
    );
}

#[test]
#[ignore = "needs root, netns, slurm"]
fn only_the_sampled_task_of_an_array_is_cancelled() {
    let slurm = Slurm::start();
    let (rank, hangprobe) = (Build::new(RANK).path(), binary());
    let (rank, hangprobe) = (rank.display(), hangprobe.display());
    let script = format!(
        r#"'{rank}' tag deadlocked | {{ read -r _
           '{hangprobe}' job --slurm "$SLURM_JOB_ID" --samples 1 --format json -o "{}/$SLURM_ARRAY_TASK_ID"
           echo "ready, status $?"; }}"#,
        slurm.cluster.files.path().display()
    );
    slurm.sbatch("--array=1-3", &script, 3);
    assert_eq!(
        slurm.output().matches("status 0").count(),
        3,
        "{}",
        slurm.output()
    );
    for task in ["1", "2", "3"] {
        let text = std::fs::read_to_string(slurm.cluster.files.join(task)).unwrap();
        let found = Report::parse(&text);
        let processes = found.json["processes"].as_array().unwrap();
        let ranks = processes.iter().filter(|it| it["program"] == "rank");
        assert_eq!(ranks.count(), 1, "{found}");
    }

    // The last task has the number of the whole array.
    assert_eq!(slurm.ask("squeue --noheader --jobs=1_3 --format=%A"), "1");
    run(&mut slurm.job(&["1_3", "--stall=1", "--kill"]))
        .success()
        .stdout_has("DEADLOCK");
    slurm.wait_running("1_1 1_2");
    run(&mut slurm.job(&["1"]))
        .code(1)
        .stderr_has("1 stands for several Slurm jobs");
    let number = slurm.ask("squeue --noheader --jobs=1_1 --format=%A");
    run(&mut slurm.job(&[&number, "--stall=1", "--kill"])).success();
    slurm.wait_running("1_2");
}

#[test]
#[ignore = "needs root, netns, slurm"]
fn a_heterogeneous_job_is_sampled_and_cancelled_whole_or_by_component() {
    let slurm = Slurm::start();
    let rank = Build::new(RANK).path();
    let rank = rank.display();
    let script = format!(
        "for step in 0 1; do
           srun --unbuffered --kill-on-bad-exit=0 '{rank}' tag : --unbuffered '{rank}' tag deadlocked
         done; sleep 600"
    );
    let flags = "--nodelist=n1 --ntasks=2 : --nodelist=n2 --ntasks=2";
    slurm.sbatch(flags, &script, 4);

    let look = |id| report(&mut slurm.job(&[id, "--duration=0.5"]));
    let all = [(0, "n1"), (1, "n1"), (2, "n2"), (3, "n2")];
    for (id, expected) in [
        ("1", &all[..]),
        ("1.0", &all),
        ("1+1", &all[2..]),
        ("2", &all[2..]),
        ("1+1.0", &all[2..]),
    ] {
        let found = look(id);
        assert_eq!(ranks(&found), expected, "{id}: {found}");
        found.assert_verdict("deadlock");
    }
    // The ranks of the other component are not gone, so none of them is a suspect.
    let first = look("1+0");
    assert_eq!(ranks(&first), all[..2], "{first}");
    assert!(
        first.suspect_ranks.is_empty() && first.json["partial"] == true,
        "{first}"
    );
    run(&mut slurm.job(&["1+2"]))
        .code(1)
        .stderr_has("Slurm job 1+2 is not running");

    run(&mut slurm.job(&["1+0", "--stall=1", "--kill"]))
        .code(1)
        .stderr_has("cannot cancel 1+0 without the rest of job 1");
    run(&mut slurm.job(&["1+1", "--stall=1", "--kill"])).success();
    slurm.wait_running("1+0");

    slurm.ask("scancel 1");
    slurm.sbatch(flags, &script, 4);
    run(&mut slurm.job(&["3.0", "--stall=1", "--kill"])).success();
    wait_until("the next step", || {
        slurm.output().matches("ready").count() == 8
    });
    run(&mut slurm.job(&["3", "--stall=1", "--kill"])).success();
    slurm.wait_running("");
}

#[test]
#[ignore = "needs root, netns, slurm"]
fn a_suspended_job_is_not_cancelled_for_its_progress_file() {
    let slurm = Slurm::start();
    let log = slurm.cluster.files.write("log", "");
    let script = format!(
        "cd '{}'; echo ready; until [ -e quiet ]; do echo step >>log; sleep 0.1; done; sleep 600",
        slurm.cluster.files.path().display()
    );
    slurm.sbatch("--nodelist=n1", &script, 1);
    let flags = [
        "1",
        "--stall=2",
        "--timeout=8",
        "--kill",
        "--act-on=stalled",
        "--check",
    ];
    let mut watchdog = Target::spawn(slurm.job(&flags).arg("--progress").arg(&log));
    wait_until("the node to sample", || {
        let names = slurm.cluster.nodes[0].shell("cat /proc/*/task/*/comm || true");
        names.contains("worker")
    });

    slurm.ask("scontrol suspend 1");
    // Time to lose the node, and then for more than a stall.
    std::thread::sleep(std::time::Duration::from_secs(12));
    assert!(!watchdog.has_exited(), "{}", watchdog.stderr());
    slurm.ask("scontrol resume 1");
    slurm.wait_running("1");

    slurm.cluster.files.write("quiet", "");
    watchdog.finish().code(3).stdout_has("STALLED");
    slurm.wait_running("");
}
