//! The main thread waits for the one answer of a worker that is held to 20 requests a second.

fn main() {
    let (sender, answer) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        while std::env::var_os("ALL_SENT").is_none() {
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        sender.send("done")
    });
    println!("ready");
    println!("{}", answer.recv().unwrap());
}
