//! Two stages hand items over one at a time.

fn main() {
    let (sender, items) = std::sync::mpsc::sync_channel(0);
    std::thread::spawn(move || (0_u64..).try_for_each(|item| sender.send(item)));
    println!("ready");
    let checksum = items.iter().fold(0, |checksum: u64, item| checksum.rotate_left(5) ^ item);
    println!("{checksum}");
}
