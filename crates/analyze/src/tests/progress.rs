//! What one odd look at a thread may, and may not, be taken for.

use super::*;

fn is_progressing(script: impl Fn(u64) -> Second) -> bool {
    judged(&record(1, 10, |_, second| script(second))).verdict == Verdict::Progressing
}

#[test]
fn the_first_reading_of_a_loops_variables_is_no_change() {
    assert!(!is_progressing(|second| match second {
        0..5 => Second::Polls(Proof::Pending, 0),
        _ => Second::Polls(Proof::SameVariables, 5),
    }));
}

#[test]
fn a_look_at_a_loops_code_neither_makes_nor_hides_a_change_of_its_variables() {
    let with_last_change_at = |change| {
        is_progressing(|second| match second {
            0..5 => Second::Polls(Proof::SameVariables, 0),
            5 => Second::Polls(Proof::Pending, 5),
            _ => Second::Polls(Proof::SameVariables, change),
        })
    };
    assert!(!with_last_change_at(0));
    assert!(with_last_change_at(6));
}

#[test]
fn a_daemon_runs_the_users_code_only_if_its_python_frames_say_so() {
    const DAEMON: &str = "distributed/process.py!_run < multiprocessing/spawn.py!spawn_main";
    const TASK: &str = "train.py!step < multiprocessing/spawn.py!spawn_main";
    let with_one_look = |odd| {
        is_progressing(|second| match second {
            5 => odd,
            _ => Second::Runs(DAEMON),
        })
    };
    assert!(!with_one_look(Second::Interprets(None)));
    assert!(!with_one_look(Second::Interprets(Some(DAEMON))));
    assert!(with_one_look(Second::Interprets(Some(TASK))));
    assert!(with_one_look(Second::Runs(TASK)));
}
