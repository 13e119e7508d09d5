//! The variables of frames, which are read only when the user asks for them.

use std::num::ParseFloatError;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A longer string is cut to this many characters.
pub const MAX_TEXT_LENGTH: usize = 120;
/// How many items of a container are kept.
pub const MAX_ITEMS: usize = 8;
/// How many fields of a struct or an object are kept.
pub const MAX_FIELDS: usize = 48;
/// How many variables of a frame are kept.
pub const MAX_VARIABLES: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FrameVariables {
    /// An index into the stack's `frames`, and past their end into its `unplaced_python`.
    pub frame: usize,
    pub variables: Vec<Variable>,
    /// How many more the frame has.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub omitted: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// Also a field of a struct, or an entry of a dict.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Variable {
    pub name: Arc<str>,
    pub value: Value,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_argument: bool,
}

impl Variable {
    pub fn new(name: impl Into<Arc<str>>, value: Value) -> Self {
        Self {
            name: name.into(),
            value,
            is_argument: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Value {
    Bool(bool),
    Int(i128),
    Float(Float),
    Text {
        text: Arc<str>,
        /// The string goes on.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_cut: bool,
    },
    /// What is written without quotes: an enumerator, or `None`.
    Symbol(Arc<str>),
    /// A pointer that was not followed.
    Address(u64),
    /// The first items of a list, tuple, set or array.
    Items {
        type_name: Arc<str>,
        items: Vec<Value>,
        length: u64,
    },
    /// The first fields of a struct or an object, or the first entries of a dict.
    Fields {
        type_name: Arc<str>,
        fields: Vec<Variable>,
        length: u64,
    },
    /// A tensor or an array of a numerical library, without its elements.
    Tensor {
        type_name: Arc<str>,
        shape: Option<Vec<u64>>,
        element: Option<Arc<str>>,
        device: Option<Arc<str>>,
    },
    /// Only its type is known.
    Opaque(Arc<str>),
    Absent(Absence),
}

/// Why a variable has no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Absence {
    OptimisedOut,
    UnknownRegister,
    /// Its memory could not be read, or not as it was at the instant of the stack.
    Unreadable,
    /// Its name suggests a secret.
    Masked,
}

impl Value {
    /// A whole string.
    pub fn text(text: &str) -> Self {
        Self::Text {
            text: text.into(),
            is_cut: false,
        }
    }

    pub fn float(number: f64) -> Self {
        Self::Float(Float::new(number))
    }

    /// It keeps the digits of a single, so that 0.1 does not become 0.10000000149011612.
    pub fn single(number: f32) -> Self {
        Self::float(number.to_string().parse().unwrap_or(number.into()))
    }
}

/// Every NaN is equal to every other. It is saved as text, since JSON has no number for NaN or infinity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Float(u64);

impl Float {
    pub fn new(number: f64) -> Self {
        Self(if number.is_nan() { f64::NAN } else { number }.to_bits())
    }

    pub fn get(self) -> f64 {
        f64::from_bits(self.0)
    }
}

impl From<Float> for String {
    fn from(number: Float) -> Self {
        format!("{:?}", number.get())
    }
}

impl TryFrom<String> for Float {
    type Error = ParseFloatError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self::new)
    }
}
