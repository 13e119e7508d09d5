//! Matches frames against patterns such as `MPI_Wait*`, `libcuda.so*!?` and `queue.py!get`.

use hangprobe_model::{Catalog, Frame, FrameKind, short_name};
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
        Self {
            function: frame.function.as_deref(),
            place,
            is_python: frame.kind == FrameKind::Python,
        }
    }

    /// Only some dumps give a Python function's class, so it is left out.
    pub fn plain_function(&self) -> Option<String> {
        let without_class = |name: &'a str| {
            name.rsplit('.')
                .next()
                .filter(|_| self.is_python)
                .unwrap_or(name)
        };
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
    /// What the function's name must start with, if anything. See [`Endings::initials`].
    initial: u128,
    has_directory: bool,
    is_for_python: bool,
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
            return Err(format!(
                "the pattern {text:?} is incomplete: write FUNCTION, MODULE!FUNCTION or MODULE!*"
            ));
        }
        if function != "?" && function.contains(['[', '^', '$', '|', '\\', '?'])
            || function.contains(".*")
        {
            return Err(format!(
                "the pattern {text:?} looks like a regular expression: the only wildcard is *"
            ));
        }
        let function = match (function, place) {
            ("*" | "?", None) => {
                return Err(format!(
                    "the pattern {text:?} would match in any module: write MODULE!{function}"
                ));
            }
            ("*", _) => Function::Any,
            ("?", _) => Function::Nameless,
            // Names are often copied from a stack, arguments and all.
            _ => Function::Named(Glob::new(&plain_name(function))),
        };
        let file = place
            .and_then(|place| place.rsplit_once('/'))
            .map(|(_, file)| file);
        let file = file
            .filter(|file| matches!(function, Function::Named(_)) || !file.starts_with('*'))
            .map(Glob::new);
        let has_directory = place.is_some_and(|place| place.contains('/'));
        let is_for_python = place.is_some_and(|place| place.ends_with(".py"));
        let initial = match &function {
            Function::Named(Glob(pieces)) => initial(&pieces[0]),
            _ => 0,
        };
        Ok(Self {
            initial,
            place: place.map(Glob::new),
            file,
            function,
            has_directory,
            is_for_python,
        })
    }
}

/// A subject cut up once, for the hundreds of patterns that it is tried against.
pub(super) struct Endings<'a> {
    /// The function's plain name, then what follows each `::` in it.
    function: Vec<&'a str>,
    /// A bit for the first byte of each, by which most patterns are passed over.
    initials: u128,
    /// The place's last part, then longer and longer ends of it.
    place: Vec<&'a str>,
    is_python: bool,
}

impl<'a> Endings<'a> {
    /// `function` is from [`Subject::plain_function`].
    pub fn new(function: Option<&'a str>, subject: &Subject<&'a str>) -> Self {
        let inner = |name: &'a str| {
            name.match_indices("::")
                .map(|(at, _)| name[at + 2..].trim_start_matches('_'))
        };
        let ends = |path: &'a str| {
            path.rmatch_indices('/')
                .map(|(at, _)| &path[at + 1..])
                .chain([path])
        };
        let function: Vec<_> = function
            .into_iter()
            .flat_map(|name| [name].into_iter().chain(inner(name)))
            .collect();
        Self {
            initials: function.iter().fold(0, |bits, name| bits | initial(name)),
            function,
            place: subject.place.into_iter().flat_map(ends).collect(),
            is_python: subject.is_python,
        }
    }
}

fn initial(name: &str) -> u128 {
    name.bytes().next().map_or(0, |byte| 1 << (byte % 128))
}

impl Pattern {
    #[inline]
    pub fn matches(&self, subject: &Endings, whole_name: bool) -> bool {
        self.is_for_python == subject.is_python
            && self.initial & !subject.initials == 0
            && self.matches_names(subject, whole_name)
    }

    fn matches_names(&self, subject: &Endings, whole_name: bool) -> bool {
        let names = &subject.function[..subject.function.len().min(if whole_name {
            1
        } else {
            usize::MAX
        })];
        let is_named = match &self.function {
            Function::Any => true,
            Function::Nameless => names.is_empty(),
            Function::Named(glob) => names.iter().any(|name| glob.matches(name)),
        };
        is_named
            && match (&self.place, &subject.place[..]) {
                (None, _) => true,
                // gdb leaves the module out where it knows the source file.
                (Some(_), []) => matches!(self.function, Function::Named(_)),
                // py-spy gives a file's name without its directory.
                (Some(glob), [only]) => self.file.as_ref().unwrap_or(glob).matches(only),
                (Some(glob), ends) if self.has_directory => {
                    ends.iter().any(|end| glob.matches(end))
                }
                (Some(glob), [file, ..]) => glob.matches(file),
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

    fn matches(&self, text: &str) -> bool {
        match &self.0[..] {
            [first, ..]
                if first
                    .bytes()
                    .next()
                    .is_some_and(|start| text.bytes().next() != Some(start)) =>
            {
                false
            }
            [first, middle @ .., last] => {
                let inside = text
                    .strip_prefix(first.as_str())
                    .and_then(|rest| rest.strip_suffix(last.as_str()));
                let after = |rest, piece: &String| Some(str::split_once(rest, piece.as_str())?.1);
                inside
                    .and_then(|inside| middle.iter().try_fold(inside, after))
                    .is_some()
            }
            whole => whole == [text],
        }
    }
}

/// One spelling for each function: no arguments, templates, return type, symbol version, clone suffix or alias prefix.
pub(crate) fn plain_name(function: &str) -> String {
    let short = if function.contains(['(', '<', '[']) {
        short_name(function)
    } else {
        function.to_owned()
    };
    let mut name = short.split('@').next().unwrap_or(&short);
    for suffix in [
        ".isra",
        ".constprop",
        ".cold",
        ".part",
        ".lto_priv",
        ".llvm",
        ".localalias",
        "._omp_fn",
    ] {
        name = name.split(suffix).next().unwrap_or(name);
    }
    for prefix in [
        "__GI_",
        "OPAL_MCA_PMIX2X_",
        "OPAL_MCA_PMIX3X_",
        "OPAL_MCA_PMIX4X_",
    ] {
        name = name.strip_prefix(prefix).unwrap_or(name);
    }
    for (alias, prefix) in [
        ("PMPI_", "MPI_"),
        ("MPI_", "MPI_"),
        ("pnccl", "nccl"),
        ("POcl", "cl"),
    ] {
        if let Some(rest) = name.strip_prefix(alias) {
            return format!("{prefix}{}", rest.strip_suffix("_c").unwrap_or(rest));
        }
    }
    // glibc has each function under several names, which differ in their leading underscores.
    let name = name.trim_start_matches('_');
    name.strip_prefix("libc_").unwrap_or(name).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, place: Option<&str>, function: Option<&str>) -> bool {
        let is_python = place.is_some_and(|place| place.ends_with(".py"));
        let subject = Subject {
            function,
            place,
            is_python,
        };
        let function = subject.plain_function();
        Pattern::try_from(pattern.to_owned())
            .unwrap()
            .matches(&Endings::new(function.as_deref(), &subject), false)
    }

    #[test]
    fn every_spelling_gives_one_name() {
        for (spelling, name) in [
            ("__GI___poll", "poll"),
            ("__libc_read", "read"),
            ("pthread_cond_wait@@GLIBC_2.3.2", "pthread_cond_wait"),
            ("do_futex_wait.constprop.1", "do_futex_wait"),
            (
                "amd::Program::load(std::vector<amd::Device*> const&) [clone .constprop.0]",
                "amd::Program::load",
            ),
            (
                "void std::this_thread::sleep_for<long, std::ratio<1l, 1000l> >(long) const",
                "std::this_thread::sleep_for",
            ),
            (
                "rocr::(anonymous namespace)::RegionMemory::Freeze",
                "rocr::RegionMemory::Freeze",
            ),
            (
                "<std::sys::sync::mutex::futex::Mutex>::lock_contended",
                "std::sys::sync::mutex::futex::Mutex::lock_contended",
            ),
            (
                "<alloc::boxed::Box<F> as core::ops::FnOnce<A>>::call_once",
                "alloc::boxed::Box::call_once",
            ),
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
        assert!(matches(
            "Signal::WaitAny",
            None,
            Some("rocr::core::Signal::WaitAny(int)")
        ));
        assert!(matches(
            "*Signal::Wait*",
            None,
            Some("rocr::core::InterruptSignal::WaitRelaxed")
        ));
        assert!(!matches("Signal::WaitAny", None, Some("MySignal::WaitAny")));
        assert!(!matches("MPI_*", None, Some("my_MPI_loop")));
        assert!(!matches("ab*ba", None, Some("aba")));
    }

    #[test]
    fn a_module_matches_by_its_file_name() {
        assert!(matches(
            "libopenblas*!?",
            Some("/x/libopenblasp-r0-34a18dc3.3.7.so"),
            None
        ));
        assert!(!matches(
            "libopenblas*!?",
            Some("/x/libopenblas.so"),
            Some("dgemm_")
        ));
        assert!(!matches(
            "libmpi*!*",
            Some("/opt/libmpi-tests/solver"),
            Some("main")
        ));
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
        assert!(matches(
            "site-packages/*.py!*",
            Some("/x/site-packages/torch/nn/module.py"),
            Some("forward")
        ));
        assert!(matches(
            "agent/server/api.py!_invoke_run",
            Some("api.py"),
            Some("SimpleElasticAgent._invoke_run")
        ));
        assert!(!matches(
            "site-packages/*.py!*",
            Some("train.py"),
            Some("main")
        ));
        assert!(!matches("sleep", Some("app.py"), Some("sleep")));
        assert!(!matches("python*!*", Some("python_job.py"), Some("main")));
    }
}
