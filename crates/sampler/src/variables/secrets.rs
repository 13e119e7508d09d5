//! Masks what may be a secret, and cuts values to their stated length.

use std::sync::Arc;

use hangprobe_model::{
    Absence, FrameVariables, MAX_FIELDS, MAX_ITEMS, MAX_TEXT_LENGTH, MAX_VARIABLES, Value, Variable,
};

const MASK: &str = "***";

/// These count wherever they are in a name.
const SECRET_PARTS: [&str; 9] = [
    "secret",
    "passw",
    "passphrase",
    "credential",
    "authoriz",
    "authoris",
    "cookie",
    "bearer",
    "privkey",
];
/// These count at the end of one of its words, as in `apikey` or `hfToken`.
const SECRET_ENDINGS: [&str; 6] = ["key", "keys", "token", "tokens", "pwd", "auth"];
const SECRET_WORDS: [&str; 7] = ["pass", "pw", "creds", "jwt", "dsn", "otp", "pin"];
/// Under these names an integer is a number of tokens or keys.
const COUNTED: [&str; 2] = ["keys", "tokens"];
/// These options take `name:password`.
const LOGIN_OPTIONS: [&str; 4] = ["-u", "-U", "--user", "--proxy-user"];

/// How the access tokens of well-known services begin.
const TOKEN_PREFIXES: [&str; 12] = [
    "hf_",
    "ghp_",
    "gho_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "sk-",
    "xox",
    "AKIA",
    "ASIA",
    "AIza",
    "eyJ",
];
const SHORTEST_TOKEN: usize = 20;
/// A shorter secret would be found in other strings by chance.
const SHORTEST_COPY: usize = 6;
/// A secret is known by so much of its start, since it and its copy may both be cut.
const COPY_START: usize = 16;
const MAX_SECRETS: usize = 256;

/// For all frames of one stack, since a secret is passed on under other names and as part of other strings.
pub(super) fn mask_and_cut(frames: &mut [FrameVariables]) {
    let mut secrets = Secrets::default();
    for frame in &mut *frames {
        secrets.mask_variables(&mut frame.variables);
    }
    for frame in frames {
        frame.omitted += frame.variables.len().saturating_sub(MAX_VARIABLES);
        frame.variables.truncate(MAX_VARIABLES);
        secrets.finish_variables(&mut frame.variables);
    }
}

/// What has been masked so far.
#[derive(Default)]
struct Secrets(Vec<String>);

impl Secrets {
    fn add(&mut self, secret: &str) {
        let is_new = !self.0.iter().any(|known| known == secret);
        if secret.len() >= SHORTEST_COPY && is_new && self.0.len() < MAX_SECRETS {
            self.0.push(secret.to_owned());
        }
    }

    fn mask_whole(&mut self, value: &mut Value) {
        match value {
            Value::Text { text, .. } => {
                self.add(text);
                // Such as the token behind `Bearer`.
                self.mask_text(text, false);
            }
            Value::Items { items, .. } => items.iter_mut().for_each(|it| self.mask_whole(it)),
            Value::Fields { fields, .. } => {
                (fields.iter_mut()).for_each(|it| self.mask_whole(&mut it.value));
            }
            _ => {}
        }
        *value = Value::Absent(Absence::Masked);
    }

    fn mask_variables(&mut self, variables: &mut [Variable]) {
        // As in `for name, value in os.environ.items()`.
        let mut follows_label = false;
        for Variable { name, value, .. } in variables {
            let is_labelled = std::mem::replace(&mut follows_label, is_secret_label(value));
            if is_secret(name, value) || is_labelled && matches!(value, Value::Text { .. }) {
                self.mask_whole(value);
            }
            // The key of a dict is the target's data too.
            if name.len() >= SHORTEST_TOKEN || !name.chars().all(is_name_character) {
                *name = self.mask_text(name, false).into();
            }
            self.mask_parts(value);
        }
    }

    fn mask_parts(&mut self, value: &mut Value) {
        match value {
            Value::Text { text, is_cut } => *text = self.mask_text(text, *is_cut).into(),
            Value::Items { items, .. } => {
                // As in `["--token", "abc"]` and `("Authorization", "abc")`.
                let (mut follows_label, mut follows_login_option) = (false, false);
                for item in items {
                    if let Value::Text { text, .. } = item {
                        let is_option = LOGIN_OPTIONS.contains(&&**text);
                        if std::mem::replace(&mut follows_login_option, is_option) {
                            *text = self.mask_password(text, 0).into();
                        }
                    }
                    if std::mem::replace(&mut follows_label, is_secret_label(item)) {
                        self.mask_whole(item);
                    }
                    self.mask_parts(item);
                }
            }
            Value::Fields { fields, .. } => self.mask_variables(fields),
            _ => {}
        }
    }

    fn mask_text(&mut self, text: &str, is_cut: bool) -> String {
        let mut masked = String::new();
        for spaced in text.split_inclusive(char::is_whitespace) {
            let word = spaced.trim_end();
            masked += &self.mask_url(word, is_cut && word.len() == spaced.len());
            masked += &spaced[word.len()..];
        }
        let masked = self.mask_tokens(&masked);
        let masked = self.mask_login(masked);
        self.mask_setting(masked)
    }

    /// Masks all that follows the likes of `-u name:`, `-uname:` and `--user=name:`.
    fn mask_login(&mut self, text: String) -> String {
        let words = text.match_indices('-').map(|(at, _)| at);
        let login = words
            .filter(|&at| at == 0 || text[..at].ends_with(char::is_whitespace))
            .find_map(|at| {
                let mut options = LOGIN_OPTIONS.iter();
                let rest = options.find_map(|option| text[at..].strip_prefix(option))?;
                let word = rest.split_whitespace().next()?;
                word.contains(':').then(|| text.len() - rest.len())
            });
        match login {
            Some(start) => self.mask_password(&text, start),
            None => text,
        }
    }

    /// The name begins at `start`. A quoted password may hold spaces, so all the rest goes.
    fn mask_password(&mut self, text: &str, start: usize) -> String {
        let Some((_, rest)) = text[start..].split_once(':') else {
            return text.to_owned();
        };
        self.add(rest.split(['"', '\'', ' ']).next().unwrap_or(rest));
        [&text[..text.len() - rest.len()], MASK].concat()
    }

    /// Masks a URL's user part, and all from its query or fragment on. Libraries pass it on without its scheme or host.
    fn mask_url(&mut self, word: &str, is_cut: bool) -> String {
        let (scheme, mut url) = word.split_at(word.find("://").map_or(0, |at| at + 3));
        let (mut masked, is_whole) = (scheme.to_owned(), !scheme.is_empty());
        // A password may hold any character, so the last `@` counts.
        match url.rsplit_once('@') {
            Some((user, host)) if is_whole || user.contains(':') => {
                self.add(user.split_once(':').map_or(user, |(_, password)| password));
                // That `@` may be in the query, and what follows it is then no host.
                url = if user.contains(['?', '#']) { "" } else { host };
                masked.extend([MASK, if url.is_empty() { "" } else { "@" }]);
            }
            None if is_whole && is_cut && !url.contains('/') => url = MASK,
            _ => {}
        }
        let start = match is_whole {
            true => url.find(['?', '#']),
            false => url.find('?').filter(|&at| url[at..].contains('=')),
        };
        let Some((kept, query)) = start.map(|at| url.split_at(at + 1)) else {
            return masked + url;
        };
        self.add(query);
        let values = query.split(['&', '#']).filter_map(|it| it.split_once('='));
        values.for_each(|(_, value)| self.add(value));
        masked + kept + MASK
    }

    fn mask_tokens(&mut self, text: &str) -> String {
        if let Some((start, _)) = text.split_once("PRIVATE KEY-----") {
            return [start, MASK].concat();
        }
        let is_part = |character| is_name_character(character) || character == '.';
        let mut masked = String::new();
        for spaced in text.split_inclusive(|character| !is_part(character)) {
            let word = spaced.trim_end_matches(|character| !is_part(character));
            let is_token = word.len() >= SHORTEST_TOKEN
                && TOKEN_PREFIXES.iter().any(|start| word.starts_with(start))
                && word.contains(char::is_uppercase);
            masked.extend([if is_token { MASK } else { word }, &spaced[word.len()..]]);
        }
        masked
    }

    /// Masks all that follows the likes of `password=`, `"token":` and `--api-key `.
    fn mask_setting(&mut self, text: String) -> String {
        for (at, separator) in text.match_indices(['=', ':', ' ']) {
            let before = text[..at].trim_end_matches(['"', '\'', ' ']);
            let name = &before[before.trim_end_matches(is_name_character).len()..];
            let is_setting =
                separator != " " || name.starts_with('-') || name.eq_ignore_ascii_case("bearer");
            if is_setting && at + 1 < text.len() && is_secret_name(name, &COUNTED) {
                let mut words = text[at + 1..].split(['"', '\'', ' ', ',', ';', '\r', '\n']);
                words
                    .find(|word| !word.is_empty())
                    .inspect(|it| self.add(it));
                return [&text[..=at], MASK].concat();
            }
        }
        text
    }

    fn mask_copies(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| {
            let start = &secret[..secret.ceil_char_boundary(COPY_START)];
            let text = text.replace(secret, MASK);
            match text.split_once(start) {
                Some((before, _)) => [before, MASK].concat(),
                None => text,
            }
        })
    }

    fn finish_variables(&self, variables: &mut [Variable]) {
        for Variable { name, value, .. } in variables {
            shorten(name);
            self.finish(value);
        }
    }

    /// Masks the copies of secrets, and only then cuts.
    fn finish(&self, value: &mut Value) {
        match value {
            Value::Text { text, is_cut } => {
                let masked = self.mask_copies(text);
                let (kept, is_longer) = cut(&masked);
                (*text, *is_cut) = (kept.into(), *is_cut || is_longer);
            }
            Value::Items {
                type_name, items, ..
            } => {
                shorten(type_name);
                items.truncate(MAX_ITEMS);
                items.iter_mut().for_each(|item| self.finish(item));
            }
            Value::Fields {
                type_name, fields, ..
            } => {
                shorten(type_name);
                fields.truncate(MAX_FIELDS);
                self.finish_variables(fields);
            }
            Value::Symbol(name) | Value::Opaque(name) => shorten(name),
            _ => {}
        }
    }
}

fn shorten(name: &mut Arc<str>) {
    if let (start, true) = cut(name) {
        *name = start.into();
    }
}

/// The start of the text, and whether it has more.
fn cut(text: &str) -> (&str, bool) {
    let end = text.char_indices().nth(MAX_TEXT_LENGTH);
    end.map_or((text, false), |(end, _)| (&text[..end], true))
}

fn is_secret(name: &str, value: &Value) -> bool {
    match value {
        Value::Absent(_) | Value::Bool(_) | Value::Opaque(_) | Value::Tensor { .. } => false,
        Value::Int(_) => is_secret_name(name, &COUNTED),
        _ => is_secret_name(name, &[]),
    }
}

fn is_secret_label(value: &Value) -> bool {
    matches!(value, Value::Text { text, .. }
        if text.chars().all(is_name_character) && is_secret_name(text, &[]))
}

fn is_secret_name(name: &str, harmless: &[&str]) -> bool {
    let mut spaced = String::new();
    let mut is_after_lower = false;
    for character in name.chars() {
        if character.is_uppercase() && is_after_lower {
            spaced.push(' ');
        }
        is_after_lower = character.is_lowercase();
        spaced.push(character.to_ascii_lowercase());
    }
    let whole = name.to_ascii_lowercase();
    let is_secret_word = |word: &str| {
        SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|end| word.ends_with(end))
    };
    SECRET_PARTS.iter().any(|part| whole.contains(part))
        || (spaced.split(|character: char| !character.is_alphabetic()))
            .any(|word| is_secret_word(word) && !harmless.contains(&word))
}

fn is_name_character(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '-')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_judged_by_their_words() {
        let text = Value::text("value");
        for name in [
            "key",
            "HF_TOKEN",
            "apikey",
            "accessKeyId",
            "db_passwd",
            "pass",
            "tokens",
        ] {
            assert!(is_secret(name, &text), "{name}");
        }
        for name in ["tokenizer", "keyboard", "passes", "author", "step"] {
            assert!(!is_secret(name, &text), "{name}");
        }
        assert!(is_secret("key", &Value::Int(1)));
        assert!(!is_secret("max_tokens", &Value::Int(1)));
    }

    #[test]
    fn urls_and_settings_lose_their_secret_parts() {
        for (text, masked) in [
            ("s3://bucket/a", "s3://bucket/a"),
            (
                "get https://a:b/c@host/d?e=f now",
                "get https://***@host/d?*** now",
            ),
            ("https://host/?mail=a@b&sig=c", "https://***"),
            ("a://u@h b://h#t", "a://***@h b://h#***"),
            ("host=db password=a b", "host=db password=***"),
            ("{\"token\": \"é\"}", "{\"token\":***"),
            ("run --api-key abc", "run --api-key ***"),
            ("curl -u ada:abc host", "curl -u ada:***"),
            ("curl -s --user='ada:a b'", "curl -s --user='ada:***"),
            ("curl -uada:abc", "curl -uada:***"),
            ("python -u job.py host:80", "python -u job.py host:80"),
            ("the key is missing", "the key is missing"),
            ("GET /a?sig=b HTTP/1.1", "GET /a?*** HTTP/1.1"),
            ("me:abc@db:5432", "***@db:5432"),
            ("me@example.org, why?", "me@example.org, why?"),
            ("use hf_aBcDeFgHiJkLmNoPqRsT.", "use ***"),
            ("hf_model_name_or_path_1", "hf_model_name_or_path_1"),
            ("-----BEGIN PRIVATE KEY-----\nabc", "-----BEGIN ***"),
        ] {
            assert_eq!(Secrets::default().mask_text(text, false), masked);
        }
        let cut = Secrets::default().mask_text("https://me:passw", true);
        assert_eq!(cut, "https://***");
    }

    #[test]
    fn a_password_in_a_list_of_arguments_is_masked_with_its_copies() {
        let arguments = |login| ["curl", "-u", login, "host:80"].map(Value::text);
        let list = |login| Value::Items {
            type_name: "list".into(),
            length: 4,
            items: arguments(login).into(),
        };
        let (mut secrets, mut value) = (Secrets::default(), list("ada:hunter2"));
        secrets.mask_parts(&mut value);
        assert_eq!(value, list("ada:***"));
        assert_eq!(secrets.mask_copies("hello hunter2"), "hello ***");
    }
}
