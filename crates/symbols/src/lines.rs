//! Files, lines and inlined calls, from DWARF.

use std::sync::Arc;

use gimli::{AttributeValue, DwAt};

use crate::debug_info::{DebugInfo, Entry};
use crate::demangle::{demangle, demangle_fortran};

const INLINING_LIMIT: usize = 512;

/// One function at an address: the one that holds it, or one inlined there.
#[derive(Clone, Default)]
pub(crate) struct SourceFrame {
    pub function: Option<Arc<str>>,
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
    pub is_fortran: bool,
}

/// Innermost first. Empty where the debug information does not cover the address.
pub(crate) fn frames(info: &mut DebugInfo, address: u64) -> Vec<SourceFrame> {
    let Some(code) = info.unit_at(address) else {
        return Vec::new();
    };
    let inner = |outer: &_| code.inlined_at(outer, address);
    let functions = std::iter::successors(code.function_at(address), inner);
    let functions: Vec<_> = functions.take(INLINING_LIMIT).collect();
    let (mut file, mut line) = code.lines.at(address).unzip();
    let at = |file: Option<u64>, line: Option<u32>| SourceFrame {
        file: file.and_then(|number| code.lines.file(number)),
        line: line.filter(|&line| line != 0),
        ..SourceFrame::default()
    };
    let Some(innermost) = functions.last() else {
        return Vec::from_iter(file.map(|_| at(file, line)));
    };
    let is_fortran = innermost.unit.language().is_some_and(is_fortran);
    let demangle = if is_fortran {
        demangle_fortran
    } else {
        demangle
    };
    let frames = functions.iter().rev().map(|function| {
        let frame = SourceFrame {
            function: name_of(function).map(|name| demangle(&name).into()),
            is_fortran,
            ..at(file, line)
        };
        file = match function.own(gimli::DW_AT_call_file) {
            Some(AttributeValue::FileIndex(number)) => Some(number),
            _ => None,
        };
        line = (function.number(gimli::DW_AT_call_line)).and_then(|line| line.try_into().ok());
        frame
    });
    frames.collect()
}

/// Reads what [`frames`] needs for any address of the unit at this one.
pub(crate) fn load(info: &mut DebugInfo, address: u64) {
    if let Some(code) = info.unit_at(address) {
        code.function_at(address);
        // No row has this address, so the whole line program is run.
        code.lines.at(u64::MAX);
    }
}

fn name_of(function: &Entry) -> Option<String> {
    const BEST_FIRST: [DwAt; 3] = [
        gimli::DW_AT_linkage_name,
        gimli::DW_AT_MIPS_linkage_name,
        gimli::DW_AT_name,
    ];
    function.declarations().find_map(|entry| {
        let name = BEST_FIRST.into_iter().find_map(|name| entry.own(name))?;
        let name = entry.unit.get().attr_string(name).ok()?;
        Some(name.to_string_lossy().into_owned())
    })
}

fn is_fortran(language: gimli::DwLang) -> bool {
    language
        .static_string()
        .is_some_and(|name| name.starts_with("DW_LANG_Fortran"))
}
