//! rocprofv3's keys in `-d` and `-o`, such as `%pid%`.

use rangereplay_engine::results::Process;
use std::env;
use std::path::Path;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Key {
    Host,
    Pid,
    ParentPid,
    Rank,
    Ranks,
    RankOrPid,
    Program,
    Arguments,
    ProgramAndArguments,
}

/// A key comes before any that is the start of it.
const KEYS: [(&str, Key); 13] = [
    ("%hostname%", Key::Host),
    ("%pid%", Key::Pid),
    ("%ppid%", Key::ParentPid),
    ("%rank%", Key::Rank),
    ("%size%", Key::Ranks),
    ("%nid%", Key::RankOrPid),
    ("%tag%", Key::Program),
    ("%args%", Key::Arguments),
    ("%argt%", Key::ProgramAndArguments),
    ("%h", Key::Host),
    ("%p", Key::Pid),
    ("%r", Key::Rank),
    ("%s", Key::Ranks),
];
const JOB_KEYS: [&str; 2] = ["%job%", "%j"];
const VARIABLE_KEYS: [(&str, &str); 5] =
    [("%env{", "}%"), ("%ENV{", "}%"), ("$env{", "}"), ("$ENV{", "}"), ("%q{", "}")];

/// Leaves room for the rest of a file's name.
const LONGEST_VALUE: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Piece {
    Text(String),
    Variable(String),
    Key(Key),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pattern(Vec<Piece>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "unknown key `{0}`; the keys are %hostname% %pid% %ppid% %rank% %size% %nid% %job% %tag% %args% %argt% %env{{NAME}}%"
)]
pub struct UnknownKey(String);

impl FromStr for Pattern {
    type Err = UnknownKey;

    fn from_str(mut text: &str) -> Result<Self, UnknownKey> {
        let mut pieces = Vec::new();
        while !text.is_empty() {
            let (piece, rest) = next_piece(text)?;
            pieces.push(piece);
            text = rest;
        }
        Ok(Self(pieces))
    }
}

fn next_piece(text: &str) -> Result<(Piece, &str), UnknownKey> {
    let variable = VARIABLE_KEYS.iter().find_map(|(open, close)| text.strip_prefix(open)?.split_once(close));
    if let Some((name, rest)) = variable {
        return Ok((Piece::Variable(name.into()), rest));
    }
    // `%psize%` is not `%p` and then text.
    let word = text.strip_prefix('%').and_then(|rest| rest.split_once('%')).map(|(word, _)| word);
    let is_word = |word: &&str| word.len() > 2 && word.as_bytes()[1].is_ascii_lowercase();
    if let Some(word) = word.filter(is_word).filter(|word| word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
    {
        let key = format!("%{word}%");
        if !KEYS.iter().map(|(name, _)| name).chain(&JOB_KEYS).any(|name| *name == key) {
            return Err(UnknownKey(key));
        }
    }
    if let Some(rest) = JOB_KEYS.iter().find_map(|name| text.strip_prefix(name)) {
        return Ok((Piece::Text(env::var("SLURM_JOB_ID").map_or("0".into(), |job| file_name(&job))), rest));
    }
    if let Some(found) = KEYS.iter().find_map(|&(name, key)| Some((Piece::Key(key), text.strip_prefix(name)?))) {
        return Ok(found);
    }
    let end = text.char_indices().skip(1).find(|(_, c)| "%$".contains(*c)).map_or(text.len(), |(index, _)| index);
    Ok((Piece::Text(text[..end].into()), &text[end..]))
}

impl Pattern {
    /// Parts the leading folders that are the same for every process from the rest.
    pub fn split_folder(mut self) -> (String, Self) {
        let first_key = self.0.iter().position(|piece| matches!(piece, Piece::Key(_))).unwrap_or(self.0.len());
        let fixed: String = self.0.drain(..first_key).map(|piece| piece.fixed_text()).collect();
        if self.0.is_empty() {
            return (fixed, self);
        }
        let (folder, start) = fixed.split_at(fixed.rfind('/').map_or(0, |slash| slash + 1));
        self.0.insert(0, Piece::Text(start.into()));
        (folder.into(), self)
    }

    #[must_use]
    pub fn join(mut self, name: Self) -> Self {
        self.0.extend((!self.0.is_empty()).then(|| Piece::Text("/".into())));
        self.0.extend(name.0);
        self
    }

    pub(crate) fn tells_ranks_apart(&self) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::Key(Key::Pid | Key::Rank | Key::RankOrPid)))
    }

    pub(crate) fn expand(&self, process: &Process, ranks: u32) -> String {
        let program =
            process.command.first().and_then(|word| Path::new(word).file_name()?.to_str()).unwrap_or_default();
        let arguments = process.command.get(1..).unwrap_or_default();
        let value = |key| match key {
            Key::Host => process.host.clone(),
            Key::Pid => process.pid.to_string(),
            Key::ParentPid => process.parent_pid.to_string(),
            Key::Rank => process.rank.unwrap_or(0).to_string(),
            Key::Ranks => ranks.to_string(),
            Key::RankOrPid => process.rank.unwrap_or(process.pid).to_string(),
            Key::Program => program.into(),
            Key::Arguments => arguments.join("_"),
            Key::ProgramAndArguments => [&[program.to_owned()], arguments].concat().join("_"),
        };
        let text =
            |piece: &Piece| if let Piece::Key(key) = piece { file_name(&value(*key)) } else { piece.fixed_text() };
        self.0.iter().map(text).collect()
    }
}

impl Piece {
    fn fixed_text(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Variable(name) => file_name(&env::var(name).unwrap_or_default()),
            Self::Key(_) => String::new(),
        }
    }
}

/// A value stays within one name: it can neither add a folder nor climb out of one.
fn file_name(value: &str) -> String {
    if value.chars().all(|c| c == '.') {
        return "_".into();
    }
    value[..value.floor_char_boundary(LONGEST_VALUE)]
        .replace(|c: char| c == '/' || c.is_whitespace() || c.is_control(), "_")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sample;

    fn expand(text: &str) -> String {
        let command = ["/bin/app", "-n", "../x y"].map(String::from).into();
        text.parse::<Pattern>().unwrap().expand(&Process { rank: Some(3), command, ..sample::process() }, 4)
    }

    #[test]
    fn keys_expand_as_in_rocprofv3() {
        assert_eq!(expand("%hostname%/%pid%"), "node/77");
        assert_eq!(expand("%h_%p_%r.%s"), "node_77_3.4");
        assert_eq!(expand("%tag%-%nid%-of-%size%-%ppid%"), "app-3-of-4-1");
        assert_eq!(
            expand("%env{CARGO_PKG_NAME}%+$ENV{CARGO_PKG_NAME}+%q{NOT_SET}"),
            "rangereplay-export+rangereplay-export+_"
        );
        assert_eq!(expand("é100%$"), "é100%$");
    }

    #[test]
    fn a_value_cannot_leave_its_folder() {
        assert_eq!(expand("%argt%"), "app_-n_.._x_y");
        assert_eq!(file_name(".."), "_");
    }

    #[test]
    fn an_unknown_key_is_refused_by_name() {
        assert_eq!("a_%psize%".parse::<Pattern>(), Err(UnknownKey("%psize%".into())));
    }

    #[test]
    fn a_directory_splits_before_the_folder_with_its_first_key() {
        let split = |text: &str| {
            let (folder, rest) = text.parse::<Pattern>().unwrap().split_folder();
            (folder, rest.join("x".parse().unwrap()).expand(&sample::process(), 1))
        };
        assert_eq!(split("/a/b"), ("/a/b".into(), "x".into()));
        assert_eq!(split("/a/p%pid%/c"), ("/a/".into(), "p77/c/x".into()));
        assert_eq!(split("%pid%"), (String::new(), "77/x".into()));
    }
}
