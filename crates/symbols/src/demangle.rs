//! From a symbol to the name in the source.

use cpp_demangle::{DemangleOptions, ParseOptions};

/// What compilers append, after a dot, to the copies and parts that they make of a function.
const CLONE_MARKS: &[&str] = &[
    "cold",
    "constprop",
    "isra",
    "part",
    "lto_priv",
    "localalias",
    "llvm",
    "__uniq",
    "specialized",
];

/// Template-heavy code such as Eigen's and PyTorch's nests deeper than the library allows by default.
const NESTING_LIMIT: u32 = 512;

pub fn demangle(symbol: &str) -> String {
    // glibc calls its own functions through aliases with this prefix.
    let symbol = without_clone_marks(symbol.strip_prefix("__GI_").unwrap_or(symbol));
    rust(symbol)
        .or_else(|| cpp(symbol))
        .or_else(|| fortran(symbol))
        .unwrap_or_else(|| symbol.to_owned())
}

/// For a symbol that debug information shows to be Fortran's, whose outer procedures get a trailing underscore.
pub(crate) fn demangle_fortran(symbol: &str) -> String {
    let symbol = without_clone_marks(symbol);
    fortran(symbol).unwrap_or_else(|| symbol.strip_suffix('_').unwrap_or(symbol).to_owned())
}

fn without_clone_marks(mut symbol: &str) -> &str {
    loop {
        let unnumbered = match symbol.rsplit_once('.') {
            Some((rest, number)) if number.bytes().all(|digit| digit.is_ascii_digit()) => rest,
            _ => symbol,
        };
        match unnumbered.rsplit_once('.') {
            Some((rest, mark)) if CLONE_MARKS.contains(&mark) => symbol = rest,
            _ => return symbol,
        }
    }
}

/// Rust's older scheme is a subset of C++'s, told apart by the hash at its end.
fn rust(symbol: &str) -> Option<String> {
    let has_hash = || {
        symbol
            .len()
            .checked_sub(20)
            .and_then(|at| symbol.get(at..at + 3))
            == Some("17h")
    };
    let is_rust = symbol.starts_with("_R") || (symbol.starts_with("_ZN") && has_hash());
    is_rust
        .then(|| rustc_demangle::try_demangle(symbol).ok())?
        .map(|name| format!("{name:#}"))
}

fn cpp(symbol: &str) -> Option<String> {
    if !symbol.starts_with("_Z") {
        return None;
    }
    let parsing = ParseOptions::default().recursion_limit(NESTING_LIMIT);
    let parsed = cpp_demangle::Symbol::new_with_options(symbol, &parsing).ok()?;
    let mut name = Bounded(String::new());
    let printing = DemangleOptions::new()
        .no_return_type()
        .recursion_limit(NESTING_LIMIT);
    parsed.structured_demangle(&mut name, &printing).ok()?;
    Some(name.0)
}

/// Back references let a short symbol stand for a name of any length.
struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > 1 << 16 {
            Err(std::fmt::Error)
        } else {
            Ok(())
        }
    }
}

/// Module procedures as gfortran, Intel's compilers and flang spell them. Fortran names are lower case in all three.
fn fortran(symbol: &str) -> Option<String> {
    let is_upper = |letter: char| letter.is_ascii_uppercase();
    let is_name = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_lowercase()) && !name.contains(is_upper)
    };
    let parts: Vec<&str> = if let Some(scoped) = symbol.strip_prefix("_Q") {
        scoped
            .split(['M', 'S', 'F', 'P'])
            .filter(|part| !part.is_empty())
            .collect()
    } else {
        let gnu = || symbol.strip_prefix("__")?.split_once("_MOD_");
        let (module, procedure) = gnu().or_else(|| symbol.strip_suffix('_')?.split_once("_mp_"))?;
        vec![module, procedure]
    };
    (!parts.is_empty() && parts.iter().all(|part| is_name(part))).then(|| parts.join("::"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_become_source_names() {
        for (symbol, name) in [
            ("main", "main"),
            ("f", "f"),
            ("__GI___poll", "__poll"),
            ("step.constprop.0.isra.0", "step"),
            ("step.part.3.cold", "step"),
            ("main._omp_fn.0", "main._omp_fn.0"),
            ("_ZN4c10d4Work4waitEl", "c10d::Work::wait(long)"),
            ("_ZN4c10d4Work4waitEl.cold", "c10d::Work::wait(long)"),
            ("_ZN4grid3sumIdEET_S1_", "grid::sum<double>(double)"),
            (
                "_ZN3std6thread4park17h0123456789abcdefE",
                "std::thread::park",
            ),
            (
                "_ZN3std6thread4park17h0123456789abcdefE.llvm.42",
                "std::thread::park",
            ),
            ("_RNvNtCs1234_5chain6solver4step", "chain::solver::step"),
            ("__solver_MOD_step", "solver::step"),
            ("__solver_MOD_step._omp_fn.0", "solver::step._omp_fn.0"),
            ("solver_mp_step_", "solver::step"),
            ("_QMsolverPstep", "solver::step"),
            ("_QMsolverFstepPinner", "solver::step::inner"),
            ("_QQmain", "_QQmain"),
            ("blas_thread_shutdown_", "blas_thread_shutdown_"),
            ("_Znonsense", "_Znonsense"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
        assert_eq!(demangle_fortran("dgemm_"), "dgemm");
    }
}
