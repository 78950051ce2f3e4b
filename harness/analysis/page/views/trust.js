// How far to trust each range, and how evenly the work is spread over processes and agents.

const STATUS_COLOURS = {
  replayed: "good",
  identical: "good",
  partial: "warn",
  diverged: "warn",
  declined: "bad",
  incomplete: "bad",
};

function statusChip(status) {
  return element("span.chip", { style: { "--hue": `var(--${STATUS_COLOURS[status] ?? "muted"})` } }, status);
}

function spreadText({ pass_times: times }) {
  const notes = times ? [times.note].filter(Boolean) : ["fewer than two passes timed it"];
  return annotated(times?.spread ?? null, "%", { notes });
}

function drawTrust({ ranges, view }) {
  if (ranges.length === 0) return fill("trust");
  const { processes } = view.run;
  const count = (title, field) => ({ title, key: (it) => it[field], cell: (it) => number(it[field], "") });
  const chip = (title, field, tip) => ({
    title,
    tip,
    kind: "text",
    key: (it) => it[field],
    cell: (it) => statusChip(it[field]),
  });
  const passTimes = ({ pass_times: times }) =>
    times ? `${number(times.shortest, "ns")} to ${number(times.longest, "ns")}` : "–";
  const causes = (range) => [...range.reasons, ...range.divergences];
  const process = (range) => processes[range.process].label;
  const columns = [
    {
      title: "Range",
      kind: "text",
      key: (it) => it.name,
      cell: (it) => element("span.name.clip", { tip: it.name }, it.name),
    },
    { title: "Id", key: (it) => it.id, cell: (it) => String(it.id) },
    processes.length > 1 && { title: "Process", kind: "text", key: (it) => it.process, cell: process },
    chip("Status", "status"),
    chip("Memory", "memory", "What the passes left in memory, beside the live run"),
    count("Dispatches", "dispatches"),
    count("Segments", "segments"),
    count("Passes", "passes"),
    { title: "Pass times", key: (it) => it.pass_times?.longest ?? null, cell: passTimes },
    {
      title: "Spread",
      tip: "The longest pass less the shortest, over their mean",
      key: (it) => it.pass_times?.spread ?? null,
      cell: spreadText,
    },
    {
      title: "Reasons",
      kind: "prose",
      key: (it) => causes(it).join(),
      cell: (it) => causes(it).map((cause) => element("p.missing", {}, cause)),
    },
  ];
  const rows = ranges.toSorted((a, b) => b.doubtful - a.doubtful);
  const pick = (range) => setFilter({ range: String(range.id) });
  fill(
    "trust",
    heading("Trust", "Doubtful ranges come first. Click one to filter by it."),
    table("range-table", { label: "Ranges", columns, rows, pick }),
  );
}

function drawPlaces({ overall, view }) {
  const { places } = overall;
  if (places.length < 2) return fill("places");
  const longest = places.reduce((most, place) => Math.max(most, place.group.time), 0) || 1;
  const time = ({ group }) =>
    gauge((100 * group.time) / longest, timeText(group), { "--hue": "var(--accent)", width: "130px" });
  const columns = [
    {
      title: "Where",
      kind: "grow",
      key: (it) => it.label,
      cell: (it) => element("span", { tip: view.run.gpus[it.gpu].label }, it.label),
    },
    { title: "Calls", key: (it) => it.group.calls, cell: (it) => number(it.group.calls, "") },
    { title: "Time", key: (it) => it.group.time, cell: time },
    { title: "From the mean", key: (it) => it.excess, cell: (it) => changeText(it.excess) },
  ];
  const remark = overall.imbalance === null ? "" : `The busiest is ${change(overall.imbalance)} from the mean`;
  fill(
    "places",
    heading("Processes and agents", remark),
    table("place-table", { label: "Processes and agents", columns, rows: places }),
  );
}
