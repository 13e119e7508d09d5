use hangprobe_model::{Catalog, Resource, Role};

use super::*;

fn read(rules: &Rules, example: &str) -> Reading {
    let mut catalog = Catalog::default();
    let stack = example_stack(&mut catalog, example);
    Reader::new(rules, &catalog).read(stack).clone()
}

fn wait_of(example: &str) -> Option<(String, Option<Resource>)> {
    read(&Rules::builtin(), example)
        .wait
        .map(|wait| (wait.name.to_string(), wait.resource))
}

#[test]
fn every_builtin_rule_decides_its_example() {
    let rules = Rules::builtin();
    let failing = rules
        .rules
        .iter()
        .enumerate()
        .filter(|(index, rule)| rule.example.is_none() || !rules.matches_its_example(*index));
    let failing: Vec<_> = failing
        .map(|(_, rule)| (&rule.name, &rule.example))
        .collect();
    assert!(failing.is_empty(), "{failing:#?}");
}

#[test]
fn a_wait_is_named_by_the_outermost_call_into_the_runtime() {
    let stack = "sched_yield < mca_btl_vader.so!? < opal_progress < libmpi.so!PMPI_Allreduce < libmpi_mpifh.so!pmpi_allreduce_ < app!step";
    let reading = read(&Rules::builtin(), stack);
    let wait = reading.wait.unwrap();
    assert_eq!(
        (&*wait.name, wait.transport.as_deref()),
        ("MPI_Allreduce", Some("btl vader"))
    );
    assert_eq!((reading.known.wait, reading.known.user), (Some(3), Some(5)));
}

#[test]
fn a_pool_worker_is_idle_only_where_it_parks() {
    let rules = Rules::builtin();
    for stack in [
        "pthread_mutex_lock < Eigen::ThreadPoolTempl<E>::WorkerLoop(int)",
        "pthread_cond_wait < MyOp::Compute < Eigen::ThreadPoolTempl<E>::WorkerLoop(int)",
        "libc.so.6!pthread_mutex_lock < libcuda.so.1!? < libc.so.6!start_thread",
        "libc.so.6!poll < libcuda.so.1!? < app!main",
        "libgomp.so.1!? < app!main._omp_fn.0 < libgomp.so.1!? < libc.so.6!?",
        "libc.so.6!poll < libevent_core.so!event_base_loop < libopen-pal.so!opal_progress < libmpi.so!PMPI_Recv < app!main",
        "sem_wait < job.py!task < concurrent/futures/thread.py!run < concurrent/futures/thread.py!_worker",
        "sem_wait < threading.py!wait < queue.py!get < data.py!__getitem__ < torch/utils/data/_utils/worker.py!_worker_loop",
        "sem_wait < multiprocessing/queues.py!_feed < threading.py!run",
        "sem_wait < multiprocessing/synchronize.py!__enter__ < multiprocessing/queues.py!put < multiprocessing/pool.py!worker",
    ] {
        assert!(!read(&rules, stack).is_parked(), "{stack}");
    }
}

#[test]
fn a_thread_is_a_helper_only_if_it_started_in_the_runtime_and_runs_no_user_code() {
    let is_helper = |stack| matches!(read(&Rules::builtin(), stack).role, Some(Role::Helper(_)));
    assert!(is_helper(
        "libc.so.6!recv < libnccl-net.so!? < libnccl.so.2!? < libstdc++.so.6!? < libc.so.6!?"
    ));
    assert!(!is_helper(
        "libc.so.6!recv < libnccl.so.2!? < app!train < libc.so.6!?"
    ));
    assert!(!is_helper("app!on_copied < libcuda.so.1!? < libc.so.6!?"));
    assert!(!is_helper(
        "job.py!step < /x/site-packages/ray/train/session.py!run < threading.py!_bootstrap"
    ));
}

#[test]
fn code_that_only_resembles_a_wait_is_none() {
    for stack in [
        "app!relax < app!MPI_Driver < app!main",
        "app!relax < app!main._omp_fn.0 < libgomp.so.1!GOMP_parallel < app!main",
        "app!relax < app!Solver::sleep < app!main",
        "app!Reader::read < app!main",
        "job.py!sleep < job.py!main",
        "libc.so.6!malloc < app!main",
        "app!merge < libmpi.so!ompi_op_reduce < libmpi.so!PMPI_Allreduce < app!main",
        "libmpi.so!PMPI_Wtime < app!main",
        "job.py!load < multiprocessing/process.py!_bootstrap < dataloader.py!_try_get_data < job.py!main",
        "libnvidia-ptxjitcompiler.so.1!? < libcuda.so.1!cuModuleLoadData < app!main",
    ] {
        assert_eq!(wait_of(stack), None, "{stack}");
    }
}

#[test]
fn pythons_condition_is_not_taken_for_the_lock_that_it_is_made_of() {
    let stack =
        "sem_wait < lock_PyThread_acquire_lock < threading.py!wait < queue.py!get < job.py!consume";
    assert_eq!(
        wait_of(stack),
        Some(("get".into(), Some(Resource::Condition)))
    );
}

#[test]
fn a_sites_rule_comes_before_the_builtin_ones() {
    let mut rules = Rules::builtin();
    let stack = "opal_progress < libmpi.so!PMPI_Recv < app!control_loop";
    assert_eq!(read(&rules, stack).role, None);
    rules
        .add("site.toml", "[[rule]]\nname = 'listener'\nkind = 'idle'\ncalls = ['MPI_Recv']\nunder = ['control_loop']")
        .unwrap();
    assert_eq!(
        read(&rules, stack).role,
        Some(Role::Parked("listener".into()))
    );
}

#[test]
fn a_bad_rule_gives_its_file_and_line() {
    assert_eq!(
        Rules::builtin()
            .add("site.toml", "")
            .unwrap_err()
            .to_string(),
        "site.toml:1: the file has no [[rule]]"
    );
    let start = "# site rules\n\n[[rule]]\nname = 'x'\n";
    for (rest, line, cause) in [
        ("kind = 'gpus'\ncalls = ['a']", 5, "unknown variant `gpus`"),
        ("kind = 'gpu'\ncals = ['a']", 6, "unknown field `cals`"),
        ("kind = 'gpu'", 3, "missing field `calls`"),
        ("kind = 'gpu'\ncalls = []", 3, "has no `calls`"),
        ("kind = 'gpu'\ncalls = ['^my_.*']", 6, "regular expression"),
        ("kind = 'gpu'\ncalls = ['libx.so!']", 6, "incomplete"),
        ("kind = 'gpu'\ncalls = ['*']", 6, "any module"),
        (
            "kind = 'idle'\ncalls = ['a']\npolls = true",
            3,
            "only a wait",
        ),
        (
            "kind = 'gpu'\ncalls = ['a']\nexample = 'b < main'",
            3,
            "its own example",
        ),
        ("kind = gpu", 5, ""),
        ("kind =\u{a0}'gpu'", 5, "no-break space"),
    ] {
        let mut rules = Rules::builtin();
        let error = rules
            .add("site.toml", &format!("{start}{rest}"))
            .unwrap_err()
            .to_string();
        assert!(
            error.starts_with(&format!("site.toml:{line}: ")) && error.contains(cause),
            "{error}"
        );
        assert_eq!(rules.rules.len(), Rules::builtin().rules.len());
    }
}
