//! One file for each area.

mod basics;
mod isa;

use crate::runner::Suite;

pub fn register(suite: &mut Suite) {
    suite.area("basics", basics::cases);
    suite.area("isa", isa::cases);
}
