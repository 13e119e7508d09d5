//! One call in progress, as far as its thread's registers and stack show it.

use std::ops::Range;

use crate::implementation::Abi;
use crate::signatures::{Data, Shape, Synchronizes, TESTS, WAITS};

const MAX_ARGUMENTS: usize = 11;

/// The arguments with which a function was entered, by their positions from 0.
pub trait Arguments {
    fn int(&mut self, position: usize) -> Option<i32>;

    /// A pointer, or an integer of 64 bits.
    fn word(&mut self, position: usize) -> Option<u64>;

    /// An `int` argument of the function that this one has called.
    fn passed_on(&mut self, _position: usize) -> Option<i32> {
        None
    }
}

/// A function of MPI's C interface, to which the other languages' bindings lead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function {
    signature: &'static (&'static str, Shape),
    abi: Abi,
    is_test: bool,
    /// The variant whose name ends in `_c`.
    pub(crate) has_large_counts: bool,
}

impl Function {
    pub(crate) fn all(abi: Abi) -> impl Iterator<Item = Self> {
        let with = move |is_test| {
            move |signature| Self {
                signature,
                abi,
                is_test,
                has_large_counts: false,
            }
        };
        let functions = WAITS.iter().map(with(false));
        let large = functions.clone().filter(move |_| abi == Abi::Mpich);
        let large = large.map(|function| Self {
            has_large_counts: true,
            ..function
        });
        functions.chain(large).chain(TESTS.iter().map(with(true)))
    }

    pub fn name(self) -> &'static str {
        self.signature.0
    }

    /// Whether it returns at once.
    pub fn is_test(self) -> bool {
        self.is_test
    }

    /// A profiler may define the plain name, but calls this one.
    pub(crate) fn symbol(self) -> String {
        let suffix = if self.has_large_counts { "_c" } else { "" };
        format!("P{}{suffix}", self.name())
    }

    pub(crate) fn shape(self) -> Shape {
        self.signature.1
    }
}

#[derive(Clone, Debug)]
pub struct Call {
    pub(crate) function: Function,
    values: [Option<u64>; MAX_ARGUMENTS],
    /// The part of the stack that the call's frames take up.
    pub frames: Range<u64>,
    /// The words in those frames, in order, and then those in their registers. They tell the call's own request from others.
    pub held: Vec<u64>,
}

#[derive(Clone, Copy)]
enum Type {
    Int,
    Count,
    Handle,
    Pointer,
}

impl Call {
    /// Asks only for the arguments that identify the wait.
    pub fn read(function: Function, arguments: &mut dyn Arguments) -> Self {
        let mut values = [None; MAX_ARGUMENTS];
        for (position, kind) in wanted(function.shape()) {
            let is_word = match kind {
                Type::Int => false,
                Type::Count => function.has_large_counts,
                Type::Handle => function.abi == Abi::OpenMpi,
                Type::Pointer => true,
            };
            values[position] = match is_word {
                true => arguments.word(position),
                false => arguments.int(position).map(|int| int as u64),
            };
        }
        // MPICH replaces a datatype with its own equivalent, and hands a collective's arguments on in the same order.
        if let (
            Abi::Mpich,
            Shape::Collective {
                data: Some(both), ..
            },
        ) = (function.abi, function.shape())
        {
            for Data { count, datatype } in <[_; 2]>::from(both) {
                let own = values[count].and_then(|count| i32::try_from(count).ok());
                if values[datatype].is_none() && own.is_some() && arguments.passed_on(count) == own
                {
                    values[datatype] = arguments.passed_on(datatype).map(|handle| handle as u64);
                }
            }
        }
        Self {
            function,
            values,
            frames: 0..0,
            held: Vec::new(),
        }
    }

    pub fn function(&self) -> Function {
        self.function
    }

    /// Which arguments can be seen depends on where the thread was caught, so only those that both have are compared.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let mut pairs = self.values.iter().zip(&other.values);
        self.function == other.function
            && pairs.all(|(one, other)| one.zip(*other).is_none_or(|(one, other)| one == other))
    }

    /// Whether it has every argument that another has.
    pub fn knows_as_much_as(&self, other: &Self) -> bool {
        let mut pairs = self.values.iter().zip(&other.values);
        pairs.all(|(ours, theirs)| ours.is_some() || theirs.is_none())
    }

    pub(crate) fn int(&self, position: usize) -> Option<i32> {
        self.values[position].map(|value| value as i32)
    }

    /// A pointer or a handle. Integers have their sign extended.
    pub(crate) fn word(&self, position: usize) -> Option<u64> {
        self.values[position]
    }
}

fn wanted(shape: Shape) -> Vec<(usize, Type)> {
    let of_data = |data: Data| [(data.count, Type::Count), (data.datatype, Type::Handle)];
    let mut wanted = Vec::new();
    match shape {
        Shape::Messages {
            send,
            receive,
            communicator,
        } => {
            wanted.push((communicator, Type::Handle));
            for message in send.into_iter().chain(receive) {
                wanted.extend([(message.peer, Type::Int), (message.tag, Type::Int)]);
                wanted.extend(message.data.into_iter().flat_map(of_data));
                wanted.extend(message.data.map(|data| (data.count - 1, Type::Pointer)));
            }
        }
        Shape::Requests { count, array, .. } => {
            wanted.push((array, Type::Pointer));
            wanted.extend(count.map(|count| (count, Type::Int)));
        }
        Shape::Collective {
            communicator,
            root,
            data,
            synchronizes,
        } => {
            wanted.push((communicator, Type::Handle));
            wanted.extend(root.map(|root| (root, Type::Int)));
            wanted.extend(data.into_iter().flat_map(<[_; 2]>::from).flat_map(of_data));
            if let Synchronizes::WithAllCounts(data) = synchronizes {
                wanted.extend([(data.count, Type::Pointer), (data.datatype, Type::Handle)]);
            }
        }
        Shape::WindowCollective { window } => wanted.push((window, Type::Handle)),
        Shape::WindowLock { peer, window } => {
            wanted.extend([(peer, Type::Int), (window, Type::Handle)])
        }
    }
    wanted
}
