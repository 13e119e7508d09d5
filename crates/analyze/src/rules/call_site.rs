//! Which frame a report gives as the place of a thread.

use hangprobe_model::{Frame, FrameKind, package_path};

use super::Kind;
use super::reading::{Marked, is_own};

/// `user` is the innermost frame outside the `wait` that may be the user's, or else a library's.
pub(super) fn call_site(frames: &[Marked], user: usize, wait: Option<usize>) -> usize {
    let outwards = || (user..frames.len()).map(|index| (index, &frames[index]));
    let own = |is_wanted: fn(&Frame) -> bool| {
        let mut own = outwards().filter(|(_, it)| is_own(it) && !it.1.is(Kind::Startup));
        own.find(|(_, (frame, _))| is_wanted(frame))
            .map(|(index, _)| index)
    };
    let frame = frames[user].0;
    let better = match (frame.kind, is_own(&frames[user])) {
        (FrameKind::Python, true)
            if !is_entry_script(frame) || !frames.iter().any(is_third_party) =>
        {
            None
        }
        (FrameKind::Python, _) | (_, false) => {
            let caller = wait.map_or(0, |wait| wait + 1);
            in_program_package(&frames[caller..]).map(|index| caller + index)
        }
        // A library that no rule knows has no lines where the user's code has, and fewer names.
        _ if wait.is_some() => {
            own(|it| it.line.is_some()).or_else(|| own(|it| it.function.is_some()))
        }
        _ => None,
    };
    better.unwrap_or(user)
}

/// The few lines that an installer puts in `bin` to call a package's `main`.
fn is_entry_script(frame: &Frame) -> bool {
    let folder_and_name = frame.file.as_deref().and_then(|path| path.rsplit_once('/'));
    frame.function.as_deref() == Some("<module>")
        && folder_and_name
            .is_some_and(|(folder, name)| folder.ends_with("/bin") && !name.contains('.'))
}

fn is_third_party((frame, _): &Marked) -> bool {
    frame.kind == FrameKind::Python
        && (frame.file.as_deref()).is_some_and(|it| it.contains("-packages/"))
}

/// Where the program is itself an installed package: the innermost frame of that package.
fn in_program_package(frames: &[Marked]) -> Option<usize> {
    let package = |index: usize| {
        let (frame, marks) = frames[index];
        let is_programs = frame.kind == FrameKind::Python && !marks.is(Kind::System);
        let path = package_path(frame.file.as_deref().filter(|_| is_programs)?)?;
        path.split('/').next().filter(|&name| name != "runpy.py")
    };

    let outermost_first = || (0..frames.len()).rev();
    let program = (outermost_first()
        .filter(|&it| is_third_party(&frames[it]))
        .find_map(package))
    .or_else(|| outermost_first().find_map(package))?;
    (0..frames.len()).find(|&index| package(index) == Some(program))
}

#[cfg(test)]
mod tests {
    use hangprobe_model::Catalog;

    use crate::rules::{Reader, Rules, example_stack};

    #[test]
    fn the_call_site_is_the_programs_own() {
        let (stdlib, installed) = ("/usr/lib/python3.11", "/venv/lib/python3.11/site-packages");
        let child = format!(
            "libc.so.6!waitpid < python3!os_waitpid < {stdlib}/subprocess.py!wait < {stdlib}/subprocess.py!run"
        );
        let cases = [
            (
                format!("{child} < /job/convert.py!shard < {stdlib}/runpy.py!_run_code"),
                "shard",
            ),
            (
                format!(
                    "{child} < {installed}/tool/steps.py!pack < {installed}/tool/__main__.py!<module> < {stdlib}/runpy.py!_run_code"
                ),
                "pack",
            ),
            (
                format!(
                    "{child} < {stdlib}/venv/__init__.py!_setup_pip < {stdlib}/runpy.py!_run_code"
                ),
                "_setup_pip",
            ),
            (
                "libmpi.so.40!PMPI_Allreduce < libsolver.so!? < app!step < app!main".to_owned(),
                "step",
            ),
            (
                "libc.so.6!pthread_mutex_lock < app!core::take < app!main".to_owned(),
                "core::take",
            ),
            (
                "libmpi.so.40!PMPI_Allreduce < libpetsc.so!VecNorm < app!step".to_owned(),
                "step",
            ),
        ];
        let rules = Rules::builtin();
        for (example, expected) in cases {
            let mut catalog = Catalog::default();
            let stack = example_stack(&mut catalog, &example);
            let site = Reader::new(&rules, &catalog).read(stack).call_site.unwrap();
            let frame = catalog.frames_of(stack).nth(site).unwrap();
            assert_eq!(frame.function.as_deref(), Some(expected), "{example}");
        }
    }
}
