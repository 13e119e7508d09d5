//! Rust's strings, slices and enums. Values come from the count of arguments, which is 1.

use std::hint::black_box;
use std::sync::atomic::AtomicUsize;
use std::sync::{Condvar, Mutex};

unsafe extern "C" {
    safe fn prctl(option: i32, value: i64) -> i32;
}

#[derive(Clone, Copy)]
enum Phase {
    Reading,
    Solving,
}

struct Job {
    step: u32,
    name: String,
    phase: Phase,
    pending: AtomicUsize,
}

#[inline(never)]
fn rest() {
    const PR_SET_PTRACER: i32 = 0x59616d61;
    prctl(PR_SET_PTRACER, -1);
    println!("ready");
    let (mutex, never) = (Mutex::new(()), Condvar::new());
    drop(never.wait_while(mutex.lock().unwrap(), |()| true));
}

#[inline(never)]
fn solve(job: &Job, method: &str, weights: &[f32], one: usize) {
    let limit = Some(one as i64 * -9);
    let previous = weights.get(one + 5);
    let sizes = vec![one, 2, 3];
    let letter = char::from(b'a' + one as u8);
    black_box((&limit, &previous, &sizes, &letter, &job, &method, &weights));
    rest();
    black_box((&limit, &previous, &sizes, &letter, &job, &method, &weights));
    black_box((job.step, &job.name, job.phase, &job.pending, one));
}

fn main() {
    let one = std::env::args().count();
    let job = Job {
        step: 5 + one as u32,
        name: "mesh".repeat(one),
        phase: [Phase::Reading, Phase::Solving][one],
        pending: AtomicUsize::new(3),
    };
    solve(&job, black_box("jacobi"), black_box(&[0.5, 0.1]), one);
}
