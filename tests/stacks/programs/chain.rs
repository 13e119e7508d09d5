//! A trait method, a generic function and an inlined one, asleep in a read.

mod solver {
    pub trait Step {
        fn step(&self);
    }

    pub struct Grid;

    impl Step for Grid {
        #[inline(never)]
        fn step(&self) {
            exchange(); // calls exchange
            println!("stepped");
        }
    }

    #[inline(always)]
    fn exchange() {
        wait(String::new()); // calls wait
        println!("exchanged");
    }

    #[inline(never)]
    fn wait(line: impl Into<String>) {
        println!("ready");
        std::io::stdin().read_line(&mut line.into()).unwrap();
    }
}

fn main() {
    solver::Step::step(&solver::Grid); // calls step
    println!("done");
}
