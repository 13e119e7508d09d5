use std::fmt;
use std::ops::RangeInclusive;

/// Rank numbers, shown as ranges: `0-136,138-511`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RankSet(Vec<RangeInclusive<u32>>);

impl RankSet {
    pub fn len(&self) -> usize {
        self.0
            .iter()
            .map(|range| (range.end() - range.start()) as usize + 1)
            .sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter().cloned().flatten()
    }
}

impl FromIterator<u32> for RankSet {
    fn from_iter<I: IntoIterator<Item = u32>>(ranks: I) -> Self {
        let mut ranks: Vec<_> = ranks.into_iter().collect();
        ranks.sort_unstable();
        Self(
            ranks
                .chunk_by(|low, high| high - low <= 1)
                .map(|run| run[0]..=run[run.len() - 1])
                .collect(),
        )
    }
}

impl fmt::Display for RankSet {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        for (index, range) in self.0.iter().enumerate() {
            write!(
                formatter,
                "{}{}",
                if index == 0 { "" } else { "," },
                range.start()
            )?;
            if range.start() != range.end() {
                write!(formatter, "-{}", range.end())?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_in_any_order_print_as_ranges() {
        let set: RankSet = [9, 2, 0, 1, 1, 5, 8].into_iter().collect();
        assert_eq!(set.to_string(), "0-2,5,8-9");
        assert_eq!(set.len(), 6);
    }
}
