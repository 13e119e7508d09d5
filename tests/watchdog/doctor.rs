use super::*;

fn doctor() -> Command {
    let mut command = hangprobe();
    command.arg("doctor");
    command
}

/// The grade of a check, and its text with the fixes.
#[track_caller]
fn check<'a>(output: &'a Output, subject: &str) -> (&'a str, String) {
    let mut lines = output
        .stdout
        .lines()
        .skip_while(|line| !line.get(9..).is_some_and(|rest| rest.starts_with(subject)));
    let first = lines
        .next()
        .unwrap_or_else(|| panic!("no check of {subject} in:\n{}", output.stdout));
    let text = std::iter::once(first)
        .chain(lines.take_while(|line| line.starts_with(' ')))
        .collect();
    (first[..8].trim_end(), text)
}

#[track_caller]
fn assert_fixes(output: &Output, subject: &str, grade: &str, words: &str) {
    let (found, text) = check(output, subject);
    let has_all = [words, "Docker:", "Kubernetes:", "Apptainer:"]
        .iter()
        .all(|part| text.contains(part));
    assert!(found == grade && has_all, "{}", output.stdout);
}

#[test]
fn a_child_and_a_given_process_are_really_sampled() {
    let target = Target::start(&mut puppet("ready hang"));
    let output = run(doctor().arg(target.pid().to_string()))
        .success()
        .stdout_has("1 of its 1 stacks read");
    for subject in ["attach", "ptrace", "process", "namespace"] {
        assert_eq!(check(&output, subject).0, "ok", "{}", output.stdout);
    }
}

#[test]
fn each_filtered_call_gets_its_fix() {
    let without = |call| run(&mut forbid(&[call], &doctor()));
    assert_fixes(
        &without(libc::SYS_perf_event_open).success(),
        "perf events",
        "limited",
        "PERFMON",
    );
    assert_fixes(
        &without(libc::SYS_ptrace).success(),
        "ptrace",
        "limited",
        "seccomp",
    );
    assert_fixes(
        &without(libc::SYS_process_vm_readv).code(1),
        "attach",
        "refused",
        "--cap-add SYS_PTRACE",
    );
}

#[test]
fn a_missing_process_may_be_in_another_namespace() {
    assert_fixes(
        &run(doctor().arg("4194305")).code(1),
        "process",
        "refused",
        "--pid=container:",
    );
}

#[test]
#[ignore = "needs root"]
fn another_users_process_and_a_dropped_capability_get_their_fixes() {
    let (target, user) = (
        Target::start(&mut puppet("ready hang")),
        OrdinaryUser::default(),
    );
    let output = run(user.hangprobe().args(["doctor", &target.pid().to_string()])).code(1);
    assert_fixes(&output, "process", "refused", "another user");
    assert_eq!(check(&output, "attach").0, "ok");

    let mut container = Command::new("setpriv");
    container.args(["--bounding-set=-sys_ptrace", "--inh-caps=-sys_ptrace"]);
    assert_fixes(
        &run(&mut wrap(container, &doctor())).success(),
        "capabilities",
        "limited",
        "--cap-add SYS_PTRACE",
    );
}

#[test]
#[ignore = "needs root"]
fn a_pid_namespace_needs_its_own_proc() {
    let inside = |flags: &[&str]| {
        let mut unshare = Command::new("unshare");
        unshare.args(["--pid", "--fork"]).args(flags);
        run(&mut wrap(unshare, &doctor()))
    };
    inside(&["--mount-proc"])
        .success()
        .stdout_has("only the processes inside it");
    inside(&[]).code(1).stdout_has("--mount-proc");
}
