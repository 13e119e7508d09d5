//! Which symbol covers an address. The nearest one is never good enough: in a stripped library it is nearly always wrong.

use std::cmp::Reverse;
use std::ffi::CStr;
use std::ops::Range;

use object::LittleEndian as Little;
use object::elf::{self, Sym64};
use object::read::elf::Sym;

use crate::Bytes;

/// Sorting costs about as much as this many scans, and a snapshot needs only one.
const SCANS_BEFORE_SORTING: u32 = 16;
/// A scan passes over the symbols that are not near a wanted address, by a hash of their page.
const PAGE: u64 = 4096;
const PAGE_SLOTS: usize = 1 << 13;

#[derive(Clone)]
pub(crate) struct SymbolTable {
    symbols: Bytes,
    strings: Bytes,
    /// The loader's table, in GNU's form.
    hashes: Option<Bytes>,
    scans: u32,
    /// The positions of the code symbols, by address.
    sorted: Vec<(u64, u32)>,
    longest: u64,
}

/// An address to name, and the best symbol so far.
pub(crate) struct Wanted {
    pub address: u64,
    /// From the unwind table, which gives an extent to the symbols of assembly that has no `.size`.
    pub function_start: Option<u64>,
    pub symbol: Option<Symbol>,
}

pub(crate) struct Symbol {
    pub name: String,
    pub extent: Range<u64>,
    merit: Merit,
}

/// Among the symbols that cover an address: the innermost, and among its aliases the one that people call it by.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Merit {
    has_size: bool,
    start: u64,
    is_function: bool,
    leading_underscores: Reverse<usize>,
    is_exported: bool,
    is_strong: bool,
    length: Reverse<usize>,
}

impl SymbolTable {
    pub fn new(symbols: Bytes, strings: Bytes) -> Self {
        Self {
            symbols,
            strings,
            hashes: None,
            scans: 0,
            sorted: Vec::new(),
            longest: 0,
        }
    }

    pub fn with_hashes(self, hashes: Option<Bytes>) -> Self {
        Self { hashes, ..self }
    }

    fn entries(&self) -> &[Sym64<Little>] {
        let count = self.symbols.len() / size_of::<Sym64<Little>>();
        object::pod::slice_from_bytes(&self.symbols, count).map_or(&[], |(entries, _)| entries)
    }

    fn name_and_rest(&self, entry: &Sym64<Little>) -> &[u8] {
        self.strings
            .get(entry.st_name(Little) as usize..)
            .unwrap_or_default()
    }

    pub fn address_of(&self, name: &str) -> Option<u64> {
        let is_named = |entry| {
            self.name_and_rest(entry)
                .strip_prefix(name.as_bytes())
                .is_some_and(|rest| rest.first() == Some(&0))
        };
        let candidates = self.in_bucket_of(name).unwrap_or(self.entries());
        let found =
            (candidates.iter()).find(|entry| !entry.is_undefined(Little) && is_named(entry));
        found.map(|entry| entry.st_value(Little))
    }

    /// The symbols whose hashes are like that of `name`. They lie side by side, and the last one's is marked.
    fn in_bucket_of(&self, name: &str) -> Option<&[Sym64<Little>]> {
        let hashes = self.hashes.as_deref()?;
        let (header, rest) = object::pod::from_bytes::<elf::GnuHashHeader<Little>>(hashes).ok()?;
        let words = rest.get(header.bloom_count.get(Little) as usize * size_of::<u64>()..)?;
        let (buckets, chains) =
            (words.as_chunks().0).split_at_checked(header.bucket_count.get(Little) as usize)?;
        let bucket = (elf::gnu_hash(name.as_bytes()) as usize).checked_rem(buckets.len())?;
        let first = u32::from_le_bytes(buckets[bucket]) as usize;
        if first == 0 {
            return Some(&[]);
        }
        let chain = chains.get(first.checked_sub(header.symbol_base.get(Little) as usize)?..)?;
        let last = chain.iter().position(|hash| hash[0] & 1 == 1)?;
        self.entries().get(first..=first + last)
    }

    /// `wanted` is in address order.
    pub fn improve(&mut self, wanted: &mut [Wanted]) {
        self.scans = self.scans.saturating_add(1);
        if self.scans < SCANS_BEFORE_SORTING {
            return self.scan(wanted);
        }
        if self.scans == SCANS_BEFORE_SORTING {
            self.sort();
        }
        for one in wanted.chunks_mut(1) {
            let Wanted {
                address,
                function_start,
                ..
            } = one[0];
            let lowest = address
                .saturating_sub(self.longest)
                .min(function_start.unwrap_or(address));
            let from = self.sorted.partition_point(|&(start, _)| start < lowest);
            let to = self.sorted.partition_point(|&(start, _)| start <= address);
            for &(start, position) in self.sorted[from..to].iter().rev() {
                if one[0]
                    .symbol
                    .as_ref()
                    .is_some_and(|best| best.merit.has_size && best.extent.start > start)
                {
                    break;
                }
                self.offer(&self.entries()[position as usize], one);
            }
        }
    }

    fn scan(&self, wanted: &mut [Wanted]) {
        let mut pages = [false; PAGE_SLOTS];
        let slot = |address: u64| (address / PAGE) as usize % PAGE_SLOTS;
        for one in &*wanted {
            // A symbol of at most a page starts in the page of the address, or in the one before.
            let starts = [one.address, one.address.saturating_sub(PAGE)];
            for start in starts.into_iter().chain(one.function_start) {
                pages[slot(start)] = true;
            }
        }
        for entry in self.entries() {
            let may_cover = pages[slot(entry.st_value(Little))] | (entry.st_size(Little) > PAGE);
            if may_cover && is_code(entry) {
                self.offer(entry, wanted);
            }
        }
    }

    fn sort(&mut self) {
        let code = || {
            self.entries()
                .iter()
                .zip(0..=u32::MAX)
                .filter(|(entry, _)| is_code(entry))
        };
        let mut sorted: Vec<_> = code()
            .map(|(entry, position)| (entry.st_value(Little), position))
            .collect();
        sorted.sort_unstable();
        let longest = code()
            .map(|(entry, _)| entry.st_size(Little))
            .max()
            .unwrap_or(0);
        (self.sorted, self.longest) = (sorted, longest);
    }

    fn offer(&self, entry: &Sym64<Little>, wanted: &mut [Wanted]) {
        let (start, size) = (entry.st_value(Little), entry.st_size(Little));
        let covers = |one: &&mut Wanted| match size {
            0 => one.address == start || one.function_start == Some(start),
            _ => one.address - start < size,
        };
        let first = wanted.partition_point(|one| one.address < start);
        for one in wanted[first..].iter_mut().take_while(covers) {
            let Some(symbol) = self.describe(entry) else {
                return;
            };
            let is_better =
                |best: &Symbol| (&symbol.merit, &best.name) > (&best.merit, &symbol.name);
            if one.symbol.as_ref().is_none_or(is_better) {
                one.symbol = Some(symbol);
            }
        }
    }

    fn describe(&self, entry: &Sym64<Little>) -> Option<Symbol> {
        let versioned = CStr::from_bytes_until_nul(self.name_and_rest(entry))
            .ok()?
            .to_string_lossy();
        // Arm's `$x` and `$d` only mark where code and data begin.
        let name = versioned
            .split('@')
            .next()
            .filter(|name| !name.is_empty() && !name.starts_with('$'))?;
        let start = entry.st_value(Little);
        let merit = Merit {
            has_size: entry.st_size(Little) != 0,
            start,
            is_function: entry.st_type() == elf::STT_FUNC,
            leading_underscores: Reverse(name.len() - name.trim_start_matches('_').len()),
            is_exported: entry.st_bind() != elf::STB_LOCAL,
            is_strong: entry.st_bind() == elf::STB_GLOBAL,
            length: Reverse(name.len()),
        };
        Some(Symbol {
            name: name.to_owned(),
            extent: start..start.saturating_add(entry.st_size(Little)),
            merit,
        })
    }
}

fn is_code(entry: &Sym64<Little>) -> bool {
    matches!(
        entry.st_type(),
        elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_NOTYPE
    ) && !entry.is_undefined(Little)
        && !entry.is_absolute(Little)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOCAL: u8 = 0x02;
    const GLOBAL: u8 = 0x12;
    const WEAK: u8 = 0x22;
    const DATA: u8 = 0x11;

    fn table(entries: &[(&str, u8, u64, u64)]) -> SymbolTable {
        let (mut symbols, mut strings) = (Vec::new(), vec![0]);
        for (name, info, start, size) in entries {
            symbols.extend(
                (strings.len() as u32)
                    .to_le_bytes()
                    .into_iter()
                    .chain([*info, 0, 1, 0]),
            );
            symbols.extend(start.to_le_bytes().into_iter().chain(size.to_le_bytes()));
            strings.extend(name.bytes().chain([0]));
        }
        SymbolTable::new(symbols.into(), strings.into())
    }

    #[test]
    fn scanning_and_searching_give_the_covering_symbol_or_none() {
        let mut table = table(&[
            ("__GI___read", LOCAL, 0x100, 0x20),
            ("__read", GLOBAL, 0x100, 0x20),
            ("read@@GLIBC_2.2.5", WEAK, 0x100, 0x20),
            ("outer", GLOBAL, 0x200, 0x100),
            ("inner", LOCAL, 0x240, 0x10),
            ("sizeless", GLOBAL, 0x400, 0),
            ("variable", DATA, 0x500, 0x10),
        ]);
        let cases = [
            (0x0ff, None, None),
            (0x11f, None, Some("read")),
            (0x120, None, None),
            (0x244, None, Some("inner")),
            (0x250, None, Some("outer")),
            (0x410, Some(0x400), Some("sizeless")),
            (0x430, Some(0x420), None),
            (0x504, None, None),
        ];
        for _ in 0..=SCANS_BEFORE_SORTING {
            let mut wanted = cases.map(|(address, function_start, _)| Wanted {
                address,
                function_start,
                symbol: None,
            });
            table.improve(&mut wanted);
            let names = wanted
                .each_ref()
                .map(|one| one.symbol.as_ref().map(|symbol| symbol.name.as_str()));
            assert_eq!(names, cases.map(|(.., name)| name));
        }
        assert_eq!(table.address_of("variable"), Some(0x500));
        assert_eq!(table.address_of("vari"), None);
    }
}
