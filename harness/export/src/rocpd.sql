-- The part of rocpd's schema 3 that counters, kernels and ranges need. @ stands for the suffix that
-- keeps one process's tables apart from another's, and $GUID for the same as a value.
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
BEGIN;

CREATE TABLE rocpd_metadata@ (id INTEGER PRIMARY KEY, tag TEXT NOT NULL, value TEXT NOT NULL);
CREATE TABLE rocpd_string@ (id INTEGER PRIMARY KEY, guid TEXT DEFAULT '$GUID', string TEXT NOT NULL UNIQUE);
CREATE TABLE rocpd_info_node@ (id INTEGER PRIMARY KEY, guid TEXT DEFAULT '$GUID', hostname TEXT);
CREATE TABLE rocpd_info_process@ (
    id INTEGER PRIMARY KEY, guid TEXT DEFAULT '$GUID', nid INTEGER DEFAULT 1, ppid INTEGER, pid INTEGER,
    init INTEGER, fini INTEGER, start INTEGER, "end" INTEGER, command TEXT, extdata TEXT DEFAULT '{}',
    rank INTEGER, complete INTEGER
);
CREATE TABLE rocpd_info_thread@ (
    id INTEGER PRIMARY KEY, guid TEXT DEFAULT '$GUID', nid INTEGER DEFAULT 1, pid INTEGER DEFAULT $PID, tid INTEGER,
    name TEXT, extdata TEXT DEFAULT '{}'
);
CREATE TABLE rocpd_info_agent@ (
    id INTEGER PRIMARY KEY, guid TEXT DEFAULT '$GUID', nid INTEGER DEFAULT 1, pid INTEGER DEFAULT $PID,
    type TEXT DEFAULT 'GPU', absolute_index INTEGER, logical_index INTEGER, type_index INTEGER, uuid TEXT, name TEXT,
    model_name TEXT, vendor_name TEXT, product_name TEXT, extdata TEXT DEFAULT '{}', simulated INTEGER
);
CREATE TABLE rocpd_info_queue@ (
    id INTEGER PRIMARY KEY, guid TEXT DEFAULT '$GUID', nid INTEGER DEFAULT 1, pid INTEGER DEFAULT $PID, name TEXT,
    extdata TEXT DEFAULT '{}'
);
CREATE TABLE rocpd_info_stream@ (
    id INTEGER PRIMARY KEY, guid TEXT DEFAULT '$GUID', nid INTEGER DEFAULT 1, pid INTEGER DEFAULT $PID, name TEXT,
    extdata TEXT DEFAULT '{}'
);
CREATE TABLE rocpd_info_pmc@ (
    id INTEGER PRIMARY KEY, guid TEXT DEFAULT '$GUID', nid INTEGER DEFAULT 1, pid INTEGER DEFAULT $PID,
    agent_id INTEGER, target_arch TEXT DEFAULT 'GPU', name TEXT, symbol TEXT, description TEXT,
    component TEXT DEFAULT 'rangereplay', value_type TEXT DEFAULT 'ABS', block TEXT, expression TEXT,
    is_constant INTEGER DEFAULT 0, is_derived INTEGER, extdata TEXT DEFAULT '{}'
);
CREATE TABLE rocpd_info_kernel_symbol@ (
    id INTEGER PRIMARY KEY, guid TEXT DEFAULT '$GUID', nid INTEGER DEFAULT 1, pid INTEGER DEFAULT $PID,
    code_object_id INTEGER DEFAULT 0, kernel_name TEXT, display_name TEXT, kernarg_segment_size INTEGER,
    group_segment_size INTEGER, private_segment_size INTEGER, sgpr_count INTEGER, arch_vgpr_count INTEGER,
    accum_vgpr_count INTEGER, extdata TEXT DEFAULT '{}'
);
CREATE TABLE rocpd_event@ (
    id INTEGER PRIMARY KEY, guid TEXT DEFAULT '$GUID', category_id INTEGER, stack_id INTEGER DEFAULT 0,
    parent_stack_id INTEGER DEFAULT 0, correlation_id INTEGER, extdata TEXT DEFAULT '{}'
);
CREATE TABLE rocpd_region@ (
    id INTEGER PRIMARY KEY, guid TEXT DEFAULT '$GUID', nid INTEGER DEFAULT 1, pid INTEGER DEFAULT $PID, tid INTEGER,
    start INTEGER, "end" INTEGER, name_id INTEGER, event_id INTEGER, extdata TEXT DEFAULT '{}'
);
-- A row for each counter group of a dispatch, or one with no replay_pass if it has no counters.
CREATE TABLE rocpd_kernel_dispatch@ (
    id INTEGER PRIMARY KEY, guid TEXT DEFAULT '$GUID', nid INTEGER DEFAULT 1, pid INTEGER DEFAULT $PID, tid INTEGER,
    agent_id INTEGER, kernel_id INTEGER, dispatch_id INTEGER, queue_id INTEGER, stream_id INTEGER DEFAULT 0,
    start INTEGER, "end" INTEGER, private_segment_size INTEGER, group_segment_size INTEGER,
    workgroup_size_x INTEGER, workgroup_size_y INTEGER, workgroup_size_z INTEGER,
    grid_size_x INTEGER, grid_size_y INTEGER, grid_size_z INTEGER,
    region_name_id INTEGER, event_id INTEGER, extdata TEXT DEFAULT '{}',
    replay_pass INTEGER, range_id INTEGER, status TEXT, reason TEXT
);
CREATE TABLE rocpd_pmc_event@ (
    id INTEGER PRIMARY KEY, guid TEXT DEFAULT '$GUID', event_id INTEGER, pmc_id INTEGER, value REAL,
    extdata TEXT DEFAULT '{}'
);
CREATE TABLE rangereplay_ranges@ ($RANGE_COLUMNS);

INSERT INTO rocpd_info_stream@ (id, name) VALUES (0, 'Default Stream');
INSERT INTO rocpd_info_kernel_symbol@ (id) VALUES (0);

-- An event and its dispatch have the same id, so these joins need no index.
CREATE VIEW counters_collection AS
SELECT
    value.id, value.guid, run.dispatch_id, run.kernel_id, run.event_id, run.dispatch_id AS correlation_id,
    0 AS stack_id, 0 AS parent_stack_id, run.pid, run.tid, run.agent_id, agent.absolute_index AS agent_abs_index,
    agent.logical_index AS agent_log_index, agent.type_index AS agent_type_index, agent.type AS agent_type,
    run.queue_id, run.grid_size_x, run.grid_size_y, run.grid_size_z,
    run.grid_size_x * run.grid_size_y * run.grid_size_z AS grid_size,
    coalesce(kernel.display_name, region.string) AS kernel_name, region.string AS kernel_region,
    run.workgroup_size_x, run.workgroup_size_y, run.workgroup_size_z,
    run.workgroup_size_x * run.workgroup_size_y * run.workgroup_size_z AS workgroup_size,
    run.group_segment_size AS lds_block_size, run.private_segment_size AS scratch_size,
    kernel.arch_vgpr_count AS vgpr_count, kernel.accum_vgpr_count, kernel.sgpr_count,
    counter.name AS counter_name, counter.symbol AS counter_symbol, counter.component, counter.description,
    counter.block, counter.expression, counter.value_type, counter.id AS counter_id, value.value,
    run.start, run."end", counter.is_constant, counter.is_derived, run."end" - run.start AS duration,
    'KERNEL_DISPATCH' AS category, run.nid, run.extdata, kernel.code_object_id,
    run.replay_pass, run.range_id, $RANK AS rank, agent.simulated, $COMPLETE AS process_complete
FROM rocpd_pmc_event@ AS value
JOIN rocpd_kernel_dispatch@ AS run ON run.id = value.event_id
JOIN rocpd_info_pmc@ AS counter ON counter.id = value.pmc_id
JOIN rocpd_info_agent@ AS agent ON agent.id = run.agent_id
JOIN rocpd_info_kernel_symbol@ AS kernel ON kernel.id = run.kernel_id
JOIN rocpd_string@ AS region ON region.id = run.region_name_id;

CREATE VIEW pmc_events AS
SELECT
    id, guid, counter_id AS pmc_id, event_id, category, kernel_name AS name, nid, pid, dispatch_id, start, "end",
    duration, counter_name, value AS counter_value, replay_pass
FROM counters_collection;

CREATE VIEW pmc_info AS
SELECT id, guid, nid, pid, agent_id AS agent_abs_index, is_constant, is_derived, name, description, block, expression
FROM rocpd_info_pmc@;

-- One row for each dispatch, so that summing durations counts no replay.
CREATE VIEW kernels AS
SELECT
    run.id, run.guid, run.tid, 'KERNEL_DISPATCH' AS category, region.string AS region, kernel.display_name AS name,
    run.nid, run.pid, agent.absolute_index AS agent_abs_index, agent.logical_index AS agent_log_index,
    agent.type_index AS agent_type_index, agent.type AS agent_type, kernel.code_object_id, run.kernel_id,
    run.dispatch_id, run.stream_id, run.queue_id, 'Queue ' || run.queue_id AS queue, 'Default Stream' AS stream,
    run.start, run."end", run."end" - run.start AS duration,
    run.grid_size_x AS grid_x, run.grid_size_y AS grid_y, run.grid_size_z AS grid_z,
    run.workgroup_size_x AS workgroup_x, run.workgroup_size_y AS workgroup_y, run.workgroup_size_z AS workgroup_z,
    run.group_segment_size AS lds_size, run.private_segment_size AS scratch_size,
    kernel.group_segment_size AS static_lds_size, kernel.private_segment_size AS static_scratch_size,
    0 AS stack_id, 0 AS parent_stack_id, run.dispatch_id AS corr_id,
    kernel.sgpr_count, kernel.arch_vgpr_count, kernel.accum_vgpr_count,
    run.range_id, run.status, run.reason, $RANK AS rank, agent.simulated, $COMPLETE AS process_complete
FROM rocpd_kernel_dispatch@ AS run
JOIN rocpd_info_agent@ AS agent ON agent.id = run.agent_id
JOIN rocpd_info_kernel_symbol@ AS kernel ON kernel.id = run.kernel_id
JOIN rocpd_string@ AS region ON region.id = run.region_name_id
WHERE run.id IN (SELECT min(id) FROM rocpd_kernel_dispatch@ WHERE kernel_id != 0 GROUP BY dispatch_id);
