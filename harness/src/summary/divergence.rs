//! The report on passes that did not compute what the live run did.

use super::gather::{FoundDivergence, Gathered};
use crate::console::{self, bytes, count};
use rangereplay_engine::results::DivergedAllocation;

pub fn print(gathered: &Gathered, verifying: bool) {
    // Real programs diverge all the time, so a profile gives only the first in full.
    let shown = if verifying { gathered.divergences.len() } else { gathered.divergences.len().min(1) };
    gathered.divergences[..shown].iter().for_each(describe);
    let more = gathered.diverged_segments - shown as u64;
    if more > 0 {
        console::say(format_args!("{} diverged too", count(more, "more segment")));
    }
    if shown > 0 && !verifying {
        console::add("the program kept its own result; `rangereplay verify` finds the dispatch");
    }
}

fn describe(FoundDivergence { place, divergence, kernel }: &FoundDivergence) {
    let allocations = count(divergence.allocation_count, "allocation");
    console::say(format_args!(
        "divergence in {place}: pass {} differs from the live run, in {allocations}",
        divergence.pass
    ));
    console::add(divergence.kind.describe());
    if let Some(dispatch) = divergence.dispatch {
        let kernel = kernel.as_deref().unwrap_or("a kernel that was not selected");
        console::add(format_args!("first dispatch whose output differs: {dispatch}, {kernel}"));
    }
    divergence.allocations.iter().map(allocation).for_each(console::add);
    let more = divergence.allocation_count.saturating_sub(divergence.allocations.len() as u64);
    if more > 0 {
        console::add(format_args!("and {}", count(more, "more allocation")));
    }
}

fn allocation(DivergedAllocation { span, origin, offsets }: &DivergedAllocation) -> String {
    let exact = if span.bytes < 1024 { String::new() } else { format!(" ({})", bytes(span.bytes)) };
    let mut text = format!("allocation of {}{exact} at {:?}, from {origin}", count(span.bytes, "byte"), span.start);
    let runs = offsets.iter().map(|&(first, end)| match end.saturating_sub(1) {
        last if last > first => format!("{first}-{last}"),
        _ => first.to_string(),
    });
    text.extend((!offsets.is_empty()).then(|| format!(": differs at offsets {}", runs.collect::<Vec<_>>().join(", "))));
    text
}
