//! A tool that collects each counter of `COUNTERS` in a pass of its own, for every range that a
//! program begins through the C interface.
//!
//! ```sh
//! cargo build -p rangereplay-api --example one_counter_a_pass
//! COUNTERS="SQ_WAVES SQ_INSTS_VALU" rangereplay exec -- sh -c \
//!     'LD_PRELOAD=$LD_PRELOAD:target/debug/examples/libone_counter_a_pass.so ./program'
//! ```

use rangereplay_api::{Context, Pass, Passes, Result, Summary, Tool};

struct OneCounterAPass(Vec<Context>);

impl Tool for OneCounterAPass {
    fn configure(&self, _range_id: u64) -> Passes {
        Passes::UpTo(self.0.len() as u64 + 1)
    }

    fn before_pass(&self, pass: &Pass) {
        for (number, &context) in (1..).zip(&self.0) {
            let toggled = if number == pass.number { pass.start(context) } else { pass.stop(context) };
            toggled.expect("every context is started globally");
        }
    }

    fn close(&self, range: &Summary) {
        println!(
            "{}: {:?}, {} dispatches, {} divergences",
            range.name, range.outcome, range.dispatches, range.divergences
        );
    }
}

fn attach() -> Result<()> {
    let mut contexts = Vec::new();
    for name in std::env::var("COUNTERS").unwrap_or_default().split_whitespace() {
        let context = Context::counters(&[name], |dispatch, counter, value| {
            // Toggles cannot touch pass 0, which has every counter.
            if dispatch.pass > 0 {
                println!("pass {} of {}: {counter} = {value}", dispatch.pass, dispatch.kernel);
            }
        });
        contexts.push(context?.start()?);
    }
    OneCounterAPass(contexts).subscribe()?.start()?;
    Ok(())
}

/// Runs when the tool is preloaded. A Rust program would call `attach` from `main`.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn at_load() {
        if let Err(error) = attach() {
            eprintln!("one_counter_a_pass: {error}");
        }
    }
    at_load
};
