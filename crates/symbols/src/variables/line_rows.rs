//! What a unit's line table says of when variables are set.

use std::cell::OnceCell;
use std::ops::Range;

use super::entries::Unit;

pub(super) struct LineRows<'a> {
    /// Of a split unit, the skeleton.
    unit: Unit<'a>,
    /// In address order. Few places need them.
    rows: OnceCell<Vec<Row>>,
}

struct Row {
    address: u64,
    line: u32,
    column: u16,
    ends_prologue: bool,
}

impl<'a> LineRows<'a> {
    pub fn new(unit: Unit<'a>) -> Self {
        Self {
            unit,
            rows: OnceCell::new(),
        }
    }

    fn within(&self, code: Range<u64>) -> &[Row] {
        let rows = self.rows.get_or_init(|| self.read().unwrap_or_default());
        let rows = &rows[rows.partition_point(|row| row.address < code.start)..];
        &rows[..rows.partition_point(|row| row.address < code.end)]
    }

    fn read(&self) -> Option<Vec<Row>> {
        let (mut program, mut rows) = (self.unit.parsed.line_program.clone()?.rows(), Vec::new());
        let mut is_dropped = None;
        while let Some((_, row)) = program.next_row().ok()? {
            if row.end_sequence() {
                is_dropped = None;
            // The linker leaves the code that it drops at address 0.
            } else if !*is_dropped.get_or_insert(row.address() <= 1) {
                rows.push(Row {
                    address: row.address(),
                    line: row.line().map_or(0, |line| line.get() as u32),
                    column: match row.column() {
                        gimli::ColumnType::Column(column) => column.get() as u16,
                        gimli::ColumnType::LeftEdge => 0,
                    },
                    ends_prologue: row.prologue_end(),
                });
            }
        }
        rows.sort_by_key(|row| row.address);
        Some(rows)
    }

    /// Where a function has made its frame and stored its arguments. gcc marks that only by starting a second row.
    pub fn end_of_prologue(&self, function: Range<u64>) -> Option<u64> {
        let rows = self.within(function);
        let marked = rows.iter().find(|row| row.ends_prologue);
        Some(marked.or(rows.get(1))?.address)
    }

    /// Whether the block is a `for` statement that starts on `line`: its code ends back in the middle of that line.
    pub fn is_loop_on(&self, block: Range<u64>, line: u32) -> bool {
        let rows = self.within(block);
        let is_behind = |last: &Row| {
            rows.iter()
                .any(|row| row.line == line && row.column > last.column)
        };
        rows.last()
            .is_some_and(|last| last.line == line && is_behind(last))
    }
}
