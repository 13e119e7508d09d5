//! Ranks whose calls' arguments were not read.

use super::*;

#[test]
fn one_rank_of_512_is_named_and_the_tree_shows_where_it_left() {
    let job = Simulation::new(512)
        .ranks((0..512).filter(|&rank| rank != 137), REDUCE)
        .ranks([137], LOCK);
    let report = job.expect(Hung, "137", AbsentRank);
    assert_eq!(report.findings[0].basis, Basis::Suspected);
    let [main] = &report.rank_tree[..] else {
        panic!("{:?}", report.rank_tree)
    };
    let branches: Vec<_> = main
        .children
        .iter()
        .map(|node| node.ranks.to_string())
        .collect();
    assert_eq!(branches, ["0-136,138-511", "137"]);
    assert_eq!(report.findings[0].chain, [ThreadId(0), ThreadId(511)]);
    assert!(!report.partial);
}

#[test]
fn a_rank_that_only_waits_for_the_guilty_one_is_no_suspect() {
    Simulation::new(4)
        .ranks([0, 1], REDUCE)
        .ranks([2], RECEIVE)
        .ranks([3], LOCK)
        .expect(Hung, "3", AbsentRank);
}

#[test]
fn ranks_that_wait_for_their_gpus_wait_for_the_one_that_does_not() {
    Simulation::new(4)
        .ranks(0..3, GPU)
        .ranks([3], LOCK)
        .expect(Hung, "3", AbsentRank);
    Simulation::new(4)
        .ranks(0..3, GPU)
        .ranks([3], WORK)
        .expect(Progressing, "3", Straggler);
    Simulation::new(4)
        .ranks(0..3, REDUCE)
        .ranks([3], GPU)
        .expect(Hung, "3", MismatchedCall);
}

#[test]
fn the_same_call_by_another_path_is_another_place() {
    let detour = "libmpi.so.40!PMPI_Allreduce < solver!residual < solver!validate < solver!main";
    let job = Simulation::new(4).ranks(1..4, REDUCE).ranks([0], detour);
    let catalog = job.recording.catalog.clone();
    let report = job.expect(Hung, "0", MismatchedCall);
    let fork = report.comparisons[0]
        .suspect_groups()
        .find_map(|group| group.site.as_ref()?.by_way_of)
        .unwrap();
    assert_eq!(
        (catalog[fork].function.as_deref(), report.findings[0].basis),
        (Some("validate"), Basis::Suspected)
    );
}

#[test]
fn an_even_split_blames_a_side_only_for_a_reason() {
    let split = |one, other| Simulation::new(2).ranks([0], one).ranks([1], other);
    split(REDUCE, BARRIER).expect(Hung, "", AllRanksWait);
    split(FINALIZE, REDUCE).expect(Hung, "0", MismatchedCall);
    split(REDUCE, RECEIVE).expect(Hung, "1", MismatchedCall);
    let three = Simulation::new(3).ranks([0], REDUCE).ranks([1], FINALIZE);
    three.ranks([2], BARRIER).expect(Hung, "1", MismatchedCall);
}

#[test]
fn a_stack_that_was_cut_short_is_no_difference() {
    let last = Some(Rank {
        number: 3,
        size: Some(4),
        ..Rank::default()
    });
    let job = Simulation::new(4).ranks(0..3, REDUCE).process(
        last,
        "libmpi.so.40!PMPI_Allreduce",
        StackEnd::NoUnwindInfo,
    );
    assert_eq!(
        job.expect(Hung, "", AllRanksWait).comparisons[0]
            .groups
            .len(),
        1
    );
}

#[test]
fn a_straggler_stalls_the_job_only_for_a_watchdog_and_workers_are_no_stragglers() {
    let watched = |job: &Simulation| {
        diagnose(
            &job.recording,
            &Rules::builtin(),
            Some(Duration::from_secs(10)),
        )
        .verdict
    };
    let (managed, late) = (
        Simulation::new(4).ranks([0], RECEIVE).ranks(1..4, WORK),
        Simulation::new(4).ranks(0..3, REDUCE).ranks([3], WORK),
    );
    assert_eq!((watched(&managed), watched(&late)), (Progressing, Stalled));
    managed.expect(Progressing, "", Work);
    late.expect(Progressing, "3", Straggler);
}

#[test]
fn a_rank_that_sleeps_stalls_those_that_wait_for_it() {
    Simulation::new(3)
        .ranks(0..2, REDUCE)
        .ranks([2], SLEEP)
        .expect(Stalled, "2", AbsentRank);
}

#[test]
fn a_rank_whose_loader_works_is_only_slow_if_it_waits_for_that() {
    let job = |odd| {
        let loader = Some(Rank {
            number: 2,
            size: Some(3),
            helper: true,
            ..Rank::default()
        });
        let job = Simulation::new(3)
            .ranks(0..2, REDUCE)
            .ranks([2], odd)
            .process(loader, WORK, StackEnd::Complete);
        job.change(|all| all.processes[3].info.parent_pid = all.processes[2].info.pid)
    };
    job("poll < dataloader.py!_try_get_data < train.py!main").expect(Progressing, "2", Straggler);
    job(LOCK).expect(Stalled, "2", AbsentRank);
}

#[test]
fn a_busy_outsider_hides_no_hang_but_may_be_what_a_rank_waits_for() {
    let job = |odd| {
        Simulation::new(3)
            .ranks(0..2, REDUCE)
            .ranks([2], odd)
            .process(None, WORK, StackEnd::Complete)
    };
    job(BARRIER).expect(Stalled, "2", MismatchedCall);
    job("syscall < grpc/_channel.py!_blocking < train.py!main").expect(Progressing, "2", Straggler);
}

#[test]
fn a_launcher_neither_hides_a_hang_nor_makes_one() {
    let adopt = |all: &mut Recording| all.processes[1].info.parent_pid = all.processes[0].info.pid;
    let launcher = |stack| Simulation::new(3).process(None, stack, StackEnd::Complete);
    launcher(WORK)
        .ranks(0..2, REDUCE)
        .ranks([2], LOCK)
        .change(adopt)
        .expect(Hung, "2", AbsentRank);
    launcher(LOCK)
        .ranks(0..3, SLEEP)
        .change(adopt)
        .expect(Idle, "", Sleep);
    launcher(LOCK).ranks(0..3, SLEEP).expect(Hung, "", NoWaker);
}

#[test]
fn a_rank_that_was_not_sampled_is_not_gone() {
    let job = || Simulation::new(16).ranks(0..7, REDUCE).ranks(8..16, REDUCE);
    assert!(job().expect(Stalled, "", UnsampledRanks).partial);
    assert!(
        !job()
            .change(|all| all.whole_job = true)
            .expect(Hung, "7", MissingRank)
            .partial
    );
    let lose_one =
        |all: &mut Recording| (0..7).for_each(|index| rank(all, index).lost_neighbours = 1);
    job().change(lose_one).expect(Hung, "7", MissingRank);
    Simulation::new(16)
        .ranks(0..7, REDUCE)
        .change(lose_one)
        .expect(Stalled, "", MissingRank);
}

#[test]
fn beside_an_unsampled_rank_only_different_collectives_make_a_suspect() {
    let job = |most, odd| Simulation::new(4).ranks(0..2, most).ranks([2], odd);
    let other_reduce = "libmpi.so.40!PMPI_Allreduce < solver!main";
    for (most, odd) in [
        (RECEIVE, BARRIER),
        (RECEIVE, FINALIZE),
        (GPU, REDUCE),
        (REDUCE, other_reduce),
    ] {
        job(most, odd).expect(Stalled, "", UnsampledRanks);
    }
    job(REDUCE, BARRIER).expect(Stalled, "2", MismatchedCall);
}

#[test]
fn it_is_no_difference_which_thread_of_an_openmp_team_makes_the_call() {
    for (first, worker) in [
        ("libgomp.so.1!GOMP_parallel", "libgomp.so.1!?"),
        ("solver!GOMP_parallel", "solver!gomp_thread_start"),
        (
            "libomp.so.5!__kmp_invoke_microtask < libomp.so.5!__kmpc_fork_call",
            "libomp.so.5!__kmp_invoke_microtask < libomp.so.5!?",
        ),
    ] {
        let region = "libmpi.so.40!PMPI_Recv < solver!main._omp_fn.0";
        let job = Simulation::new(3).ranks(0..2, &format!("{region} < {first} < solver!main"));
        job.ranks([2], &format!("{region} < {worker} < libc.so.6!?"))
            .expect(Hung, "", AllRanksWait);
    }
}

#[test]
fn ranks_on_a_silent_node_are_neither_gone_nor_suspects() {
    let job = Simulation::new(16)
        .ranks(0..7, REDUCE)
        .ranks([7], RECEIVE)
        .change(|all| {
            all.whole_job = true;
            all.unreached.push(UnreachedHost {
                host: "n1".into(),
                reason: "no answer".to_owned(),
            });
        });
    let report = job.expect(Stalled, "", UnsampledRanks);
    assert!(report.partial);
    assert_eq!(report.findings[1].kind, UnreachedNode);
}

#[test]
fn a_rank_that_exited_is_blamed_unless_it_was_started_again() {
    let job = || {
        Simulation::new(3)
            .ranks(0..3, REDUCE)
            .change(|all| all.processes[1].exited = true)
    };
    job().expect(Hung, "1", MissingRank);
    job().ranks([1], REDUCE).expect(Hung, "", AllRanksWait);
}

#[test]
fn two_jobs_are_not_compared_with_each_other() {
    let jobs = || {
        Simulation::new(3)
            .ranks(0..3, REDUCE)
            .ranks(0..2, BARRIER)
            .ranks([2], LOCK)
    };
    let name = |all: &mut Recording| {
        (0..6).for_each(|index| rank(all, index).job = Some((index / 3).to_string().into()))
    };
    let report = jobs().change(name).expect(Hung, "2", AbsentRank);
    assert_eq!(
        (
            report.comparisons[0].job.name.as_deref(),
            report.findings[1].kind
        ),
        (Some("1"), AllRanksWait)
    );

    jobs().expect(Hung, "", DuplicateRanks);
}

#[test]
fn an_absurd_size_costs_nothing() {
    Simulation::new(u32::MAX)
        .ranks([0, u32::MAX - 1], REDUCE)
        .expect(Stalled, "", UnsampledRanks);
}

#[test]
fn ranks_that_are_unlike_a_crowd_of_receivers_are_not_blamed_for_that() {
    let manager = "libmpi.so.40!PMPI_Recv < solver!manage < solver!main";
    for odd in [manager, BARRIER] {
        let job = Simulation::new(4).ranks([0], odd).ranks(1..4, RECEIVE);
        job.expect(Hung, "", AllRanksWait);
    }
}
