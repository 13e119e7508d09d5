//! How much of each part of the report to show.

#[derive(Clone, Copy)]
pub struct Detail {
    pub findings: usize,
    /// The findings that come with their evidence and hint.
    pub explained: usize,
    /// Items of evidence for each.
    pub evidence: usize,
    pub hints: bool,
    /// For each, one line on how it is known.
    pub measurements: bool,
    /// Rows of the chains of waits.
    pub waits: usize,
    pub branches: usize,
    pub groups: usize,
    /// The groups that come with a stack.
    pub stacks: usize,
    pub first_frames: usize,
    pub later_frames: usize,
    /// Groups of asyncio tasks.
    pub tasks: usize,
    pub caveats: usize,
    /// Of the variables that stand out.
    pub variables: usize,
    /// Of the frames whose variables are shown under a stack.
    pub variable_frames: usize,
}

impl Detail {
    pub const ALL: Self = Self::each(usize::MAX);
    /// Shown even where it does not fit.
    const LEAST: Self = Self {
        explained: 0,
        hints: false,
        measurements: false,
        waits: 0,
        branches: 0,
        tasks: 0,
        variables: 3,
        variable_frames: 0,
        first_frames: 4,
        later_frames: 3,
        ..Self::each(1)
    };

    /// What to add while there is room, most telling first.
    const STEPS: [fn(&mut Self); 41] = [
        |detail| detail.waits = 3,
        |detail| detail.waits = 6,
        |detail| detail.branches = 5,
        |detail| detail.caveats = 2,
        |detail| detail.explained = 1,
        |detail| detail.hints = true,
        |detail| detail.tasks = 3,
        |detail| detail.evidence = 2,
        |detail| detail.findings = 2,
        |detail| detail.groups = 2,
        |detail| detail.explained = 2,
        |detail| detail.measurements = true,
        |detail| detail.variable_frames = 1,
        |detail| detail.stacks = 2,
        |detail| detail.evidence = 4,
        |detail| detail.waits = 10,
        |detail| detail.groups = 4,
        |detail| detail.first_frames = 6,
        |detail| detail.branches = 9,
        |detail| detail.variables = 6,
        |detail| detail.stacks = 3,
        |detail| detail.findings = 3,
        |detail| detail.caveats = 4,
        |detail| detail.later_frames = 5,
        |detail| detail.tasks = 8,
        |detail| detail.groups = 8,
        |detail| detail.first_frames = 9,
        |detail| detail.variable_frames = 3,
        |detail| detail.stacks = 4,
        |detail| detail.branches = 16,
        |detail| detail.waits = 20,
        |detail| detail.findings = 6,
        |detail| detail.stacks = 6,
        |detail| detail.later_frames = 8,
        |detail| detail.explained = 4,
        |detail| (detail.groups, detail.caveats) = (16, 8),
        |detail| detail.evidence = 12,
        |detail| detail.stacks = 9,
        |detail| (detail.first_frames, detail.later_frames) = (16, 12),
        |detail| detail.tasks = 16,
        |detail| detail.stacks = 16,
    ];

    const fn each(limit: usize) -> Self {
        Self {
            findings: limit,
            explained: limit,
            evidence: limit,
            hints: true,
            measurements: true,
            waits: limit,
            branches: limit,
            groups: limit,
            stacks: limit,
            first_frames: limit,
            later_frames: limit,
            tasks: limit,
            variables: limit,
            variable_frames: limit,
            caveats: limit,
        }
    }

    pub fn most_that(fits: impl Fn(Self) -> bool) -> Self {
        Self::STEPS.iter().fold(Self::LEAST, |detail, step| {
            let mut more = detail;
            step(&mut more);
            if fits(more) { more } else { detail }
        })
    }

    pub fn frames(self, stack: usize) -> usize {
        if stack == 0 {
            self.first_frames
        } else {
            self.later_frames
        }
    }
}
