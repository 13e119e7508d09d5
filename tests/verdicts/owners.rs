//! Healthy programs whose waits seem to have an owner that can never end them.

use super::score::scored;
use super::subject::Subject;

scored! {
    // These counts are the numbers of FUTEX_LOCK_PI and FUTEX_LOCK_PI2.
    restarted_poll_of_6: Subject::native("healthy/restarted_poll.c", &[], &["6"]) => "progressing";
    restarted_poll_of_13: Subject::native("healthy/restarted_poll.c", &[], &["13"]) => "progressing";
    lock_passed_on: Subject::native("healthy/lock_passed_on.c", &[], &[]).with_children() => "progressing";
    lock_passed_to_unsampled_child: Subject::native("healthy/lock_passed_on.c", &[], &[]).alone() => "unknown", "unsampled_process";
    lock_across_fork: Subject::native("healthy/lock_across_fork.c", &[], &[]).with_children() => "progressing";
    lock_across_fork_by_a_thread_that_left:
        Subject::native("healthy/lock_across_fork.c", &[], &["leaves"]).with_children() => "progressing";
}
