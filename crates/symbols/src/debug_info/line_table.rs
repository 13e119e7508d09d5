//! A unit's line table. It keeps a few places in the line program, and runs that again from the nearest.

use std::cell::RefCell;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::Unit;
use super::line_program::{Cursor, Opcodes, Row};

const ROWS_PER_BLOCK: u32 = 256;

pub(crate) struct LineTable<'a> {
    /// Of a split unit, the skeleton.
    unit: Unit<'a>,
    program: Option<(Opcodes<'a>, RefCell<Blocks<'a>>)>,
}

/// Successive rows of one sequence. The rows of one address are in one block.
#[derive(Clone, Copy)]
struct Block<'a> {
    first: Cursor<'a>,
    end: u64,
}

/// The program is run only as far as the addresses that were asked for.
struct Blocks<'a> {
    /// In address order.
    known: Vec<Block<'a>>,
    /// At the first row that is in no block.
    next: Option<Cursor<'a>>,
    /// That row is of code that the linker dropped, if it is known.
    is_dropped: Option<bool>,
}

impl Block<'_> {
    fn code(&self) -> Range<u64> {
        self.first.row.address..self.end
    }
}

impl<'a> Blocks<'a> {
    fn at(&mut self, address: u64, opcodes: &Opcodes) -> Option<Block<'a>> {
        let after = (self.known).partition_point(|block| block.code().start <= address);
        let holds = |block: &Block| block.code().contains(&address);
        if let Some(block) = self.known[..after].last().copied().filter(holds) {
            return Some(block);
        }
        self.next?;
        let found = std::iter::from_fn(|| self.read(opcodes)).find(holds);
        self.known.sort_by_key(|block| block.code().start);
        found
    }

    /// Adds the next block that has code.
    fn read(&mut self, opcodes: &Opcodes) -> Option<Block<'a>> {
        loop {
            let first = self.next.take()?;
            // The linker leaves the code that it drops at address 0, or at the last addresses.
            let is_at_no_address = !(2..u64::MAX - 1).contains(&first.row.address);
            let is_dropped = *self.is_dropped.get_or_insert(is_at_no_address);
            let (mut cursor, mut end, mut rows) = (first, first.row.address, 0);
            while !cursor.row.ends_sequence {
                cursor.advance(opcodes)?;
                let (address, last) = (cursor.row.address, end);
                (end, rows) = (end.max(address), rows + 1);
                if address < last {
                    // Code that was dropped from the middle of a sequence, as far as anyone can tell.
                    self.is_dropped = Some(true);
                    break;
                }
                if rows >= ROWS_PER_BLOCK && address > last {
                    break;
                }
            }
            self.next = Some(cursor);
            if cursor.row.ends_sequence {
                self.next = cursor.advance(opcodes).map(|()| cursor);
                self.is_dropped = None;
            }
            if !is_dropped && first.row.address < end {
                self.known.push(Block { first, end });
                return Some(Block { first, end });
            }
        }
    }
}

impl<'a> LineTable<'a> {
    pub(super) fn new(unit: Unit<'a>) -> Self {
        let program = unit.parsed.line_program.as_ref().map(|program| {
            let (opcodes, mut cursor) = (
                Opcodes::new(program.header()),
                Cursor::at_start(program.header()),
            );
            let blocks = Blocks {
                known: Vec::new(),
                next: cursor.advance(&opcodes).map(|()| cursor),
                is_dropped: None,
            };
            (opcodes, blocks.into())
        });
        Self { unit, program }
    }

    /// The rows from the start of the block that holds `address`, for as long as they follow without a gap.
    fn rows_around(&self, address: u64) -> impl Iterator<Item = Row> {
        self.program.iter().flat_map(move |(opcodes, blocks)| {
            let mut next = Some(address);
            let blocks = std::iter::from_fn(move || {
                let block = blocks.borrow_mut().at(next.take()?, opcodes)?;
                next = Some(block.end);
                Some(block)
            });
            blocks.flat_map(move |block| {
                let next =
                    move |&(mut cursor): &Cursor<'a>| cursor.advance(opcodes).map(|()| cursor);
                std::iter::successors(Some(block.first), next)
                    .map(|cursor| cursor.row)
                    .take_while(move |row| {
                        !row.ends_sequence && block.code().contains(&row.address)
                    })
            })
        })
    }

    fn within(&self, code: Range<u64>) -> impl Iterator<Item = Row> {
        self.rows_around(code.start)
            .skip_while(move |row| row.address < code.start)
            .take_while(move |row| row.address < code.end)
    }

    /// The number of the file, and the line.
    pub fn at(&self, address: u64) -> Option<(u64, u32)> {
        let rows = self.rows_around(address);
        let row = rows.take_while(|row| row.address <= address).last()?;
        Some((row.file, row.line))
    }

    pub fn file(&self, number: u64) -> Option<Arc<str>> {
        let (unit, header) = (
            self.unit.get(),
            self.unit.parsed.line_program.as_ref()?.header(),
        );
        // Before DWARF 5, file 0 is no file.
        let file = header
            .file(number)
            .filter(|_| number > 0 || header.version() >= 5)?;
        let directory = file
            .directory(header)
            .filter(|_| file.directory_index() != 0);
        let mut path =
            PathBuf::from_iter(unit.comp_dir.map(|it| it.to_string_lossy().into_owned()));
        for part in directory.into_iter().chain([file.path_name()]) {
            path.push(&*unit.attr_string(part).ok()?.to_string_lossy());
        }
        Some(path.to_string_lossy().into())
    }

    /// Where a function has made its frame and stored its arguments. gcc marks that only by starting a second row.
    pub fn end_of_prologue(&self, function: Range<u64>) -> Option<u64> {
        let marked = self.within(function.clone()).find(|row| row.ends_prologue);
        Some(marked.or_else(|| self.within(function).nth(1))?.address)
    }

    /// Whether the block is a `for` statement that starts on `line`: its code ends back in the middle of that line.
    pub fn is_loop_on(&self, block: Range<u64>, line: u32) -> bool {
        let rows: Vec<_> = self.within(block).collect();
        let is_behind = |last: &Row| {
            rows.iter()
                .any(|row| row.line == line && row.column > last.column)
        };
        rows.last()
            .is_some_and(|last| last.line == line && is_behind(last))
    }
}
