//! What the user is told after a run, and whether the run did its job.

mod divergence;
mod gather;
mod nothing;
mod tables;

use crate::console::{self, count, short};
use crate::exit::Exit;
use gather::Gathered;
use rangereplay_engine::settings::{Job, Settings};
use rangereplay_export::Outline;
use std::collections::BTreeSet;

/// The most lines of any one list. The files have the rest.
const LISTED: usize = 12;

pub struct Summary<'a> {
    outlines: &'a [Outline],
    gathered: Gathered,
}

impl<'a> Summary<'a> {
    pub fn of(outlines: &'a [Outline]) -> Self {
        Self { outlines, gathered: Gathered::from(outlines) }
    }

    pub fn has_counters(&self) -> bool {
        !self.gathered.counters.is_empty()
    }

    /// The status for a program that succeeded, unless it is 0.
    pub fn verdict(&self, settings: &Settings) -> Option<Exit> {
        match settings.job {
            Job::Nothing => None,
            Job::Verify { .. } if self.gathered.diverged_segments > 0 => Some(Exit::Diverged),
            _ => (self.gathered.total.replayed_dispatches == 0).then_some(Exit::NothingCollected),
        }
    }

    pub fn print(&self, settings: &Settings) {
        let Gathered { total, declined_kernels, diverged_segments, .. } = &self.gathered;
        let verifying = matches!(settings.job, Job::Verify { .. });
        if total.dispatches > 0 {
            let of_all = count(total.dispatches, "dispatch");
            let processes =
                if self.outlines.len() > 1 { format!(" of {} processes", self.outlines.len()) } else { String::new() };
            console::say(format_args!(
                "replayed {} of {of_all}{processes}, in {}",
                total.replayed_dispatches,
                count(total.passes, "pass")
            ));
            tables::ranges(&self.gathered);
            tables::kernels(&self.gathered);
        }
        let lacking = match settings.job {
            Job::Verify { .. } => "not verified",
            Job::Capture(_) => "not captured",
            _ => "without counters",
        };
        list(total.declined.iter().zip(declined_kernels).map(|(declined, kernel)| {
            let (number, first) = (count(declined.dispatches, "dispatch"), declined.first_dispatch);
            format!("{number} ran once, {lacking}, from dispatch {first} ({}): {}", short(kernel), declined.reason)
        }));
        let splits = total.splits.iter().filter(|&split| total.declined.iter().all(|it| it.reason != *split));
        list(splits.map(|reason| format!("a range was split: {reason}")).collect::<Vec<_>>().into_iter());
        divergence::print(&self.gathered, verifying);
        warn(self.outlines);

        match self.verdict(settings) {
            Some(Exit::NothingCollected) => nothing::explain(self.outlines, total, settings),
            None if verifying && *diverged_segments == 0 => {
                let verified = count(total.replayed_dispatches, "dispatch");
                let rest = match total.dispatches - total.replayed_dispatches {
                    0 => String::new(),
                    number => format!("; {number} could not be checked"),
                };
                console::say(format_args!("verified {verified}: every pass matched the live run{rest}"));
            }
            _ => {}
        }
    }
}

/// What limits the worth of these results, whenever they are read.
pub fn warn(outlines: &[Outline]) {
    list(outlines.iter().flat_map(|outline| &outline.problems).collect::<BTreeSet<_>>().into_iter().cloned());
    let cut: Vec<_> = outlines.iter().filter(|outline| !outline.complete).collect();
    list(cut.into_iter().map(|outline| {
        format!(
            "the results of {} are incomplete: it was cut short, and only what it had finished is kept",
            name(outline)
        )
    }));
    if outlines.iter().any(Outline::simulated) {
        console::say(
            "the GPU is simulated: counts come from the software GPU's model, and times say nothing of hardware",
        );
    }
}

fn name(outline: &Outline) -> String {
    let pid = outline.process.pid;
    outline.process.rank.map_or(format!("process {pid}"), |rank| format!("rank {rank} (process {pid})"))
}

fn list(lines: impl ExactSizeIterator<Item = String>) {
    let more = lines.len().saturating_sub(LISTED);
    lines.take(LISTED).for_each(console::say);
    if more > 0 {
        console::add(format_args!("and {more} more"));
    }
}
