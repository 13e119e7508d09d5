//! The main thread keeps a sender, so its loop over the results never ends.

fn main() {
    let (sender, results) = std::sync::mpsc::channel();
    for number in 0..3_u32 {
        let sender = sender.clone();
        std::thread::spawn(move || sender.send(number)).join().unwrap().unwrap();
    }
    println!("ready");
    let total: u32 = results.iter().sum(); // culprit
    println!("{total}");
}
