//! What each sleeper is said to wait for, and for whom.

use std::process::Command;

use serde_json::json;

use super::program;
use crate::support::{
    Network, Scratch, Target, children, snapshot, thread_named, wait_all_asleep, wait_in_call, wrap,
};

fn assert_owners(pid: u32, directory: &Scratch) {
    wait_all_asleep(pid);
    let report = snapshot(pid);
    let thread = |name| &report.thread_named(name).json;
    let assert_wait = |name, kind: &str, (key, id): (&str, u32)| {
        let wait = &thread(name)["wait"];
        assert_eq!(
            (&wait["kind"], wait["owners"].as_array().map(Vec::len)),
            (&json!(kind), Some(1)),
            "{name}: {wait}"
        );
        assert!(
            wait["owners"]
                .to_string()
                .contains(&format!("\"{key}\":{id}")),
            "{name}: {wait}"
        );
    };
    let (holder, partner) = (
        ("tid", thread_named(pid, "holder")),
        ("pid", children(pid)[0]),
    );
    for name in ["mutex", "timed_mutex", "robust", "inheriting"] {
        assert_wait(name, "mutex", holder);
    }
    assert_wait("read_lock", "rw_lock", holder);
    assert_wait("write_lock", "rw_lock", holder);
    assert_wait("thread", "join", holder);
    assert_wait("child", "child", partner);
    assert_wait("empty_pipe", "pipe_read", partner);
    assert_wait("fifo", "pipe_read", partner);
    assert_wait("full_pipe", "pipe_write", partner);
    assert_wait("flock", "file_lock", partner);
    assert_wait("fcntl", "file_lock", partner);
    assert!(
        thread("orphan")["wait"].to_string().contains("exited"),
        "{}",
        thread("orphan")
    );
    assert_eq!(thread("lookalike")["wait"], json!(null));
    assert_eq!(
        thread("open")["call"]["file"]["name"],
        directory.join("unopened").to_str().unwrap()
    );
    assert_eq!(thread("open")["call"]["file"]["kind"], "pipe");
    assert_eq!(thread("timed_mutex")["call"]["timed"], true);
}

#[test]
fn each_wait_has_its_owner() {
    let directory = Scratch::default();
    let target = Target::start(program("waiters").command().arg(directory.path()));
    assert_owners(target.pid(), &directory);
}

#[test]
#[ignore = "needs root"]
fn owners_in_another_pid_namespace_have_our_ids() {
    let directory = Scratch::default();
    let mut container = Command::new("unshare");
    container.args(["--pid", "--fork"]);
    let target = Target::start(&mut wrap(
        container,
        program("waiters").command().arg(directory.path()),
    ));
    assert_owners(children(target.pid())[0], &directory);
}

#[test]
#[ignore = "needs netns"]
fn a_socket_is_named_by_its_ends() {
    let network = Network::default();
    let target = Target::start(&mut network.enter(&program("sockets").command()));
    wait_in_call(target.pid(), libc::SYS_recvfrom);
    let report = snapshot(target.pid());
    let name = report.thread(target.pid()).json["call"]["file"]["name"]
        .as_str()
        .unwrap();
    assert!(
        name.starts_with("tcp 127.0.0.1:") && name.ends_with(" -> 127.0.0.1:4711"),
        "{name}"
    );
}
