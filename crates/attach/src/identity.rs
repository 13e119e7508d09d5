//! Who a process is, in words that may go into a public bug report.

use std::sync::Arc;
use std::time::Duration;

use hangprobe_model::{Fork, ProcessInfo, file_name};
use procfs::process::Stat;

use crate::proc::{IS_COPY, ProcDir};
use crate::refusal::{despite_exec, open_live};
use crate::{Refusal, within};

const INTERPRETERS: &[&str] = &[
    "python", "pypy", "sh", "bash", "dash", "zsh", "perl", "ruby", "julia", "node",
];

const TITLES: [&str; 3] = ["ray::", "VLLM::", "sglang::"];
/// A command line cannot be read while its process holds the lock on its memory map.
const TITLES_TIMEOUT: Duration = Duration::from_secs(1);

/// Describes the process that `pid` is, or is a thread of. It does not check that the process may be read.
pub fn identify(pid: u32) -> Result<ProcessInfo, Refusal> {
    despite_exec(|| describe(pid))
}

fn describe(pid: u32) -> Result<ProcessInfo, Refusal> {
    let process = open_live(pid)?;
    let pid = process.pid();
    let stat = process
        .stat(&format!("task/{pid}/stat"))
        .map_err(|error| Refusal::from_error(pid, &error))?;
    let executable = process.link(&process.shared("exe")).ok();
    let fork = (stat.flags & IS_COPY != 0).then(|| Fork {
        parent_threads: threads_of_original(&stat),
    });
    let command = within(Duration::from_secs(5), move || {
        process.text(&process.shared("cmdline")).ok()
    });
    let command = command.flatten().unwrap_or_default();
    let arguments: Vec<_> = command.split('\0').collect();

    let executable = executable.map_or(stat.comm, |path| path.to_string_lossy().into_owned());
    let (program, script) = program_and_script(&executable, &arguments);
    Ok(ProcessInfo {
        host: nix::unistd::gethostname()
            .ok()
            .map(|name| name.to_string_lossy().into()),
        pid: Some(pid),
        parent_pid: u32::try_from(stat.ppid).ok().filter(|&parent| parent != 0),
        program: Some(program),
        script,
        title: None,
        rank: None,
        followed: None,
        started: Some(Duration::from_millis(
            stat.starttime * 1000 / procfs::ticks_per_second(),
        )),
        fork,
        is_from_core: false,
    })
}

/// All that is kept of a command line. `executable` is the program's path.
pub fn program_and_script(executable: &str, arguments: &[&str]) -> (Arc<str>, Option<Arc<str>>) {
    let executable = file_name(executable.strip_suffix(" (deleted)").unwrap_or(executable));
    let (first, rest) = arguments.split_first().unwrap_or((&"", &[]));
    // A program may overwrite its arguments with anything, so the first is used only as a short form.
    let program =
        Some(file_name(first)).filter(|name| !name.is_empty() && executable.starts_with(name));
    // The method is left out, since it changes.
    let lasting_title = title(first).and_then(|title| title.split('.').next());
    let script =
        (lasting_title.filter(|&it| it != "ray::IDLE")).or_else(|| script(executable, rest));
    (program.unwrap_or(executable).into(), script.map(Arc::from))
}

/// An orphan has another parent, which its memory is not laid out like.
fn threads_of_original(copy: &Stat) -> Option<u32> {
    let parent = ProcDir::open(copy.ppid.try_into().ok()?).ok()?;
    let parent = parent.stat("stat").ok()?;
    let is_original = copy.startstack != 0 && parent.startstack == copy.startstack;
    is_original.then_some(parent.num_threads as u32)
}

/// What each of these processes calls itself now, if it has set a title.
pub fn titles(pids: Vec<u32>) -> Vec<Option<Arc<str>>> {
    let read = |pid| {
        let process = ProcDir::open(pid).ok()?;
        let command = process.text(&process.shared("cmdline")).ok()?;
        title(command.split('\0').next()?).map(Arc::from)
    };
    within(TITLES_TIMEOUT, move || pids.into_iter().map(read).collect()).unwrap_or_default()
}

/// Ray, vLLM and SGLang name a worker as in `ray::Trainer.step`. Any other title may hold arguments, and is not kept.
fn title(first_argument: &str) -> Option<&str> {
    let title = first_argument.split(['(', ' ']).next()?;
    let is_frameworks = TITLES.iter().any(|start| title.starts_with(start));
    is_frameworks.then_some(title)
}

/// Gives up at any option that might take a value, since that could be code or a secret.
fn script<'a>(executable: &str, arguments: &[&'a str]) -> Option<&'a str> {
    let family = executable
        .split(|letter: char| !letter.is_ascii_alphabetic())
        .next()?;
    let is_python = family.starts_with("py");
    let plain_flags = if is_python { "bBdEiIOPqsSuvx" } else { "" };
    let mut arguments = arguments
        .iter()
        .copied()
        .filter(|_| INTERPRETERS.contains(&family));
    loop {
        let argument = arguments.next().filter(|argument| !argument.is_empty())?;
        let Some(letters) = argument
            .strip_prefix('-')
            .filter(|letters| !letters.is_empty())
        else {
            return Some(file_name(argument)).filter(|&name| name != "-");
        };
        match letters
            .trim_start_matches(|letter| plain_flags.contains(letter))
            .split_at_checked(1)
        {
            None if is_python => {}
            Some(("m", "")) if is_python => return arguments.next(),
            Some(("m", module)) if is_python => return Some(module),
            Some(("W" | "X", value)) if is_python => {
                if value.is_empty() {
                    arguments.next();
                }
            }
            _ if family.ends_with("sh")
                && letters.chars().all(|letter| "eluvx".contains(letter)) => {}
            _ => return None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::script;

    #[test]
    fn only_a_script_or_module_is_kept() {
        for (command, expected) in [
            (
                "python3.12 -u /home/a/train.py --token s3cret",
                Some("train.py"),
            ),
            (
                "python3 -X dev -Wignore -um torch.distributed.run x",
                Some("torch.distributed.run"),
            ),
            ("python3 -c print(secret)", None),
            ("python3 - secret", None),
            ("bash -ex job.sh secret", Some("job.sh")),
            ("bash -c secret", None),
            ("perl -e secret", None),
            ("solver secret.in", None),
        ] {
            let words: Vec<_> = command.split(' ').collect();
            assert_eq!(script(words[0], &words[1..]), expected, "{command}");
        }
    }
}
