//! The command's job, as one more client.

use super::Replay;
use crate::capture::Recording;
use crate::client::Client;
use crate::reason::Reason;
use crate::settings::Job;

pub struct JobClient;

impl Client for JobClient {
    fn drive(&self, replay: &mut Replay<'_>) -> Result<(), Reason> {
        let settings = &replay.agent.engine.settings;
        if let Some(plan) = replay.agent.plan()? {
            replay.values = replay.collect_per(&*plan, settings.per)?.values;
        }
        if let Job::Verify { passes } = settings.job {
            for done in 1..=passes {
                replay.run()?;
                replay.report_progress(done, passes);
            }
            // The passes stand even if the search fails.
            replay.comparison.dispatch = replay.locate_divergence().unwrap_or(None);
        }
        if let Job::Capture(folder) = &settings.job {
            Recording::add_segment(replay.agent.engine, folder, replay)?;
        }
        Ok(())
    }
}
