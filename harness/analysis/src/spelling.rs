//! Numbers and users' text as people read them. `page/spelling.js` is the twin of [`number`].

/// To three significant digits, with a prefix that suits the unit. A bare count keeps all its digits.
pub fn number(value: f64, unit: &str) -> String {
    let size = value.abs();
    let magnitude = match unit {
        "%" => format!("{}%", fixed(size, 1)),
        "ns" => scaled(size, &["ns", "µs", "ms", "s"], ""),
        "" if size < 1e15 && (size >= 999.5 || size.fract() == 0.0) => grouped(size),
        "" if size < 999.5 => significant(size),
        _ => scaled(size, &["", "k", "M", "G", "T", "P", "E"], unit),
    };
    if value < 0.0 { format!("-{magnitude}") } else { magnitude }
}

/// A percentage with its sign.
pub(crate) fn change(percent: f64) -> String {
    format!("{}{}", if percent > 0.0 { "+" } else { "" }, number(percent, "%"))
}

fn scaled(mut size: f64, prefixes: &[&str], unit: &str) -> String {
    let mut step = 0;
    while size >= 999.5 && step + 1 < prefixes.len() {
        (size, step) = (size / 1000.0, step + 1);
    }
    format!("{} {}{unit}", significant(size), prefixes[step])
}

fn significant(size: f64) -> String {
    const DECIMALS_FROM: [f64; 7] = [99.95, 9.995, 0.9995, 0.09995, 0.009995, 0.0009995, 0.00009995];
    match DECIMALS_FROM.iter().position(|&least| size >= least) {
        Some(decimals) => fixed(size, decimals),
        None if size == 0.0 => "0".to_owned(),
        None => format!("{size:.2e}"),
    }
}

/// Rounds a half upwards, as JavaScript does and `format!` does not.
fn fixed(size: f64, decimals: usize) -> String {
    let scale = (0..decimals).fold(1.0, |scale, _| scale * 10.0);
    format!("{:.decimals$}", (size * scale).round() / scale)
}

fn grouped(size: f64) -> String {
    let digits = fixed(size, 0);
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// Text that cannot move a terminal's cursor or break a line.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// The start of a list, for a message.
pub(crate) fn some_of(mut items: impl Iterator<Item = String>) -> String {
    let shown: Vec<_> = items.by_ref().take(12).map(|item| printable(&item)).collect();
    match items.count() {
        _ if shown.is_empty() => "none".to_owned(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_have_three_digits_and_counts_have_all() {
        for (value, unit, text) in [
            (12.25, "%", "12.3%"),
            (-3.0, "%", "-3.0%"),
            (999.6, "ns", "1.00 µs"),
            (4.2e12, "ns", "4200 s"),
            (2.5e12, "B/s", "2.50 TB/s"),
            (0.0, "B", "0 B"),
            (0.125, "FLOP/B", "0.125 FLOP/B"),
            (1_234_567.0, "", "1,234,567"),
            (7.0, "", "7"),
            (7.126, "", "7.13"),
            (1.5e-7, "/cycle", "1.50e-7 /cycle"),
        ] {
            assert_eq!(number(value, unit), text);
        }
    }
}
