//! Where each version of CPython keeps what is read, as byte offsets. They are the same on x86-64 and aarch64.
//!
//! Comments give CPython's names for the fields.

mod fixed;
mod published;

use hangprobe_model::Memory;

use crate::lines::LineFormat;
use crate::{Unsupported, Version};

#[derive(Clone, Copy, Debug)]
pub struct StructLayouts {
    /// `_PyRuntimeState.interpreters.head`
    pub first_interpreter: u64,
    /// `_PyRuntimeState._finalizing`
    pub finalizing: u64,
    pub interpreter: InterpreterLayout,
    pub gil: GilLayout,
    pub thread: ThreadLayout,
    pub chain: Chain,
    pub frame: FrameLayout,
    pub code: CodeLayout,
    pub object: ObjectLayout,
    pub string: StringLayout,
    pub dict: DictLayout,
}

impl StructLayouts {
    pub fn of(version: Version, runtime: u64, memory: &dyn Memory) -> Result<Self, Unsupported> {
        match version.0 {
            8 => Ok(fixed::PYTHON_3_8),
            9 => Ok(fixed::PYTHON_3_9),
            10 => Ok(fixed::PYTHON_3_10),
            11 => Ok(fixed::PYTHON_3_11),
            12 => Ok(fixed::PYTHON_3_12),
            13 => published::PYTHON_3_13.read(runtime, memory),
            14 => published::PYTHON_3_14.read(runtime, memory),
            15 => published::PYTHON_3_15.read(runtime, memory),
            _ => Err(Unsupported::Unknown(version)),
        }
    }
}

/// `PyInterpreterState`
#[derive(Clone, Copy, Debug)]
pub struct InterpreterLayout {
    pub next: u64,
    pub first_thread: u64,
    pub modules: u64,
    /// `imports.lock`, which its owner follows. It used to be a static variable.
    pub import_lock: Option<u64>,
}

/// `struct _gil_runtime_state`
#[derive(Clone, Copy, Debug)]
pub struct GilLayout {
    pub place: GilPlace,
    pub last_holder: u64,
    pub locked: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum GilPlace {
    InRuntime(u64),
    /// Each interpreter points to its GIL, which it may share.
    ViaInterpreter(u64),
}

/// `PyThreadState`
#[derive(Clone, Copy, Debug)]
pub struct ThreadLayout {
    pub next: u64,
    pub interpreter: u64,
    /// `thread_id`
    pub pthread: u64,
    pub native_id: Option<u64>,
    pub cframes: Option<CFrames>,
    /// `datastack_top`, which `datastack_limit` follows. Only where a thread can point at a frame that has ended.
    pub free_frames: Option<u64>,
}

/// A list with one `_PyCFrame` on the native stack for each call of the eval function, and a root in the thread state.
#[derive(Clone, Copy, Debug)]
pub struct CFrames {
    /// In the thread state.
    pub innermost: u64,
    pub previous: u64,
}

/// How a thread leads to its frames, and how they divide among the calls of the eval function.
#[derive(Clone, Copy, Debug)]
pub enum Chain {
    /// The thread state points to the innermost frame, and each call runs one frame, whose byte at `running.0` is
    /// then `running.1`.
    OnePerCall {
        current_frame: u64,
        running: (u64, u8),
    },
    /// Each `_PyCFrame` points to the innermost frame of its call.
    FromCFrames { current_frame: u64 },
    /// Each call's frames end at an entry frame on the native stack. `current_frame` is in the innermost
    /// `_PyCFrame`, or in the thread state where there are none.
    EntryFrames { current_frame: u64 },
}

/// `PyFrameObject`, and from 3.11 `_PyInterpreterFrame`
#[derive(Clone, Copy, Debug)]
pub struct FrameLayout {
    pub previous: u64,
    pub code: u64,
    pub instruction: Instruction,
    pub owner: Option<u64>,
    pub globals: u64,
    pub locals: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Instruction {
    /// `f_lasti`, which counts in steps of `unit` bytes.
    Index { field: u64, unit: i64 },
    /// `prev_instr` or `instr_ptr`, which points into the code object's `co_code_adaptive`.
    Pointer {
        field: u64,
        bytecode: u64,
        copies: Option<BytecodeCopies>,
    },
}

/// Without the GIL, each thread runs its own copy of the bytecode.
#[derive(Clone, Copy, Debug)]
pub struct BytecodeCopies {
    /// `tlbc_index`, in the frame.
    pub index: u64,
    /// `co_tlbc`, in the code object.
    pub array: u64,
}

/// `PyCodeObject`
#[derive(Clone, Copy, Debug)]
pub struct CodeLayout {
    pub name: u64,
    pub file: u64,
    pub first_line: u64,
    pub line_table: u64,
    pub line_format: LineFormat,
    pub local_count: u64,
    pub stack_size: u64,
    /// `co_names`: the globals and attributes that the code mentions.
    pub names: u64,
    pub local_names: LocalNames,
    pub first_traceable: Option<u64>,
    pub version: Option<u64>,
}

impl CodeLayout {
    /// `co_qualname` follows `co_name`, and came with the table of locations.
    pub fn qualified_name(&self) -> Option<u64> {
        (self.line_format == LineFormat::Locations).then_some(self.name + 8)
    }
}

/// The names of a frame's variables.
#[derive(Clone, Copy, Debug)]
pub enum LocalNames {
    /// `co_varnames`, which `co_freevars` and `co_cellvars` follow.
    ByKind(u64),
    /// `co_localsplusnames`, which `co_localspluskinds` follows.
    Together(u64),
}

/// `PyObject`, `PyTypeObject` and `PyBytesObject`
#[derive(Clone, Copy, Debug)]
pub struct ObjectLayout {
    /// The size of a `PyObject`. The length of a bytes, string or code object comes next, and a module's dict.
    pub header: u64,
    pub type_object: u64,
    pub type_name: u64,
    pub type_flags: u64,
    pub bytes_data: u64,
    pub tuple_items: u64,
    /// Whether an integer's length is in `lv_tag`, above three bits of flags, and not in `ob_size`.
    pub tagged_integers: bool,
}

/// The rest of `PyTypeObject`
#[derive(Clone, Copy, Debug)]
pub struct TypeLayout {
    /// `tp_basicsize`
    pub size: u64,
    pub members: u64,
    pub dict: u64,
    pub dict_offset: u64,
    pub mro: u64,
}

impl ObjectLayout {
    /// No version has moved these from `tp_name`.
    pub fn types(&self) -> TypeLayout {
        TypeLayout {
            size: self.type_name + 8,
            members: self.type_name + 216,
            dict: self.type_name + 240,
            dict_offset: self.type_name + 264,
            mro: self.type_name + 320,
        }
    }
}

/// `PyUnicodeObject`
#[derive(Clone, Copy, Debug)]
pub struct StringLayout {
    pub state: u64,
    /// The first bit of `kind`, which `compact` and `ascii` follow.
    pub kind_bit: u32,
    pub ascii_size: u64,
    pub compact_size: u64,
}

/// `PyDictObject`, and where instances keep their attributes
#[derive(Clone, Copy, Debug)]
pub struct DictLayout {
    pub keys: u64,
    pub values: u64,
    /// Whether `PyDictKeysObject` has its sizes as logarithms, and entries without a hash for string keys.
    pub compact_keys: bool,
    /// In a `PyDictValues`.
    pub first_value: u64,
    pub attributes: Attributes,
}

/// An instance with no dict of its own has an array of values, whose keys are at `shared_keys` in its type.
#[derive(Clone, Copy, Debug)]
pub enum Attributes {
    /// The type's `tp_dictoffset` says where the dict is.
    Dict,
    /// A pointer to the dict lies three words before the instance, and one to the values four.
    TwoPointers { shared_keys: u64 },
    /// One pointer three words before the instance: to the dict, or one less than the address of the values.
    TaggedPointer { shared_keys: u64 },
    /// A pointer to the dict lies `dict_before` bytes before the instance, and the values follow the instance.
    Inline { shared_keys: u64, dict_before: u64 },
}
