//! The arguments of `capture` and `run`.

use super::options::{
    CounterOptions, OutputOptions, ReplayOptions, RowOptions, SelectionOptions, SoftGpuOptions, choice,
};
use super::{ProgramArguments, output, output_if_asked};
use crate::exit::Exit;
use crate::session::Session;
use crate::{capture, run};
use anyhow::Result;
use clap::{ArgGroup, Args, ValueHint};
use rangereplay_engine::capture::run::{ElementType, Replacement, Request, Tolerance};
use rangereplay_engine::counting::CounterRequest;
use rangereplay_engine::settings::{Job, Settings};
use std::path::PathBuf;
use std::process::ExitCode;

const ELEMENT_TYPES: [(&str, ElementType); 4] =
    [("f16", ElementType::F16), ("bf16", ElementType::Bf16), ("f32", ElementType::F32), ("f64", ElementType::F64)];

#[derive(Args)]
pub struct Capture {
    #[command(flatten)]
    program: ProgramArguments,
    /// The folder for the capture and its launches.log
    #[arg(short = 'o', short_alias = 'd', long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    output_directory: PathBuf,
    #[command(flatten)]
    selection: SelectionOptions,
    #[command(flatten)]
    replay: ReplayOptions,
    #[command(flatten)]
    softgpu: SoftGpuOptions,
}

#[derive(Args)]
#[command(group = ArgGroup::new("bounds").multiple(true).requires("element_type"))]
pub struct Run {
    /// The capture's folder, or one process's file in it. Running a capture runs the code in it
    #[arg(value_name = "DIR", value_hint = ValueHint::AnyPath)]
    capture: PathBuf,
    /// Run only this dispatch, from the state that it started in [default: all]
    #[arg(long, value_name = "N")]
    dispatch: Option<u64>,
    /// How many times to time it
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    repeat: u32,
    /// Run the kernel of that name in this code object or cubin instead, and compare. Repeatable
    #[arg(long, value_name = "KERNEL=FILE", value_parser = replacement)]
    replace: Vec<Replacement>,
    /// Compare a replacement's output as numbers of this type [default: bit for bit]
    #[arg(long, value_name = "TYPE", requires_all = ["replace", "bounds"], ignore_case = true, value_parser = choice(&ELEMENT_TYPES))]
    element_type: Option<ElementType>,
    /// The difference to accept, as a share of the original value
    #[arg(long, value_name = "X", group = "bounds", value_parser = bound)]
    rtol: Option<f64>,
    /// The difference to accept on top of that
    #[arg(long, value_name = "X", group = "bounds", value_parser = bound)]
    atol: Option<f64>,
    #[command(flatten)]
    rows: RowOptions,
    #[command(flatten)]
    counters: CounterOptions,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    replay: ReplayOptions,
    #[command(flatten)]
    softgpu: SoftGpuOptions,
}

impl Capture {
    pub fn run(self) -> Result<ExitCode> {
        let settings = self.selection.apply(Settings { callers: true, compare: true, ..self.replay.settings()? })?;
        let settings = Settings { job: Job::Capture(capture::create_folder(&self.output_directory)?), ..settings };
        Session { command: self.program.words, settings, softgpu: self.softgpu.softgpu(), output: None, mentions: None }
            .run()
    }
}

impl Run {
    pub fn run(self) -> Result<ExitCode> {
        let tolerance = self.element_type.map(|element| Tolerance {
            element,
            relative: self.rtol.unwrap_or(0.0),
            absolute: self.atol.unwrap_or(0.0),
        });
        let file = run::find_file(&self.capture)?;
        let request =
            Request { file, dispatch: self.dispatch, repeat: self.repeat, replacements: self.replace, tolerance };

        let Ok([(counters, mentions)]) = <[_; 1]>::try_from(self.counters.requests()?) else {
            return Err(
                Exit::Usage.because("the jobs of -i differ in more than counters; give run one of them at a time")
            );
        };
        let (job, output) = if counters == CounterRequest::default() {
            let output = output_if_asked(self.output);
            (if output.is_some() { Job::Verify { passes: 1 } } else { Job::Nothing }, output)
        } else {
            (Job::Profile(counters), Some(output(self.output)))
        };
        let settings = Settings { job, per: self.rows.per, marked: true, ..self.replay.settings()? };
        run::Run { request, settings, softgpu: self.softgpu.softgpu(), output, mentions }.run()
    }
}

fn replacement(text: &str) -> Result<Replacement, String> {
    let (kernel, file) = text.split_once('=').filter(|(kernel, _)| !kernel.is_empty()).ok_or("write KERNEL=FILE")?;
    let file = std::fs::canonicalize(file).map_err(|error| format!("cannot read {file}: {error}"))?;
    Ok(Replacement { kernel: kernel.into(), file })
}

fn bound(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|bound: &f64| bound.is_finite() && *bound >= 0.0)
        .ok_or("write a number of 0 or more, such as 1e-5")
}
