//! Evaluates DWARF expressions in a frame.

use std::cell::Cell;
use std::rc::Rc;

use gimli::{EndianSlice, EvaluationResult, LittleEndian, Operation, UnitOffset, Value, ValueType};
use hangprobe_model::{Absence, CodeAddress, Register};
use hangprobe_symbols::variables::{ArgumentKey, Expression, Location, Number};

use crate::frames::{Frame, Frames, Passed};
use crate::object::{Object, Piece};

type Slice<'a> = EndianSlice<'a, LittleEndian>;

const OPERATION_LIMIT: u32 = 1000;
/// For one variable. An entry value may be its caller's entry value, and so on outwards.
const EXPRESSION_LIMIT: u32 = 512;

/// Reads one variable.
pub(crate) struct Evaluator<'a, 'f> {
    pub frames: &'a Frames<'f>,
    frame: &'a Frame,
    /// Whether the variable has one place in the frame throughout.
    has_slot: bool,
    expressions_left: Rc<Cell<u32>>,
    /// That of the descriptor whose bounds are being computed.
    object_address: Cell<Option<u64>>,
}

impl<'a, 'f> Evaluator<'a, 'f> {
    pub fn new(frames: &'a Frames<'f>, frame: &'a Frame, has_slot: bool) -> Self {
        Self {
            frames,
            frame,
            has_slot,
            expressions_left: Rc::new(EXPRESSION_LIMIT.into()),
            object_address: Cell::new(None),
        }
    }

    pub fn locate<'l>(&self, location: &'l Location) -> Result<Object<'l>, Absence> {
        match location {
            Location::OptimizedOut => Err(Absence::OptimisedOut),
            Location::Unknown => Err(Absence::Unreadable),
            Location::Constant(bytes) => Ok(Object::Bytes(bytes.to_vec())),
            Location::Computed(expression) => self.object(expression),
        }
    }

    /// Of the type of what starts at `offset` in `object`.
    pub fn type_number(
        &self,
        number: &Number,
        object: &Object,
        offset: u64,
    ) -> Result<i64, Absence> {
        self.object_address.set(match object {
            Object::Memory(address) => address.checked_add(offset),
            _ => None,
        });
        match number {
            Number::Fixed(number) => Ok(*number),
            Number::Computed(expression) => {
                Ok(self.number(expression, &expression.code)?.cast_signed())
            }
            Number::Stored { location, size } => {
                let count = *size.clamp(&1, &8) * 8;
                let bits = self.locate(location)?.bits(self.frames.memory, 0, count)? as i64;
                Ok(bits << (64 - count) >> (64 - count))
            }
        }
    }

    fn object<'l>(&self, expression: &'l Expression) -> Result<Object<'l>, Absence> {
        let whole = match self.run(expression, &expression.code) {
            Ok(pieces) => return Ok(self.assemble(expression, pieces)),
            Err(why) => why,
        };
        // One piece that cannot be had need not cost the others.
        let code = gimli::Expression(Slice::new(&expression.code, LittleEndian));
        let (mut operations, mut start, mut end, mut pieces) =
            (code.operations(expression.encoding), 0, 0, Vec::new());
        while let Some(operation) = operations.next().map_err(|_| whole)? {
            let before = std::mem::replace(&mut end, operations.offset_from(&code));
            let Operation::Piece {
                size_in_bits,
                bit_offset,
            } = operation
            else {
                continue;
            };
            let part = &expression.code[std::mem::replace(&mut start, end)..before];
            let object = self
                .run(expression, part)
                .map_or_else(Object::Absent, |part| self.assemble(expression, part));
            pieces.push(Piece {
                bit_size: size_in_bits,
                bit_offset: bit_offset.unwrap_or(0),
                object,
            });
        }
        if pieces.is_empty() {
            Err(whole)
        } else {
            Ok(Object::Pieces(pieces))
        }
    }

    fn assemble<'l>(
        &self,
        expression: &'l Expression,
        pieces: Vec<gimli::Piece<Slice>>,
    ) -> Object<'l> {
        let object = |location| match location {
            gimli::Location::Empty => Object::Absent(Absence::OptimisedOut),
            gimli::Location::Address { address } => Object::Memory(address),
            gimli::Location::Register { register } => self.in_register(register),
            gimli::Location::Value { value } => Object::Bytes(bits(value).to_le_bytes().into()),
            gimli::Location::Bytes { value } => Object::Bytes(Slice::slice(&value).into()),
            gimli::Location::ImplicitPointer { value, byte_offset } => {
                match expression
                    .pointees
                    .iter()
                    .find(|(offset, _)| *offset == value.0)
                {
                    Some((_, location)) if byte_offset >= 0 => {
                        Object::Pointer(location, byte_offset.cast_unsigned())
                    }
                    _ => Object::Absent(Absence::OptimisedOut),
                }
            }
        };
        if let [
            gimli::Piece {
                size_in_bits: None,
                location,
                ..
            },
        ] = pieces[..]
        {
            return object(location);
        }
        let pieces = pieces.into_iter().map(|piece| Piece {
            bit_size: piece.size_in_bits.unwrap_or(0),
            bit_offset: piece.bit_offset.unwrap_or(0),
            object: object(piece.location),
        });
        Object::Pieces(pieces.collect())
    }

    fn in_register<'l>(&self, register: gimli::Register) -> Object<'l> {
        let Some(low) = self.frames.float_register(self.frame, Register(register.0)) else {
            let value = self.register(register);
            return value.map_or_else(Object::Absent, |it| Object::Bytes(it.to_le_bytes().into()));
        };
        // A wider vector register has the same number.
        let halves = [
            (128, Object::Bytes(low.into())),
            (u64::MAX, Object::Absent(Absence::UnknownRegister)),
        ];
        let piece = |(bit_size, object)| Piece {
            bit_size,
            bit_offset: 0,
            object,
        };
        Object::Pieces(halves.map(piece).into())
    }

    fn register(&self, register: gimli::Register) -> Result<u64, Absence> {
        let register = Register(register.0);
        let float = || self.frames.float_register(self.frame, register);
        (self.frame.registers.get(register))
            .or_else(|| Some(u128::from_le_bytes(float()?) as u64))
            .ok_or(Absence::UnknownRegister)
    }

    /// Of an expression that computes a number, and not the place of one.
    fn number(&self, expression: &Expression, code: &[u8]) -> Result<u64, Absence> {
        match self.run(expression, code)?[..] {
            [
                gimli::Piece {
                    size_in_bits: None,
                    location,
                    ..
                },
            ] => match location {
                gimli::Location::Address { address } => Ok(address),
                gimli::Location::Register { register } => self.register(register),
                gimli::Location::Value { value } => Ok(bits(value)),
                _ => Err(Absence::OptimisedOut),
            },
            _ => Err(Absence::OptimisedOut),
        }
    }

    /// gimli takes what is left on the stack for an address, which a float cannot be.
    fn passed(&self, expression: &Expression) -> Result<u64, Absence> {
        self.number(expression, &expression.code).or_else(|why| {
            let code = [&expression.code[..], &[gimli::DW_OP_stack_value.0]].concat();
            if expression.base_types.is_empty() {
                Err(why)
            } else {
                self.number(expression, &code)
            }
        })
    }

    fn run<'c>(
        &self,
        expression: &Expression,
        code: &'c [u8],
    ) -> Result<Vec<gimli::Piece<Slice<'c>>>, Absence> {
        const BROKEN: Absence = Absence::Unreadable;
        if code.is_empty() {
            return Err(Absence::OptimisedOut);
        }
        self.expressions_left.set(
            self.expressions_left
                .get()
                .checked_sub(1)
                .ok_or(Absence::OptimisedOut)?,
        );
        let mut evaluation =
            gimli::Expression(Slice::new(code, LittleEndian)).evaluation(expression.encoding);
        evaluation.set_max_iterations(OPERATION_LIMIT);
        if let Some(address) = self.object_address.get() {
            evaluation.set_object_address(address);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.map_err(|_| BROKEN)? {
                EvaluationResult::Complete => return Ok(evaluation.result()),
                EvaluationResult::RequiresMemory {
                    address,
                    size,
                    space: None,
                    base_type,
                } => {
                    let number = Object::Memory(address).bits(
                        self.frames.memory,
                        0,
                        u64::from(size.min(8)) * 8,
                    )?;
                    evaluation.resume_with_memory(typed(expression, base_type, number as u64)?)
                }
                EvaluationResult::RequiresRegister {
                    register,
                    base_type,
                } => evaluation.resume_with_register(typed(
                    expression,
                    base_type,
                    self.register(register)?,
                )?),
                EvaluationResult::RequiresFrameBase if !self.frame.has_base => {
                    return Err(Absence::UnknownRegister);
                }
                EvaluationResult::RequiresFrameBase
                    if self.frame.misplaces_spills && !self.has_slot =>
                {
                    return Err(Absence::OptimisedOut);
                }
                EvaluationResult::RequiresFrameBase => {
                    let base = self
                        .frame
                        .place
                        .frame_base
                        .as_ref()
                        .ok_or(Absence::OptimisedOut)?;
                    evaluation.resume_with_frame_base(self.number(base, &base.code)?)
                }
                EvaluationResult::RequiresCallFrameCfa => evaluation
                    .resume_with_call_frame_cfa(self.frame.cfa.ok_or(Absence::UnknownRegister)?),
                EvaluationResult::RequiresEntryValue(inner) => {
                    evaluation.resume_with_entry_value(self.entry_value(expression, inner)?)
                }
                EvaluationResult::RequiresParameterRef(offset) => {
                    let key = ArgumentKey::Removed(expression.unit.wrapping_add(offset.0));
                    evaluation.resume_with_parameter_ref(self.argument(Passed::Value(key))?)
                }
                // The linker leaves a variable that it dropped at address 0.
                EvaluationResult::RequiresRelocatedAddress(0) => return Err(Absence::OptimisedOut),
                EvaluationResult::RequiresRelocatedAddress(address) => {
                    evaluation.resume_with_relocated_address(address.wrapping_add(self.frame.bias))
                }
                EvaluationResult::RequiresIndexedAddress { index, relocate } => {
                    let (_, address) = expression
                        .addresses
                        .iter()
                        .find(|(at, _)| *at == index.0)
                        .ok_or(BROKEN)?;
                    let bias = if relocate { self.frame.bias } else { 0 };
                    evaluation.resume_with_indexed_address(address.wrapping_add(bias))
                }
                EvaluationResult::RequiresBaseType(offset) => {
                    evaluation.resume_with_base_type(value_type(expression, offset)?)
                }
                // Thread-local storage is found through the thread pointer, which a sample does not hold.
                EvaluationResult::RequiresTls(_) => return Err(Absence::UnknownRegister),
                _ => return Err(BROKEN),
            };
        }
    }

    /// What a register held, or pointed to, when the function was entered.
    fn entry_value(
        &self,
        expression: &Expression,
        inner: gimli::Expression<Slice>,
    ) -> Result<Value, Absence> {
        let operations: Result<Vec<_>, _> = inner.operations(expression.encoding).take(3).collect();
        let key = |register: gimli::Register| ArgumentKey::Register(register.0);
        let (number, base_type) = match operations.map_err(|_| Absence::Unreadable)?[..] {
            [Operation::Register { register }] => {
                (self.argument(Passed::Value(key(register)))?, UnitOffset(0))
            }
            [
                Operation::RegisterOffset {
                    register,
                    offset: 0,
                    base_type,
                },
            ] => (self.argument(Passed::Value(key(register)))?, base_type),
            [
                Operation::RegisterOffset {
                    register,
                    offset: 0,
                    ..
                },
                Operation::Deref {
                    base_type,
                    size,
                    space: false,
                },
            ] => {
                let pointee = self.argument(Passed::Pointee(key(register)))?;
                (
                    crate::object::truncated(pointee.into(), u64::from(size) * 8) as u64,
                    base_type,
                )
            }
            _ => return Err(Absence::OptimisedOut),
        };
        typed(expression, base_type, number)
    }

    fn argument(&self, wanted: Passed) -> Result<u64, Absence> {
        let known = &self.frame.arguments;
        if let Some(&(_, value)) = known.borrow().iter().find(|it| it.0 == wanted) {
            return value;
        }
        let value = self.ask_caller(wanted);
        // A variable that has reached its limit must not cost the others theirs.
        if self.expressions_left.get() > 0 {
            known.borrow_mut().push((wanted, value));
        }
        value
    }

    /// What the caller says that it passed. That counts only if its call went straight to this function's entry.
    fn ask_caller(&self, wanted: Passed) -> Result<u64, Absence> {
        const GONE: Absence = Absence::OptimisedOut;
        let entry = self
            .frame
            .place
            .sole_entry
            .ok_or(GONE)?
            .wrapping_add(self.frame.bias);
        let caller = self.frames.get(self.frame.index + 1).ok_or(GONE)?;
        let (CodeAddress::Return(return_address), Some(call)) =
            (caller.address, &caller.place.call)
        else {
            return Err(GONE);
        };
        let (Passed::Value(key) | Passed::Pointee(key)) = wanted;
        let argument = call.arguments.iter().find(|argument| argument.key == key);
        let passed = match wanted {
            Passed::Value(_) => &argument.ok_or(GONE)?.value,
            Passed::Pointee(_) => &argument.ok_or(GONE)?.pointee,
        };
        let passed = passed.as_ref().ok_or(GONE)?;
        let outer = Evaluator {
            frames: self.frames,
            frame: &caller,
            has_slot: false,
            expressions_left: self.expressions_left.clone(),
            object_address: Cell::new(None),
        };
        let target = match self.frames.callee(return_address) {
            Some(target) => target,
            None => outer.passed(call.target.as_ref().ok_or(GONE)?)?,
        };
        if target == entry {
            outer.passed(passed)
        } else {
            Err(GONE)
        }
    }
}

fn value_type(expression: &Expression, offset: UnitOffset) -> Result<ValueType, Absence> {
    let found = expression.base_types.iter().find(|(at, _)| *at == offset.0);
    match found {
        _ if offset.0 == 0 => Ok(ValueType::Generic),
        Some((_, found)) => Ok(*found),
        None => Err(Absence::OptimisedOut),
    }
}

fn typed(expression: &Expression, base_type: UnitOffset, bits: u64) -> Result<Value, Absence> {
    match value_type(expression, base_type)? {
        ValueType::Generic => Ok(Value::Generic(bits)),
        other => Value::parse(other, Slice::new(&bits.to_le_bytes(), LittleEndian))
            .map_err(|_| Absence::Unreadable),
    }
}

fn bits(value: Value) -> u64 {
    match value {
        Value::F32(number) => number.to_bits().into(),
        Value::F64(number) => number.to_bits(),
        integer => integer.to_u64(u64::MAX).unwrap_or(0),
    }
}
