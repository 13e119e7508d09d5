//! Where the variables of a frame are, and their types, from DWARF.
//!
//! A [`Place`] is worked out once for an address. It is plain data that refers to no file, and so it can be evaluated
//! for any thread of any process that has the module.

mod arrays;
mod library_types;
mod locations;
mod members;
mod place;
mod places;
mod scopes;
mod types;

pub use place::{
    Argument, ArgumentKey, CallSite, Declared, Dimension, DynamicArray, Expression, Location,
    Member, Number, Place, Shape, Type, Variant,
};
pub(crate) use places::Places;
