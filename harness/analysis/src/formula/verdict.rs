//! What bounds a kernel: a list of rules over its metrics, of which the first that holds speaks.

use serde::Serialize;
use std::sync::LazyLock;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Verdict {
    /// One word.
    pub bound: &'static str,
    pub text: String,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) enum Condition {
    /// Neither holds for a metric that is N/A.
    AtLeast(&'static str, f64),
    Below(&'static str, f64),
    /// Holds unless the second metric exceeds the first by more than this.
    Leads(&'static str, &'static str, f64),
    Simulated,
}

#[derive(Debug, Serialize)]
pub(crate) struct Rule {
    when: Vec<Condition>,
    bound: &'static str,
    /// `{key}` stands for a metric's value, or if it is N/A, for the cause.
    text: &'static str,
}

/// From this share of a peak, a unit is taken to be the limit.
const SATURATED: f64 = 60.0;

/// Pairs of which the first is a part of the second. It is named if it is within [`CLOSE`] points.
const WITHIN: [(&str, &str); 3] = [("matrix", "compute"), ("matrix", "flops_of_peak"), ("dram", "memory")];
const CLOSE: f64 = 10.0;

/// The units that can saturate. The busiest is named.
const LIMITS: [(&str, &str, &str); 5] = [
    ("matrix", "matrix", "Bound by the matrix cores, which are busy {matrix} of the time."),
    ("dram", "DRAM", "Bound by DRAM bandwidth: {bandwidth} is {dram} of peak."),
    ("memory", "cache", "Bound by the caches or shared memory: the busiest memory unit is at {memory} of peak."),
    ("compute", "compute", "Bound by compute, at {compute} of peak."),
    ("flops_of_peak", "compute", "Bound by floating-point throughput: {flops} is {flops_of_peak} of peak."),
];

pub(crate) fn rules() -> &'static [Rule] {
    static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
        use Condition::{AtLeast, Below, Leads, Simulated};
        let rule = |when: &[Condition], bound, text| Rule { when: when.to_vec(), bound, text };
        let idle = |more: &[Condition]| [&[Below("compute", SATURATED), Below("memory", SATURATED)], more].concat();
        let mut rules = vec![
            rule(
                &[Simulated, Below("balance", 1.0)],
                "simulated",
                "Simulated, so its times prove nothing; at {intensity} it lies under the memory roof.",
            ),
            rule(
                &[Simulated, AtLeast("balance", 1.0)],
                "simulated",
                "Simulated, so its times prove nothing; at {intensity} it lies under the compute roof.",
            ),
            rule(&[Simulated], "simulated", "Simulated, so its times do not show what would bound it on a GPU."),
        ];
        for (index, &(metric, bound, text)) in LIMITS.iter().enumerate() {
            let margin = |rival| if WITHIN.contains(&(metric, rival)) { CLOSE } else { 0.0 };
            let leads = LIMITS[index + 1..].iter().map(|rival| Leads(metric, rival.0, margin(rival.0)));
            rules.push(Rule { when: [AtLeast(metric, SATURATED)].into_iter().chain(leads).collect(), bound, text });
        }
        rules.extend([
            rule(&[Below("duration", 5e3)], "launch", "Too short to fill the GPU: a call takes {duration}."),
            rule(
                &idle(&[Below("groups_per_unit", 0.8)]),
                "grid",
                "The grid is too small: {groups_per_unit} workgroups for each compute unit.",
            ),
            rule(
                &idle(&[Below("occupancy", 30.0)]),
                "latency",
                "Bound by latency, with occupancy only {occupancy}: compute is at {compute} of peak, memory at {memory}.",
            ),
            rule(&idle(&[]), "latency", "Bound by latency: compute is at {compute} of peak, memory at {memory}."),
            rule(&[Below("compute", SATURATED)], "unknown", "Not bound by compute ({compute}). For memory, {memory}."),
            rule(&[Below("memory", SATURATED)], "unknown", "Not bound by memory ({memory}). For compute, {compute}."),
            rule(&[], "unknown", "No verdict: {compute}."),
        ]);
        rules
    });
    &RULES
}

/// `value` gives a metric by its key, and `spell` gives it as text, or else the cause of its N/A.
pub(crate) fn judge(simulated: bool, value: impl Fn(&str) -> Option<f64>, spell: impl Fn(&str) -> String) -> Verdict {
    let holds = |condition: &Condition| match *condition {
        Condition::AtLeast(key, level) => value(key).is_some_and(|value| value >= level),
        Condition::Below(key, level) => value(key).is_some_and(|value| value < level),
        Condition::Leads(key, rival, margin) => value(key).zip(value(rival)).is_none_or(|(a, b)| b <= a + margin),
        Condition::Simulated => simulated,
    };
    let rule = rules().iter().find(|rule| rule.when.iter().all(holds)).expect("the last rule has no conditions");
    let pieces = rule.text.split(['{', '}']).enumerate();
    let text = pieces.map(|(index, piece)| if index % 2 == 1 { spell(piece) } else { piece.to_owned() }).collect();
    Verdict { bound: rule.bound, text }
}
