//! Splits Python source into blocks, statements and names, as far as indentation and punctuation tell.

/// The lines of a file, without comments and strings.
pub(super) struct Source(Vec<String>);

impl Source {
    pub fn new(text: &str) -> Self {
        Self(
            text.trim_start_matches('\u{feff}')
                .lines()
                .map(without_literals)
                .collect(),
        )
    }

    pub fn index(&self, line: u32) -> Option<usize> {
        (line as usize)
            .checked_sub(1)
            .filter(|&at| at < self.0.len())
    }

    pub fn mentions(&self, word: &str) -> bool {
        self.0.iter().any(|line| line.contains(word))
    }

    pub fn is_loop(&self, at: usize) -> bool {
        matches!(first_word(&self.0[at]), "while" | "for")
    }

    pub fn function(&self, name: &str) -> Option<usize> {
        self.0
            .iter()
            .position(|line| names(line).take(2).eq(["def", name]))
    }

    /// The loops around the line, innermost first, and then its function or class.
    pub fn headers(&self, at: usize) -> impl Iterator<Item = usize> {
        let (mut inside, mut has_left) = (self.indent(at) + 1, false);
        let outer = (0..=at)
            .rev()
            .filter(|&above| !self.0[above].trim().is_empty())
            .filter(move |&above| {
                let is_outer = self.indent(above) < inside;
                inside = inside.min(self.indent(above));
                is_outer
                    && matches!(
                        first_word(&self.0[above]),
                        "while" | "for" | "def" | "class" | "async"
                    )
            });
        outer.take_while(move |&header| !std::mem::replace(&mut has_left, !self.is_loop(header)))
    }

    /// The statements of the line, and of those that are indented under it.
    pub fn block(&self, header: usize) -> impl Iterator<Item = &str> {
        self.statements_from(header, self.indent(header) + 1)
    }

    pub fn rest_of_function(&self, at: usize) -> impl Iterator<Item = &str> {
        let function = self.headers(at).find(|&header| !self.is_loop(header));
        self.statements_from(at, function.map_or(0, |header| self.indent(header) + 1))
    }

    fn statements_from(&self, first: usize, least_indent: usize) -> impl Iterator<Item = &str> {
        let rest = (first + 1..self.0.len()).filter(|&at| !self.0[at].trim().is_empty());
        let lines = [first]
            .into_iter()
            .chain(rest.take_while(move |&at| self.indent(at) >= least_indent));
        lines.flat_map(|at| statements(&self.0[at]))
    }

    fn indent(&self, at: usize) -> usize {
        self.0[at].len() - self.0[at].trim_start().len()
    }
}

pub(super) fn names(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character| !is_name(character))
        .filter(|name| !name.is_empty())
}

pub(super) fn assignment(statement: &str) -> Option<(&str, &str)> {
    statement
        .split_once('=')
        .filter(|(target, _)| !target.contains('('))
}

/// Drops a comment, and what is between quotes.
fn without_literals(line: &str) -> String {
    let mut quote = None;
    let mut code = String::new();
    for character in line.chars() {
        match (quote, character) {
            (None, '#') => break,
            (None, '"' | '\'') => quote = Some(character),
            (None, _) => code.push(character),
            (Some(open), _) if open == character => quote = None,
            // What a formatted string calls is not known to be harmless.
            (Some(_), '{') => code.push_str(" format() "),
            (Some(_), _) => {}
        }
    }
    code
}

/// Splits `while x: a; b`.
fn statements(line: &str) -> impl Iterator<Item = &str> {
    let is_compound = matches!(
        first_word(line),
        "while" | "for" | "if" | "elif" | "else" | "with" | "try" | "except" | "finally"
    );
    let (head, rest) = line
        .rsplit_once(':')
        .filter(|_| is_compound && !line.contains(":="))
        .unwrap_or((line, ""));
    head.split(';')
        .chain(rest.split(';'))
        .map(str::trim)
        .filter(|statement| !statement.is_empty())
}

pub(super) fn is_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

pub(super) fn first_word(text: &str) -> &str {
    text.trim_start()
        .split(|character| !is_name(character))
        .next()
        .unwrap_or_default()
}

/// The names of the functions that a statement calls.
pub(super) fn calls(statement: &str) -> impl Iterator<Item = &str> {
    let names = statement.match_indices('(').filter_map(|(at, _)| {
        statement[..at]
            .rsplit(|character| !is_name(character))
            .next()
    });
    names.filter(|name| !matches!(*name, "" | "while" | "not" | "if"))
}
