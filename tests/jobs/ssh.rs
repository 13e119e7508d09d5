//! Open MPI on two hosts, reached through a real sshd on each.

use std::process::Command;

use super::cluster::Cluster;
use super::{WINDOW, assert_blames, ranks, report, solver};
use crate::support::*;

/// Starts the servers, and gives a PATH whose `ssh` knows their keys.
fn serve(cluster: &Cluster) -> (Vec<Target>, String) {
    let (files, directory) = (&cluster.files, cluster.files.path().display());
    run(Command::new("ssh-keygen")
        .args(["-q", "-t", "ed25519", "-N", "", "-f"])
        .arg(files.join("key")))
    .success();
    files.write(
        "known_hosts",
        format!(
            "n1,n2 {}",
            std::fs::read_to_string(files.join("key.pub")).unwrap()
        ),
    );
    files.write("banner", "Authorized users only.\n");
    files.write(
        "client",
        format!("IdentityFile {directory}/key\nUserKnownHostsFile {directory}/known_hosts\n"),
    );
    let server = format!(
        "HostKey {directory}/key\nAuthorizedKeysFile {directory}/key.pub\nStrictModes no\nPidFile none\n\
         Banner {directory}/banner\nSetEnv HOME={directory} TMPDIR=/run\n"
    );
    files.write("server", server);
    files.write(".bashrc", "echo Loading modules\n");
    let wrapper = files.write(
        "wrapper",
        format!("#!/bin/sh\nexec /usr/bin/ssh -F {directory}/client \"$@\"\n"),
    );
    run(Command::new("install")
        .arg("-D")
        .arg(wrapper)
        .arg(files.join("bin/ssh")))
    .success();

    let mut sshd = Command::new("/usr/sbin/sshd");
    sshd.args(["-D", "-e", "-f"]).arg(files.join("server"));
    let servers: Vec<_> = cluster
        .nodes
        .iter()
        .map(|node| Target::spawn(&mut node.enter(&sshd)))
        .collect();
    wait_until("sshd to listen", || {
        servers
            .iter()
            .all(|server| server.stderr().contains("Server listening"))
    });
    (servers, format!("{directory}/bin:/usr/bin:/bin"))
}

#[test]
#[ignore = "needs root, netns, sshd, openmpi"]
fn two_hosts_of_which_one_lacks_the_binary_and_is_then_cut_off() {
    let cluster = Cluster::start();
    let n2 = &cluster.nodes[1];
    run(&mut n2.enter(
        Command::new("mount")
            .args(["--bind", "/dev/null"])
            .arg(hangprobe().get_program()),
    ))
    .success();
    let (_servers, path) = serve(&cluster);
    let mut mpiexec = Command::new("mpiexec.openmpi");
    mpiexec.args(
        "--allow-run-as-root --bind-to none --host n1:2,n2:2 --mca pml ob1 --mca btl self,tcp"
            .split(' '),
    );
    mpiexec
        .args(["--mca", "plm_rsh_no_tree_spawn", "1"])
        .env("PATH", &path)
        .env("TMPDIR", "/run");
    let launcher = Target::spawn(&mut cluster.head.enter(&wrap(
        mpiexec,
        &solver(Mpi::OpenMpi4, &cluster.files, "late", 2),
    )));
    (0..4).for_each(|_| drop(launcher.wait_line("ready")));
    let job = |timeout| {
        let mut job = hangprobe();
        job.args([
            "job",
            "--hosts",
            "n[1-2]",
            "--name",
            "solver",
            "--timeout",
            timeout,
        ])
        .args(WINDOW)
        .env("PATH", &path);
        report(&mut cluster.head.enter(&job))
    };

    let whole = job("60");
    assert_eq!(
        ranks(&whole),
        [(0, "n1"), (1, "n1"), (2, "n2"), (3, "n2")],
        "{whole}"
    );
    assert_blames(
        &whole,
        "stalled",
        &[2],
        &[
            "Ranks 0-1 wait in MPI_Allreduce",
            "Rank 2 (n2, pid",
            "in.h5",
        ],
    );
    assert_eq!(whole.json["partial"], false);
    assert_eq!(n2.shell("ls /run | grep -c hangprobe || true").trim(), "0");

    cluster.cut_off(n2);
    let half = job("4");
    assert_blames(
        &half,
        "stalled",
        &[],
        &["Ranks 2-3 were not sampled, and may only be slow"],
    );
    half.finding("Node n2 could not be sampled");
    assert_eq!(half.json["partial"], true);
}
