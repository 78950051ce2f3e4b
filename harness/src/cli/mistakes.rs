//! Reads command lines as users of rocprofv3 type them, and says what is wrong in their terms.

use super::options::truth;
use clap::Parser;
use clap::error::{ContextKind, ContextValue, Error, ErrorKind};
use std::ffi::OsString;

/// These end with a program.
const LAUNCHING: [&str; 4] = ["profile", "verify", "capture", "exec"];

/// Those that rocprofv3 has too.
const SWITCHES: [&str; 7] = [
    "-T",
    "--truncate-kernels",
    "-M",
    "--mangled-kernels",
    "--kernel-trace",
    "--kernel-replay-beta-enabled",
    "--range-replay-beta-enabled",
];

/// Exits with a usage error, or after printing help.
pub fn parse<T: Parser>(mut words: Vec<OsString>) -> T {
    let separator = words.iter().position(|word| word == "--");
    let separated = separator.is_some();
    let program = words.split_off(separator.unwrap_or(0));
    words = [without_truth_values(words), program].concat();
    // rocprofv3 has no subcommands, and a script may have changed only its name.
    if separated && words[1].as_encoded_bytes().starts_with(b"-") {
        words.insert(1, "profile".into());
    }
    let launches = words.get(1).is_some_and(|word| LAUNCHING.iter().any(|name| word == name));
    T::try_parse_from(words).unwrap_or_else(|mut error| {
        if let Some(tips) = tips(&error, launches, separated) {
            error.remove(ContextKind::Suggested);
            if !tips.is_empty() {
                error.insert(
                    ContextKind::Suggested,
                    ContextValue::StyledStrs(tips.into_iter().map(Into::into).collect()),
                );
            }
        }
        error.exit()
    })
}

/// rocprofv3's switches may have a value. Left there, `true` would be the program that we run.
fn without_truth_values(options: Vec<OsString>) -> Vec<OsString> {
    let mut kept: Vec<OsString> = Vec::new();
    for word in options {
        let follows_switch = kept.last().is_some_and(|last| SWITCHES.iter().any(|name| last == name));
        match word.to_str().and_then(truth).filter(|_| follows_switch) {
            Some(true) => {}
            Some(false) => drop(kept.pop()),
            None => kept.push(word),
        }
    }
    kept
}

/// In place of clap's, which would make an unknown option the program's name.
fn tips(error: &Error, launches: bool, separated: bool) -> Option<Vec<&'static str>> {
    let word = error.get(ContextKind::InvalidArg)?.to_string();
    Some(match error.kind() {
        ErrorKind::UnknownArgument if word == "-L" || word == "--list-avail" => {
            vec!["`rangereplay counters` lists the counters"]
        }
        ErrorKind::UnknownArgument if launches && word == "--stats" => {
            vec!["`rangereplay analyze` gives each kernel's statistics afterwards"]
        }
        ErrorKind::UnknownArgument if launches => Vec::new(),
        ErrorKind::MissingRequiredArgument | ErrorKind::InvalidValue
            if launches && !separated && word.contains("...") =>
        {
            vec!["put -- before the program, or an option such as --pmc or -f takes its name as a value"]
        }
        _ => return None,
    })
}
