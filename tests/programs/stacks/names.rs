// Sleeps under a Rust method and an inlined function.
mod shop {
    pub struct Queue;

    #[inline(always)]
    fn rest() {
        println!("ready");
        loop {
            std::thread::park();
        }
    }

    impl Queue {
        #[inline(never)]
        pub fn wait(&self) {
            rest();
        }
    }
}

fn main() {
    shop::Queue.wait();
}
