//! The user's command. Its stdin, stdout, stderr, process group and signal state are what they
//! would be without us.

use super::Injection;
use super::signals::{Inherited, Relay};
use crate::exit::Exit;
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{AccessFlags, Pid, access};
use rangereplay_engine::settings::{self, Settings};
use std::env;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

const TICK: Duration = Duration::from_millis(200);

pub struct Program {
    /// Where the first word leads.
    pub path: PathBuf,
    pub words: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(u8),
    Killed(u8),
}

impl Program {
    /// Looks the command up as a shell would, so that a typing mistake is the first thing reported.
    pub fn find(words: Vec<OsString>) -> Result<Self> {
        let name = words.first().context("no command")?;
        let path = if name.as_bytes().contains(&b'/') { Some(PathBuf::from(name)) } else { Self::on_path(name) };
        let refuse = |exit: Exit, why: &str| Err(exit.because(format!("cannot start `{}`: {why}", name.display())));
        match path {
            None if Path::new(name).is_file() => {
                refuse(Exit::NotFound, &format!("it is not on PATH; write ./{}", name.display()))
            }
            None if name.as_bytes().iter().all(|byte| b"0123456789,".contains(byte)) && !name.is_empty() => {
                refuse(Exit::Usage, &format!("for simulated agents write --softgpu={}", name.display()))
            }
            None => refuse(Exit::NotFound, "it is not on PATH; check its spelling, or give its path"),
            Some(path) if !path.exists() => refuse(Exit::NotFound, "there is no such file; check its path"),
            Some(path) if path.is_dir() => refuse(Exit::CannotExecute, "it is a folder; name the program in it"),
            Some(path) if !executable(&path) => refuse(Exit::CannotExecute, "it is not executable; use chmod +x"),
            Some(path) => Ok(Self { path, words }),
        }
    }

    pub fn on_path(name: &OsStr) -> Option<PathBuf> {
        let folders = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
        env::split_paths(&folders).map(|folder| folder.join(name)).find(|path| executable(path))
    }

    /// Becomes the program. It returns only if that fails.
    pub fn exec(&self, injection: &Injection, settings: &Settings) -> anyhow::Error {
        match self.command(injection, settings) {
            Ok(mut command) => self.cannot_start(&command.exec()),
            Err(error) => error,
        }
    }

    /// Runs the program to its end, calling `tick` a few times a second.
    pub fn run(&self, injection: &Injection, settings: &Settings, mut tick: impl FnMut()) -> Result<Ending> {
        let mut command = self.command(injection, settings)?;
        let mut relay = Relay::start().context("cannot watch for signals")?;
        // SIGKILL cannot be relayed, and must end the program as it would without us.
        // SAFETY: the closure makes one system call, which is safe between fork and exec.
        unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)) };
        let mut child = command.spawn().map_err(|error| self.cannot_start(&error))?;
        let pid = Pid::from_raw(child.id().cast_signed());
        loop {
            if let Some(status) = child.try_wait()? {
                let byte = |number: i32| number.to_le_bytes()[0];
                return Ok(match status.signal() {
                    Some(signal) => Ending::Killed(byte(signal)),
                    None => Ending::Exited(status.code().map_or(u8::MAX, byte)),
                });
            }
            relay.wait(pid, TICK);
            tick();
        }
    }

    fn command(&self, injection: &Injection, settings: &Settings) -> Result<Command> {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        injection.apply(&mut command);
        let json = serde_json::to_string(settings).context("cannot pass on the options; use paths that are UTF-8")?;
        command.env(settings::VARIABLE, json);
        let inherited = Inherited::now()?;
        // SAFETY: `restore` makes only system calls that are safe between fork and exec.
        unsafe { command.pre_exec(move || Ok(inherited.restore()?)) };
        Ok(command)
    }

    fn cannot_start(&self, error: &io::Error) -> anyhow::Error {
        let name = self.words[0].display();
        match error.raw_os_error().map(Errno::from_raw) {
            // The file itself was there a moment ago.
            Some(Errno::ENOENT) => Exit::NotFound.because(format!(
                "cannot start `{name}`: its interpreter is missing; check its #! line, and that its lines do not end in CRLF"
            )),
            _ => Exit::CannotExecute.because(format!("cannot start `{name}`: {error}")),
        }
    }
}

impl Ending {
    pub fn status(self) -> u8 {
        match self {
            Self::Exited(status) => status,
            Self::Killed(signal) => 128 | signal,
        }
    }

    /// What to tell the user, unless it succeeded. A shell would name the signal, but sees only us.
    pub fn failure(self) -> Option<String> {
        match self {
            Self::Exited(0) => None,
            Self::Exited(status) => Some(format!("the program exited with status {status}")),
            Self::Killed(number) => Some(match Signal::try_from(i32::from(number)) {
                Ok(signal) => format!("the program was killed by {signal}"),
                Err(_) => format!("the program was killed by signal {number}"),
            }),
        }
    }
}

fn executable(path: &Path) -> bool {
    path.is_file() && access(path, AccessFlags::X_OK).is_ok()
}
