//! Waits on sockets. Only the client is selected, and the server is a process outside its job.

use std::process::Command;

use nix::sys::signal::Signal;

use super::causes::{TIMING, program, sample};
use crate::support::{
    Network, OrdinaryUser, Report, Scratch, Target, hangprobe, is_long, marker_line, run, settle,
    wait_all_asleep, wait_for, wait_state, wrap,
};

const TCP: &str = "127.0.0.1";
const UNIX: &str = "service";

struct Pair {
    client: Target,
    server: Target,
    network: Option<Network>,
    _files: Scratch,
}

fn command(name: &str, address: &str, mode: &str) -> Command {
    let mut command = program(name).command();
    command.args([address, mode]);
    command
}

impl Pair {
    fn start(address: &str, client: &str, server: &str) -> Self {
        Self::with_listener(address, address, client, server)
    }

    fn with_listener(listener: &str, address: &str, client: &str, server: &str) -> Self {
        let (files, network) = (Scratch::default(), (address != UNIX).then(Network::default));
        let start = |mut command: Command| {
            command.current_dir(files.path());
            let entered = network.as_ref().map(|network| network.enter(&command));
            Target::start(&mut entered.unwrap_or(command))
        };
        let server = start(command("server.c", listener, server));
        let client = start(command("client.c", address, client));
        settle(&[client.pid(), server.pid()]);
        Self {
            client,
            server,
            network,
            _files: files,
        }
    }

    /// From inside the namespace, which an ordinary user could not enter later.
    fn sample(&self, flags: &[&str]) -> Report {
        let entered = self
            .network
            .as_ref()
            .map(|network| network.enter(&hangprobe()));
        sample(entered.unwrap_or_else(hangprobe), self.client.pid(), flags)
    }

    fn server_name(&self) -> String {
        format!("(pid {})", self.server.pid())
    }
}

#[test]
#[ignore = "needs netns, sock-diag"]
fn an_unanswered_request_has_its_peer_its_age_and_its_timeout() {
    for (client, timeout) in [
        ("asks", Some("has no timeout")),
        ("asks_with_timeout", Some("has a timeout")),
        ("asks_with_poll", Some("has a timeout")),
        ("asks_in_event_loop", None),
    ] {
        let pair = Pair::start(TCP, client, "loses_request");
        let report = pair.sample(&[]);
        report.assert_first(
            "stalled",
            "silent_peer",
            &[
                "to 127.0.0.1:4711 ",
                "has had no reply",
                &pair.server_name(),
            ],
        );
        report.assert_first("stalled", "silent_peer", timeout.as_slice());
        assert_eq!(report.json["processes"][1]["followed"], "outside");
        assert!(
            report.json["notes"].to_string().contains("also sampled"),
            "{report}"
        );
    }
}

#[test]
#[ignore = "needs root, sock-diag"]
fn a_socket_in_another_network_namespace_is_read_too() {
    let pair = Pair::start(TCP, "asks", "loses_request");
    sample(hangprobe(), pair.client.pid(), &[]).assert_first(
        "stalled",
        "silent_peer",
        &["has had no reply", &pair.server_name()],
    );
}

#[test]
#[ignore = "needs netns, sock-diag"]
fn a_server_that_awaits_clients_is_idle_and_leads_nowhere() {
    let pair = Pair::start(TCP, "asks_when_told", "reads_line");
    let report = sample(hangprobe(), pair.server.pid(), &[]);
    assert_eq!(report.assert_verdict("idle").processes.len(), 1);
}

#[test]
#[ignore = "needs netns, sock-diag"]
fn two_processes_that_both_read_or_both_write_are_deadlocked() {
    for (listener, address) in [(TCP, TCP), ("::1", "::1"), ("::", TCP), (UNIX, UNIX)] {
        let report = Pair::with_listener(listener, address, "asks", "reads_line").sample(&[]);
        report.assert_first(
            "deadlock",
            "lock_cycle",
            &["Both ends of the connection wait to read"],
        );
        let waits = Vec::from_iter(report.threads().map(|it| &it.json["wait"]["kind"]));
        assert_eq!(waits, ["socket_read"; 2], "{report}");
    }
    for address in [TCP, UNIX] {
        let pair = Pair::start(address, "writes", "writes");
        // TCP's timers go on moving data for a while after both have first gone to sleep.
        let report = wait_for("the buffers to fill", || {
            Some(pair.sample(&[])).filter(|report| report.verdict != "progressing")
        });
        report.assert_first(
            "deadlock",
            "lock_cycle",
            &["Both ends of the connection wait to write"],
        );
    }
}

#[test]
#[ignore = "needs sock-diag"]
fn a_timeout_a_signal_or_another_thread_could_still_end_two_reads() {
    for (client, server) in [
        ("asks_with_timeout", "reads_line"),
        ("asks_with_poll", "reads_line"),
        ("asks_with_alarm", "reads_line"),
        ("asks", "reads_line_in_thread"),
    ] {
        let report = Pair::start(UNIX, client, server).sample(&[]);
        report.assert_first(
            "stalled",
            "lock_cycle",
            &["Both ends of the connection wait to read"],
        );
    }
}

#[test]
#[ignore = "needs sock-diag"]
fn an_ordinary_user_is_told_the_same() {
    let user = OrdinaryUser::default();
    let start = |name, mode| {
        let built = program(name).command();
        Target::start(
            user.command(built.get_program().as_ref())
                .args([UNIX, mode]),
        )
    };
    let (server, client) = (start("server.c", "reads_line"), start("client.c", "asks"));
    settle(&[client.pid(), server.pid()]);
    sample(user.hangprobe(), client.pid(), &[]).assert_first(
        "deadlock",
        "lock_cycle",
        &["has no timeout"],
    );
}

#[test]
#[ignore = "needs sock-diag"]
fn a_client_is_as_alive_as_its_server() {
    let line = marker_line("tests/verdicts/programs/waits/server.c", "server relocks");
    let pair = Pair::start(UNIX, "asks", "relocks");
    pair.sample(&[])
        .assert_first("deadlock", "lock_cycle", &[&format!("server.c:{line}")]);
    let alone = pair.sample(&["--no-follow"]);
    alone.assert_first(
        "stalled",
        "silent_peer",
        &[&pair.server_name(), "not sampled"],
    );
    assert_eq!(alone.processes.len(), 1);

    Pair::start(UNIX, "asks", "stops")
        .sample(&[])
        .assert_first("hung", "stopped", &[]);
}

#[test]
#[ignore = "needs perf-events, sock-diag"]
fn a_servers_work_is_progress_unless_it_may_be_for_other_clients() {
    Pair::start(UNIX, "asks", "computes")
        .sample(&[])
        .assert_first("progressing", "work", &["compute"]);
    let report = Pair::start(UNIX, "asks", "computes_in_thread").sample(&[]);
    report.assert_first("stalled", "silent_peer", &["which is working"]);
}

#[test]
#[ignore = "needs netns, sock-diag"]
fn a_slow_transfer_is_progress_and_has_its_rate() {
    for (client, server, words) in [
        ("asks_with_poll", "writes_slowly", "It received "),
        ("asks_in_event_loop", "writes_slowly", "It received "),
        ("writes", "reads_slowly", "It sent "),
    ] {
        let report = Pair::start(TCP, client, server).sample(&["--no-follow"]);
        report.assert_first(
            "progressing",
            "work",
            &[words, "127.0.0.1:4711", " a second"],
        );
    }
    let report = Pair::start(TCP, "asks_again", "says_not_yet").sample(&["--no-follow"]);
    assert!(!report.to_string().contains(" a second"), "{report}");
}

#[test]
#[ignore = "needs netns, sock-diag"]
fn a_connection_that_nobody_takes_names_the_listener() {
    for address in [TCP, UNIX] {
        let pair = Pair::start(address, "asks", "never_accepts");
        pair.sample(&[])
            .assert_first("stalled", "sleep", &["never accepted", &pair.server_name()]);
    }
    let pair = Pair::start(TCP, "connects", "queue_full");
    let words = [
        "request to connect to 127.0.0.1:4711 has had no answer",
        "is full",
        &pair.server_name(),
    ];
    pair.sample(&["--no-follow"])
        .assert_first("stalled", "silent_peer", &words);
}

#[test]
#[ignore = "needs netns, sock-diag"]
fn a_host_that_answers_nothing_is_a_hang() {
    let pair = Pair::start(TCP, "connects", "drops_packets");
    // The kernel first sends its request again after a second.
    let report = crate::support::wait_for("the request to be sent again", || {
        Some(pair.sample(&[])).filter(|report| report.verdict != "stalled")
    });
    report.assert_first("hung", "silent_peer", &["has had no answer"]);
    assert!(!report.to_string().contains("is full"), "{report}");
}

#[test]
#[ignore = "needs root, sock-diag"]
fn a_peer_on_another_node_is_found_in_its_recording() {
    let (nodes, files) = ([Network::default(), Network::default()], Scratch::default());
    let wire = format!(
        "ip link add eth0 type veth peer name eth0 netns {}",
        nodes[1].pid()
    );
    let on = |node: usize, script: &str| {
        run(&mut nodes[node].enter(Command::new("sh").args(["-ec", script]))).success()
    };
    on(0, &wire);
    for node in [0, 1] {
        on(
            node,
            &format!(
                "ip address add 192.0.2.{}/24 dev eth0; ip link set eth0 up",
                node + 1
            ),
        );
    }
    let server =
        Target::start(&mut nodes[1].enter(&command("server.c", "192.0.2.2", "loses_request")));
    let client = Target::start(&mut nodes[0].enter(&command("client.c", "192.0.2.2", "asks")));
    settle(&[client.pid(), server.pid()]);
    let saved = [("node1", &client), ("node2", &server)].map(|(host, target)| {
        let (file, mut named) = (files.join(host), Command::new("unshare"));
        named.args([
            "--uts",
            "sh",
            "-ec",
            &format!("hostname {host}; exec \"$@\""),
            "sh",
        ]);
        sample(
            wrap(named, &hangprobe()),
            target.pid(),
            &["--save", file.to_str().unwrap()],
        );
        file
    });
    let report =
        Report::of(run(hangprobe().arg("report").args(saved).arg("--format=json")).success());
    let peer = format!("(pid {}) on node2", server.pid());
    report.assert_first("stalled", "silent_peer", &["to 192.0.2.2:4711 ", &peer]);
}

#[test]
fn a_server_with_very_many_sockets_is_still_idle() {
    let (files, count) = (
        Scratch::default(),
        if is_long() { "100000" } else { "4000" },
    );
    let server = Target::start(
        program("many_sockets.c")
            .command()
            .arg(count)
            .current_dir(files.path()),
    );
    wait_all_asleep(server.pid());
    let saved = files.join("saved");
    let report = Report::of(
        run(hangprobe()
            .args([
                "attach",
                &server.pid().to_string(),
                "--format=json",
                "--save",
            ])
            .arg(&saved)
            .args(TIMING))
        .success(),
    );
    report.assert_first("idle", "input", &["unix service"]);
    assert!(saved.metadata().unwrap().len() < 50_000);
}

#[test]
#[ignore = "needs sock-diag"]
fn a_client_that_is_suspended_does_not_make_its_server_hung() {
    let pair = Pair::start(UNIX, "writes", "writes");
    pair.client.signal(Signal::SIGSTOP);
    wait_state(pair.client.pid(), 'T');
    sample(hangprobe(), pair.server.pid(), &[]).assert_first("stalled", "stopped", &[]);
}
