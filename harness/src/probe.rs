//! Asks the hooks what they find, in a child process: a GPU runtime may crash, hang or print.

use crate::exit::Exit;
use crate::launch::{Injection, SoftGpu};
use crate::runtimes::{CUPTI, ROCM, Search};
use anyhow::{Context, Result, bail, ensure};
use libloading::os::unix::Library;
use rangereplay_engine::probe::{self, Reply, Request};
use rangereplay_engine::settings;
use std::env;
use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::{Command, Stdio};

/// The hidden subcommand that runs [`answer`].
pub const SUBCOMMAND: &str = "probe-child";

/// Starting a driver on a node of eight GPUs can take most of this.
const LIMIT_SECONDS: u32 = 60;

/// This command again, with the hooks in it and the GPU libraries on its path.
pub fn child(injection: &Injection, search: &Search) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.stdin(Stdio::null());
    injection.apply(&mut command);
    let found = [&ROCM, &CUPTI].into_iter().filter_map(|library| Some(search.find(library)?.folder));
    let inherited = env::var_os("LD_LIBRARY_PATH").filter(|folders| !folders.is_empty());
    if let Ok(folders) = env::join_paths(found.chain(inherited.iter().flat_map(env::split_paths))) {
        command.env("LD_LIBRARY_PATH", folders);
    }
    Ok(command)
}

pub fn ask(injection: &Injection, search: &Search, request: &Request) -> Result<Reply> {
    let mut command = child(injection, search)?;
    command.arg(SUBCOMMAND).arg(serde_json::to_string(request)?);
    let output = command.env_remove(settings::VARIABLE).output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    if let Some(refusal) = said.lines().find_map(SoftGpu::refusal) {
        return Err(Exit::Usage.because(refusal));
    }
    if !output.status.success() {
        bail!("looking for GPUs failed ({}): {}", output.status, said.lines().last().unwrap_or("no message"));
    }
    serde_json::from_slice(&output.stdout).context("looking for GPUs gave an unreadable answer")
}

pub fn answer(request: &OsStr) -> Result<()> {
    nix::unistd::alarm::set(LIMIT_SECONDS);
    call_hooks(probe::SYMBOL, request)
}

/// The whole life of a [`child`]. `symbol` is a [`probe::Function`].
pub fn call_hooks(symbol: &CStr, request: &OsStr) -> Result<()> {
    // What a runtime prints must not get into the reply.
    let mut reply_file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    nix::unistd::dup2_stdout(io::stderr())?;
    let request = CString::new(request.as_encoded_bytes())?;
    // SAFETY: the hooks come from this build, so the symbol has this type. The request is a C
    // string, and a reply that is not null is one that lives until the process ends.
    let reply = unsafe {
        let ask = Library::this().get::<probe::Function>(symbol).context("the hooks did not load")?;
        let reply = ask(request.as_ptr());
        ensure!(!reply.is_null(), "the hooks did not understand the request");
        CStr::from_ptr(reply)
    };
    reply_file.write_all(reply.to_bytes())?;
    // SAFETY: nothing is left to write, and a runtime's exit handlers only take time.
    unsafe { libc::_exit(0) }
}
