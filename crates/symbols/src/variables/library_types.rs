//! The strings, vectors and atomics of libstdc++ and of Rust, known by their names and those of their members.

use super::members::find;
use super::place::Shape;
use super::types::{Context, Language, Types, underlying};
use crate::debug_info::Entry;

impl Types {
    pub fn library_type(&mut self, entry: &Entry, context: Context) -> Option<Shape> {
        let name = entry.name()?;
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let offset = |member| Some(find(entry, member)?.bit_offset / 8);
        let text = |address, length| {
            Some(Shape::Text {
                address: offset(address)?,
                length: offset(length)?,
            })
        };
        let pointee = |member| {
            let pointer = underlying(&find(entry, member)?.of_type)?;
            (pointer.tag() == gimli::DW_TAG_pointer_type).then(|| pointer.of_type())?
        };
        let mut sequence = |element, address, extent, is_counted| {
            context.may_open_array().then_some(())?;
            Some(Shape::Sequence {
                element: self.get(Some(element), context.inside()),
                address: offset(address)?,
                extent: offset(extent)?,
                is_counted,
            })
        };
        let wrapped = match context.language {
            Language::C if starts(&["basic_string<char,"]) => {
                return text("_M_p", "_M_string_length").or_else(|| declared_string(entry));
            }
            Language::C if starts(&["basic_string_view<char,"]) => return text("_M_str", "_M_len"),
            Language::C if starts(&["vector<"]) => {
                return sequence(pointee("_M_start")?, "_M_start", "_M_finish", false);
            }
            Language::C if starts(&["array<"]) => "_M_elems",
            Language::C if starts(&["atomic<"]) => "_M_i",
            Language::Rust if ["&str", "&mut str", "&std::path::Path"].contains(&&*name) => {
                return text("data_ptr", "length");
            }
            Language::Rust if name == "String" || name == "PathBuf" => {
                return text("pointer", "len");
            }
            Language::Rust if starts(&["&[", "&mut ["]) => {
                return sequence(pointee("data_ptr")?, "data_ptr", "length", true);
            }
            Language::Rust if starts(&["Vec<"]) => {
                let parameters =
                    entry.children_if(|tag| tag == gimli::DW_TAG_template_type_parameter);
                return sequence(parameters.first()?.of_type()?, "pointer", "len", true);
            }
            Language::Rust
                if starts(&["Atomic", "Cell<", "UnsafeCell<"]) && is_in(entry, &["core"]) =>
            {
                "value"
            }
            _ => return None,
        };
        Some(Shape::Wrapper(self.member(find(entry, wrapped)?, context)))
    }
}

/// Clang leaves it to the library to describe `std::string` in full. The namespace names the ABI, which fixes the layout.
fn declared_string(entry: &Entry) -> Option<Shape> {
    is_in(entry, &["std", "__cxx11"]).then_some(Shape::Text {
        address: 0,
        length: 8,
    })
}

/// Whether the entry is anywhere within these nested namespaces.
fn is_in(entry: &Entry, namespaces: &[&str]) -> bool {
    let wanted = entry.raw.offset();
    let step = |outer: Entry<'_>, name: &&str| -> Option<_> {
        let mut holder = None;
        outer.visit(false, |child| {
            if child.offset() < wanted {
                holder = Some(child.offset());
            } else if child.offset() == wanted {
                holder = None;
            }
        });
        let holder = entry.unit.entry(holder?)?;
        (holder.tag() == gimli::DW_TAG_namespace && holder.name()? == *name).then_some(holder)
    };
    let root = entry.unit.entry(entry.unit.parsed.root_offset());
    root.and_then(|root| namespaces.iter().try_fold(root, step))
        .is_some()
}
