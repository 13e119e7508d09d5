//! Reads the Python source that lies ahead of a sleeper.

use crate::evidence::python_text::{Source, assignment, calls, first_word, names};

const WAKERS: [&str; 8] = [
    ".set()",
    ".notify(",
    ".notify_all(",
    ".put(",
    ".put_nowait(",
    ".release(",
    ".set_result(",
    ".task_done(",
];
const MUTATORS: [&str; 8] = [
    ".append(",
    ".extend(",
    ".add(",
    ".pop",
    ".remove(",
    ".discard(",
    ".update(",
    ".clear(",
];
const CALL_DEPTH: usize = 2;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Ahead {
    pub wakes: bool,
    pub changed_names: Vec<String>,
    /// It waits on an event, or loops on a variable.
    pub awaits_flag: bool,
    /// It waits for an item of a queue, and what lies ahead comes only with one.
    pub awaits_item: bool,
    /// The file handles a signal or `KeyboardInterrupt`.
    pub expects_interrupt: bool,
}

impl Ahead {
    /// Of the function that is at the line, and those of the same file that it calls.
    pub fn of(text: &str, line: u32) -> Self {
        let source = Source::new(text);
        let Some(at) = source.index(line) else {
            return Self::default();
        };
        let header = source
            .headers(at)
            .filter(|&header| source.is_loop(header))
            .last();
        let mut ahead: Vec<_> = source.rest_of_function(header.unwrap_or(at)).collect();
        let mut read = 0;
        for _ in 0..CALL_DEPTH {
            let mut called: Vec<_> = ahead[read..]
                .iter()
                .flat_map(|statement| calls(statement))
                .collect();
            called.sort_unstable();
            called.dedup();
            read = ahead.len();
            ahead.extend(
                called
                    .into_iter()
                    .filter_map(|name| source.function(name))
                    .flat_map(|at| source.block(at)),
            );
        }

        let own_loop = source
            .headers(at)
            .next()
            .filter(|&header| source.is_loop(header));
        let wait: Vec<_> = source.block(own_loop.unwrap_or(at)).collect();
        let makes_call = |wanted: &[&str]| {
            source
                .block(at)
                .flat_map(calls)
                .any(|name| wanted.contains(&name))
        };
        let is_of_flag = |name| matches!(name, "sleep" | "wait" | "is_set" | "print");
        Self {
            wakes: ahead
                .iter()
                .any(|statement| WAKERS.iter().any(|waker| statement.contains(waker))),
            changed_names: ahead
                .iter()
                .filter_map(|statement| changed_name(statement))
                .map(str::to_owned)
                .collect(),
            awaits_flag: wait
                .iter()
                .flat_map(|statement| calls(statement))
                .all(is_of_flag),
            awaits_item: makes_call(&["get"]) && !makes_call(&["sleep", "wait"]),
            expects_interrupt: source.mentions("KeyboardInterrupt") || source.mentions("SIGINT"),
        }
    }
}

/// `count` for `self.count += 1`, and `results` for `results[i] = x` or `results.append(x)`.
fn changed_name(statement: &str) -> Option<&str> {
    let mutated = MUTATORS
        .iter()
        .find_map(|mutator| Some(statement.split_once(mutator)?.0));
    let is_test = matches!(
        first_word(statement),
        "while" | "if" | "elif" | "assert" | "return"
    );
    let target = mutated.or(assignment(statement)
        .filter(|_| !is_test)
        .map(|(target, _)| target))?;
    names(target.split('[').next()?).last()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ahead(source: &str) -> Ahead {
        Ahead::of(
            source,
            source
                .lines()
                .position(|line| line.ends_with("# here"))
                .unwrap() as u32
                + 1,
        )
    }

    #[test]
    fn only_what_is_still_to_come_wakes_another_thread() {
        for (source, wakes) in [
            (
                "def upload():\n    while pending:\n        sleep(1)  # here\n    done.set()",
                true,
            ),
            (
                "def upload():\n    while True:\n        if not step(): results.put(0)\n        sleep(1)  # here",
                true,
            ),
            (
                "def finish():\n    done.set()\ndef upload():\n    sleep(60)  # here\n    finish()",
                true,
            ),
            (
                "def beat():\n    started.set()\n    while True:\n        sleep(1)  # here",
                false,
            ),
            (
                "def beat():\n    while True:\n        gauge.set(1)\n        sleep(1)  # here\ndone.set()",
                false,
            ),
        ] {
            assert_eq!(ahead(source).wakes, wakes, "{source}");
        }
    }

    #[test]
    fn assigned_and_mutated_names_are_changed() {
        let source = "def work(self):\n  while n <= 9:\n    self.sent += 1; out.append(n); seen[n] = 1\n    sleep(1)  # here";
        assert_eq!(ahead(source).changed_names, ["sent", "out", "seen"]);
    }

    #[test]
    fn a_wait_for_a_file_or_a_queue_is_not_for_a_flag() {
        for (source, awaits_flag) in [
            ("while not killer.stop:\n    time.sleep(1)  # here", true),
            ("start()\nstop.wait()  # here\nclose()", true),
            (
                "while not os.path.exists(path):\n    time.sleep(1)  # here",
                false,
            ),
            ("result = results.get()  # here", false),
        ] {
            assert_eq!(ahead(source).awaits_flag, awaits_flag, "{source}");
        }
    }
}
