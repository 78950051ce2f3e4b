//! A counter's samples: one for each shader engine, cache channel or other instance.

use crate::analysis::AnalysisError;
use crate::formula::{Catalogue, Measure};
use crate::profile::Profile;
use crate::spelling::some_of;
use rangereplay_engine::counting::Dimension;
use serde::Serialize;

/// One counter on one model of GPU, over the selected dispatches.
#[derive(Debug, Serialize)]
pub struct Breakdown {
    pub counter: String,
    pub gpu: String,
    pub dimensions: Vec<Dimension>,
    /// The mean for a dispatch at each point, the last dimension varying fastest.
    pub samples: Vec<Option<f64>>,
}

pub(crate) fn break_down(
    profile: &Profile,
    catalogue: &Catalogue,
    rows: &[usize],
    names: &[String],
) -> Result<Vec<Breakdown>, AnalysisError> {
    let sampled = |measure: &Measure| {
        let columns = profile.sheets.iter().zip(measure.columns.clone());
        let columns = columns.filter_map(|(sheet, column)| Some((sheet, &sheet.columns[column?])));
        columns.filter(|(_, column)| !column.samples.is_empty()).collect::<Vec<_>>()
    };
    let known = || catalogue.values().filter(|measure| !sampled(measure).is_empty());
    let mut breakdowns = Vec::new();
    for name in names {
        let Some(measure) = known().find(|measure| measure.about.key.eq_ignore_ascii_case(name.trim())) else {
            let known = some_of(known().map(|measure| measure.about.key.clone()));
            return Err(AnalysisError::NoDimensions { name: name.clone(), known });
        };
        for (sheet, column) in sampled(measure) {
            let width = column.heading.samples();
            let own: Vec<_> =
                rows.iter().filter(|row| sheet.rows.contains(row)).map(|row| row - sheet.rows.start).collect();
            let mut sums = vec![(0.0, 0.0); width];
            for samples in own.iter().filter_map(|row| column.samples.get(row * width..(row + 1) * width)) {
                let present = sums.iter_mut().zip(samples).filter(|(_, sample)| sample.is_finite());
                present.for_each(|(sum, sample)| *sum = (sum.0 + sample, sum.1 + 1.0));
            }
            breakdowns.extend((!own.is_empty()).then(|| Breakdown {
                counter: measure.about.key.clone(),
                gpu: profile.gpus[sheet.gpu].label.clone(),
                dimensions: column.heading.dimensions.clone(),
                samples: sums.iter().map(|&(sum, count)| (count > 0.0).then(|| sum / count)).collect(),
            }));
        }
    }
    Ok(breakdowns)
}
