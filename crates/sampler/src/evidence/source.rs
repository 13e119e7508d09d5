//! Reads a Python loop's source to see whether it only watches.
//!
//! Its variables cannot tell: `self.count += 1` leaves them as they are, and `while True` looks like `while not done`.
//! Whatever is not understood counts as work.

use hangprobe_model::Proof;

use super::python_text::{Source, assignment, calls, first_word, is_name, names};

/// Calls that a loop which never sleeps may make.
const TESTS: [&str; 22] = [
    "is_set",
    "empty",
    "full",
    "qsize",
    "done",
    "ready",
    "running",
    "exists",
    "isfile",
    "isdir",
    "is_file",
    "poll",
    "locked",
    "is_alive",
    "is_completed",
    "query",
    "test",
    "Test",
    "Iprobe",
    "len",
    "any",
    "all",
];
const PAUSES: [&str; 3] = ["sleep", "wait", "join"];
const MESSAGES: [&str; 5] = ["print", "info", "debug", "warning", "flush"];
/// A loop that reads the clock may end by itself.
const CLOCKS: [&str; 5] = ["time", "monotonic", "perf_counter", "now", "time_ns"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LoopKind {
    Watches(Proof),
    /// A `for` loop over something that ends.
    Counted,
    /// A `while` loop around a call or two, whose variables are the same whether or not they return.
    Blind,
    Acts,
}

/// The innermost loop around the line, and the line of its header.
pub(super) fn enclosing_loop(source: &Source, line: u32) -> Option<(u32, LoopKind)> {
    let header = source.headers(source.index(line)?).next()?;
    let statements: Vec<_> = source.block(header).collect();
    let kind = match first_word(statements[0]) {
        "while" => while_loop(&statements),
        "for"
            if calls(statements[0])
                .any(|name| matches!(name, "count" | "repeat" | "cycle" | "iter")) =>
        {
            LoopKind::Acts
        }
        "for" => LoopKind::Counted,
        _ => return None,
    };
    Some((header as u32 + 1, kind))
}

/// The variables on which the loop's end depends.
pub(super) fn tested_names(source: &Source, header_line: u32) -> impl Iterator<Item = &str> {
    let statements = source.block(header_line as usize - 1);
    statements
        .filter(|statement| matches!(first_word(statement), "while" | "if" | "elif"))
        .flat_map(names)
}

fn while_loop(statements: &[&str]) -> LoopKind {
    let all_calls = || statements.iter().flat_map(|statement| calls(statement));
    let pauses = all_calls().any(|name| PAUSES.contains(&name));
    let is_endless = matches!(
        statements[0]["while".len()..].trim_matches([' ', '(', ')']),
        "True" | "1"
    );
    let asks = |method: &str| {
        statements
            .iter()
            .any(|statement| statement.contains(&format!(".{method}()")))
    };
    let leaves = |statement: &&str| matches!(first_word(statement), "break" | "return" | "raise");
    let ends = !is_endless || statements.iter().any(leaves);
    let only_watches = |statement: &&str| match first_word(statement) {
        "return" | "raise" | "break" | "continue" | "pass" | "else" | "try" | "except"
        | "finally" => true,
        "while" | "if" | "elif" | "with" => {
            !statement.contains(":=")
                && (pauses || calls(statement).all(|name| TESTS.contains(&name)))
        }
        _ => match assignment(statement) {
            Some((target, value)) => {
                let is_plain = target
                    .trim()
                    .chars()
                    .all(|character| is_name(character) || ", ".contains(character));
                let reads_itself = names(value).any(|word| word == target.trim());
                ends && is_plain
                    && !reads_itself
                    && (pauses || calls(value).all(|name| TESTS.contains(&name)))
            }
            None => match calls(statement).collect::<Vec<_>>()[..] {
                [name] => PAUSES.contains(&name) || ends && MESSAGES.contains(&name),
                _ => false,
            },
        },
    };
    match () {
        () if statements.iter().all(only_watches)
            && !all_calls().any(|name| CLOCKS.contains(&name)) =>
        {
            LoopKind::Watches(match () {
                () if !ends => Proof::EndlessLoop,
                () if asks("poll") => Proof::ChildLoop,
                () if ["is_alive", "done", "ready", "running"]
                    .into_iter()
                    .any(asks) =>
                {
                    Proof::TaskLoop
                }
                () => Proof::WatchingLoop,
            })
        }
        () if !pauses
            && statements.len() <= 3
            && statements[1..]
                .iter()
                .all(|statement| assignment(statement).is_none()) =>
        {
            LoopKind::Blind
        }
        () => LoopKind::Acts,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The kind of the loop around the line that is marked.
    fn kind(source: &str) -> Option<LoopKind> {
        let line = source
            .lines()
            .position(|line| line.ends_with("# here"))
            .unwrap() as u32
            + 1;
        enclosing_loop(&Source::new(source), line).map(|(_, kind)| kind)
    }

    #[test]
    fn a_loop_that_only_tests_and_sleeps_watches() {
        for source in [
            "while not done:\n    time.sleep(0.1)  # here",
            "for step in steps:\n\twhile not os.path.exists(f'{step}.ok'): time.sleep(1)  # here\n\tload(step)",
            "while True:\n    state = job.status()\n\n    if state == 'done':\n        break\n    print('waiting')\n    sleep(5)  # here\nfinish()",
            "while not stop.is_set():  # here\r\n    pass\r\n",
        ] {
            assert_eq!(
                kind(source),
                Some(LoopKind::Watches(Proof::WatchingLoop)),
                "{source}"
            );
        }
        assert_eq!(
            kind("while True:\n    time.sleep(60)  # here"),
            Some(LoopKind::Watches(Proof::EndlessLoop))
        );
        assert_eq!(
            kind("while child.poll() is None:\n    time.sleep(1)  # here"),
            Some(LoopKind::Watches(Proof::ChildLoop))
        );
    }

    #[test]
    fn a_loop_that_does_anything_else_is_no_wait() {
        for source in [
            "while not stop:\n    flush_metrics()\n    time.sleep(1)  # here",
            "while self.n < 100:\n    self.n += 1\n    time.sleep(1)  # here",
            "while n < 100:\n    n = n + 1\n    time.sleep(1)  # here",
            "while running:\n    print(f'{temperature()}')\n    time.sleep(1)  # here",
            "while time.monotonic() < deadline:\n    time.sleep(1)  # here",
            "while chunk := source.read(10):\n    time.sleep(1)  # here",
            "for _ in itertools.count():\n    time.sleep(1)  # here",
        ] {
            assert_eq!(kind(source), Some(LoopKind::Acts), "{source}");
        }
    }

    #[test]
    fn a_loop_of_bare_calls_shows_no_progress() {
        assert_eq!(
            kind("while True:\n    comm.Barrier()  # here"),
            Some(LoopKind::Blind)
        );
        assert_eq!(
            kind("while solver.step():  # here\n    pass"),
            Some(LoopKind::Blind)
        );
        assert_eq!(
            kind("while True:\n    task = comm.recv()  # here\n    run(task)"),
            Some(LoopKind::Acts)
        );
    }

    #[test]
    fn only_the_innermost_loop_of_the_same_function_counts() {
        assert_eq!(
            kind("while not done:\n    for item in items:\n        time.sleep(1)  # here"),
            Some(LoopKind::Counted)
        );
        assert_eq!(
            kind("while not done:\n    def nap():\n        time.sleep(1)  # here"),
            None
        );
        assert_eq!(
            kind("while not done:\n    pass\ntime.sleep(1)  # here"),
            None
        );
        assert_eq!(enclosing_loop(&Source::new("pass"), 7), None);
    }
}
