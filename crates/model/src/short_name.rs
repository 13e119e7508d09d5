//! Cuts a demangled C++ or Rust name down to what a person would call the function.

/// Longest first, so that `<<=` is not taken for `<`.
const OPERATORS: [&str; 15] = [
    "\"\" ", "<<=", ">>=", "<=>", "->*", "<<", ">>", "<=", ">=", "->", "()", "[]", "<", ">", " ",
];

/// The name without return type, template arguments, parameters and compiler suffixes.
pub fn short_name(name: &str) -> String {
    let qualified = name
        .strip_prefix('<')
        .and_then(split_brackets)
        .filter(|(_, rest)| rest.starts_with("::"));
    let short = match qualified {
        // Rust's `<Type as Trait>::method`.
        Some((inside, rest)) => strip(inside.split(" as ").next().unwrap_or(inside))
            .zip(strip(rest))
            .map(|(a, b)| a + &b),
        // Python's `<module>` and `f.<locals>.g`, and remarks in place of a name.
        None if name.starts_with(['<', '[']) || name.contains(".<") => None,
        None => strip(name),
    };
    short
        .filter(|short| !short.is_empty())
        .unwrap_or_else(|| name.to_owned())
}

/// `None` where the brackets do not pair up.
fn strip(name: &str) -> Option<String> {
    let name = name.replace("(anonymous namespace)::", "");
    let (mut short, mut rest) = (String::new(), name.as_str());
    let mut after_parameters = false;
    while let Some(character) = rest.chars().next() {
        let is_operator = short
            .strip_suffix("operator")
            .is_some_and(|scope| scope.is_empty() || scope.ends_with(':'));
        if let Some(symbol) = OPERATORS
            .iter()
            .find(|symbol| is_operator && rest.starts_with(**symbol))
        {
            // The words of `operator new` and `operator unsigned int` belong together.
            let length = if *symbol == " " {
                rest.find(['(', '<']).unwrap_or(rest.len())
            } else {
                symbol.len()
            };
            short.push_str(&rest[..length]);
            rest = &rest[length..];
            continue;
        }
        rest = &rest[character.len_utf8()..];
        match character {
            '<' | '(' | '[' => {
                rest = split_brackets(rest)?.1;
                after_parameters |= character == '(' && !short.is_empty();
                if short.ends_with("::") {
                    // Rust's `f::<T>`, and gdb's `f()::<lambda()>::operator()`.
                    short.truncate(short.len() - 2);
                }
            }
            ' ' if rest.starts_with(['<', '(', '[']) => {}
            // What follows the parameters is a qualifier, unless a lambda or a local class comes after it.
            ' ' if after_parameters && short != "decltype" => {
                rest = rest.find("::").map_or("", |at| &rest[at..])
            }
            ' ' => (short, after_parameters) = (String::new(), false),
            _ => short.push(character),
        }
    }
    Some(short)
}

/// What stands before and after the bracket that closes one already open.
fn split_brackets(text: &str) -> Option<(&str, &str)> {
    let (mut angles, mut others) = (0_usize, 0_usize);
    for (index, character) in text.char_indices() {
        let closes = match character {
            '>' => others == 0 && !text[..index].ends_with('-'),
            _ => matches!(character, ')' | ']'),
        };
        match character {
            '(' | '[' => others += 1,
            // Inside parentheses, these may be comparisons.
            '<' if others == 0 => angles += 1,
            ')' | ']' if others > 0 => others -= 1,
            '>' if closes && angles > 0 => angles -= 1,
            _ if closes => return Some((&text[..index], &text[index + 1..])),
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_all_but_their_scopes() {
        let cases = [
            ("main", "main"),
            ("solver::step", "solver::step"),
            ("<module>", "<module>"),
            ("logger.<locals>.wrapper", "logger.<locals>.wrapper"),
            ("<signal handler called>", "<signal handler called>"),
            ("libcuda.so.1+0x2f1a40", "libcuda.so.1+0x2f1a40"),
            (
                "c10d::Work::wait(std::chrono::duration<long, std::ratio<1l, 1000l> >)",
                "c10d::Work::wait",
            ),
            (
                "hvd::(anonymous namespace)::Perform(std::vector<int>&) [clone .cold]",
                "hvd::Perform",
            ),
            (
                "void std::__invoke_impl<void, void (*)()>(std::__invoke_other, void (*&&)())",
                "std::__invoke_impl",
            ),
            (
                "duration<long> std::literals::operator\"\" ms<(char)50>()",
                "std::literals::operator\"\" ms",
            ),
            (
                "std::vector<int> const& pool::get[abi:cxx11](int) const &",
                "pool::get",
            ),
            (
                "std::function<void ()>::operator()() const",
                "std::function::operator()",
            ),
            (
                "std::ostream& std::operator<< <char>(std::ostream&, char const*)",
                "std::operator<<",
            ),
            ("ptr<a>::operator->() const", "ptr::operator->"),
            ("operator new(unsigned long)", "operator new"),
            (
                "flag::operator unsigned int() const",
                "flag::operator unsigned int",
            ),
            (
                "pool::run(int) const::{lambda(int)#1}::operator()(int) const",
                "pool::run::{lambda#1}::operator()",
            ),
            ("decltype (f(a>b)) call<f>(f&&)", "call"),
            ("non-virtual thunk to a::b()", "a::b"),
            (
                "<std::sync::Mutex<T> as core::fmt::Debug>::fmt",
                "std::sync::Mutex::fmt",
            ),
            (
                "std::thread::spawn::<fn() -> u8, ()>::{closure#0}",
                "std::thread::spawn::{closure#0}",
            ),
            ("cut<off", "cut<off"),
        ];
        for (name, expected) in cases {
            assert_eq!(short_name(name), expected, "{name}");
        }
    }
}
