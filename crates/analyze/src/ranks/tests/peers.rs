//! Ranks whose calls' arguments were read.

use proptest::prelude::*;

use super::*;

const SEND: &str = "libmpi.so.40!PMPI_Send < solver!halo < solver!main";
const BROADCAST: &str = "libmpi.so.40!PMPI_Bcast < solver!main";
const POLL: &str = "libmpi.so.40!PMPI_Iprobe < solver!main";
const WINDOW: &str = "libmpi.so.40!PMPI_Win_lock < solver!main";

fn on(id: &str, members: impl IntoIterator<Item = u32>, kind: OperationKind) -> Operation {
    let communicator = Communicator {
        id: Some(id.into()),
        members: Some(members.into_iter().collect()),
        ..Communicator::default()
    };
    Operation {
        communicator: Some(communicator.into()),
        ..Operation::new(kind)
    }
}

fn message(kind: OperationKind, peer: Option<u32>, tag: i32) -> Operation {
    Operation {
        peer: Some(peer.map_or(Pattern::Any, Pattern::Is)),
        tag: Some(Pattern::Is(tag)),
        ..on("world", 0..4, kind)
    }
}

fn from(peer: u32) -> Operation {
    message(OperationKind::Receive, Some(peer), 7)
}

fn to(peer: u32) -> Operation {
    message(OperationKind::Send, Some(peer), 7)
}

fn collective(name: &str) -> OperationKind {
    OperationKind::Collective {
        name: name.into(),
        synchronizes: name != "MPI_Bcast",
    }
}

fn barrier() -> Operation {
    on("world", 0..4, collective("MPI_Barrier"))
}

fn reduce() -> Operation {
    on("world", 0..4, collective("MPI_Allreduce"))
}

fn call(operations: impl IntoIterator<Item = Operation>) -> RankCall {
    RankCall {
        operations: operations.into_iter().collect(),
        ..RankCall::default()
    }
}

impl Simulation {
    fn waiting(
        self,
        numbers: impl IntoIterator<Item = u32>,
        stack: &str,
        operation: Operation,
    ) -> Self {
        let numbers: Vec<_> = numbers.into_iter().collect();
        self.ranks(numbers.clone(), stack)
            .in_call(numbers.len(), call([operation]))
    }

    fn receives(self, number: u32, peer: u32) -> Self {
        self.waiting([number], RECEIVE, from(peer))
    }
}

fn four() -> Simulation {
    Simulation::new(4)
}

#[test]
fn a_cycle_is_a_deadlock_of_exactly_its_ranks() {
    let cycle = || four().receives(0, 1).receives(1, 2).receives(2, 0);
    let report = cycle()
        .waiting([3], BARRIER, barrier())
        .expect(Deadlock, "0-2", RankCycle);
    let finding = &report.findings[0];
    assert_eq!(
        (finding.basis, &finding.chain),
        (Basis::Proven, &[0, 1, 2].map(ThreadId).to_vec())
    );
    cycle().receives(3, 0).expect(Deadlock, "0-2", RankCycle);
    cycle().ranks([3], WORK).expect(Deadlock, "0-2", RankCycle);
    assert!(!cycle().expect(Deadlock, "0-2", RankCycle).partial);
    four()
        .receives(0, 0)
        .ranks(1..4, WORK)
        .expect(Deadlock, "0", RankCycle);
}

#[test]
fn of_a_crowd_in_a_collective_only_the_rank_that_owes_a_message_is_blamed() {
    let job = four().waiting([0, 2, 3], BARRIER, barrier()).receives(1, 0);
    job.expect(Deadlock, "0-1", RankCycle);
}

#[test]
fn a_message_with_another_tag_is_shown_and_one_that_fits_ends_the_cycle() {
    let job = |tag| {
        let unmatched = vec![message(OperationKind::Receive, Some(0), tag)];
        let job = four()
            .waiting([0, 2, 3], BARRIER, barrier())
            .ranks([1], RECEIVE);
        job.in_call(
            1,
            RankCall {
                unmatched,
                ..call([from(0)])
            },
        )
    };
    let report = job(6).expect(Deadlock, "0-1", RankCycle);
    let near_miss = report.comparisons[0].waits[0].near_miss.as_ref();
    assert_eq!(near_miss.unwrap().tag, Some(Pattern::Is(6)));
    job(7).expect(Stalled, "", AllRanksWait);
}

#[test]
fn only_matching_calls_on_both_sides_put_the_blame_on_the_transport() {
    let job = |send| {
        four()
            .waiting([0], SEND, send)
            .receives(1, 0)
            .waiting(2..4, BARRIER, barrier())
    };
    job(to(1)).expect(Stalled, "", StuckTransfer);
    job(message(OperationKind::Send, Some(1), 8)).expect(Deadlock, "0-1", RankCycle);
    job(Operation {
        communicator: on("copy", 0..4, OperationKind::Send).communicator,
        ..to(1)
    })
    .expect(Deadlock, "0-1", RankCycle);
    job(Operation { tag: None, ..to(1) }).expect(Stalled, "", AllRanksWait);
    four()
        .waiting(0..4, BARRIER, barrier())
        .expect(Hung, "", StuckTransfer);

    let exchange = |peer| RankCall {
        posted: vec![to(peer)],
        ..call([from(peer)])
    };
    let job = four()
        .ranks([0], RECEIVE)
        .in_call(1, exchange(1))
        .ranks([1], RECEIVE)
        .in_call(1, exchange(0));
    job.waiting(2..4, BARRIER, barrier())
        .expect(Stalled, "", StuckTransfer);
}

#[test]
fn a_cycle_is_proven_only_where_no_message_can_be_on_its_way() {
    let verdict = |stack, call_of: &dyn Fn(u32) -> RankCall| {
        let job = Simulation::new(4).ranks([0], stack).in_call(1, call_of(1));
        let job = job.ranks([1], stack).in_call(1, call_of(0));
        let job = job.waiting(2..4, BARRIER, barrier());
        analyze(&job.recording, &Rules::builtin()).verdict
    };
    let unmatched = |peer| Operation {
        is_unmatched: true,
        ..from(peer)
    };
    let beside = |kind: OperationKind, operation| RankCall {
        posted: vec![Operation::new(kind)],
        ..call([operation])
    };
    let partial = |operation| RankCall {
        is_partial: true,
        ..call([operation])
    };
    let over_ucx = |operation, unmatched| RankCall {
        lacks_transfers: true,
        unmatched,
        ..call([operation])
    };
    let small = |peer| Operation {
        bytes: Some(8),
        ..from(peer)
    };
    use OperationKind::{Receive, Send};
    let cases: [(_, &dyn Fn(u32) -> RankCall, _); _] = [
        (RECEIVE, &|it| beside(Send, from(it)), Stalled),
        (RECEIVE, &|it| beside(Send, unmatched(it)), Hung),
        (RECEIVE, &|it| beside(Receive, from(it)), Deadlock),
        (SEND, &|it| beside(Receive, to(it)), Stalled),
        (RECEIVE, &|it| partial(from(it)), Hung),
        (RECEIVE, &|it| over_ucx(unmatched(it), vec![]), Deadlock),
        (SEND, &|it| over_ucx(to(it), vec![]), Stalled),
        (SEND, &|it| over_ucx(to(it), vec![small(it)]), Stalled),
        (SEND, &|it| over_ucx(to(it), vec![from(it)]), Deadlock),
    ];
    for (index, (stack, call_of, expected)) in cases.into_iter().enumerate() {
        assert_eq!(verdict(stack, call_of), expected, "case {index}");
    }
}

#[test]
fn a_receive_from_any_rank_needs_only_one_that_lives() {
    let managed = || {
        four()
            .waiting([0], RECEIVE, message(OperationKind::Receive, None, 1))
            .receives(1, 0)
            .receives(2, 0)
    };
    managed()
        .ranks([3], WORK)
        .expect(Progressing, "3", Straggler);
    managed().ranks([3], SLEEP).expect(Stalled, "3", AbsentRank);
    managed().expect(Stalled, "", UnsampledRanks);
    managed().receives(3, 0).expect(Deadlock, "0-3", RankCycle);
}

#[test]
fn a_wait_for_several_messages_needs_all_or_any() {
    let job = |needs_any| {
        let job = four().ranks([0], RECEIVE).in_call(
            1,
            RankCall {
                needs_any,
                ..call([from(1), from(2)])
            },
        );
        job.receives(1, 0).ranks(2..4, WORK)
    };
    job(false).expect(Deadlock, "0-1", RankCycle);
    job(true).expect(Progressing, "2", Straggler);
}

#[test]
fn collectives_that_differ_are_a_deadlock_for_which_the_minority_is_suspected() {
    let job = |most: Operation, odd| {
        four()
            .waiting([0, 1, 3], REDUCE, most)
            .waiting([2], REDUCE, odd)
    };
    let sized = |bytes| Operation {
        bytes: Some(bytes),
        ..reduce()
    };
    let rooted = |root| Operation {
        root: Some(root),
        ..on("world", 0..4, collective("MPI_Bcast"))
    };
    for (most, odd) in [
        (reduce(), barrier()),
        (reduce(), on("copy", 0..4, collective("MPI_Allreduce"))),
        (sized(8), sized(16)),
        (rooted(0), rooted(1)),
    ] {
        let report = job(most, odd).expect(Deadlock, "2", MismatchedCall);
        assert_eq!(report.findings[0].basis, Basis::Suspected);
    }
    four()
        .waiting(0..2, REDUCE, reduce())
        .waiting(2..4, BARRIER, barrier())
        .expect(Deadlock, "", MismatchedCall);
}

#[test]
fn a_rank_that_is_through_a_collective_is_not_awaited_in_it() {
    let numbered = |sequence, operation| Operation {
        sequence: Some(sequence),
        ..operation
    };
    let job = four().waiting(0..2, REDUCE, numbered(5, reduce()));
    job.waiting(2..4, BARRIER, numbered(6, barrier()))
        .expect(Hung, "", StuckTransfer);

    // Rank 3 is slow inside the reduction, which rank 2 has left.
    let job = || four().waiting(0..2, REDUCE, reduce()).receives(2, 0);
    job().ranks([3], WORK).expect(Progressing, "3", Straggler);
    job().expect(Stalled, "", UnsampledRanks);
}

#[test]
fn a_collective_is_given_the_time_that_its_data_could_take() {
    let verdict = |inside: u32, name, bytes| {
        let operation = Operation {
            bytes,
            ..on("world", 0..4, collective(name))
        };
        let job = four().waiting(0..inside, BROADCAST, operation);
        let job = job.waiting(inside..4, BARRIER, barrier());
        analyze(&job.recording, &Rules::builtin()).verdict
    };
    assert_eq!(verdict(2, "MPI_Bcast", Some(8 << 20)), Deadlock);
    assert_eq!(verdict(2, "MPI_Bcast", Some(1 << 30)), Stalled);
    assert_eq!(verdict(1, "MPI_Bcast", Some(1 << 30)), Deadlock);
    assert_eq!(verdict(2, "MPI_Gather", Some(8 << 20)), Stalled);
    assert_eq!(verdict(2, "MPI_Gatherv", None), Stalled);
    assert_eq!(verdict(4, "MPI_Allreduce", Some(8)), Hung);
    assert_eq!(verdict(4, "MPI_Allreduce", Some(1 << 30)), Stalled);
}

#[test]
fn a_broadcast_does_not_wait_for_every_rank() {
    let job = four().waiting([1], BROADCAST, on("world", 0..4, collective("MPI_Bcast")));
    let report = job
        .receives(0, 1)
        .ranks([2], FINALIZE)
        .ranks([3], SLEEP)
        .expect(Stalled, "3", AbsentRank);
    assert_eq!(report.findings[0].basis, Basis::Suspected);
}

#[test]
fn only_ranks_that_are_awaited_are_suspects() {
    let report = four()
        .receives(0, 1)
        .ranks([1], LOCK)
        .ranks([2], SLEEP)
        .receives(3, 0)
        .expect(Hung, "1", AbsentRank);
    assert_eq!(report.findings[0].basis, Basis::Proven);
    four()
        .ranks([0, 2, 3], FINALIZE)
        .receives(1, 2)
        .expect(Hung, "2", MismatchedCall);
    let pair = on("pair", 0..2, collective("MPI_Barrier"));
    four()
        .waiting([0], BARRIER, pair)
        .ranks(1..4, SLEEP)
        .expect(Stalled, "1", AbsentRank);
}

#[test]
fn the_lock_of_a_window_has_a_suspect_only_if_its_holder_is_known() {
    let job = |holder| {
        let lock = Operation {
            peer: Some(Pattern::Is(0)),
            ..Operation::new(OperationKind::WindowLock { holder })
        };
        four()
            .waiting([0, 1, 3], BARRIER, barrier())
            .waiting([2], WINDOW, lock)
    };
    job(None).expect(Hung, "", AllRanksWait);
    job(Some(1)).expect(Deadlock, "1-2", RankCycle);
}

#[test]
fn a_cycle_that_something_else_could_end_is_no_deadlock() {
    let others = || four().receives(1, 0).waiting(2..4, BARRIER, barrier());
    let on_device = RankCall {
        on_device: true,
        ..call([from(1)])
    };
    for job in [
        others().waiting([0], POLL, from(1)),
        others().ranks([0], RECEIVE).in_call(1, on_device),
    ] {
        assert_eq!(
            job.expect(Hung, "0-1", RankCycle).findings[0].basis,
            Basis::Suspected
        );
    }
    let beside = |text, call: &str, owner: Option<u32>| {
        let add_thread = |all: &mut Recording| {
            let mut thread = all.threads[2].clone();
            (thread.info.is_main, thread.info.tid) = (false, Some(9));
            thread.info.process = ProcessId(3);
            let stack = example_stack(&mut all.catalog, text);
            let call = SystemCall {
                name: call.into(),
                timed: Some(false),
                ..SystemCall::default()
            };
            let wait = owner.map(|tid| Wait {
                kind: WaitKind::Join,
                object: None,
                owners: vec![Owner::Thread { pid: 1003, tid }],
            });
            for seen in &mut thread.history {
                seen.stack = stack;
                let facts = Arc::make_mut(&mut seen.facts);
                facts.call = Some(call.clone().into());
                (facts.wait, facts.rank_call) = (wait.clone().map(Arc::new), None);
            }
            all.processes[3]
                .live_threads
                .push(ThreadId::from_index(all.threads.len()));
            all.threads.push(thread);
        };
        analyze(
            &others().receives(0, 1).change(add_thread).recording,
            &Rules::builtin(),
        )
        .verdict
    };
    let joins = "libc.so.6!pthread_join < solver!manage";
    assert_eq!(beside(SLEEP, "nanosleep", None), Stalled);
    assert_eq!(beside(joins, "futex", None), Hung);
    assert_eq!(beside(joins, "futex", Some(1003)), Deadlock);
}

#[test]
fn a_message_whose_data_is_on_its_way_makes_no_cycle() {
    let job = four().waiting(
        [0],
        RECEIVE,
        Operation {
            is_matched: true,
            ..from(1)
        },
    );
    job.receives(1, 0)
        .ranks(2..4, WORK)
        .expect(Progressing, "", Work);
}

#[test]
fn samples_may_read_less_of_a_call_but_not_another_call() {
    let job = |earlier: Operation| {
        let job = four()
            .receives(0, 1)
            .receives(1, 0)
            .waiting(2..4, BARRIER, barrier());
        job.change(|all| {
            let history = &mut all.threads[0].history;
            history.insert(0, history[0].clone());
            Arc::make_mut(&mut history[0].facts).rank_call = Some(call([earlier]).into());
        })
    };
    job(Operation {
        peer: None,
        ..from(1)
    })
    .expect(Deadlock, "0-1", RankCycle);
    assert_eq!(
        analyze(&job(from(2)).recording, &Rules::builtin()).verdict,
        Hung
    );
}

#[test]
fn numbers_that_do_not_fit_the_job_are_not_used() {
    let spawned = |peer| Operation {
        peer: Some(Pattern::Is(peer)),
        ..on("other", 0..9, OperationKind::Receive)
    };
    let job = Simulation::new(2)
        .waiting([0], RECEIVE, spawned(1))
        .waiting([1], RECEIVE, spawned(0));
    job.expect(Hung, "", AllRanksWait);
}

proptest! {
    /// Each rank works, or awaits all or any of some others. The oracle lets go, over and over, whoever could go on.
    #[test]
    fn a_deadlock_is_found_if_and_only_if_some_rank_could_never_go_on(
        ranks in proptest::collection::vec((proptest::collection::vec(0..4_u32, 0..3), any::<bool>()), 4),
    ) {
        let mut is_free = [false; 4];
        for _ in 0..4 {
            for (rank, (peers, needs_any)) in ranks.iter().enumerate() {
                let free = peers.iter().filter(|&&peer| is_free[peer as usize]).count();
                is_free[rank] = free == peers.len() || *needs_any && free > 0;
            }
        }
        let mut job = four();
        for (rank, (peers, needs_any)) in (0..).zip(ranks) {
            job = match peers[..] {
                [] => job.ranks([rank], WORK),
                _ => job.ranks([rank], RECEIVE).in_call(1, RankCall { needs_any, ..call(peers.into_iter().map(from)) }),
            };
        }
        let report = analyze(&job.recording, &Rules::builtin());
        prop_assert_eq!(report.verdict == Deadlock, is_free.contains(&false));
        prop_assert!(report.verdict != Deadlock || report.suspect_ranks.iter().all(|rank| !is_free[rank as usize]));
    }
}
