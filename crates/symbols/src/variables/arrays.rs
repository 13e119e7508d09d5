//! Arrays, whose bounds may be fixed, held in variables, or in a Fortran descriptor.

use gimli::DwAt;

use super::locations::{self, constant_number};
use super::place::{Dimension, DynamicArray, Number, Shape};
use super::types::{Context, Language, Types, size_of, underlying};
use crate::debug_info::Entry;

/// Fortran allows no more.
const RANK_LIMIT: usize = 15;

impl Types {
    /// One with several dimensions is shown in the order of memory.
    pub fn array(&mut self, entry: &Entry, context: Context) -> Option<Shape> {
        let ranges = entry.children();
        let is_range = |range: &Entry| range.tag() == gimli::DW_TAG_subrange_type;
        let is_known = (1..=RANK_LIMIT).contains(&ranges.len()) && ranges.iter().all(is_range);
        let is_packed = [gimli::DW_AT_byte_stride, gimli::DW_AT_bit_stride]
            .iter()
            .all(|&name| !entry.raw.has_attr(name));
        (is_known && is_packed && context.may_open_array()).then_some(())?;

        let dimension = |range| self.dimension(range, context.language);
        let mut dimensions: Vec<_> = ranges.iter().map(dimension).collect::<Option<_>>()?;
        if context.language != Language::Fortran {
            dimensions.reverse();
        }
        let element = self.get(entry.of_type(), context.inside());
        match element.shape {
            Shape::Opaque => return None,
            Shape::Byte { .. } if dimensions.len() > 1 => return None,
            _ => {}
        }
        let data = self.optional_number(entry, gimli::DW_AT_data_location)?;
        let fixed = dimensions
            .iter()
            .try_fold(1u64, |count, it| count.checked_mul(fixed_extent(it)?));
        if let Some(count) = fixed.filter(|_| data.is_none()) {
            return Some(Shape::Array { element, count });
        }
        let exists = (self.optional_number(entry, gimli::DW_AT_allocated)?)
            .or(self.optional_number(entry, gimli::DW_AT_associated)?);
        Some(Shape::Dynamic(Box::new(DynamicArray {
            element,
            data,
            exists,
            dimensions,
        })))
    }

    fn dimension(&mut self, range: &Entry, language: Language) -> Option<Dimension> {
        let (lower, upper) = match self.optional_number(range, gimli::DW_AT_count)? {
            Some(count) => (Number::Fixed(1), count),
            None => {
                let usual = Number::Fixed((language == Language::Fortran).into());
                let lower = self.optional_number(range, gimli::DW_AT_lower_bound)?;
                (
                    lower.unwrap_or(usual),
                    self.optional_number(range, gimli::DW_AT_upper_bound)??,
                )
            }
        };
        Some(Dimension {
            lower,
            upper,
            stride: self.optional_number(range, gimli::DW_AT_byte_stride)?,
        })
    }

    /// `None` if the entry has the attribute, and it cannot be read.
    fn optional_number(&mut self, entry: &Entry, name: DwAt) -> Option<Option<Number>> {
        let Some(value) = entry.own(name) else {
            return Some(None);
        };
        if value.exprloc_value().is_some() {
            return Some(Some(Number::Computed(locations::expression(
                entry,
                name,
                self.address,
            )?)));
        }
        let number = match entry.unit.follow(value) {
            Some(variable) => self.stored(&variable)?,
            None => Number::Fixed(constant_number(entry, name)? as i64),
        };
        Some(Some(number))
    }

    pub fn stored(&mut self, variable: &Entry) -> Option<Number> {
        self.varying += 1;
        Some(Number::Stored {
            location: locations::of_variable(variable, self.address),
            size: size_of(&underlying(&variable.of_type()?)?)?,
        })
    }
}

fn fixed_extent(dimension: &Dimension) -> Option<u64> {
    match *dimension {
        Dimension {
            lower: Number::Fixed(lower),
            upper: Number::Fixed(upper),
            stride: None,
        } => upper.checked_sub(lower)?.checked_add(1)?.try_into().ok(),
        _ => None,
    }
}
