use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// Rank numbers, shown as ranges: `0-136,138-511`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "Vec<[u32; 2]>", try_from = "Vec<[u32; 2]>")]
pub struct RankSet(Vec<RangeInclusive<u32>>);

impl RankSet {
    /// A job is not believed to have more ranks.
    pub const MAX_SIZE: u32 = 1 << 22;

    /// The ranks of a job of this size.
    pub fn below(size: u32) -> Self {
        Self(Vec::from_iter(size.checked_sub(1).map(|last| 0..=last)))
    }

    pub fn contains(&self, rank: u32) -> bool {
        let at = self.0.partition_point(|range| *range.end() < rank);
        self.0.get(at).is_some_and(|range| range.contains(&rank))
    }

    pub fn intersects(&self, other: &Self) -> bool {
        if self.0.len() > other.0.len() {
            return other.intersects(self);
        }
        self.0.iter().any(|ours| {
            let at = other
                .0
                .partition_point(|theirs| theirs.end() < ours.start());
            other
                .0
                .get(at)
                .is_some_and(|theirs| theirs.start() <= ours.end())
        })
    }

    pub fn last(&self) -> Option<u32> {
        self.0.last().map(|range| *range.end())
    }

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

impl From<RankSet> for Vec<[u32; 2]> {
    fn from(set: RankSet) -> Self {
        set.0
            .iter()
            .map(|range| [*range.start(), *range.end()])
            .collect()
    }
}

impl TryFrom<Vec<[u32; 2]>> for RankSet {
    type Error = &'static str;

    fn try_from(ranges: Vec<[u32; 2]>) -> Result<Self, Self::Error> {
        let is_sound = ranges
            .iter()
            .all(|&[first, last]| first <= last && last < Self::MAX_SIZE)
            && ranges.windows(2).all(|pair| pair[0][1] + 1 < pair[1][0]);
        is_sound
            .then(|| Self(ranges.iter().map(|&[first, last]| first..=last).collect()))
            .ok_or("ranges of ranks must ascend")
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

    #[test]
    fn sets_intersect_exactly_where_they_share_a_rank() {
        let set = |bits: u32| RankSet::from_iter((0..6).filter(|rank| bits >> rank & 1 == 1));
        for (one, other) in (0..64).flat_map(|one| (0..64).map(move |other| (one, other))) {
            assert_eq!(set(one).intersects(&set(other)), one & other != 0);
        }
    }
}
