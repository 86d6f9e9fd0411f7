// Deadlocks on two mutexes; or, given an argument, panics.
use std::sync::{Arc, Barrier, Mutex};

fn transfer(from: &Mutex<i32>, to: &Mutex<i32>, both: &Barrier) {
    let _from = from.lock();
    both.wait();
    let _to = to.lock();
}

fn main() {
    let only = vec!["ready"];
    println!("{}", only[std::env::args().len() - 1]);
    let shared = Arc::new((Mutex::new(0), Mutex::new(0), Barrier::new(2)));
    let other = shared.clone();
    std::thread::spawn(move || transfer(&other.0, &other.1, &other.2));
    transfer(&shared.1, &shared.0, &shared.2);
}
