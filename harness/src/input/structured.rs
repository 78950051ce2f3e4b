//! The YAML and JSON formats. JSON is YAML, so one parser reads both.

use super::node::{self, Node, Value};
use super::{Fault, Job, Said, words};
use rangereplay_export::Format;
use std::fmt::Display;

const KEYS: &str = "pmc, pmc_groups, kernel_include_regex, kernel_exclude_regex, kernel_iteration_range, \
                    truncate_kernels, mangled_kernels, output_directory, output_file, output_format and extra_counters";

pub fn parse(text: &str) -> Result<Vec<Job>, Fault> {
    let no_jobs = "a list named `jobs` is needed, such as `jobs: [{pmc: [SQ_WAVES]}]`";
    let Value::Map(entries) = node::parse(text)?.value else { return Err(Fault::of_file(no_jobs)) };
    let mut jobs = Vec::new();
    for (key, node) in entries {
        match (normal(&key.value).as_str(), node.value) {
            ("jobs", Value::List(items)) => jobs.extend(items),
            ("jobs", _) => return Err(Fault::on(key.line, no_jobs)),
            // Such as `$schema`, which editors read.
            (name, _) if name.starts_with('$') => {}
            _ => return Err(Fault::on(key.line, format_args!("`{}` is outside any job; {no_jobs}", key.value))),
        }
    }
    if jobs.is_empty() { Err(Fault::of_file(no_jobs)) } else { jobs.into_iter().map(job).collect() }
}

fn normal(key: &str) -> String {
    key.trim().to_ascii_lowercase().replace('-', "_")
}

fn job(node: Node) -> Result<Job, Fault> {
    let Value::Map(entries) = node.value else {
        return Err(Fault::on(node.line, "a job is a map of options, such as `pmc: [SQ_WAVES]`"));
    };
    let mut job = Job::default();
    let mut seen = Vec::new();
    for (key, node) in entries {
        let name = normal(&key.value);
        if node.value.asks_nothing() && !matches!(name.as_str(), "pmc" | "pmc_groups") {
            continue;
        }
        let entry = Entry { key: &key, node: &node };
        if seen.contains(&name) {
            return Err(entry.fault("the job has this key twice"));
        }
        let options = &mut job.options;
        match name.as_str() {
            "pmc" => job.groups.push(entry.group(&node)?),
            "pmc_groups" => job.groups.extend(entry.groups()?),
            "kernel_include_regex" => options.kernel_include_regex = entry.single(regex)?,
            "kernel_exclude_regex" => options.kernel_exclude_regex = entry.single(regex)?,
            "kernel_iteration_range" => options.kernel_iteration_range = entry.list(|words| words.join(" ").parse())?,
            "truncate_kernels" => options.truncate_kernels = entry.switch()?,
            "mangled_kernels" => options.mangled_kernels = entry.switch()?,
            "output_directory" => options.output_directory = entry.single(str::parse)?,
            "output_file" => options.output_file = entry.single(str::parse)?,
            "output_format" => {
                options.output_format = entry.list(|words| words.iter().map(|it| format(it)).collect())?
            }
            "extra_counters" => options.extra_counters = entry.single(|path| std::fs::canonicalize(path))?,
            // rocprofv3 needs these for what is always done here.
            "pmc_group_interval" | "kernel_trace" => {}
            _ => return Err(entry.fault(format_args!("rangereplay has no such option; a job may have {KEYS}"))),
        }
        seen.push(name);
    }
    Ok(job)
}

fn regex(text: &str) -> Result<String, String> {
    // The error draws the pattern over several lines, and ends with the cause.
    let cause = |error: regex::Error| error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
    regex::Regex::new(text).map(|_| text.into()).map_err(cause)
}

fn format(name: &str) -> Result<Format, String> {
    let found = Format::NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    let known = || Format::NAMES.map(|(known, _)| known).join(", ");
    found.map(|&(_, format)| format).ok_or_else(|| format!("rangereplay has no format `{name}`; it has {}", known()))
}

struct Entry<'a> {
    key: &'a Said<String>,
    node: &'a Node,
}

impl Entry<'_> {
    fn fault(&self, cause: impl Display) -> Fault {
        Fault::on(self.key.line, format_args!("`{}`: {cause}", self.key.value))
    }

    fn said<T>(&self, value: Result<T, impl Display>) -> Result<Option<Said<T>>, Fault> {
        Ok(Some(Said { value: value.map_err(|cause| self.fault(cause))?, line: self.key.line }))
    }

    fn single<T, E: Display>(&self, parse: impl Fn(&str) -> Result<T, E>) -> Result<Option<Said<T>>, Fault> {
        let Value::Text(text) = &self.node.value else {
            return Err(self.fault("one value is needed; put it in quotes"));
        };
        self.said(parse(text))
    }

    fn list<T, E: Display>(&self, parse: impl Fn(&[String]) -> Result<T, E>) -> Result<Option<Said<T>>, Fault> {
        self.said(parse(&self.words(self.node)?.into_iter().map(|word| word.value).collect::<Vec<_>>()))
    }

    fn switch(&self) -> Result<bool, Fault> {
        match self.node.value {
            Value::Boolean(on) => Ok(on),
            _ => Err(self.fault("write true or false, without quotes")),
        }
    }

    fn groups(&self) -> Result<Vec<Vec<Said<String>>>, Fault> {
        match &self.node.value {
            Value::List(groups) if !groups.is_empty() => groups.iter().map(|group| self.group(group)).collect(),
            _ => Err(self.fault("a list of groups is needed, such as `[[A, B], [C]]`")),
        }
    }

    fn group(&self, node: &Node) -> Result<Vec<Said<String>>, Fault> {
        if matches!(&node.value, Value::List(items) if items.iter().any(|item| matches!(item.value, Value::List(_)))) {
            return Err(self.fault("a group is a list of names; several groups go in `pmc_groups`"));
        }
        Some(self.words(node)?).filter(|names| !names.is_empty()).ok_or_else(|| self.fault("a group names no counter"))
    }

    /// Lists are flattened, since an iteration range such as `[1, [5-8]]` is often not quoted.
    fn words(&self, node: &Node) -> Result<Vec<Said<String>>, Fault> {
        match &node.value {
            Value::Null => Ok(Vec::new()),
            Value::Text(text) => Ok(words(text, node.line).collect()),
            Value::List(items) => Ok(items.iter().map(|it| self.words(it)).collect::<Result<Vec<_>, _>>()?.concat()),
            _ => Err(self.fault("a name or a list is needed")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::combine;
    use super::*;

    const YAML: &str = "\
jobs:
  - pmc: [A, B]
    kernel_iteration_range: [1, [5-8]]
    hip_trace: false
  - pmc: C
    kernel_include_regex: gemm
    output_format: [CSV, json]
  - PMC-groups: [[D], 'E, F']
    pmc_group_interval: 1
    kernel_exclude_regex: ''
    kernel_iteration_range: 1 5-8
";

    const JSON: &str = "{\"jobs\":[\r
\t{\"pmc\": [\"A\", \"B\"], \"kernel_iteration_range\": \"[1,[5-8]]\"},\r
\t{\"pmc\": [\"C\"], \"kernel_include_regex\":\t\"gemm\", \"output_format\": \"csv json\"},\r
\t{\"pmc_groups\": [[\"D\"], [\"E\", \"F\"]], \"kernel_iteration_range\": [\"1\", \"[5-8]\"]}\r
]}";

    #[test]
    fn jobs_that_differ_only_in_counters_become_one_run() {
        let runs = combine(parse(YAML).unwrap()).unwrap();
        assert_eq!(runs, combine(parse(JSON).unwrap()).unwrap());
        let group = |names: &Vec<Said<String>>| names.iter().map(|it| format!("{}{}", it.value, it.line)).collect();
        let groups: Vec<Vec<String>> = runs.iter().map(|run| run.groups.iter().map(group).collect()).collect();
        assert_eq!(groups, [&["A2B2", "D8", "E8F8"][..], &["C5"]]);
        assert_eq!(runs[0].options.kernel_iteration_range.as_ref().unwrap().value, "1 5-8".parse().unwrap());
        assert_eq!(runs[1].options.kernel_include_regex.as_ref().unwrap().value, "gemm");
        assert_eq!(runs[1].options.output_format.as_ref().unwrap().value, [Format::Csv, Format::Json]);
    }

    #[test]
    fn a_fault_has_its_line_and_cause() {
        let cases = [
            ("hip_trace: false", "hip_trace: true", 4, "`hip_trace`: rangereplay has no such option"),
            ("hip_trace: false", "Pmc: A", 4, "twice"),
            ("hip_trace: false", "pmc: A", 4, "duplicate"),
            ("[1, [5-8]]", "3-2", 3, "`3-2` is reversed"),
            ("gemm", "gemm(", 6, "`kernel_include_regex`: unclosed group"),
            ("gemm", "[gemm]", 6, "put it in quotes"),
            ("CSV", "otf2", 7, "no format `otf2`"),
            ("pmc: C", "pmc: []", 5, "names no counter"),
            ("pmc: C", "pmc: [[C], [D]]", 5, "`pmc_groups`"),
            ("pmc: C", "pmc: C: D", 5, "mapping values"),
            ("jobs", "job", 1, "`job` is outside any job"),
        ];
        for (good, bad, line, cause) in cases {
            let fault = parse(&YAML.replace(good, bad)).unwrap_err();
            assert!(
                fault.line == Some(line) && fault.cause.contains(cause) && !fault.cause.contains('\n'),
                "{fault:?}"
            );
        }
    }
}
