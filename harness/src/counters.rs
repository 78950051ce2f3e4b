//! `rangereplay counters`: what each agent can count, and the passes that a request needs.

use crate::console::{self, count};
use crate::exit::Exit;
use crate::input::Mentions;
use crate::launch::{Injection, SoftGpu};
use crate::runtimes::Search;
use crate::{preflight, probe};
use anyhow::Result;
use rangereplay_analysis::printable;
use rangereplay_engine::counters::near_matches;
use rangereplay_engine::counting::{Column, Counter, CounterError, CounterRequest, Schedule};
use rangereplay_engine::probe::{FoundAgent, Request};
use rangereplay_export::agent_label;

const HINT: &str = "The sets are default, memory, compute and roofline. \
                    Add --set NAME, or --pmc COUNTER..., to see the passes that they need.\n";

pub struct Inquiry {
    /// Only counters with all of these in their name or description are listed.
    pub words: Vec<String>,
    /// One for each run. One with no counters asks for the list.
    pub requests: Vec<(CounterRequest, Option<Mentions>)>,
    pub json: bool,
    pub softgpu: Option<SoftGpu>,
}

impl Inquiry {
    pub fn answer(mut self) -> Result<String> {
        let injection = Injection::new(self.softgpu.take())?;
        let mut text = String::new();
        for (run, (request, mentions)) in (1..).zip(&self.requests) {
            let list = request.groups.is_empty() && request.sets.is_empty() && mentions.is_none();
            let question = Request { plan: Some(request.clone()), list, ..Request::default() };
            let reply = probe::ask(&injection, &Search::anywhere(), &question)?;
            if reply.agents.is_empty() {
                return Err(Exit::NothingCollected.because(preflight::no_gpu(&reply, injection.simulates())));
            }
            let mut agents = reply.agents;
            if list {
                agents.iter_mut().for_each(|agent| agent.schedule = None);
            }
            let errors: Option<Vec<_>> = agents.iter().map(error_of).collect();
            if let Some(error) = errors.and_then(preflight::most_telling) {
                return Err(preflight::refuse(error, mentions.as_ref()));
            }
            self.search(&mut agents)?;

            if self.json {
                text += &(serde_json::to_string(&agents.iter().map(json).collect::<Vec<_>>())? + "\n");
                continue;
            }
            if self.requests.len() > 1 {
                text += &format!("Run {run} of the program\n");
            }
            text += &self.sections(&agents);
            if list && self.words.is_empty() {
                text += HINT;
            }
        }
        Ok(text)
    }

    fn search(&self, agents: &mut [FoundAgent]) -> Result<()> {
        let words: Vec<_> = self.words.iter().map(|word| word.to_lowercase()).collect();
        let matches = |counter: &Counter| {
            let text = format!("{} {}", counter.name, counter.description).to_lowercase();
            words.iter().all(|word| text.contains(word))
        };
        let mut lists: Vec<_> = agents.iter_mut().filter_map(|agent| agent.counters.as_mut()?.as_mut().ok()).collect();
        let all = || lists.iter().flat_map(|counters| counters.iter());
        if !words.is_empty() && !all().any(matches) {
            let wanted = self.words.join(" ");
            let near = near_matches(&wanted, all().map(|counter| &counter.name));
            let advice =
                if near.is_empty() { "try fewer words".into() } else { format!("did you mean {}?", near.join(", ")) };
            return Err(Exit::Failure.because(format!("no counter matches `{wanted}`; {advice}")));
        }
        lists.iter_mut().for_each(|counters| counters.retain(matches));
        Ok(())
    }

    /// Agents whose answers read the same share a section.
    fn sections(&self, agents: &[FoundAgent]) -> String {
        let mut sections: Vec<(String, String)> = Vec::new();
        for agent in agents {
            let body = match (&agent.counters, &agent.schedule) {
                (Some(Ok(counters)), _) => listing(counters, !self.words.is_empty()),
                (None, Some(Ok(schedule))) => passes(schedule),
                _ => error_of(agent).map(|error| format!("  {}\n", printable(&error.to_string()))).unwrap_or_default(),
            };
            match sections.iter_mut().find(|(_, known)| *known == body) {
                Some((headings, _)) => *headings += &heading(agent),
                None => sections.push((heading(agent), body)),
            }
        }
        sections.into_iter().map(|(headings, body)| headings + &body + "\n").collect()
    }
}

fn error_of(agent: &FoundAgent) -> Option<&CounterError> {
    match &agent.counters {
        Some(counters) => counters.as_ref().err(),
        None => agent.schedule.as_ref()?.as_ref().err(),
    }
}

fn json(agent: &FoundAgent) -> serde_json::Value {
    serde_json::json!({
        "agent": agent.info,
        "counters": agent.counters.as_ref().and_then(|counters| counters.as_ref().ok()),
        "schedule": agent.schedule.as_ref().and_then(|schedule| schedule.as_ref().ok()),
        "error": error_of(agent).map(CounterError::to_string),
    })
}

fn heading(FoundAgent { info, .. }: &FoundAgent) -> String {
    let simulated = if info.simulated { ", simulated" } else { "" };
    let units = count(info.compute_units.into(), "compute unit");
    format!("{}: {}, {}, {units}{simulated}\n", agent_label(info.id), info.architecture, printable(&info.product))
}

fn listing(counters: &[Counter], with_expressions: bool) -> String {
    let rows = counters.iter().map(|counter| {
        let mut description = counter.description.clone();
        if with_expressions && !counter.expression.is_empty() {
            description += &format!(" = {}", counter.expression);
        }
        vec![counter.name.clone(), source(counter), dimensions(counter), printable(&description)]
    });
    let table = console::table_text(&["Counter", "Block", "Dimensions", "Description"], 4, rows);
    format!("{table}  {}\n", count(counters.len() as u64, "counter"))
}

fn passes(schedule: &Schedule) -> String {
    let rows = schedule.columns.iter().map(|Column { counter, group, passes }| {
        let passes: Vec<_> = passes.iter().map(u32::to_string).collect();
        let passes = if passes.is_empty() { "-".into() } else { passes.join(",") };
        vec![counter.name.clone(), source(counter), dimensions(counter), group.to_string(), passes]
    });
    let table = console::table_text(&["Counter", "Block", "Dimensions", "Replay_Pass", "Read in passes"], 3, rows);
    let (counters, passes) = (count(schedule.columns.len() as u64, "counter"), count(schedule.passes.into(), "pass"));
    format!("{table}  {counters} in {passes}\n")
}

fn source(counter: &Counter) -> String {
    if counter.block.is_empty() { "derived".into() } else { printable(&counter.block) }
}

fn dimensions(counter: &Counter) -> String {
    let extents =
        counter.dimensions.iter().map(|it| format!("{}={}", it.name.trim_start_matches("DIMENSION_"), it.extent));
    if counter.dimensions.is_empty() { "-".into() } else { extents.collect::<Vec<_>>().join(" ") }
}
