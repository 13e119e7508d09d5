//! Two threads take two mutexes in opposite orders. Rust's have no owner to read.

use std::sync::{Barrier, Mutex};

fn merge(into: &Mutex<Vec<u32>>, from: &Mutex<Vec<u32>>, both: &Barrier) {
    let mut into = into.lock().unwrap();
    both.wait();
    into.append(&mut from.lock().unwrap()); // culprit
}

fn main() {
    let (left, right, both) = (Mutex::new(vec![1]), Mutex::new(vec![2]), Barrier::new(3));
    std::thread::scope(|scope| {
        scope.spawn(|| merge(&left, &right, &both));
        scope.spawn(|| merge(&right, &left, &both));
        both.wait();
        println!("ready");
    });
}
