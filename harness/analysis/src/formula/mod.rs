//! Formulas as data: defined once, bound to a run's columns, and summed here and in the page.

mod binding;
mod definitions;
mod figure;
mod verdict;

pub use definitions::Section;
pub use figure::Figure;
pub use verdict::Verdict;
pub(crate) use verdict::{judge, rules};

use crate::profile::{FACTS, Heading, Profile, Sheet};
use binding::{Binder, Binding};
use definitions::{METRICS, Metric, ratios, weight_of};
use indexmap::IndexMap;
use serde::Serialize;
use std::collections::HashMap;
use std::str::FromStr;

/// What amounts of work are divided by. Percentages and rates do not depend on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum NormalUnit {
    #[default]
    PerKernel,
    PerWave,
    PerCycle,
    PerSecond,
}

#[derive(Debug, thiserror::Error)]
#[error("the valid units are {}", NormalUnit::ALL.map(NormalUnit::name).join(", "))]
pub struct UnknownUnit;

impl NormalUnit {
    pub const ALL: [Self; 4] = [Self::PerKernel, Self::PerWave, Self::PerCycle, Self::PerSecond];

    pub fn name(self) -> &'static str {
        ["per_kernel", "per_wave", "per_cycle", "per_second"][self as usize]
    }

    fn quantity(self) -> &'static str {
        ["calls", "waves", "cycles", "seconds"][self as usize]
    }

    fn suffix(self) -> &'static str {
        ["", "/wave", "/cycle", "/s"][self as usize]
    }
}

impl FromStr for NormalUnit {
    type Err = UnknownUnit;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase().replace('-', "_");
        Self::ALL.into_iter().find(|unit| unit.name() == text).ok_or(UnknownUnit)
    }
}

/// A metric or a counter, bound to every sheet of a run.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Measure {
    #[serde(flatten)]
    pub about: About,
    /// For each sheet: the ratio, or why it cannot be had.
    pub bindings: Vec<Result<Binding, String>>,
    /// For a counter, its column in each sheet.
    pub columns: Vec<Option<usize>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct About {
    pub key: String,
    pub label: String,
    pub section: Section,
    pub unit: String,
    /// Whether it should lie between 0 and 100.
    pub bounded: bool,
    pub description: String,
}

/// All that can be shown of a run in one normal unit, by key: the metrics, then the counters.
pub(crate) type Catalogue = IndexMap<String, Measure>;

/// The key of the metric whose numerator is a dispatch's time.
pub(crate) const DURATION: &str = "duration";

pub(crate) fn catalogue(profile: &Profile, unit: NormalUnit) -> Catalogue {
    let metrics = METRICS.iter().filter_map(|metric| bind_metric(profile, metric, unit));
    let mut catalogue: Catalogue = metrics.map(|measure| (measure.about.key.clone(), measure)).collect();
    for (index, sheet) in profile.sheets.iter().enumerate() {
        let mut uses: HashMap<&str, usize> = HashMap::new();
        for (column, heading) in sheet.columns.iter().map(|column| &column.heading).enumerate().skip(FACTS.len()) {
            // Later uses of a name keep their own figures, so that nothing is counted twice.
            let earlier = uses.entry(&heading.name).and_modify(|count| *count += 1).or_default();
            let key = match *earlier > 0 || METRICS.iter().any(|metric| metric.key == heading.name) {
                true => format!("{} (group {})", heading.name, heading.group),
                false => heading.name.clone(),
            };
            let measure = catalogue.entry(key.clone()).or_insert_with(|| unbound_counter(profile, key, heading, unit));
            measure.bindings[index] = bind_counter(profile, sheet, column, unit);
            measure.columns[index] = Some(column);
        }
    }
    catalogue
}

/// `None` if no vendor in the run has such a metric.
fn bind_metric(profile: &Profile, metric: &Metric, unit: NormalUnit) -> Option<Measure> {
    let work = metric.section == Section::Work;
    let choices = |vendor| ratios(vendor, metric.key).chain(work.then_some((metric.key, unit.quantity())));
    if metric.key != DURATION && profile.gpus.iter().all(|gpu| choices(gpu.vendor).next().is_none()) {
        return None;
    }
    let bind = |sheet: &Sheet| {
        let gpu = &profile.gpus[sheet.gpu];
        let attempts = choices(gpu.vendor).map(|(above, below)| Binder::new(sheet, gpu).ratio(above, below));
        let best = attempts.reduce(|best, next| if best.is_err() && next.is_ok() { next } else { best });
        best.unwrap_or_else(|| Err(format!("{} has no such metric", gpu.label)))
    };
    let about = About {
        key: metric.key.to_owned(),
        label: metric.label.to_owned(),
        section: metric.section,
        unit: format!("{}{}", metric.unit, if work { unit.suffix() } else { "" }),
        bounded: metric.bounded,
        description: String::new(),
    };
    Some(Measure { about, bindings: profile.sheets.iter().map(bind).collect(), columns: Vec::new() })
}

fn unbound_counter(profile: &Profile, key: String, heading: &Heading, unit: NormalUnit) -> Measure {
    let bounded = heading.name.contains(".pct");
    let unit = match heading.additive {
        true => unit.suffix(),
        false if bounded => "%",
        false => "",
    };
    Measure {
        bindings: vec![Err(format!("{key} was not collected")); profile.sheets.len()],
        columns: vec![None; profile.sheets.len()],
        about: About {
            label: key.clone(),
            key,
            section: Section::Counters,
            unit: unit.to_owned(),
            bounded,
            description: heading.description.clone(),
        },
    }
}

fn bind_counter(profile: &Profile, sheet: &Sheet, column: usize, unit: NormalUnit) -> Result<Binding, String> {
    let binder = Binder::new(sheet, &profile.gpus[sheet.gpu]);
    let heading = &sheet.columns[column].heading;
    if heading.additive {
        return binder.counter(column, unit.quantity());
    }
    weight_of(&heading.name).and_then(|weight| binder.counter(column, weight).ok()).map_or_else(
        || {
            let estimated = Some("a plain mean: what this counter was divided by is not known".to_owned());
            Ok(Binding { estimated, ..binder.counter(column, "calls")? })
        },
        Ok,
    )
}

/// Whether a counter's values may be added up over dispatches. `expression` is the formula of a
/// derived counter, empty for a basic one, and `None` if the source does not say.
pub(crate) fn is_additive(name: &str, expression: Option<&str>) -> bool {
    const AMOUNTS: [&str; 5] = ["FetchSize", "WriteSize", "MemWrites32B", "MfmaFlops", "Wavefronts"];
    const RATIOS: [&str; 6] = ["GPU_UTIL", "BANDWIDTH_EA", "CU_NUM", "SIMD_NUM", "SE_NUM", "MAX_WAVE_SIZE"];
    if name.contains("__") {
        return [".sum", ".avg", ".min", ".max"].iter().any(|rollup| name.ends_with(rollup));
    }
    let divides_by_a_value = |expression: &str| {
        expression.split('/').skip(1).any(|divisor| !divisor.trim_start().starts_with(|c: char| c.is_ascii_digit()))
    };
    // ROCm spells counts in capitals and ratios in mixed case.
    let stem = ["_sum", "_avr", "_min", "_max"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name);
    let spelt_as_a_count = !stem.contains(char::is_lowercase) || AMOUNTS.iter().any(|start| name.starts_with(start));
    !RATIOS.contains(&name) && expression.map_or(spelt_as_a_count, |expression| !divides_by_a_value(expression))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_add_and_ratios_do_not() {
        for name in ["SQ_WAVES", "TCC_HIT_sum", "FETCH_SIZE", "FetchSize", "dram__bytes.sum", "sm__cycles_active.avg"] {
            assert!(is_additive(name, None), "{name}");
        }
        for name in ["VALUBusy", "GPU_UTIL", "lts__t_sector_hit_rate.pct", "dram__bytes.sum.per_second"] {
            assert!(!is_additive(name, None), "{name}");
        }
        assert!(is_additive("MyKilobytes", Some("(A_sum * 32) / 1024")));
        assert!(!is_additive("MY_RATIO", Some("A_sum / (A_sum + B_sum)")));
    }

    #[test]
    fn an_unknown_unit_lists_the_valid_ones() {
        assert_eq!(" Per-Wave".parse::<NormalUnit>().unwrap(), NormalUnit::PerWave);
        let message = "per_cylce".parse::<NormalUnit>().unwrap_err().to_string();
        assert_eq!(message, "the valid units are per_kernel, per_wave, per_cycle, per_second");
    }
}
