//! Masks what may be a secret, and cuts values to their stated length.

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

pub(super) fn mask_and_cut(frame: &mut FrameVariables) {
    frame.omitted += frame.variables.len().saturating_sub(MAX_VARIABLES);
    frame.variables.truncate(MAX_VARIABLES);
    frame.variables.iter_mut().for_each(clean_variable);
}

fn clean_variable(variable: &mut Variable) {
    if is_secret(&variable.name, &variable.value) {
        variable.value = Value::Absent(Absence::Masked);
    }
    // The key of a dict is the target's data too.
    variable.name = cut(&mask_text(&variable.name, false)).0.into();
    clean(&mut variable.value);
}

fn clean(value: &mut Value) {
    match value {
        Value::Text { text, is_cut } => {
            let masked = mask_text(text, *is_cut);
            let (kept, is_longer) = cut(&masked);
            (*text, *is_cut) = (kept.into(), *is_cut || is_longer);
        }
        Value::Items {
            type_name, items, ..
        } => {
            *type_name = cut(type_name).0.into();
            items.truncate(MAX_ITEMS);
            // As in `["--token", "abc"]` and `("Authorization", "abc")`.
            let mut follows_name = false;
            for item in items {
                let is_name = matches!(item, Value::Text { text, .. } if is_secret_label(text));
                if std::mem::replace(&mut follows_name, is_name) {
                    *item = Value::Absent(Absence::Masked);
                }
                clean(item);
            }
        }
        Value::Fields {
            type_name, fields, ..
        } => {
            *type_name = cut(type_name).0.into();
            fields.truncate(MAX_FIELDS);
            fields.iter_mut().for_each(clean_variable);
        }
        Value::Symbol(name) | Value::Opaque(name) => *name = cut(name).0.into(),
        _ => {}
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

fn is_secret_label(text: &str) -> bool {
    text.chars().all(is_name_character) && is_secret_name(text, &[])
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

fn mask_text(text: &str, is_cut: bool) -> String {
    mask_settings(&mask_urls(text, is_cut))
}

/// Masks the user part of each URL, and all from its query or fragment on.
fn mask_urls(text: &str, is_cut: bool) -> String {
    let (mut masked, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("://") {
        let (mut url, after) =
            after.split_at(after.find(char::is_whitespace).unwrap_or(after.len()));
        masked.extend([before, "://"]);
        // A password may hold any character, so the last `@` counts.
        if let Some((user, host)) = url.rsplit_once('@') {
            // That `@` may be in the query, and what follows it is then no host.
            url = if user.contains(['?', '#']) { "" } else { host };
            masked.extend([MASK, if url.is_empty() { "" } else { "@" }]);
        } else if is_cut && after.is_empty() && !url.contains('/') {
            url = MASK;
        }
        match url.find(['?', '#']) {
            Some(query) => masked.extend([&url[..=query], MASK]),
            None => masked.push_str(url),
        }
        rest = after;
    }
    masked + rest
}

/// Masks all that follows the likes of `password=`, `"token":` and `--api-key `.
fn mask_settings(text: &str) -> String {
    for (at, separator) in text.match_indices(['=', ':', ' ']) {
        let before = text[..at].trim_end_matches(['"', '\'', ' ']);
        let name = &before[before.trim_end_matches(is_name_character).len()..];
        let is_setting =
            separator != " " || name.starts_with('-') || name.eq_ignore_ascii_case("bearer");
        if is_setting && at + 1 < text.len() && is_secret_name(name, &COUNTED) {
            return [&text[..=at], MASK].concat();
        }
    }
    text.to_owned()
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
            ("the key is missing", "the key is missing"),
        ] {
            assert_eq!(mask_text(text, false), masked);
        }
        assert_eq!(mask_text("https://me:passw", true), "https://***");
    }
}
