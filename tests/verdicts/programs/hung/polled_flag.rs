//! The worker panics before it sets the flag that the main thread polls, and the status line goes on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{sleep, spawn};
use std::time::Duration;

fn main() {
    let loaded = Arc::new(AtomicBool::new(false));
    let theirs = loaded.clone();
    spawn(move || theirs.store(std::fs::read("missing").unwrap().is_empty(), SeqCst)).join().ok();
    spawn(|| {
        loop {
            eprintln!("still loading");
            sleep(Duration::from_millis(100));
        }
    });
    println!("ready");
    while !loaded.load(SeqCst) {
        sleep(Duration::from_millis(2)); // culprit
    }
}
