//! A process outside the job is looked at if a wait leads to it, and that is all.

use super::*;

#[test]
fn kill_ends_the_job_and_never_the_process_that_it_waits_for() {
    for (holds, verdict, act_on) in [
        ("exec sleep 600", "STALLED", "stalled"),
        ("kill -STOP $$", "HUNG", "hung"),
        // It wants the lock that the job holds.
        ("read _; exec flock theirs true", "DEADLOCK", "hung"),
    ] {
        let files = Scratch::default();
        let script = format!("exec 3>ours; flock 3; echo ready; {holds}");
        let mut holder = Target::start(shell(&script).current_dir(files.path()));
        let script = "exec 3>theirs; flock 3; echo ready; exec flock ours true";
        let job = Target::start(shell(script).current_dir(files.path()));
        holder.send_line("");
        let flags = [
            "watch",
            &job.pid().to_string(),
            "--stall=1s",
            "--kill",
            "--check",
            "--act-on",
            act_on,
        ];
        run(hangprobe().args(flags))
            .code(3)
            .stdout_has(verdict)
            .stdout_has(&format!("(pid {})", holder.pid()));
        assert!(!is_alive(job.pid()));
        match verdict {
            // Its own wait ends with the job.
            "DEADLOCK" => assert!(holder.wait_exit().success()),
            "HUNG" => assert_eq!(thread_state(holder.pid()), Some('T')),
            _ => assert_eq!(thread_state(holder.pid()), Some('S')),
        }
    }
}

#[test]
fn a_process_outside_the_job_is_never_stopped() {
    let files = Scratch::default();
    let script = "exec 3>lock; flock 3; echo ready; while :; do :; done";
    let holder = Target::start(shell(script).current_dir(files.path()));
    let job = Target::start(shell("echo ready; exec flock lock true").current_dir(files.path()));
    wait_in_call(job.pid(), libc::SYS_flock);
    wait_running(holder.pid());
    // A stop counts as a sleep, and the loop has none of its own.
    let sleeps = || status_field(holder.pid(), "voluntary_ctxt_switches");
    let before = sleeps();
    let report = attach(
        job.pid(),
        &["--samples=24", "--interval=50ms", "--stop=all"],
    );
    report.process(holder.pid());
    assert_eq!(sleeps(), before);
}
