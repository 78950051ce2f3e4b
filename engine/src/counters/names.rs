//! Finding a name that was typed from memory.

const MAX_SUGGESTIONS: usize = 3;

/// Longer than any counter's name. It keeps the edit distance, which is quadratic, quick.
const MAX_COMPARED_BYTES: usize = 256;

/// The candidate spelled as `name`, else the only one that differs from it in letter case alone.
pub fn find_name<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let alike: Vec<_> = candidates.into_iter().filter(|candidate| candidate.eq_ignore_ascii_case(name)).collect();
    match alike[..] {
        [only] => Some(only),
        _ => alike.into_iter().find(|&candidate| candidate == name),
    }
}

/// The few candidates most like `name`, best first. Letter case is ignored, so a candidate that
/// differs in nothing else comes first.
pub fn near_matches(name: &str, candidates: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    if name.is_empty() || name.len() > MAX_COMPARED_BYTES {
        return Vec::new();
    }
    let wanted = name.to_ascii_lowercase();
    let tolerance = (wanted.len() / 4).max(2);
    let mut near: Vec<_> = candidates
        .into_iter()
        .filter_map(|candidate| {
            let candidate = candidate.as_ref();
            let lower = candidate.to_ascii_lowercase();
            let is_part = lower.contains(&wanted) || wanted.contains(&lower) && 2 * lower.len() >= wanted.len();
            if !is_part && lower.len().abs_diff(wanted.len()) > tolerance {
                return None;
            }
            let distance = strsim::osa_distance(&wanted, &lower);
            // A missing prefix or suffix is likelier than three typing errors.
            let rank = if is_part { distance.min(2) } else { distance };
            (rank <= tolerance).then(|| (rank, distance, candidate.to_owned()))
        })
        .collect();
    near.sort();
    near.dedup();
    near.into_iter().take(MAX_SUGGESTIONS).map(|(_, _, candidate)| candidate).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 6] = ["SQ_WAVES", "SQ_WAVES_sum", "SQ_CYCLES", "TCC_HIT", "Busy", "BUSY"];

    #[test]
    fn letter_case_matters_only_where_it_tells_two_names_apart() {
        assert_eq!(find_name("sq_waves", NAMES), Some("SQ_WAVES"));
        assert_eq!(find_name("Busy", NAMES), Some("Busy"));
        assert_eq!(find_name("busy", NAMES), None);
        assert_eq!(find_name("SQ_WAVE", NAMES), None);
    }

    #[test]
    fn the_nearest_name_comes_first() {
        assert_eq!(near_matches("sq_waves", NAMES), ["SQ_WAVES", "SQ_WAVES_sum"]);
        assert_eq!(near_matches("SQ_WAEVS", NAMES), ["SQ_WAVES"]);
        assert_eq!(near_matches("hit", NAMES), ["TCC_HIT"]);
        assert_eq!(near_matches("TCC_HIT_total", NAMES), ["TCC_HIT"]);
        assert!(near_matches("GRBM_COUNT", NAMES).is_empty());
    }
}
