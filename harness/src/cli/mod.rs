//! The command line. Nothing of clap gets past this folder.

mod analyze;
mod capture;
mod jobs;
mod mistakes;
pub mod options;

use crate::counters::Inquiry;
use crate::embedded::{self, Prefix};
use crate::exit::Exit;
use crate::results::{self, Output};
use crate::session::Session;
use crate::{doctor, launch, probe, run};
use anyhow::Result;
use clap::{Args, CommandFactory, Parser, ValueHint};
use clap_complete::Shell;
use options::{CounterOptions, OutputOptions, ReplayOptions, RowOptions, SelectionOptions, SoftGpuOptions};
use rangereplay_engine::settings::{Job, Per, ReplayMode, Settings};
use rangereplay_export::runs::Launched;
use rangereplay_export::{Destination, Format};
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

/// Collects any number of GPU counters in one run of an unmodified program, by replaying its work
#[derive(Parser)]
#[command(name = "rangereplay", version, after_help = "To start: rangereplay profile -- ./your_program")]
enum Command {
    /// Run a program and collect counters for its kernels
    #[command(override_usage = "rangereplay profile [OPTIONS] -- CMD...")]
    Profile(Profile),
    /// Run a program, replay its work and compare the results; exit 3 if they differ
    #[command(override_usage = "rangereplay verify [OPTIONS] -- CMD...")]
    Verify(Verify),
    /// List or search what each agent can count, or show the passes that counters need
    Counters(Counters),
    /// Run a program and write its GPU work to disk, with a log of commands that run each kernel again
    #[command(override_usage = "rangereplay capture -o DIR [OPTIONS] -- CMD...")]
    Capture(capture::Capture),
    /// Run a capture without its program: check it, time it, count it, or try a rebuilt kernel in it
    Run(capture::Run),
    /// Run a program with the hooks loaded and nothing selected, for tools on the C API
    #[command(override_usage = "rangereplay exec [OPTIONS] -- CMD...")]
    Exec(Exec),
    /// Show where a run's time went, what bounds each kernel, and how far to trust the numbers
    Analyze(analyze::Analyze),
    /// Write the same as one interactive page that works offline
    Report(analyze::Report),
    /// Write an earlier run's results in more formats
    Export(Export),
    /// Check runtimes, GPUs and counters, and say how to fix each fault
    Doctor(SoftGpuOptions),
    /// Print the folder with the C header and library, for CMake and pkg-config
    Prefix {
        /// Copy them here instead, to link against for good
        #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
        install: Option<PathBuf>,
    },
    /// Print a shell's completion script
    Completions { shell: Shell },
}

#[derive(Args, Clone)]
struct Profile {
    #[command(flatten)]
    program: ProgramArguments,
    #[command(flatten)]
    counters: CounterOptions,
    #[command(flatten)]
    rows: RowOptions,
    /// Add each dispatch's Source and Parent_Api: the library that launched it, and the call that the program made
    #[arg(long)]
    callers: bool,
    #[command(flatten)]
    selection: SelectionOptions,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    replay: ReplayOptions,
    #[command(flatten)]
    softgpu: SoftGpuOptions,
    /// rocprofv3 needs these for what is always on here.
    #[arg(long, hide = true, aliases = ["kernel-replay-beta-enabled", "range-replay-beta-enabled"], action = clap::ArgAction::Count)]
    kernel_trace: u8,
}

#[derive(Args)]
struct Verify {
    #[command(flatten)]
    program: ProgramArguments,
    /// How many times to replay. It takes two to tell which kind a divergence is
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    passes: u32,
    #[command(flatten)]
    selection: SelectionOptions,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    replay: ReplayOptions,
    #[command(flatten)]
    softgpu: SoftGpuOptions,
}

#[derive(Args)]
struct Counters {
    /// List only counters with all these words in their name or description
    #[arg(value_name = "WORD", conflicts_with_all = ["pmc", "set", "input"])]
    words: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    counters: CounterOptions,
    #[command(flatten)]
    softgpu: SoftGpuOptions,
}

#[derive(Args)]
struct Exec {
    #[command(flatten)]
    program: ProgramArguments,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    replay: ReplayOptions,
    #[command(flatten)]
    softgpu: SoftGpuOptions,
}

#[derive(Args)]
struct Export {
    /// The run's output directory. Its newest run is read, unless this names one run's folder
    #[arg(value_name = "DIR", value_hint = ValueHint::DirPath)]
    results: PathBuf,
    #[command(flatten)]
    output: OutputOptions,
}

#[derive(Args, Clone)]
struct ProgramArguments {
    /// The program and its arguments, after --
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    words: Vec<OsString>,
}

pub fn run() -> Result<ExitCode> {
    // Our own children are kept from clap, which would offer them in completions.
    let mut words = std::env::args_os().skip(1);
    match words.next() {
        Some(word) if word == launch::WITNESS => launch::witness()?,
        Some(word) if word == probe::SUBCOMMAND => probe::answer(&words.next().unwrap_or_default())?,
        _ => match std::env::var_os(run::REQUEST_VARIABLE) {
            Some(request) => probe::call_hooks(rangereplay_engine::capture::run::SYMBOL, &request)?,
            None => return mistakes::parse::<Command>(std::env::args_os().collect()).run(),
        },
    }
    Ok(ExitCode::SUCCESS)
}

impl Command {
    fn run(self) -> Result<ExitCode> {
        match self {
            Self::Profile(arguments) => Session::run_all(arguments.sessions()?),
            Self::Verify(arguments) => arguments.session()?.run(),
            Self::Counters(Counters { words, json, counters, softgpu }) => {
                let inquiry = Inquiry { words, requests: counters.requests()?, json, softgpu: softgpu.softgpu() };
                print(inquiry.answer()?.as_bytes())
            }
            Self::Capture(arguments) => arguments.run(),
            Self::Run(arguments) => arguments.run(),
            Self::Exec(arguments) => arguments.session()?.run(),
            Self::Analyze(arguments) => arguments.run(),
            Self::Report(arguments) => arguments.run(),
            Self::Export(arguments) => arguments.run(),
            Self::Doctor(options) => Ok(doctor::run(options.softgpu())),
            Self::Prefix { install: Some(folder) } => {
                embedded::install(&folder)?;
                print(&[std::path::absolute(folder)?.as_os_str().as_bytes(), b"\n"].concat())
            }
            Self::Prefix { install: None } => print(&[Prefix::unpack()?.path().as_os_str().as_bytes(), b"\n"].concat()),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "rangereplay", &mut script);
                print(&script)
            }
        }
    }
}

impl Profile {
    fn session(self) -> Result<Session> {
        let job = Job::Profile(self.counters.request()?);
        let settings = self.selection.apply(Settings {
            job,
            per: self.rows.per,
            callers: self.callers,
            ..self.replay.settings()?
        })?;
        if settings.per == Per::Range && settings.mode == ReplayMode::Kernel {
            return Err(Exit::Usage.because("--per range needs whole ranges; leave out --replay-mode kernel"));
        }
        let output = Some(output(self.output));
        Ok(Session { command: self.program.words, settings, softgpu: self.softgpu.softgpu(), output, mentions: None })
    }
}

impl Verify {
    fn session(self) -> Result<Session> {
        let job = Job::Verify { passes: self.passes };
        let settings = self.selection.apply(Settings { job, compare: true, ..self.replay.settings()? })?;
        let output = output_if_asked(self.output);
        Ok(Session { command: self.program.words, settings, softgpu: self.softgpu.softgpu(), output, mentions: None })
    }
}

impl Exec {
    fn session(self) -> Result<Session> {
        let (settings, output) = (self.replay.settings()?, output_if_asked(self.output));
        Ok(Session { command: self.program.words, settings, softgpu: self.softgpu.softgpu(), output, mentions: None })
    }
}

impl Export {
    fn run(self) -> Result<ExitCode> {
        let beside_results = self.output.output_directory.is_none();
        results::export_again(&self.results, output(self.output), beside_results)
    }
}

fn output(options: OutputOptions) -> Output {
    let destination = Destination::new(options.output_directory, options.output_file, Launched::from_environment());
    let formats = if options.output_format.is_empty() { vec![Format::Csv] } else { options.output_format };
    Output { destination, formats }
}

fn output_if_asked(options: OutputOptions) -> Option<Output> {
    let asked =
        options.output_directory.is_some() || options.output_file.is_some() || !options.output_format.is_empty();
    asked.then(|| output(options))
}

/// A reader that stops early, as `head` does, is no failure.
fn print(text: &[u8]) -> Result<ExitCode> {
    match io::stdout().write_all(text) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}
