//! The usual pool: idle workers queue on the mutex around a channel, while the main thread waits for a request.

use std::sync::{Arc, Mutex, mpsc};

fn main() {
    let (sender, receiver) = mpsc::channel::<String>();
    let receiver = Arc::new(Mutex::new(receiver));
    for _ in 0..4 {
        let receiver = receiver.clone();
        std::thread::spawn(move || {
            while let Ok(request) = receiver.lock().unwrap().recv() {
                println!("{request}");
            }
        });
    }
    println!("ready");
    for request in std::io::stdin().lines() {
        sender.send(request.unwrap()).unwrap();
    }
}
