//! A real headless browser, driven through its own protocol so that no driver has to be installed.

mod chromium;
mod firefox;

use serde_json::Value;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use tempfile::TempDir;

/// The longest wait for any answer.
const PATIENCE: Duration = Duration::from_secs(120);

pub trait Protocol {
    /// One of the browser's own commands.
    fn call(&mut self, command: &str, parameters: Value) -> Value;
    /// Returns once the page has loaded.
    fn open(&mut self, url: &str);
    /// The value of an expression, once it has settled if it is a promise.
    fn evaluate(&mut self, expression: &str) -> Value;
    /// `key` is a character, `Escape`, `Enter` or `ArrowDown`.
    fn press(&mut self, key: &str);
    fn click(&mut self, x: i64, y: i64);
}

pub struct Browser {
    pub protocol: Box<dyn Protocol>,
    _process: Process,
    _home: TempDir,
}

/// Dropping it ends the browser and all that it started.
struct Process(Child);

impl Process {
    fn start(command: &mut Command, home: &Path) -> Self {
        let command = command.env("HOME", home).env("TMPDIR", home).process_group(0);
        Self(
            command
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .expect("the browser starts"),
        )
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // SAFETY: the child has not been waited for, so the group that it leads is still its own.
        unsafe { libc::killpg(self.0.id().cast_signed(), libc::SIGKILL) };
        let _ = self.0.wait();
    }
}

impl Browser {
    /// With a window of 1440 by 900.
    pub fn start() -> Self {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/browser");
        let found = Command::new(script).stderr(Stdio::inherit()).output().unwrap();
        assert!(found.status.success(), "scripts/browser found no browser");
        let path = String::from_utf8(found.stdout).unwrap();
        let (path, home) = (Path::new(path.trim_end()), tempfile::tempdir().unwrap());
        let is_firefox = path.file_name().is_some_and(|name| name.to_string_lossy().contains("firefox"));
        let (protocol, process) = if is_firefox { firefox::start } else { chromium::start }(path, home.path());
        Self { protocol, _process: process, _home: home }
    }

    pub fn open(&mut self, page: &Path) {
        self.protocol.open(&format!("file://{}", page.display()));
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        self.protocol.evaluate(expression)
    }
}
