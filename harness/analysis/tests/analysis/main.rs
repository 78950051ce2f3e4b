//! The library's tests, on runs that they make up. One binary, so that it is linked once.

mod browser;
mod csv_input;
mod formulas;
mod made_up;
mod outputs;
mod page;
mod selection;

use rangereplay_analysis::{Analysis, Filter, Group, Profile, Request, analyze};

fn analysis_of(profile: &Profile, filter: Filter) -> Analysis {
    analyze(profile, None, &Request { filter, ..Request::default() }).unwrap()
}

fn everything(profile: &Profile) -> Analysis {
    analysis_of(profile, Filter::default())
}

fn kernel<'a>(analysis: &'a Analysis, short_name: &str) -> &'a Group {
    analysis.groups.iter().find(|group| group.short_name == short_name).expect(short_name)
}

#[track_caller]
fn assert_figures(group: &Group, expected: &[(&str, f64)]) {
    for &(key, expected) in expected {
        let figure = &group.figures[key];
        assert!(
            figure.value.is_some_and(|value| (value / expected - 1.0).abs() < 1e-9),
            "{key}: {figure:?} is not {expected}"
        );
    }
}

fn tables(analysis: &Analysis) -> String {
    let mut text = Vec::new();
    analysis.write_tables(false, &mut text).unwrap();
    String::from_utf8(text).unwrap()
}
