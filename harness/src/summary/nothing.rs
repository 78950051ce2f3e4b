//! Why a run has no results, and what was seen instead.

use super::LISTED;
use crate::console::{self, short};
use rangereplay_engine::filter::Filters;
use rangereplay_engine::results::Tally;
use rangereplay_engine::settings::{Job, Settings};
use rangereplay_export::Outline;
use std::collections::BTreeSet;

pub fn explain(outlines: &[Outline], total: &Tally, settings: &Settings) {
    let outcome = match settings.job {
        Job::Verify { .. } => "verified",
        Job::Capture(_) => "captured",
        _ => "collected",
    };
    let kernels: BTreeSet<_> = outlines.iter().flat_map(|it| it.kernels.values()).map(|kernel| &*kernel.name).collect();
    let ranges: BTreeSet<_> = outlines.iter().flat_map(|it| &it.ranges_seen).map(String::as_str).collect();
    let marked = outlines.iter().any(|outline| outline.has_ranges);
    let selected = |filters: Filters| kernels.iter().copied().filter(|name| filters.selects_kernel(name)).collect();
    let selected: BTreeSet<_> = Filters::new(settings).map(selected).unwrap_or_default();

    let none = BTreeSet::new();
    let (why, seen) = if total.dispatches > 0 {
        ("every selected dispatch ran once, for the reasons above".into(), &none)
    } else if outlines.iter().any(|outline| !outline.problems.is_empty()) {
        ("see the problem above".into(), &none)
    } else if outlines.iter().all(|outline| outline.agents.is_empty()) {
        ("the program used no GPU that rangereplay could see; `rangereplay doctor` checks this machine".into(), &none)
    } else if let Some(pattern) = settings.range_regex.as_ref().filter(|_| !marked && !ranges.is_empty()) {
        (format!("--range `{pattern}` matches no range. The ranges seen:"), &ranges)
    } else if !kernels.is_empty() && selected.is_empty() {
        ("the kernel filters match no kernel. The kernels seen:".into(), &kernels)
    } else if outlines.iter().any(|outline| !outline.complete) {
        ("the program was cut short before a range had ended".into(), &none)
    } else if settings.marked && !marked {
        let option = if settings.range_regex.is_some() { "--range" } else { "--marked" };
        (format!("the program has no markers; leave out {option}, or mark a range with ROCTx or NVTX"), &none)
    } else if settings.kernel_iterations.is_some() && !selected.is_empty() {
        ("no kernel was launched as often as --kernel-iteration-range asks. The kernels seen:".into(), &selected)
    } else if settings.marked {
        ("no kernel was launched inside the selected ranges".into(), &none)
    } else {
        ("the program launched no kernel".into(), &none)
    };
    console::say(format_args!("nothing was {outcome}: {why}"));
    let shown = 4 * LISTED;
    seen.iter().take(shown).for_each(|name| console::add(short(name)));
    if seen.len() > shown {
        console::add(format_args!("and {} more", seen.len() - shown));
    }
}
