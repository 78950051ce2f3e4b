//! The text format: each `pmc:` line is a group.

use super::{Fault, Job, words};

/// rocprofv3 ignores every other line, so files have them. They are passed to `ignored`, in case
/// one is a mistake.
pub fn parse(text: &str, mut ignored: impl FnMut(Fault)) -> Result<Job, Fault> {
    let mut job = Job::default();
    let mut others = Vec::new();
    for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        let line = line.split('#').next().unwrap_or_default().trim();
        match line.split_once(':') {
            Some((key, names)) if key.trim_end().eq_ignore_ascii_case("pmc") => {
                let group: Vec<_> = words(names, number).collect();
                if group.is_empty() {
                    return Err(Fault::on(number, "`pmc:` names no counter"));
                }
                job.groups.push(group);
            }
            _ if line.contains("pmc:") => return Err(Fault::on(number, "`pmc:` must start its line")),
            _ if line.is_empty() => {}
            _ => others.push((number, line.chars().take(40).collect::<String>())),
        }
    }
    if job.groups.is_empty() {
        return Err(Fault::of_file("it names no counters; write a line such as `pmc: SQ_WAVES`"));
    }
    for (number, start) in others {
        ignored(Fault::on(number, format_args!("ignoring `{start}`: only `pmc:` lines have a meaning")));
    }
    Ok(job)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn groups(text: &str) -> Vec<Vec<String>> {
        let job = parse(text, |fault| panic!("{fault:?}")).unwrap();
        job.groups.into_iter().map(|group| group.into_iter().map(|name| name.value).collect()).collect()
    }

    #[test]
    fn a_file_means_the_same_however_it_was_typed() {
        for text in ["pmc: A B\npmc: C", "# pmc: X\r\n\r\n PMC :\tA, B, # two\r\npmc:C\r\n", "pmc: A;B\rpmc: C\r"] {
            assert_eq!(groups(text), [&["A", "B"][..], &["C"]], "{text:?}");
        }
    }

    #[test]
    fn no_line_is_dropped_in_silence() {
        let mut ignored = Vec::new();
        parse("pmc: A\n  B\ngpu: 0\n", |fault| ignored.push(fault.line)).unwrap();
        assert_eq!(ignored, [Some(2), Some(3)]);
        for (text, line) in [("pmc: A\npmc: # B", Some(2)), ("- pmc: A", Some(1)), ("A B", None)] {
            assert_eq!(parse(text, drop).unwrap_err().line, line, "{text:?}");
        }
    }
}
