//! A frame's variables as the values that a report shows.

mod arrays;

use hangprobe_model::{Absence, MAX_FIELDS, MAX_ITEMS, MAX_VARIABLES, Value, Variable};

use super::{Frame, Object, Value as Scalar};

/// Of containers within containers.
const DEPTH: u32 = 2;
/// Of a larger dict only the length is read.
const MAX_DICT_LENGTH: u64 = 1024;
/// More than is shown, so that a secret is recognised before the text is cut.
const MAX_CHARACTERS: usize = 512;
/// `CO_VARARGS` and `CO_VARKEYWORDS`
const STARRED_ARGUMENTS: i32 = 0xc;

/// What a module imports and defines, which is not its state.
const DEFINITIONS: [&str; 4] = ["module", "function", "builtin_function_or_method", "type"];
const NAMESPACES: [&str; 2] = ["Namespace", "types.SimpleNamespace"];

impl Frame<'_> {
    /// With the number of those that were left out. `None` once other code runs at the frame's address.
    pub fn variables(&self) -> Option<(Vec<Variable>, usize)> {
        let names = self.names()?;
        let arguments = names.slots.iter().take(self.argument_count()?);
        let mut bound = self.locals();
        if self.function() == "<module>" {
            let globals = self.globals()?.items()?.into_iter();
            let state = globals.filter(|(_, it)| !DEFINITIONS.iter().any(|d| it.is_instance(d)));
            let named = state.filter_map(|(name, object)| Some((name.string()?, object)));
            // A comprehension's variable hides the module's.
            let mut globals: Vec<_> = named
                .filter(|(name, _)| !name.starts_with("__") && self.local(name).is_none())
                .collect();
            globals.append(&mut bound);
            bound = globals;
        }
        bound.retain(|(name, _)| !name.starts_with('.'));
        // A script's state comes after its constants.
        let omitted = bound.len().saturating_sub(MAX_VARIABLES);
        match self.function() {
            "<module>" => drop(bound.drain(..omitted)),
            _ => bound.truncate(MAX_VARIABLES),
        }
        let variables = bound.into_iter().map(|(name, object)| Variable {
            is_argument: arguments.clone().any(|(argument, _)| *argument == name),
            value: match value(object, DEPTH) {
                Value::Opaque(_) if name == "self" => or_unreadable(attributes(object, DEPTH - 1)),
                value => value,
            },
            name: name.into(),
        });
        Some((variables.collect(), omitted))
    }

    /// Whether both are one call, at one line.
    pub fn is_at_place_of(&self, other: &Frame) -> bool {
        (self.address, self.code_address, self.line())
            == (other.address, other.code_address, other.line())
    }

    /// The counts and the flags lie around `co_stacksize`.
    fn argument_count(&self) -> Option<usize> {
        let offsets: [i64; 3] = match self.objects.version.0 {
            ..=10 => [-16, -8, 4],
            11 => [-12, -4, -20],
            _ => [-12, -4, -16],
        };
        let base = self.code_address + self.objects.layout.code.stack_size;
        let [positional, keyword, flags] = offsets.map(|offset| {
            (self.objects).read(|heap| heap.memory.int(base.wrapping_add_signed(offset)))
        });
        let starred = (flags? & STARRED_ARGUMENTS).count_ones() as usize;
        Some(usize::try_from(positional?.checked_add(keyword?)?).ok()? + starred)
    }
}

fn or_unreadable(value: Option<Value>) -> Value {
    value.unwrap_or(Value::Absent(Absence::Unreadable))
}

fn value(object: Object, depth: u32) -> Value {
    or_unreadable(read(object, depth))
}

fn read(object: Object, depth: u32) -> Option<Value> {
    let type_name = object.type_name()?;
    if object.is_instance("Enum") {
        let members = object.class_attribute("_member_map_")?.items()?;
        let member = members.into_iter().find(|(_, member)| *member == object);
        let member = member.and_then(|(name, _)| name.string());
        return Some(member.map_or(Value::Opaque((*type_name).into()), |member| {
            Value::Symbol(format!("{type_name}.{member}").into())
        }));
    }
    let known = (object.value().map(scalar))
        .or_else(|| Some(text(&path(object, DEPTH)?)))
        .or_else(|| arrays::read(object))
        .or_else(|| container(object, depth));
    let is_record = || {
        NAMESPACES.iter().any(|name| object.is_instance(name))
            || object.class_attribute("__dataclass_fields__").is_some()
    };
    match known {
        None if depth > 0 && is_record() => attributes(object, depth - 1),
        known => known.or_else(|| Some(Value::Opaque((*type_name).into()))),
    }
}

fn scalar(value: Scalar) -> Value {
    match value {
        Scalar::None => Value::Symbol("None".into()),
        Scalar::Bool(truth) => Value::Bool(truth),
        Scalar::Int(number) => Value::Int(number),
        Scalar::Float(number) => Value::float(number),
        Scalar::Str(string) => text(&string),
        Scalar::Bytes(bytes) => text(&String::from_utf8_lossy(&bytes)),
    }
}

fn text(whole: &str) -> Value {
    let text: String = whole.chars().take(MAX_CHARACTERS).collect();
    Value::Text {
        is_cut: text.len() < whole.len(),
        text: text.into(),
    }
}

/// A path has its text only once that has been asked for.
fn path(object: Object, depth: u32) -> Option<String> {
    let is_path = object.is_instance("PurePath") && depth > 0;
    let field = |name| object.attribute(name).filter(|_| is_path);
    if let Some(text) = field("_str") {
        return text.string();
    }
    let parts = field("_raw_paths").or_else(|| field("_parts"))?;
    let mut whole = std::path::PathBuf::new();
    for part in parts.elements(MAX_CHARACTERS)? {
        whole.push(part.string().or_else(|| path(part, depth - 1))?);
    }
    whole.into_os_string().into_string().ok()
}

fn container(object: Object, depth: u32) -> Option<Value> {
    let (type_name, length) = ((*object.type_name()?).into(), object.length()?);
    let limit = |limit| if depth > 0 { limit } else { 0 };
    // A field's name may be what marks a secret.
    if let Some(names) = field_names(object).filter(|_| depth > 0) {
        let fields = names.into_iter().zip(object.elements(MAX_FIELDS)?);
        let field = |(name, item)| Variable::new(name, value(item, depth - 1));
        return Some(Value::Fields {
            type_name,
            fields: fields.map(field).collect(),
            length,
        });
    }
    if !object.is_instance("dict") {
        let items = object.elements(limit(MAX_ITEMS))?.into_iter();
        return Some(Value::Items {
            type_name,
            items: items.map(|item| value(item, depth - 1)).collect(),
            length,
        });
    }
    let entries = match depth > 0 && length <= MAX_DICT_LENGTH {
        true => object.items()?,
        false => Vec::new(),
    };
    let most = if depth == DEPTH {
        MAX_FIELDS
    } else {
        MAX_ITEMS
    };
    let field = |(key, item): (Object, Object)| {
        let name = match read(key, 0)? {
            Value::Text { text, .. } | Value::Symbol(text) => text,
            Value::Int(number) => number.to_string().into(),
            _ => return None,
        };
        Some(Variable::new(name, value(item, depth - 1)))
    };
    Some(Value::Fields {
        type_name,
        fields: entries.into_iter().take(most).filter_map(field).collect(),
        length,
    })
}

/// Of a named tuple.
fn field_names(object: Object) -> Option<Vec<String>> {
    let names = object.of_type("tuple")?.class_attribute("_fields")?;
    let names = names.elements(MAX_FIELDS)?.into_iter();
    names.map(Object::string).collect()
}

/// Those that have a value to show. Every module of PyTorch has a dozen private containers, which are left out.
fn attributes(object: Object, depth: u32) -> Option<Value> {
    let mut all = object.attributes();
    // Their order differs between versions. The private ones are the first to be left out.
    all.sort_by_cached_key(|(name, _)| (name.starts_with('_'), name.clone()));
    let length = all.len() as u64;
    let fields = all.into_iter().filter_map(|(name, attribute)| {
        let is_private = name.starts_with('_');
        match value(attribute, if is_private { 0 } else { depth }) {
            Value::Opaque(_) => None,
            Value::Items { .. } | Value::Fields { .. } if is_private => None,
            value => Some(Variable::new(name, value)),
        }
    });
    Some(Value::Fields {
        type_name: (*object.type_name()?).into(),
        fields: fields.take(MAX_FIELDS).collect(),
        length,
    })
}
