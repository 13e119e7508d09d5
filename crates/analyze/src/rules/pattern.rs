//! Matches frames against patterns such as `MPI_Wait*`, `libcuda.so*!?` and `queue.py!get`.

use hangprobe_model::{Catalog, Frame, FrameKind};
use serde::Deserialize;

/// The parts of a frame that patterns look at.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Subject<S> {
    pub function: Option<S>,
    /// The module's path, a Python frame's file, or `kernel`.
    pub place: Option<S>,
    pub is_python: bool,
}

impl<'a> Subject<&'a str> {
    pub fn of(catalog: &'a Catalog, frame: &'a Frame) -> Self {
        let place = match frame.kind {
            FrameKind::Python => frame.file.as_deref(),
            FrameKind::Kernel => Some("kernel"),
            _ => catalog.module_of(frame).map(|module| &*module.path),
        };
        Self { function: frame.function.as_deref(), place, is_python: frame.kind == FrameKind::Python }
    }

    /// Only some dumps give a Python function's class, so it is left out.
    pub fn plain_function(&self) -> Option<String> {
        let without_class = |name: &'a str| name.rsplit('.').next().filter(|_| self.is_python).unwrap_or(name);
        self.function.map(without_class).map(plain_name)
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Pattern {
    place: Option<Glob>,
    /// The last part of `place`, where that and the function say enough by themselves.
    file: Option<Glob>,
    function: Function,
}

#[derive(Clone, Debug)]
enum Function {
    Any,
    Nameless,
    Named(Glob),
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (place, function) = match text.trim().split_once('!') {
            Some((place, function)) => (Some(place.trim()), function.trim()),
            None => (None, text.trim()),
        };
        if function.is_empty() || place == Some("") {
            return Err(format!("the pattern {text:?} is incomplete: write FUNCTION, MODULE!FUNCTION or MODULE!*"));
        }
        if function != "?" && function.contains(['[', '^', '$', '|', '\\', '?']) || function.contains(".*") {
            return Err(format!("the pattern {text:?} looks like a regular expression: the only wildcard is *"));
        }
        let function = match (function, place) {
            ("*" | "?", None) => {
                return Err(format!("the pattern {text:?} would match in any module: write MODULE!{function}"));
            }
            ("*", _) => Function::Any,
            ("?", _) => Function::Nameless,
            // Names are often copied from a stack, arguments and all.
            _ => Function::Named(Glob::new(&plain_name(function))),
        };
        let file = place.and_then(|place| place.rsplit_once('/')).map(|(_, file)| file);
        let file = file.filter(|file| matches!(function, Function::Named(_)) || !file.starts_with('*')).map(Glob::new);
        Ok(Self { place: place.map(Glob::new), file, function })
    }
}

impl Pattern {
    /// `subject.function` is from [`Subject::plain_function`].
    pub fn matches(&self, subject: &Subject<&str>, whole_name: bool) -> bool {
        let separators: &[u8] = if whole_name { b"" } else { b":" };
        let named = match (&self.function, subject.function) {
            (Function::Any, _) | (Function::Nameless, None) => true,
            (Function::Named(glob), Some(name)) => glob.matches_end(name, separators),
            _ => false,
        };
        named
            && match (&self.place, subject.place) {
                (None, _) => !subject.is_python,
                // py-spy gives a file's name without its directory.
                (Some(glob), Some(place)) if subject.is_python && !place.contains('/') => {
                    glob.is_for_python() && self.file.as_ref().unwrap_or(glob).matches_end(place, b"/")
                }
                (Some(glob), Some(place)) => glob.is_for_python() == subject.is_python && glob.matches_end(place, b"/"),
                // gdb leaves the module out where it knows the source file.
                (Some(glob), None) => {
                    matches!(self.function, Function::Named(_)) && glob.is_for_python() == subject.is_python
                }
            }
    }
}

/// The literal pieces between the stars.
#[derive(Clone, Debug)]
struct Glob(Vec<String>);

impl Glob {
    fn new(text: &str) -> Self {
        Self(text.split('*').map(str::to_owned).collect())
    }

    fn is_for_python(&self) -> bool {
        self.0[self.0.len() - 1].ends_with(".py")
    }

    /// Whether it matches all of `text`, or all that follows one of the `separators`.
    fn matches_end(&self, text: &str, separators: &[u8]) -> bool {
        let (first, last) = (&self.0[0], &self.0[self.0.len() - 1]);
        let Some(text) = text.strip_suffix(last.as_str()) else { return false };
        let is_boundary = |at: usize| at == 0 || separators.contains(&text.as_bytes()[at - 1]);
        if self.0.len() == 1 {
            return is_boundary(text.len());
        }
        let middle = &self.0[1..self.0.len() - 1];
        // A star stays inside one directory's name, or a directory called `libmpi-4` would claim all that it holds.
        let spans_directories = first.contains('/') || middle.iter().any(|piece| piece.contains('/'));
        let earliest = match text.rfind('/') {
            Some(at) if separators == b"/" && !spans_directories && !last.contains('/') => at + 1,
            _ => 0,
        };
        (earliest..=text.len()).filter(|&at| is_boundary(at)).any(|at| {
            let rest = text.get(at..).and_then(|rest| rest.strip_prefix(first.as_str()));
            rest.and_then(|rest| middle.iter().try_fold(rest, |rest, piece| Some(rest.split_once(piece.as_str())?.1)))
                .is_some()
        })
    }
}

/// One spelling for each function: no arguments, templates, return type, symbol version, clone suffix or alias prefix.
pub fn plain_name(function: &str) -> String {
    let mut name = String::new();
    let mut depth = 0_u32;
    for character in without_self_brackets(function).replace("(anonymous namespace)::", "").chars() {
        match character {
            '<' | '(' | '[' | '{' => depth += 1,
            '>' | ')' | ']' | '}' => depth = depth.saturating_sub(1),
            '@' if depth == 0 => break,
            _ if depth == 0 => name.push(character),
            _ => {}
        }
    }
    let is_qualifier = |word: &&str| matches!(*word, "const" | "volatile" | "&" | "&&" | "noexcept");
    let mut name = name.split_whitespace().rfind(|word| !is_qualifier(word)).unwrap_or(function);
    for suffix in [".isra", ".constprop", ".cold", ".part", ".lto_priv", ".llvm", ".localalias", "._omp_fn"] {
        name = name.split(suffix).next().unwrap_or(name);
    }
    for prefix in ["__GI_", "OPAL_MCA_PMIX2X_", "OPAL_MCA_PMIX3X_", "OPAL_MCA_PMIX4X_"] {
        name = name.strip_prefix(prefix).unwrap_or(name);
    }
    for (alias, prefix) in [("PMPI_", "MPI_"), ("MPI_", "MPI_"), ("pnccl", "nccl"), ("POcl", "cl")] {
        if let Some(rest) = name.strip_prefix(alias) {
            return format!("{prefix}{}", rest.strip_suffix("_c").unwrap_or(rest));
        }
    }
    // glibc has each function under several names, which differ in their leading underscores.
    let name = name.trim_start_matches('_');
    name.strip_prefix("libc_").unwrap_or(name).to_owned()
}

/// Rust writes a method as `<Type>::method` or `<Type as Trait>::method`.
fn without_self_brackets(function: &str) -> String {
    match function.strip_prefix('<').and_then(|rest| rest.rsplit_once(">::")) {
        Some((inner, method)) => format!("{}::{method}", inner.split([' ', '<', '>']).next().unwrap_or(inner)),
        None => function.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, place: Option<&str>, function: Option<&str>) -> bool {
        let is_python = place.is_some_and(|place| place.ends_with(".py"));
        let function = Subject { function, place, is_python }.plain_function();
        Pattern::try_from(pattern.to_owned())
            .unwrap()
            .matches(&Subject { function: function.as_deref(), place, is_python }, false)
    }

    #[test]
    fn every_spelling_gives_one_name() {
        for (spelling, name) in [
            ("__GI___poll", "poll"),
            ("__libc_read", "read"),
            ("pthread_cond_wait@@GLIBC_2.3.2", "pthread_cond_wait"),
            ("do_futex_wait.constprop.1", "do_futex_wait"),
            ("amd::Program::load(std::vector<amd::Device*> const&) [clone .constprop.0]", "amd::Program::load"),
            (
                "void std::this_thread::sleep_for<long, std::ratio<1l, 1000l> >(long) const",
                "std::this_thread::sleep_for",
            ),
            ("rocr::(anonymous namespace)::RegionMemory::Freeze", "rocr::RegionMemory::Freeze"),
            (
                "<std::sys::sync::mutex::futex::Mutex>::lock_contended",
                "std::sys::sync::mutex::futex::Mutex::lock_contended",
            ),
            ("<alloc::boxed::Box<F> as core::ops::FnOnce<A>>::call_once", "alloc::boxed::Box::call_once"),
            ("PMPI_Bcast_c", "MPI_Bcast"),
            ("pncclCommAbort", "ncclCommAbort"),
            ("POclFinish", "clFinish"),
            ("OPAL_MCA_PMIX3X_PMIx_Fence", "PMIx_Fence"),
        ] {
            assert_eq!(plain_name(spelling), name);
        }
    }

    #[test]
    fn a_name_matches_whole_in_any_namespace() {
        assert!(matches("Signal::WaitAny", None, Some("rocr::core::Signal::WaitAny(int)")));
        assert!(matches("*Signal::Wait*", None, Some("rocr::core::InterruptSignal::WaitRelaxed")));
        assert!(!matches("Signal::WaitAny", None, Some("MySignal::WaitAny")));
        assert!(!matches("MPI_*", None, Some("my_MPI_loop")));
        assert!(!matches("ab*ba", None, Some("aba")));
    }

    #[test]
    fn a_module_matches_by_its_file_name() {
        assert!(matches("libopenblas*!?", Some("/x/libopenblasp-r0-34a18dc3.3.7.so"), None));
        assert!(!matches("libopenblas*!?", Some("/x/libopenblas.so"), Some("dgemm_")));
        assert!(!matches("libmpi*!*", Some("/opt/libmpi-tests/solver"), Some("main")));
        assert!(!matches("libmpi*!*", None, Some("main")));
        assert!(matches("libmpi*!MPI_*", None, Some("PMPI_Wait")));
    }

    #[test]
    fn python_frames_match_only_by_their_file() {
        assert!(matches(
            "multiprocessing/pool.py!worker",
            Some("/usr/lib/python3/multiprocessing/pool.py"),
            Some("worker")
        ));
        assert!(matches("site-packages/*.py!*", Some("/x/site-packages/torch/nn/module.py"), Some("forward")));
        assert!(matches("agent/server/api.py!_invoke_run", Some("api.py"), Some("SimpleElasticAgent._invoke_run")));
        assert!(!matches("site-packages/*.py!*", Some("train.py"), Some("main")));
        assert!(!matches("sleep", Some("app.py"), Some("sleep")));
        assert!(!matches("python*!*", Some("python_job.py"), Some("main")));
    }
}
