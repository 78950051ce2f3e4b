//! The list of cases, and running them.

use super::{Case, Vendor, machine};
use libtest_mimic::{Arguments, Failed, Trial};
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;

#[derive(Default)]
pub struct Suite {
    area: &'static str,
    trials: Vec<Trial>,
}

thread_local! {
    /// Set while a case runs on this thread, to keep its panic for the report.
    static PANIC: Cell<Option<String>> = const { Cell::new(None) };
}

impl Suite {
    /// Registers one file's cases, as `area::case`.
    pub fn area(&mut self, area: &'static str, register: fn(&mut Self)) {
        self.area = area;
        register(self);
    }

    pub fn case(&mut self, name: &str, body: impl FnOnce(&Case) + Send + 'static) {
        let folder = machine().logs.join(self.area).join(name);
        self.trials.push(Trial::test(format!("{}::{name}", self.area), move || {
            let case = Case::new(folder);
            PANIC.set(Some(String::new()));
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| body(&case)));
            let message = PANIC.take().unwrap_or_default();
            outcome.map_err(|_| Failed::from(format!("{message}\n{}", case.diagnosis())))
        }));
    }

    /// A case that means nothing on the other vendor's GPU, where it is not listed.
    pub fn case_on(&mut self, vendor: Vendor, name: &str, body: impl FnOnce(&Case) + Send + 'static) {
        if vendor == machine().vendor {
            self.case(name, body);
        }
    }

    pub fn run(mut self) -> ExitCode {
        // libtest-mimic takes one filter. Several, ahead of any option, are handled here.
        let mut words: Vec<String> = std::env::args().collect();
        let filters = words[1..].iter().take_while(|word| !word.starts_with('-')).count();
        if filters > 1 {
            let filters: Vec<_> = words.drain(1..=filters).collect();
            self.trials.retain(|trial| filters.iter().any(|filter| trial.name().contains(filter)));
        }
        let arguments = Arguments::from_iter(words);
        if !arguments.list {
            machine().command();
        }
        let usual_hook = panic::take_hook();
        panic::set_hook(Box::new(move |panic| match PANIC.take() {
            Some(_) => PANIC.set(Some(panic.to_string())),
            None => usual_hook(panic),
        }));
        libtest_mimic::run(&arguments, self.trials).exit_code()
    }
}
