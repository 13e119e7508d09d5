//! The versions that do not describe themselves. Each is given as its changes from the one before.

use super::*;

pub const PYTHON_3_8: StructLayouts = StructLayouts {
    first_interpreter: 32,
    finalizing: 16,
    interpreter: InterpreterLayout {
        next: 0,
        first_thread: 8,
        modules: 56,
        import_lock: None,
    },
    gil: GilLayout {
        place: GilPlace::InRuntime(1152),
        last_holder: 8,
        locked: 16,
    },
    thread: ThreadLayout {
        next: 8,
        interpreter: 16,
        pthread: 176,
        native_id: None,
        cframes: None,
        free_frames: None,
    },
    chain: Chain::OnePerCall {
        current_frame: 24,
        running: (116, 1),
    },
    frame: FrameLayout {
        previous: 24,
        code: 32,
        instruction: Instruction::Index {
            field: 104,
            unit: 1,
        },
        owner: None,
        globals: 48,
        locals: 360,
    },
    code: CodeLayout {
        name: 112,
        file: 104,
        first_line: 40,
        line_table: 120,
        line_format: LineFormat::Starts,
        local_count: 28,
        stack_size: 32,
        names: 64,
        local_names: LocalNames::ByKind(72),
        first_traceable: None,
        version: None,
    },
    object: ObjectLayout {
        header: 16,
        type_object: 8,
        type_name: 24,
        type_flags: 168,
        bytes_data: 32,
        tuple_items: 24,
        tagged_integers: false,
    },
    string: StringLayout {
        state: 32,
        kind_bit: 2,
        ascii_size: 48,
        compact_size: 72,
    },
    dict: DictLayout {
        keys: 32,
        values: 40,
        compact_keys: false,
        first_value: 0,
        attributes: Attributes::Dict,
    },
};

pub const PYTHON_3_9: StructLayouts = StructLayouts {
    interpreter: InterpreterLayout {
        modules: 856,
        ..PYTHON_3_8.interpreter
    },
    gil: GilLayout {
        place: GilPlace::InRuntime(352),
        ..PYTHON_3_8.gil
    },
    ..PYTHON_3_8
};

pub const PYTHON_3_10: StructLayouts = StructLayouts {
    thread: ThreadLayout {
        cframes: Some(CFrames {
            innermost: 48,
            previous: 8,
        }),
        ..PYTHON_3_9.thread
    },
    chain: Chain::OnePerCall {
        current_frame: 24,
        running: (80, 0xff),
    },
    frame: FrameLayout {
        instruction: Instruction::Index { field: 96, unit: 2 },
        locals: 352,
        ..PYTHON_3_9.frame
    },
    code: CodeLayout {
        line_format: LineFormat::Ranges,
        ..PYTHON_3_9.code
    },
    ..PYTHON_3_9
};

pub const PYTHON_3_11: StructLayouts = StructLayouts {
    first_interpreter: 40,
    finalizing: 24,
    interpreter: InterpreterLayout {
        next: 0,
        first_thread: 16,
        modules: 888,
        import_lock: None,
    },
    gil: GilLayout {
        place: GilPlace::InRuntime(360),
        ..PYTHON_3_10.gil
    },
    thread: ThreadLayout {
        pthread: 152,
        native_id: Some(160),
        cframes: Some(CFrames {
            innermost: 56,
            previous: 16,
        }),
        free_frames: Some(304),
        ..PYTHON_3_10.thread
    },
    chain: Chain::FromCFrames { current_frame: 8 },
    frame: FrameLayout {
        previous: 48,
        code: 32,
        instruction: Instruction::Pointer {
            field: 56,
            bytecode: 184,
            copies: None,
        },
        owner: Some(69),
        globals: 8,
        locals: 72,
    },
    code: CodeLayout {
        name: 120,
        file: 112,
        first_line: 72,
        line_table: 136,
        line_format: LineFormat::Locations,
        local_count: 76,
        stack_size: 68,
        names: 32,
        local_names: LocalNames::Together(96),
        first_traceable: Some(168),
        version: None,
    },
    dict: DictLayout {
        compact_keys: true,
        attributes: Attributes::TwoPointers { shared_keys: 872 },
        ..PYTHON_3_10.dict
    },
    ..PYTHON_3_10
};

pub const PYTHON_3_12: StructLayouts = StructLayouts {
    interpreter: InterpreterLayout {
        next: 0,
        first_thread: 72,
        modules: 944,
        import_lock: Some(992),
    },
    gil: GilLayout {
        place: GilPlace::ViaInterpreter(384),
        ..PYTHON_3_11.gil
    },
    thread: ThreadLayout {
        pthread: 136,
        native_id: Some(144),
        cframes: Some(CFrames {
            innermost: 56,
            previous: 8,
        }),
        free_frames: Some(240),
        ..PYTHON_3_11.thread
    },
    chain: Chain::EntryFrames { current_frame: 0 },
    frame: FrameLayout {
        previous: 8,
        code: 0,
        instruction: Instruction::Pointer {
            field: 56,
            bytecode: 192,
            copies: None,
        },
        owner: Some(70),
        globals: 24,
        locals: 72,
    },
    code: CodeLayout {
        first_line: 68,
        local_count: 72,
        stack_size: 64,
        first_traceable: Some(176),
        version: Some(92),
        ..PYTHON_3_11.code
    },
    object: ObjectLayout {
        tagged_integers: true,
        ..PYTHON_3_11.object
    },
    string: StringLayout {
        ascii_size: 40,
        compact_size: 56,
        ..PYTHON_3_11.string
    },
    dict: DictLayout {
        attributes: Attributes::TaggedPointer { shared_keys: 880 },
        ..PYTHON_3_11.dict
    },
    ..PYTHON_3_11
};
