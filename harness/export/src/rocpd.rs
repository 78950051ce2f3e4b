//! rocpd, the SQLite database that rocprofv3 writes by default.

use crate::fields::{self, Field};
use crate::publish::Stage;
use crate::{Outline, RangeReport, SegmentView, Visitor};
use rangereplay_engine::clock::Interval;
use rangereplay_engine::gpu::AgentId;
use rangereplay_engine::results::{DispatchRecord, RangeId, UNMARKED};
use rusqlite::types::{Assign, Null};
use rusqlite::{Connection, OptionalExtension, Statement, ToSql, params, params_from_iter};
use std::collections::HashMap;
use std::io;
use xxhash_rust::xxh3::xxh3_128;

const FILE: &str = "results.db";

const SCHEMA: &str = include_str!("rocpd.sql");
const SCHEMA_VERSION: &str = "3";

/// Holds the open transaction.
pub(crate) struct Database {
    connection: Connection,
    suffix: String,
}

pub(crate) struct Rocpd<'a> {
    outline: &'a Outline,
    database: &'a Database,
    find_string: Statement<'a>,
    string: Statement<'a>,
    event: Statement<'a>,
    dispatch: Statement<'a>,
    value: Statement<'a>,
    region: Statement<'a>,
    range: Statement<'a>,
    counter_ids: HashMap<(AgentId, u32), i64>,
    /// A range has a report for each agent, but one region.
    last_region: RangeId,
}

/// SQLite's integers are signed. No count or time of ours comes near the top bit.
struct Unsigned(u64);

impl ToSql for Unsigned {
    fn to_sql(&self, place: Assign<'_>) -> rusqlite::Result<()> {
        self.0.cast_signed().to_sql(place)
    }
}

impl ToSql for Field {
    fn to_sql(&self, place: Assign<'_>) -> rusqlite::Result<()> {
        match self {
            Self::Text(text) => text.to_sql(place),
            Self::Number(number) => Unsigned(*number).to_sql(place),
            Self::Absent => Null.to_sql(place),
        }
    }
}

impl Database {
    pub(crate) fn create(outline: &Outline, stage: &mut Stage) -> io::Result<Self> {
        Connection::open(stage.path(FILE))
            .and_then(|connection| Self::lay_out(connection, outline))
            .map_err(io::Error::other)
    }

    fn lay_out(connection: Connection, outline: &Outline) -> rusqlite::Result<Self> {
        let process = &outline.process;
        let digits =
            format!("{:032x}", xxh3_128(format!("{} {} {}", process.host, process.pid, process.started).as_bytes()));
        let guid = [&digits[..8], &digits[8..12], &digits[12..16], &digits[16..20], &digits[20..]].join("-");
        let suffix = format!("_{}", guid.replace('-', "_"));
        let range_columns: Vec<_> =
            fields::range(outline, &RangeReport::default()).into_iter().map(|it| it.0).collect();
        // Only numbers and our own names are put into the text of a statement.
        let schema = SCHEMA
            .replace('@', &suffix)
            .replace("$GUID", &guid)
            .replace("$PID", &process.pid.to_string())
            .replace("$RANGE_COLUMNS", &range_columns.join(", ").to_ascii_lowercase())
            .replace("$RANK", &process.rank.map_or("NULL".into(), |rank| rank.to_string()))
            .replace("$COMPLETE", if outline.complete { "1" } else { "0" });
        connection.execute_batch(&schema)?;
        for table in SCHEMA.lines().filter_map(|line| Some(line.strip_prefix("CREATE TABLE ")?.split_once('@')?.0)) {
            connection.execute_batch(&format!("CREATE VIEW {table} AS SELECT * FROM {table}{suffix}"))?;
        }
        let database = Self { connection, suffix };
        database.describe(outline, &guid)?;
        Ok(database)
    }

    fn describe(&self, outline: &Outline, guid: &str) -> rusqlite::Result<()> {
        let process = &outline.process;
        let mut metadata = self.insert("rocpd_metadata", "tag, value")?;
        let problems = outline.problems.iter().map(|problem| ("rangereplay_problem", problem.as_str()));
        for row in
            [("schema_version", SCHEMA_VERSION), ("uuid", &self.suffix), ("guid", guid)].into_iter().chain(problems)
        {
            metadata.execute(row)?;
        }
        self.insert("rocpd_info_node", "hostname")?.execute([&process.host])?;
        let (start, end) = (Unsigned(process.started), Unsigned(outline.last_time));
        self.insert("rocpd_info_process", "id, pid, ppid, init, fini, start, \"end\", command, rank, complete")?
            .execute(params![
                process.pid,
                process.pid,
                process.parent_pid,
                start,
                end,
                start,
                end,
                process.command.join(" "),
                process.rank,
                outline.complete
            ])?;
        let columns = "id, absolute_index, logical_index, type_index, uuid, name, model_name, vendor_name, product_name, extdata, simulated";
        let mut agents = self.insert("rocpd_info_agent", columns)?;
        for (index, it) in (0..).zip(outline.agents.values()) {
            let (id, name, more) = (it.id, &it.architecture, fields::to_json(fields::agent(outline, it)).to_string());
            agents.execute((id, id, id, index, &it.uuid, name, name, &it.vendor, &it.product, more, it.simulated))?;
        }
        let mut counters =
            self.insert("rocpd_info_pmc", "agent_id, name, symbol, description, block, expression, is_derived")?;
        for (&(agent, _), it) in &outline.counters {
            counters.execute((
                agent,
                &it.name,
                &it.name,
                &it.description,
                &it.block,
                &it.expression,
                !it.expression.is_empty(),
            ))?;
        }
        let columns = "id, kernel_name, display_name, kernarg_segment_size, group_segment_size, sgpr_count, arch_vgpr_count, accum_vgpr_count";
        let mut kernels = self.insert("rocpd_info_kernel_symbol", columns)?;
        for kernel in outline.kernels.values() {
            let it = kernel.resources;
            let (id, bytes, shared) = (Unsigned(kernel.id), it.argument_bytes, it.static_shared_bytes);
            let registers = (it.scalar_registers, it.vector_registers, it.accumulator_registers);
            kernels.execute((
                id,
                &kernel.symbol,
                &kernel.name,
                bytes,
                shared,
                registers.0,
                registers.1,
                registers.2,
            ))?;
        }
        Ok(())
    }

    fn insert(&self, table: &str, columns: &str) -> rusqlite::Result<Statement<'_>> {
        let places = vec!["?"; columns.split(',').count()].join(", ");
        self.connection.prepare(&format!("INSERT INTO {table}{} ({columns}) VALUES ({places})", self.suffix))
    }
}

impl<'a> Rocpd<'a> {
    pub(crate) fn new(outline: &'a Outline, database: &'a Database) -> io::Result<Self> {
        let dispatch_columns = "id, event_id, tid, agent_id, kernel_id, dispatch_id, queue_id, start, \"end\", \
            private_segment_size, group_segment_size, workgroup_size_x, workgroup_size_y, workgroup_size_z, \
            grid_size_x, grid_size_y, grid_size_z, region_name_id, replay_pass, range_id, status, reason";
        let range_columns: Vec<_> =
            fields::range(outline, &RangeReport::default()).into_iter().map(|it| it.0).collect();
        let prepare = || {
            Ok::<_, rusqlite::Error>(Self {
                outline,
                database,
                find_string: database.connection.prepare("SELECT id FROM rocpd_string WHERE string = ?")?,
                string: database.insert("rocpd_string", "string")?,
                event: database.insert("rocpd_event", "category_id, correlation_id")?,
                dispatch: database.insert("rocpd_kernel_dispatch", dispatch_columns)?,
                value: database.insert("rocpd_pmc_event", "event_id, pmc_id, value")?,
                region: database.insert("rocpd_region", "tid, start, \"end\", name_id, event_id")?,
                range: database.insert("rangereplay_ranges", &range_columns.join(", "))?,
                counter_ids: outline.counters.keys().copied().zip(1..).collect(),
                last_region: UNMARKED,
            })
        };
        prepare().map_err(io::Error::other)
    }

    fn string_id(&mut self, text: &str) -> rusqlite::Result<i64> {
        let known = self.find_string.query_row([text], |row| row.get(0)).optional()?;
        known.map_or_else(|| self.string.insert([text]), Ok)
    }

    fn write_segment(&mut self, view: &SegmentView) -> rusqlite::Result<()> {
        let (agent, category, (status, reason)) =
            (view.segment.agent, self.string_id("KERNEL_DISPATCH")?, view.status());
        let add = |this: &mut Self, it: &DispatchRecord, name: i64, pass: Option<u32>, time: Option<Interval>| {
            let (id, [width, height, depth], [x, y, z]) = (Unsigned(it.id), it.workgroup, it.grid.map(Unsigned));
            let (kernel, queue, range) = (Unsigned(it.kernel), Unsigned(it.queue), Unsigned(it.range));
            let (start, end) = time.map(|time| (Unsigned(time.start), Unsigned(time.end))).unzip();
            let event = this.event.insert((category, &id))?;
            #[rustfmt::skip]
            this.dispatch.execute(params![
                event, event, it.thread, agent, kernel, id, queue, start, end, it.scratch_bytes, it.shared_bytes,
                width, height, depth, x, y, z, name, pass, range, status, reason,
            ])?;
            Ok::<_, rusqlite::Error>(event)
        };
        if view.per_range() || view.segment.values.is_empty() {
            for (dispatch, _) in view.dispatches() {
                let name = self.string_id(view.range_name(dispatch.range))?;
                add(self, dispatch, name, None, dispatch.time)?;
            }
        }
        for row in view.rows() {
            let name = self.string_id(view.range_name(row.dispatch.range))?;
            for execution in row.executions() {
                let event = add(self, &row.dispatch, name, Some(execution.group), execution.time)?;
                for (counter, value) in execution.totals() {
                    self.value.execute((event, self.counter_ids[&(agent, counter.id)], value))?;
                }
            }
        }
        Ok(())
    }

    fn write_range(&mut self, range: &RangeReport) -> rusqlite::Result<()> {
        self.range.execute(params_from_iter(fields::range(self.outline, range).into_iter().map(|it| it.1)))?;
        if range.id != UNMARKED && std::mem::replace(&mut self.last_region, range.id) != range.id {
            let (category, name) = (self.string_id("MARKER_CORE_RANGE_API")?, self.string_id(&range.name)?);
            let event = self.event.insert((category, 0))?;
            self.region.execute((range.thread, Unsigned(range.time.start), Unsigned(range.time.end), name, event))?;
        }
        Ok(())
    }
}

impl Visitor for Rocpd<'_> {
    fn segment(&mut self, view: &SegmentView) -> io::Result<()> {
        self.write_segment(view).map_err(io::Error::other)
    }

    fn range(&mut self, range: &RangeReport) -> io::Result<()> {
        self.write_range(range).map_err(io::Error::other)
    }

    fn finish(&mut self) -> io::Result<()> {
        let last = "INSERT INTO rocpd_info_thread@ (id, tid)
                SELECT tid, tid FROM rocpd_kernel_dispatch UNION SELECT tid, tid FROM rocpd_region;
            INSERT INTO rocpd_info_queue@ (id, name) SELECT DISTINCT queue_id, 'Queue ' || queue_id FROM rocpd_kernel_dispatch;
            COMMIT;";
        self.database.connection.execute_batch(&last.replace('@', &self.database.suffix)).map_err(io::Error::other)
    }
}
