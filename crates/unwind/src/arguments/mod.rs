//! Recovers the integer arguments of calls in progress, without debug information.
//!
//! A function's code is followed from its entry to where it is now, which tells in which registers and stack slots
//! each argument still is. Where it is in none, the functions that it was passed on to may have kept it, or the caller
//! may show what it passed. A value on which paths disagree, or which other code could have overwritten, is unknown.

mod activation;
mod function;
mod getter;
mod listing;
pub(crate) mod operation;
mod state;
mod switch;
mod value;

use std::cell::RefCell;
use std::rc::Rc;

use hangprobe_model::{CodeAddress, FoundBy, Memory, Register};
use rustc_hash::FxHashMap;

use crate::WalkedFrame;
use crate::code::{Call, Code};
use activation::{ARGUMENT_COUNT, Activation, Number, Trust};
use function::Function;
pub use getter::first_loaded_field;
use operation::{TARGET, Width};
use value::Value;

/// How many frames inwards and outwards an argument is looked for.
const INNER_FRAMES: usize = 4;
const OUTER_FRAMES: usize = 3;
const MAX_TAIL_CALLS: usize = 3;
/// Of all the functions that are kept.
const MAX_INSTRUCTIONS: usize = 1 << 17;

/// Where an integer argument is as its function is entered. `None` for one that is passed on the stack.
pub fn argument_register(position: usize) -> Option<Register> {
    Some(Register(
        (*crate::arch::ARGUMENT_REGISTERS.get(position)?).into(),
    ))
}

/// The functions of one process that have been analyzed, by their entry.
#[derive(Default)]
pub struct Functions {
    known: FxHashMap<u64, Option<Rc<RefCell<Function>>>>,
    instructions: usize,
    /// The address space's count of unloaded libraries.
    generation: u64,
}

impl Functions {
    fn get(&mut self, code: &mut Code, entry: u64) -> Option<Rc<RefCell<Function>>> {
        let generation = code.space.generation();
        if self.generation != generation || self.instructions > MAX_INSTRUCTIONS {
            *self = Self {
                generation,
                ..Self::default()
            };
        }
        let analyze = || {
            let function = Function::analyze(code, entry);

            self.instructions += function.as_ref().map_or(1, Function::len);
            function.map(|function| Rc::new(RefCell::new(function)))
        };
        self.known.entry(entry).or_insert_with(analyze).clone()
    }
}

/// One call that has not returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallInProgress {
    /// The entry of the function that was called.
    pub function: u64,
    /// The index in the walk of its frame, or of the frame of the function that it jumped to.
    pub frame: usize,
    /// How many jumps lie between it and the function of that frame.
    jumps: usize,
}

/// The calls of one walk. Code is analyzed only as far as a question needs it.
pub struct Calls<'a> {
    code: Code<'a>,
    functions: &'a mut Functions,
    frames: &'a [WalkedFrame],
    stack: &'a dyn Memory,
    /// By the index of a frame.
    chains: FxHashMap<usize, Chain>,
}

/// The function of a frame, and then those that led to it by tail calls, last first.
#[derive(Default)]
struct Chain {
    activations: Vec<(u64, Activation)>,
    /// Whether it ends with the function that the next frame called. `None` until that has been looked into.
    is_joined: Option<bool>,
}

impl<'a> Calls<'a> {
    pub(crate) fn new(
        code: Code<'a>,
        functions: &'a mut Functions,
        frames: &'a [WalkedFrame],
        stack: &'a dyn Memory,
    ) -> Self {
        Self {
            code,
            functions,
            frames,
            stack,
            chains: FxHashMap::default(),
        }
    }

    /// The call that a frame belongs to. This analyzes no code.
    pub fn of_frame(&mut self, frame: usize) -> Option<CallInProgress> {
        let walked = self.frames.get(frame).filter(|walked| is_sure(walked))?;
        let function = self.code.place(walked.address).function.as_ref()?.start;
        Some(CallInProgress {
            function,
            frame,
            jumps: 0,
        })
    }

    /// The calls that have left no frame because they jumped to this one's function, last first.
    pub fn leading_to(&mut self, frame: usize) -> Vec<CallInProgress> {
        self.join(frame);
        let activations = self.chain(frame).activations.iter().enumerate().skip(1);
        let call = |(jumps, &(function, _)): (usize, &(u64, Activation))| CallInProgress {
            function,
            frame,
            jumps,
        };
        activations.map(call).collect()
    }

    /// The call that another has made, where it is certain which function that went to.
    pub fn made_by(&mut self, call: CallInProgress) -> Option<CallInProgress> {
        let frame = self.callee(call.frame).filter(|&frame| self.join(frame))?;
        self.leading_to(frame)
            .pop()
            .or_else(|| self.of_frame(frame))
    }

    /// An argument of the type `int`. Positions count from 0, and floating-point arguments have none.
    pub fn int(&mut self, call: CallInProgress, position: usize) -> Option<i32> {
        Some(self.argument(call, position, Width::Low)? as i32)
    }

    /// A pointer, or an integer of 64 bits.
    pub fn word(&mut self, call: CallInProgress, position: usize) -> Option<u64> {
        Some(self.argument(call, position, Width::Full)? as u64)
    }

    /// Whether all that was read so far fits together. If not, none of the answers can be trusted.
    pub fn is_consistent(&self) -> bool {
        let mut activations = self.chains.values().flat_map(|chain| &chain.activations);
        !activations.any(|(_, activation)| activation.is_contradicted)
    }

    fn argument(&mut self, call: CallInProgress, position: usize, width: Width) -> Option<i64> {
        (position < ARGUMENT_COUNT).then_some(())?;
        let (mut inner, mut outer) = (vec![call.frame], vec![call.frame]);
        let (mut goes_in, mut goes_out) = (true, true);
        loop {
            self.chain(call.frame);
            let (_, activation) = self.chains[&call.frame].activations.get(call.jumps)?;
            let wanted = Activation::incoming(position);
            let found = activation.evaluate(wanted, Trust::ReadOnly, self.code.space);
            if let Some(number) = found.filter(|number| number.width >= width) {
                return self.is_consistent().then_some(number.bits);
            }
            if goes_in {
                let last = inner[inner.len() - 1];
                let callee = self.callee(last);
                let callee = callee.filter(|&at| inner.len() <= INNER_FRAMES && self.join(at));
                goes_in = callee.is_some();
                inner.extend(callee);
            } else if goes_out {
                let last = outer[outer.len() - 1];
                let caller = self.caller(last);
                let caller = caller.filter(|_| outer.len() <= OUTER_FRAMES && self.join(last));
                goes_out = caller.is_some();
                outer.extend(caller);
            } else {
                return None;
            }
            self.exchange(&Vec::from_iter(
                inner.iter().rev().chain(&outer[1..]).copied(),
            ));
        }
    }

    /// Passes what is known outwards and then inwards, along frames that are joined. The innermost comes first.
    fn exchange(&mut self, frames: &[usize]) {
        frames.iter().for_each(|&frame| _ = self.chain(frame));
        let mut chains =
            Vec::from_iter(self.chains.iter_mut().filter(|(at, _)| frames.contains(at)));
        chains.sort_unstable_by_key(|(at, _)| **at);
        let activations = chains
            .into_iter()
            .flat_map(|(_, chain)| &mut chain.activations);
        let mut activations = Vec::from_iter(activations.map(|(_, activation)| activation));
        let space = &*self.code.space;
        let links = 1..activations.len();
        for link in links.clone().chain(links.rev()) {
            let [callee, caller] = &mut activations[link - 1..=link] else {
                continue;
            };
            for position in 0..ARGUMENT_COUNT {
                let Some(outgoing) = caller.outgoing(position) else {
                    continue;
                };
                let incoming = Activation::incoming(position);
                if let Some(number) = callee.evaluate(incoming, Trust::ReadOnly, space) {
                    caller.learn(outgoing, number, space);
                }
                if let Some(number) = caller.evaluate(outgoing, Trust::ReadOnly, space) {
                    callee.learn(incoming, number, space);
                }
            }
        }
    }

    fn callee(&self, frame: usize) -> Option<usize> {
        (0..frame).rev().find(|&at| !is_frameless(&self.frames[at]))
    }

    fn caller(&self, frame: usize) -> Option<usize> {
        (frame + 1..self.frames.len()).find(|&at| !is_frameless(&self.frames[at]))
    }

    /// It is empty where the frame's function cannot be followed.
    fn chain(&mut self, frame: usize) -> &mut Chain {
        if !self.chains.contains_key(&frame) {
            let activations = Vec::from_iter(self.activation(frame));
            let is_joined = None;
            self.chains.insert(
                frame,
                Chain {
                    activations,
                    is_joined,
                },
            );
        }
        self.chains.entry(frame).or_default()
    }

    fn activation(&mut self, frame: usize) -> Option<(u64, Activation)> {
        let (frames, start) = (self.frames, self.of_frame(frame)?.function);
        let caller = self.caller(frame).map(|caller| &frames[caller]);
        // The caller's frame tells where this one ends, and for a cold part which function it belongs to.
        let called = caller.and_then(|caller| match self.code.place(caller.address).call {
            Call::To { target, .. } => Some(target),
            _ => None,
        });
        let walked = &frames[frame];
        let (entry, function) = std::iter::once(start).chain(called).find_map(|entry| {
            let function = self.functions.get(&mut self.code, entry)?;
            let holds = function.borrow().holds(walked.address);
            holds.then_some((entry, function))
        })?;
        let activation = Activation::of_frame(function, walked, self.stack, self.code.space)?;
        Some((entry, activation))
    }

    /// Finds the way from the caller's call to the frame's function, and tells whether there is one for certain.
    fn join(&mut self, frame: usize) -> bool {
        if let Some(is_joined) = self.chain(frame).is_joined {
            return is_joined;
        }
        let way = self.way_from_caller(frame);
        let chain = self.chain(frame);
        let is_joined = *chain.is_joined.insert(way.is_some());
        chain.activations.extend(way.into_iter().flatten());
        is_joined
    }

    fn way_from_caller(&mut self, frame: usize) -> Option<Vec<(u64, Activation)>> {
        let goal = self.chain(frame).activations.first()?.0;
        let caller = self.caller(frame).filter(|&at| is_sure(&self.frames[at]))?;
        let CodeAddress::Return(_) = self.frames[caller].address else {
            return None;
        };
        let target = match self.code.place(self.frames[caller].address).call {
            Call::To { target, .. } => target,
            Call::Computed => {
                self.chain(caller);
                let (_, activation) = self.chains[&caller].activations.first()?;
                destination(&mut self.code, activation, activation.state.get(TARGET))?
            }
            Call::Absent | Call::Unreadable => return None,
        };
        self.way(target, goal, MAX_TAIL_CALLS).ok()?
    }

    /// The tail calls from one function to another, last first. An error means that there may be several ways.
    fn way(
        &mut self,
        from: u64,
        goal: u64,
        depth: usize,
    ) -> Result<Option<Vec<(u64, Activation)>>, ()> {
        if from == goal {
            return Ok(Some(Vec::new()));
        }
        let Some(function) = (depth > 0)
            .then(|| self.functions.get(&mut self.code, from))
            .flatten()
        else {
            return Ok(None);
        };
        let calls = function.borrow().tail_calls();
        let (mut found, mut is_open) = (None, false);
        for call in calls {
            let activation = Activation::left(function.clone(), call.state);
            let Some(target) = destination(&mut self.code, &activation, call.target) else {
                is_open = true;
                continue;
            };
            if let Some(mut way) = self.way(target, goal, depth - 1)? {
                way.push((from, activation));
                if found.replace(way).is_some() {
                    return Err(());
                }
            }
        }
        if is_open && found.is_some() {
            return Err(());
        }
        Ok(found)
    }
}

/// Where a call or jump goes, past any PLT entry.
fn destination(code: &mut Code, activation: &Activation, target: Value) -> Option<u64> {
    let Number { bits, width } = activation.evaluate(target, Trust::Any, code.space)?;
    let target = (width == Width::Full).then_some(bits as u64)?;
    match listing::plt_slot(code, target) {
        Some(slot) if listing::function_at(code, target).is_none() => {
            code.space.memory().read_u64(slot)
        }
        _ => Some(target),
    }
}

fn is_frameless(frame: &WalkedFrame) -> bool {
    frame.site.found_by() == FoundBy::TailCall
}

fn is_sure(frame: &WalkedFrame) -> bool {
    !frame.site.found_by().is_guess() && frame.registers.sp().is_some()
}
