//! Goes down through the blocks and inlined calls that hold an address, and lists their variables.

use std::ops::Range;

use gimli::{AttributeValue, DwAt, DwTag, Operation};
use hangprobe_model::CodeAddress;
use rustc_hash::FxHashSet;

use super::locations;
use super::place::{Argument, ArgumentKey, CallSite, Declared, Place};
use super::types::Types;
use crate::debug_info::{Entry, LineTable};

const NESTING_LIMIT: usize = 512;
/// For one frame.
const VARIABLE_LIMIT: usize = 256;
const ARGUMENT_LIMIT: usize = 32;

pub(super) fn place(
    function: &Entry,
    rows: &LineTable,
    at: CodeAddress,
    types: &mut Types,
) -> Option<Place> {
    let address = at.lookup();
    let language = function.unit.language();
    // The scopes of each frame, and each scope's children, outermost first.
    let mut frames: Vec<Vec<(Entry, Vec<Entry>)>> = Vec::new();
    let mut next = Some(function.clone());
    for _ in 0..NESTING_LIMIT {
        let Some(scope) = next else { break };
        let children = scope.children();
        next = inner_scope(&children, address, 0);
        if scope.tag() != gimli::DW_TAG_lexical_block {
            frames.push(Vec::new());
        }
        frames.last_mut()?.push((scope, children));
    }
    let (call, may_jump) = calls(function, address);
    let frames = frames.iter().rev();
    let entered = first_range(function)?;
    let body = matches!(at, CodeAddress::Exact(_))
        .then(|| rows.end_of_prologue(entered.clone()))
        .flatten();
    Some(Place {
        frames: frames
            .map(|scopes| variables(scopes, rows, at, language, types))
            .collect(),
        frame_base: locations::expression(function, gimli::DW_AT_frame_base, address),
        sole_entry: (!may_jump).then_some(entered.start),
        body,
        is_in_prologue: body.is_some_and(|body| (entered.start..body).contains(&address)),
        call,
    })
}

/// A block without addresses is gone, though blocks within it may have some.
fn inner_scope<'a>(children: &[Entry<'a>], address: u64, depth: usize) -> Option<Entry<'a>> {
    children.iter().find_map(|child| match child.tag() {
        gimli::DW_TAG_lexical_block if !has_code(child) && depth < NESTING_LIMIT => {
            inner_scope(&child.children(), address, depth + 1)
        }
        gimli::DW_TAG_lexical_block | gimli::DW_TAG_inlined_subroutine => {
            child.covers(address).then(|| child.clone())
        }
        _ => None,
    })
}

fn has_code(entry: &Entry) -> bool {
    entry.raw.has_attr(gimli::DW_AT_low_pc) || entry.raw.has_attr(gimli::DW_AT_ranges)
}

fn is_variable(tag: DwTag) -> bool {
    matches!(tag, gimli::DW_TAG_formal_parameter | gimli::DW_TAG_variable)
}

/// Arguments first. Of several with one name, only the innermost is listed.
fn variables<'a>(
    scopes: &[(Entry<'a>, Vec<Entry<'a>>)],
    rows: &LineTable,
    at: CodeAddress,
    language: Option<gimli::DwLang>,
    types: &mut Types,
) -> Vec<Declared> {
    let all = scopes.iter().flat_map(|(scope, children)| {
        members(scope, children)
            .into_iter()
            .map(move |entry| (entry, scope))
    });
    let named = all.filter_map(|(entry, scope)| Some((name_of(&entry)?, entry, scope)));
    let mut named: Vec<_> = named.take(VARIABLE_LIMIT).collect();
    let mut seen = FxHashSet::default();
    named.reverse();
    named.retain(|(name, ..)| seen.insert(name.clone()));
    named.reverse();
    named.sort_by_key(|(_, entry, _)| entry.tag() != gimli::DW_TAG_formal_parameter);

    let declare = |(name, entry, scope): (String, Entry, &Entry)| {
        let is_argument = entry.tag() == gimli::DW_TAG_formal_parameter;
        let has_slot = has_slot(&entry);
        // Rust starts a block behind each declaration, and Fortran declares all before it runs any.
        let may_be_unset = has_slot && !is_argument && is_like_c(language);
        Declared {
            name: name.into(),
            is_argument,
            of_type: types.of_variable(&entry, at.lookup(), language),
            location: match at {
                CodeAddress::Return(address) if is_argument => {
                    locations::of_argument_in_call(&entry, address)
                }
                _ => locations::of_variable(&entry, at.lookup()),
            },
            has_slot,
            unset_until: may_be_unset
                .then(|| unset_until(&entry, scope, rows))
                .flatten(),
        }
    };
    named.into_iter().map(declare).collect()
}

fn has_slot(variable: &Entry) -> bool {
    let code = variable
        .own(gimli::DW_AT_location)
        .and_then(|location| location.exprloc_value());
    let first = code.and_then(|code| {
        code.operations(variable.unit.parsed.encoding())
            .next()
            .ok()?
    });
    matches!(
        first,
        Some(Operation::FrameOffset { .. } | Operation::RegisterOffset { .. })
    )
}

/// A call on the line of a declaration is likely to give the variable its value, unless that is a loop's counter.
fn unset_until(variable: &Entry, scope: &Entry, rows: &LineTable) -> Option<u32> {
    let line = variable
        .holder(gimli::DW_AT_decl_line)?
        .number(gimli::DW_AT_decl_line)?;
    let line = u32::try_from(line).ok()?;
    let block = first_range(scope).filter(|_| scope.tag() == gimli::DW_TAG_lexical_block);
    line.checked_sub(
        block
            .is_some_and(|block| rows.is_loop_on(block, line))
            .into(),
    )
}

fn is_like_c(language: Option<gimli::DwLang>) -> bool {
    let name = language.and_then(|language| language.static_string());
    name.is_none_or(|name| name.starts_with("DW_LANG_C"))
}

/// The variables of one scope, in the order of the source. An instance of an inlined function may leave out those that
/// are gone, and may put the rest in any order.
fn members<'a>(scope: &Entry<'a>, children: &[Entry<'a>]) -> Vec<Entry<'a>> {
    let mut own = flattened(children);
    let Some(origin) = scope.origin() else {
        return own;
    };
    let mut origins: Vec<_> = own.iter().map(|entry| Some(entry.origin()?.id())).collect();
    let instance = |entry: Entry<'a>| match origins.iter().position(|&id| id == Some(entry.id())) {
        Some(index) => {
            origins.remove(index);
            own.remove(index)
        }
        None => entry,
    };
    let listed: Vec<_> = flattened(&origin.children())
        .into_iter()
        .map(instance)
        .collect();
    [listed, own].concat()
}

/// With the members of Fortran's common blocks and of C++'s parameter packs.
fn flattened<'a>(children: &[Entry<'a>]) -> Vec<Entry<'a>> {
    let contents = |child: &Entry<'a>| match child.tag() {
        gimli::DW_TAG_common_block | gimli::DW_TAG_GNU_formal_parameter_pack => {
            child.children_if(is_variable)
        }
        tag if is_variable(tag) => vec![child.clone()],
        _ => Vec::new(),
    };
    children
        .iter()
        .flat_map(contents)
        .take(VARIABLE_LIMIT)
        .collect()
}

/// `None` for what the compiler made up, and for the declaration of a global variable. What a lambda or an OpenMP region
/// captures is marked as made up too, but has its own name.
fn name_of(entry: &Entry) -> Option<String> {
    let has = |flag| entry.holder(flag).is_some_and(|holder| holder.is(flag));
    let name = entry.name()?;
    let is_hidden = has(gimli::DW_AT_artificial) && (name.starts_with('_') || name.contains('.'));
    let is_elsewhere = has(gimli::DW_AT_declaration) && !entry.raw.has_attr(gimli::DW_AT_location);
    (!is_hidden && !is_elsewhere).then_some(name)
}

/// Of a function with a cold part, the first range is the one that is entered.
fn first_range(scope: &Entry) -> Option<Range<u64>> {
    let range = scope
        .unit
        .get()
        .die_ranges(&scope.raw)
        .ok()?
        .next()
        .ok()??;
    Some(range.begin..range.end)
}

/// The call at the address, and whether the function may make a tail call.
fn calls(function: &Entry, address: u64) -> (Option<CallSite>, bool) {
    let lists_tail_calls = [
        gimli::DW_AT_call_all_calls,
        gimli::DW_AT_call_all_source_calls,
        gimli::DW_AT_call_all_tail_calls,
        gimli::DW_AT_GNU_all_call_sites,
        gimli::DW_AT_GNU_all_source_call_sites,
        gimli::DW_AT_GNU_all_tail_call_sites,
    ];
    let mut may_jump = !lists_tail_calls.into_iter().any(|flag| function.is(flag));
    let mut found = None;
    let is_whole = function.visit(true, |raw| {
        let (returns_to, is_tail) = match raw.tag() {
            gimli::DW_TAG_call_site => (gimli::DW_AT_call_return_pc, gimli::DW_AT_call_tail_call),
            gimli::DW_TAG_GNU_call_site => (gimli::DW_AT_low_pc, gimli::DW_AT_GNU_tail_call),
            _ => return,
        };
        let end = || {
            function
                .unit
                .get()
                .attr_address(raw.attr_value(returns_to)?)
                .ok()?
        };
        if raw.has_attr(is_tail) {
            may_jump = true;
        } else if end() == Some(address.wrapping_add(1)) {
            found = Some(raw.offset());
        }
    });
    let site = found.and_then(|offset| function.unit.entry(offset));
    (
        site.map(|site| call_site(&site, address)),
        may_jump || is_whole.is_none(),
    )
}

fn call_site(site: &Entry, address: u64) -> CallSite {
    let either = |entry: &Entry, names: [DwAt; 2]| {
        names
            .into_iter()
            .find_map(|name| locations::expression(entry, name, address))
    };
    let argument = |entry: &Entry| {
        Some(Argument {
            key: argument_key(entry)?,
            value: either(
                entry,
                [gimli::DW_AT_call_value, gimli::DW_AT_GNU_call_site_value],
            ),
            pointee: either(
                entry,
                [
                    gimli::DW_AT_call_data_value,
                    gimli::DW_AT_GNU_call_site_data_value,
                ],
            ),
        })
    };
    CallSite {
        target: either(
            site,
            [gimli::DW_AT_call_target, gimli::DW_AT_GNU_call_site_target],
        ),
        arguments: site
            .children()
            .iter()
            .filter_map(argument)
            .take(ARGUMENT_LIMIT)
            .collect(),
    }
}

fn argument_key(entry: &Entry) -> Option<ArgumentKey> {
    let Some(location) = entry.own(gimli::DW_AT_location) else {
        let parameter =
            (entry.own(gimli::DW_AT_call_parameter)).or(entry.own(gimli::DW_AT_abstract_origin));
        return match parameter? {
            AttributeValue::UnitRef(offset) => {
                Some(entry.unit.parsed.offset().0.checked_add(offset.0)?)
            }
            AttributeValue::DebugInfoRef(offset) => Some(offset.0),
            _ => None,
        }
        .map(ArgumentKey::Removed);
    };
    let mut operations = location
        .exprloc_value()?
        .operations(entry.unit.parsed.encoding());
    match (operations.next().ok()??, operations.next().ok()?) {
        (Operation::Register { register }, None) => Some(ArgumentKey::Register(register.0)),
        _ => None,
    }
}
