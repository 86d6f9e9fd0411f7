// Mistakes with Rust's library between the crash and the culprit.
use std::hint::black_box;

static ONE: i32 = 1;

#[inline(never)]
fn dropped() {
    let owner = black_box(Box::new([&ONE as *const i32; 3]));
    let stale: *const *const i32 = &owner[0];
    drop(owner); // culprit: dropped
    let text = black_box("x".repeat(24));
    unsafe { black_box(std::ptr::read_volatile(*black_box(stale))) };
    black_box(text);
}

#[inline(never)]
fn smashed() {
    let mut bytes = [0u8; 16];
    let start = black_box(bytes.as_mut_ptr());
    unsafe { std::ptr::write_bytes(start, 0x41, black_box(200)) }; // culprit: smashed
}

#[inline(never)]
fn limit() -> usize {
    black_box(77) // culprit: indexed
}

fn main() {
    match std::env::args().nth(1).unwrap().as_str() {
        "dropped" => dropped(),
        "smashed" => smashed(),
        _ => println!("{}", black_box(vec![1, 2, 3])[limit()]),
    }
}
