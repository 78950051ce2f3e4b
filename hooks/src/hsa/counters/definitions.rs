//! Reads counter definitions in the format of ROCm's `counter_defs.yaml`.
//!
//! ROCm 7 keeps a list of counters under the key `rocprofiler-sdk`. ROCm 6 makes each counter a
//! key of the document, and joins the names of its architectures with `/`.

use super::builtin;
use crate::hsa::library;
use rangereplay_engine::counters::{Definition, Source};
use rangereplay_engine::counting::CounterError;
use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, Visitor};
use serde_saphyr::Spanned;
use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fmt, fs};

pub const FOLDER_VARIABLE: &str = "ROCPROFILER_METRICS_PATH";
pub const FILE_NAME: &str = "counter_defs.yaml";

const SCHEMA_VERSION: u32 = 1;
const MAX_BYTES: usize = 8 << 20;

/// The installed ROCm's definitions for an architecture, or the built-in ones if it has none.
pub fn standard(architecture: &str) -> Result<Vec<Definition>, CounterError> {
    static INSTALLED: OnceLock<Result<File, CounterError>> = OnceLock::new();
    let installed = INSTALLED.get_or_init(|| installed_path().map_or(Ok(File::default()), |path| File::read(&path)));
    let definitions = installed.as_ref().map_err(Clone::clone)?.of(architecture);
    Ok(if definitions.is_empty() { builtin::definitions(architecture) } else { definitions })
}

fn installed_path() -> Option<PathBuf> {
    match env::var_os(FOLDER_VARIABLE) {
        Some(folder) if !folder.is_empty() => Some(Path::new(&folder).join(FILE_NAME)),
        _ => library::rocm_folders()
            .map(|folder| folder.with_file_name("share/rocprofiler-sdk").join(FILE_NAME))
            .find(|path| path.is_file()),
    }
}

/// Each definition with the architectures that it is for.
#[derive(Debug, Default)]
pub struct File(Vec<(Vec<String>, Definition)>);

impl File {
    pub fn read(path: &Path) -> Result<Self, CounterError> {
        let parsed = fs::File::open(path).map_err(|error| error.to_string()).and_then(Self::parse);
        parsed.map_err(|cause| CounterError::Invalid(format!("{}: {cause}", path.display())))
    }

    fn parse(yaml: impl Read) -> Result<Self, String> {
        let budget = serde_saphyr::budget! { max_reader_input_bytes: Some(MAX_BYTES) };
        let options = serde_saphyr::options! { with_snippet: false, budget: budget };
        let file: Self = serde_saphyr::from_reader_with_options(yaml, options).map_err(|error| error.to_string())?;
        if file.0.is_empty() { Err("it defines no counters".into()) } else { Ok(file) }
    }

    pub fn of(&self, architecture: &str) -> Vec<Definition> {
        let applies = |names: &[String]| names.iter().any(|name| name.trim().eq_ignore_ascii_case(architecture));
        self.0.iter().filter(|(names, _)| applies(names)).map(|(_, definition)| definition.clone()).collect()
    }

    fn add<E: de::Error>(&mut self, name: &str, description: Option<&str>, entry: Spanned<Entry>) -> Result<(), E> {
        let line = entry.referenced.line();
        let refused = |needs| E::custom(format_args!("the definition of `{name}` on line {line} needs {needs}"));
        let Entry { architectures, block, event, expression } = entry.value;
        let source = match (block, event, expression) {
            (Some(block), Some(event), None) => Source::Event { block, event },
            (None, None, Some(expression)) => Source::Expression(expression.trim().into()),
            _ => return Err(refused("either `block` and `event`, or `expression`")),
        };
        if architectures.is_empty() {
            return Err(refused("`architectures`"));
        }
        let description = description.unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ");
        self.0.push((architectures, Definition { name: name.into(), description, source }));
        Ok(())
    }
}

#[derive(Deserialize)]
struct Entry {
    #[serde(default)]
    architectures: Vec<String>,
    block: Option<String>,
    event: Option<u32>,
    expression: Option<String>,
}

#[derive(Deserialize)]
struct Listing {
    #[serde(rename = "counters-schema-version")]
    version: Option<u32>,
    counters: Vec<ListedCounter>,
}

#[derive(Deserialize)]
struct ListedCounter {
    name: String,
    description: Option<String>,
    definitions: Vec<Spanned<Entry>>,
}

#[derive(Deserialize)]
struct KeyedCounter {
    description: Option<String>,
    architectures: BTreeMap<String, Spanned<Entry>>,
}

fn check_version<E: de::Error>(version: Option<u32>) -> Result<(), E> {
    match version {
        None | Some(SCHEMA_VERSION) => Ok(()),
        Some(other) => Err(E::custom(format_args!("schema version {other} is not the supported {SCHEMA_VERSION}"))),
    }
}

impl<'de> Deserialize<'de> for File {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for File {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("counter definitions")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "schema-version" => check_version(map.next_value()?)?,
                "rocprofiler-sdk" => {
                    let listing: Listing = map.next_value()?;
                    check_version(listing.version)?;
                    for counter in listing.counters {
                        for entry in counter.definitions {
                            self.add(&counter.name, counter.description.as_deref(), entry)?;
                        }
                    }
                }
                name => {
                    let counter: KeyedCounter = map.next_value()?;
                    for (architectures, mut entry) in counter.architectures {
                        entry.value.architectures = architectures.split('/').map(String::from).collect();
                        self.add(name, counter.description.as_deref(), entry)?;
                    }
                }
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTED: &str = "\
rocprofiler-sdk:
  counters-schema-version: 1
  counters:
  - name: HALF
    properties: []
    definitions:
    - architectures: [gfx942]
      expression: WAVES / 2
  - name: WAVES
    description: Waves
      launched.
    definitions:
    - {architectures: [gfx90a, gfx942], block: SQ, event: 4}
    - {architectures: [gfx9], block: SQ, event: 5}
";

    const KEYED: &str = "\
schema-version: 1
HALF:
  architectures:
    gfx942:
      expression: WAVES / 2
WAVES:
  architectures:
    gfx90a/gfx942: {block: SQ, event: 4}
    gfx9: {block: SQ, event: 5}
  description: Waves launched.
";

    #[test]
    fn both_layouts_give_the_same_definitions_however_they_were_saved() {
        let definition =
            |name: &str, text: &str, source| Definition { name: name.into(), description: text.into(), source };
        let expected = [
            definition("HALF", "", Source::Expression("WAVES / 2".into())),
            definition("WAVES", "Waves launched.", Source::Event { block: "SQ".into(), event: 4 }),
        ];
        for yaml in [LISTED, KEYED] {
            let windows = format!("\u{feff}{}", yaml.replace('\n', "\r\n"));
            let wide: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
            for bytes in [yaml.as_bytes(), windows.as_bytes(), &wide] {
                assert_eq!(File::parse(bytes).unwrap().of("gfx942"), expected);
            }
        }
    }

    #[test]
    fn a_bad_file_is_refused_with_its_line_and_cause() {
        let cases = [
            (KEYED.replace(", event: 5", ""), "`WAVES` on line 9 needs either `block` and `event`"),
            (KEYED.replace("event: 4", "event: four"), "line 8"),
            (LISTED.replace("architectures: [gfx9], ", ""), "`WAVES` on line 14 needs `architectures`"),
            (LISTED.replace("version: 1", "version: 2"), "schema version 2"),
            ("schema-version: 1".into(), "defines no counters"),
        ];
        for (yaml, cause) in cases {
            let message = File::parse(yaml.as_bytes()).unwrap_err();
            assert!(message.contains(cause) && !message.contains('\n'), "{message}");
        }
    }
}
