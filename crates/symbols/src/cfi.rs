//! Call frame information: `.eh_frame` and `.debug_frame`.

use std::ops::Range;
use std::sync::OnceLock;

use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry,
    LittleEndian, UnwindContext, UnwindExpression, UnwindSection, Vendor,
};
use hangprobe_model::Register;
use hangprobe_model::arch::REGISTER_COUNT;

use crate::Bytes;
use crate::elf::ElfFile;
use crate::layout::{ElfLayout, ModuleBytes};

type Slice<'a> = EndianSlice<'a, LittleEndian>;

const VENDOR: Vendor = if cfg!(target_arch = "aarch64") {
    Vendor::AArch64
} else {
    Vendor::Default
};

/// How to get from the registers at one instruction to those of the caller.
pub struct UnwindRule {
    /// The code that the table's entry covers: a function, or its hot or cold part.
    pub function: Range<u64>,
    pub cfa: CfaRule,
    /// The registers that have a rule of their own.
    pub registers: Vec<(Register, RegisterRule)>,
    pub return_address: Register,
    /// The caller was interrupted, and made no call.
    pub is_signal_frame: bool,
    /// It is from `.debug_frame`, on which no exception depends. Go's leaves out that a function switches stacks.
    pub is_for_debuggers: bool,
}

/// Where the canonical frame address is: the stack pointer at the call.
pub enum CfaRule {
    RegisterPlus(Register, i64),
    Expression(Bytes),
}

/// The cases of DWARF's section 6.4.1, with expressions as bytes.
pub enum RegisterRule {
    Undefined,
    SameValue,
    Offset(i64),
    ValOffset(i64),
    Register(Register),
    Expression(Bytes),
    ValExpression(Bytes),
}

pub(crate) struct UnwindTable {
    format: Format,
    entries: Bytes,
    bases: BaseAddresses,
    /// `.eh_frame_hdr`, the linker's index.
    header: Option<Bytes>,
    /// Each function's start and its entry's offset, where the linker made no index.
    index: OnceLock<Vec<(u64, usize)>>,
}

enum Format {
    EhFrame,
    DebugFrame,
}

impl UnwindTable {
    pub fn indexed_eh_frame(layout: &ElfLayout, source: &dyn ModuleBytes) -> Option<Self> {
        let segment = layout.eh_frame_header?;
        let header = source.read(segment.offset, segment.size)?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(segment.address);
        let parsed = EhFrameHdr::new(&header, LittleEndian)
            .parse(&bases, 8)
            .ok()?;
        let address = parsed.eh_frame_ptr().direct().ok()?;
        Some(Self {
            format: Format::EhFrame,
            entries: layout.read_from(source, address, u64::MAX)?,
            bases: bases.set_eh_frame(address),
            header: parsed.table().is_some().then(|| header.clone()),
            index: OnceLock::new(),
        })
    }

    /// Static programs often have no index.
    pub fn eh_frame(file: &ElfFile) -> Option<Self> {
        let bases = BaseAddresses::default().set_eh_frame(file.section_address(".eh_frame")?);
        let entries = file.section(".eh_frame").ok()??;
        Some(Self {
            format: Format::EhFrame,
            entries,
            bases,
            header: None,
            index: OnceLock::new(),
        })
    }

    pub fn debug_frame(file: &ElfFile) -> Option<Self> {
        let (entries, bases) = (
            file.section(".debug_frame").ok()??,
            BaseAddresses::default(),
        );
        Some(Self {
            format: Format::DebugFrame,
            entries,
            bases,
            header: None,
            index: OnceLock::new(),
        })
    }

    pub fn rule(&self, address: u64) -> Option<UnwindRule> {
        match self.format {
            Format::EhFrame => self.rule_in(&self.as_eh_frame(), address),
            Format::DebugFrame => self.rule_in(&self.as_debug_frame(), address),
        }
    }

    pub fn function_start(&self, address: u64) -> Option<u64> {
        let entry = match self.format {
            Format::EhFrame => self.entry(&self.as_eh_frame(), address),
            Format::DebugFrame => self.entry(&self.as_debug_frame(), address),
        };
        Some(entry?.initial_address())
    }

    fn as_eh_frame(&self) -> EhFrame<Slice<'_>> {
        let mut section = EhFrame::new(&self.entries, LittleEndian);
        section.set_vendor(VENDOR);
        section
    }

    fn as_debug_frame(&self) -> DebugFrame<Slice<'_>> {
        let mut section = DebugFrame::new(&self.entries, LittleEndian);
        section.set_vendor(VENDOR);
        section
    }

    fn entry<'a, S: UnwindSection<Slice<'a>>>(
        &self,
        section: &S,
        address: u64,
    ) -> Option<FrameDescriptionEntry<Slice<'a>>> {
        let offset = match &self.header {
            Some(header) => {
                let header = EhFrameHdr::new(header, LittleEndian)
                    .parse(&self.bases, 8)
                    .ok()?;
                let table = header.table()?;
                table
                    .pointer_to_offset(table.lookup(address, &self.bases).ok()?)
                    .ok()?
                    .0
            }
            None => {
                let index = self.index.get_or_init(|| self.build_index(section));
                index[index
                    .partition_point(|&(start, _)| start <= address)
                    .checked_sub(1)?]
                .1
            }
        };
        let entry = section
            .fde_from_offset(&self.bases, offset.into(), S::cie_from_offset)
            .ok()?;
        entry.contains(address).then_some(entry)
    }

    fn build_index<'a, S: UnwindSection<Slice<'a>>>(&self, section: &S) -> Vec<(u64, usize)> {
        let (mut entries, mut index) = (section.entries(&self.bases), Vec::new());
        while let Ok(Some(entry)) = entries.next() {
            // The linker leaves the entries of the functions that it drops at address 0.
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(S::cie_from_offset)
                && entry.initial_address() != 0
                && entry.len() != 0
            {
                index.push((entry.initial_address(), entry.offset()));
            }
        }
        index.sort_unstable();
        index
    }

    fn rule_in<'a, S: UnwindSection<Slice<'a>>>(
        &self,
        section: &S,
        address: u64,
    ) -> Option<UnwindRule> {
        let entry = self.entry(section, address)?;
        let mut context = UnwindContext::new();
        let row = entry
            .unwind_info_for_address(section, &self.bases, &mut context, address)
            .ok()?;
        let bytes = |code: &UnwindExpression<usize>| {
            self.entries.part(code.offset as u64, code.length as u64)
        };

        let cfa = match row.cfa() {
            &gimli::CfaRule::RegisterAndOffset { register, offset } => {
                CfaRule::RegisterPlus(Register(register.0), offset)
            }
            gimli::CfaRule::Expression(code) => CfaRule::Expression(bytes(code)?),
        };
        let mut registers = Vec::new();
        for (register, rule) in row
            .registers()
            .filter(|(register, _)| usize::from(register.0) < REGISTER_COUNT)
        {
            let rule = match rule {
                gimli::RegisterRule::SameValue => RegisterRule::SameValue,
                gimli::RegisterRule::Offset(offset) => RegisterRule::Offset(*offset),
                gimli::RegisterRule::ValOffset(offset) => RegisterRule::ValOffset(*offset),
                gimli::RegisterRule::Register(other) => RegisterRule::Register(Register(other.0)),
                gimli::RegisterRule::Expression(code) => RegisterRule::Expression(bytes(code)?),
                gimli::RegisterRule::ValExpression(code) => {
                    RegisterRule::ValExpression(bytes(code)?)
                }
                _ => RegisterRule::Undefined,
            };
            registers.push((Register(register.0), rule));
        }
        Some(UnwindRule {
            function: entry.initial_address()..entry.end_address(),
            cfa,
            registers,
            return_address: Register(entry.cie().return_address_register().0),
            is_signal_frame: entry.is_signal_trampoline(),
            is_for_debuggers: matches!(self.format, Format::DebugFrame),
        })
    }
}
