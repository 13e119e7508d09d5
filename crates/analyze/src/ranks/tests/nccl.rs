//! Ranks that NCCL's RAS thread has told about.

use super::*;

/// Rank `r` has pid `1000 + r`. Each is given with its count of reductions, or `None` if it does not answer.
fn communicator(hash: &str, ranks: &[(u32, Option<u64>)]) -> NcclCommunicator {
    let member = |(rank, &(number, count)): (u32, &(u32, Option<u64>))| NcclMember {
        rank: Some(rank),
        host: Some(format!("10.0.0.{}", number / 2).into()),
        pid: Some(1000 + number),
        device: None,
        state: count.map_or(NcclState::Unresponsive, |_| NcclState::Running),
        error: None,
        launched: count
            .map(|count| ("AllReduce".into(), count))
            .into_iter()
            .collect(),
    };
    NcclCommunicator {
        hash: hash.into(),
        size: ranks.len() as u32,
        members: (0..).zip(ranks).map(member).collect(),
    }
}

fn world(hash: &str, counts: [u64; 4]) -> NcclCommunicator {
    communicator(
        hash,
        &[0, 1, 2, 3].map(|rank| (rank, Some(counts[rank as usize]))),
    )
}

impl Simulation {
    fn told(self, communicators: impl IntoIterator<Item = NcclCommunicator>) -> Self {
        let status = NcclStatus {
            communicators: communicators.into_iter().collect(),
            ..NcclStatus::default()
        };
        let state = GpuState {
            time: Some(Duration::from_secs(12)),
            nccl: Some(status),
            ..GpuState::default()
        };
        self.change(|all| all.processes[0].gpu = Some(state.into()))
    }
}

fn alike() -> Simulation {
    Simulation::new(4).ranks(0..4, GPU)
}

#[test]
fn counts_tell_apart_ranks_whose_stacks_are_the_same() {
    let report = alike()
        .told([world("a", [6, 6, 5, 6])])
        .expect(Hung, "2", BehindRank);
    assert_eq!(
        (report.findings[0].basis, report.findings[0].threads[0]),
        (Basis::Proven, ThreadId(2))
    );
    alike()
        .told([world("a", [6, 5, 5, 5])])
        .expect(Hung, "1-3", BehindRank);
    alike()
        .told([world("a", [6; 4])])
        .expect(Hung, "", AllRanksWait);
}

#[test]
fn a_rank_that_is_behind_only_because_it_waits_elsewhere_is_no_suspect() {
    let pair = communicator("pair", &[(2, Some(9)), (3, Some(8))]);
    alike()
        .told([world("a", [6, 6, 5, 5]), pair])
        .expect(Hung, "3", BehindRank);
}

#[test]
fn where_each_side_is_ahead_somewhere_the_minority_is_suspected() {
    let job = alike().told([world("a", [6, 5, 6, 6]), world("b", [1, 2, 1, 1])]);
    assert_eq!(
        job.expect(Hung, "1", BehindRank).findings[0].basis,
        Basis::Suspected
    );
}

#[test]
fn counts_confirm_an_absent_rank_and_clear_one_that_has_done_its_part() {
    let job = Simulation::new(4)
        .ranks(0..2, GPU)
        .ranks(2..4, SLEEP)
        .told([world("a", [6, 6, 6, 5])]);
    assert_eq!(
        job.expect(Stalled, "3", AbsentRank).findings[0].basis,
        Basis::Proven
    );
}

#[test]
fn ranks_that_were_not_sampled_are_named_too() {
    let one = || Simulation::new(4).ranks([0], GPU);
    one()
        .told([world("a", [6, 6, 6, 5])])
        .expect(Stalled, "3", BehindRank);
    let silent = communicator("a", &[(0, Some(6)), (1, Some(5)), (2, None), (3, None)]);
    one().told([silent]).expect(Stalled, "2-3", BehindRank);
}

#[test]
fn a_communicator_in_another_order_gives_no_wrong_number() {
    let reversed = || {
        communicator(
            "a",
            &[(3, Some(5)), (2, Some(6)), (1, Some(6)), (0, Some(6))],
        )
    };
    alike().told([reversed()]).expect(Hung, "3", BehindRank);
    Simulation::new(4)
        .ranks([0], GPU)
        .told([reversed()])
        .expect(Stalled, "", GpuWait);
}

#[test]
fn counts_from_before_the_rank_last_moved_are_not_used() {
    let job = Simulation::new(4)
        .ranks([0], WORK)
        .ranks(1..4, GPU)
        .told([world("a", [6, 6, 5, 6])]);
    let earlier = |all: &mut Recording| {
        Arc::make_mut(all.processes[0].gpu.as_mut().unwrap()).time = Some(Duration::from_secs(3));
    };
    job.change(earlier).expect(Progressing, "0", Straggler);
}
