//! From 3.13 the runtime starts with `_Py_DebugOffsets`, a table of its own offsets.
//!
//! The order of that table changes with each version, so it is the data here. The few fields that it leaves out are
//! found from a neighbour that it has.

use super::*;

/// The table's sections, each with the names of its 64-bit entries, as far as the last one that is read.
pub struct Table {
    sections: &'static [(&'static str, &'static str)],
    /// `StringLayout::kind_bit` in a free-threaded build.
    free_threaded_kind_bit: u32,
    /// How far `imports.lock` lies after `imports.modules`.
    import_lock: u64,
}

pub const PYTHON_3_13: Table = Table {
    sections: &[
        ("head", "cookie version free_threaded"),
        ("runtime", "size finalizing interpreters_head"),
        (
            "interpreter",
            "size id next threads_head gc imports_modules sysdict builtins ceval_gil gil gil_enabled gil_locked \
             gil_holder",
        ),
        (
            "thread",
            "size prev next interp current_frame thread_id native_thread_id datastack_chunk status",
        ),
        (
            "frame",
            "size previous executable instr_ptr localsplus owner",
        ),
        (
            "code",
            "size filename name qualname linetable firstlineno argcount localsplusnames localspluskinds \
             co_code_adaptive",
        ),
        ("object", "size ob_type"),
        ("type", "size tp_name tp_repr tp_flags"),
        ("tuple", "size ob_item ob_size"),
        ("list", "size ob_item ob_size"),
        ("dict", "size ma_keys ma_values"),
        ("float", "size ob_fval"),
        ("long", "size lv_tag ob_digit"),
        ("bytes", "size ob_size ob_sval"),
        ("unicode", "size state length asciiobject_size"),
    ],
    free_threaded_kind_bit: 2,
    import_lock: 48,
};

pub const PYTHON_3_14: Table = Table {
    sections: &[
        ("head", "cookie version free_threaded"),
        ("runtime", "size finalizing interpreters_head"),
        (
            "interpreter",
            "size id next threads_head threads_main gc imports_modules sysdict builtins ceval_gil gil gil_enabled \
             gil_locked gil_holder code_object_generation tlbc_generation",
        ),
        (
            "thread",
            "size prev next interp current_frame thread_id native_thread_id datastack_chunk status",
        ),
        (
            "frame",
            "size previous executable instr_ptr localsplus owner stackpointer tlbc_index",
        ),
        (
            "code",
            "size filename name qualname linetable firstlineno argcount localsplusnames localspluskinds \
             co_code_adaptive co_tlbc",
        ),
        ("object", "size ob_type"),
        ("type", "size tp_name tp_repr tp_flags"),
        ("tuple", "size ob_item ob_size"),
        ("list", "size ob_item ob_size"),
        ("set", "size used table mask"),
        ("dict", "size ma_keys ma_values"),
        ("float", "size ob_fval"),
        ("long", "size lv_tag ob_digit"),
        ("bytes", "size ob_size ob_sval"),
        ("unicode", "size state length asciiobject_size"),
    ],
    free_threaded_kind_bit: 8,
    import_lock: 48,
};

pub const PYTHON_3_15: Table = Table {
    sections: &[
        ("head", "cookie version free_threaded"),
        ("runtime", "size finalizing interpreters_head"),
        (
            "interpreter",
            "size id next threads_head threads_main gc imports_modules sysdict builtins ceval_gil gil gil_enabled \
             gil_locked gil_holder code_object_generation tlbc_generation",
        ),
        (
            "thread",
            "size prev next interp current_frame base_frame last_profiled_frame last_profiled_frame_seq thread_id \
             native_thread_id datastack_chunk status holds_gil gil_requested current_exception exc_state",
        ),
        ("err_stackitem", "exc_value"),
        (
            "frame",
            "size previous executable instr_ptr localsplus owner stackpointer tlbc_index",
        ),
        (
            "code",
            "size filename name qualname linetable firstlineno argcount localsplusnames localspluskinds \
             co_code_adaptive co_tlbc",
        ),
        ("object", "size ob_type"),
        (
            "type",
            "size tp_name tp_repr tp_flags tp_basicsize tp_dictoffset",
        ),
        ("heap_type", "size ht_cached_keys"),
        ("tuple", "size ob_item ob_size"),
        ("list", "size ob_item ob_size"),
        ("set", "size used table mask"),
        ("dict", "size ma_keys ma_values"),
        ("float", "size ob_fval"),
        ("long", "size lv_tag ob_digit"),
        ("bytes", "size ob_size ob_sval"),
        ("unicode", "size state length asciiobject_size"),
    ],
    free_threaded_kind_bit: 8,
    import_lock: 96,
};

const COOKIE: &[u8] = b"xdebugpy";

/// No structure of CPython's is this large.
const MAX_OFFSET: u64 = 1 << 24;

impl Table {
    pub fn read(&self, runtime: u64, memory: &dyn Memory) -> Result<StructLayouts, Unsupported> {
        let mut bytes = vec![0; self.names().count() * 8];
        memory
            .read_exact(runtime, &mut bytes)
            .ok_or(Unsupported::Corrupt)?;
        let values: Vec<_> = bytes
            .as_chunks()
            .0
            .iter()
            .map(|&word| u64::from_le_bytes(word))
            .collect();
        if !bytes.starts_with(COOKIE) || values[2..].iter().any(|&value| value > MAX_OFFSET) {
            return Err(Unsupported::Corrupt);
        }
        self.layout(&values).ok_or(Unsupported::Corrupt)
    }

    fn names(&self) -> impl Iterator<Item = (&str, &str)> {
        self.sections
            .iter()
            .flat_map(|&(section, fields)| fields.split(' ').map(move |field| (section, field)))
    }

    fn layout(&self, values: &[u64]) -> Option<StructLayouts> {
        let at = |section, field| {
            self.names()
                .position(|name| name == (section, field))
                .map(|index| values[index])
        };
        let free_threaded = at("head", "free_threaded")? != 0;
        let (header, gil) = (at("object", "size")?, at("interpreter", "gil")?);
        let bytecode = at("code", "co_code_adaptive")?;
        let copies = at("frame", "tlbc_index")
            .zip(at("code", "co_tlbc"))
            .filter(|_| free_threaded);
        Some(StructLayouts {
            first_interpreter: at("runtime", "interpreters_head")?,
            finalizing: at("runtime", "finalizing")?,
            interpreter: InterpreterLayout {
                next: at("interpreter", "next")?,
                first_thread: at("interpreter", "threads_head")?,
                modules: at("interpreter", "imports_modules")?,
                import_lock: Some(at("interpreter", "imports_modules")? + self.import_lock),
            },
            gil: GilLayout {
                place: GilPlace::ViaInterpreter(at("interpreter", "ceval_gil")?),
                last_holder: at("interpreter", "gil_holder")?.checked_sub(gil)?,
                locked: at("interpreter", "gil_locked")?.checked_sub(gil)?,
            },
            thread: ThreadLayout {
                next: at("thread", "next")?,
                interpreter: at("thread", "interp")?,
                pthread: at("thread", "thread_id")?,
                native_id: Some(at("thread", "native_thread_id")?),
                cframes: None,
                free_frames: None,
            },
            chain: Chain::EntryFrames {
                current_frame: at("thread", "current_frame")?,
            },
            frame: FrameLayout {
                previous: at("frame", "previous")?,
                code: at("frame", "executable")?,
                instruction: Instruction::Pointer {
                    field: at("frame", "instr_ptr")?,
                    bytecode,
                    copies: copies.map(|(index, array)| BytecodeCopies { index, array }),
                },
                owner: Some(at("frame", "owner")?),
                globals: at("frame", "previous")? + 16,
                locals: at("frame", "localsplus")?,
            },
            code: CodeLayout {
                name: at("code", "name")?,
                file: at("code", "filename")?,
                first_line: at("code", "firstlineno")?,
                line_table: at("code", "linetable")?,
                line_format: LineFormat::Locations,
                local_count: at("code", "firstlineno")? + 4,
                stack_size: at("code", "firstlineno")?.checked_sub(4)?,
                names: header + 16,
                local_names: LocalNames::Together(at("code", "localsplusnames")?),
                first_traceable: Some(
                    copies
                        .map_or(bytecode, |(_, array)| array)
                        .checked_sub(16)?,
                ),
                version: Some(at("code", "localsplusnames")?.checked_sub(4)?),
            },
            object: ObjectLayout {
                header,
                type_object: at("object", "ob_type")?,
                type_name: at("type", "tp_name")?,
                type_flags: at("type", "tp_flags")?,
                bytes_data: at("bytes", "ob_sval")?,
                tuple_items: at("tuple", "ob_item")?,
                tagged_integers: true,
            },
            string: StringLayout {
                state: at("unicode", "state")?,
                kind_bit: if free_threaded {
                    self.free_threaded_kind_bit
                } else {
                    2
                },
                ascii_size: at("unicode", "asciiobject_size")?,
                compact_size: at("unicode", "asciiobject_size")? + 16,
            },
            dict: DictLayout {
                keys: at("dict", "ma_keys")?,
                values: at("dict", "ma_values")?,
                compact_keys: true,
                first_value: 8,
                attributes: Attributes::Inline {
                    shared_keys: at("heap_type", "ht_cached_keys").unwrap_or(header + 864),
                    dict_before: if free_threaded { 8 } else { 24 },
                },
            },
        })
    }
}
