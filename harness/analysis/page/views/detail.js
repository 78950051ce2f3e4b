// One kernel, or one of its dispatches: every metric, every counter, and the list of its dispatches.

const TABS = ["Metrics", "Counters", "Dispatches"];

function formulaOf(group, measure) {
  return measure.bindings[group.view.run.rows.sheet[group.rows[0]]]?.Ok?.formula;
}

/** A bar to the mean, over a line from the least to the greatest. */
function meter({ value, min, max }, style) {
  const whisker = { left: `${within100(min)}%`, width: `${within100(max) - within100(min)}%` };
  const tip = min < max && `${number(min, "%")} to ${number(max, "%")}`;
  const bar = element("i", { style: { width: `${within100(value)}%` } });
  return element("div.meter", { style, tip }, bar, element("i.whisker", { style: whisker }));
}

/** The least and the greatest, with their unit said once. Empty if they read alike. */
function spanText({ min, max }, unit) {
  if (min === max) return "";
  const [least, most] = [min, max].map((value) => number(value, unit));
  const brief = (text) => (/^(%|ns|B|)$/.test(unit) ? text : text.replace(unit, "").replace(" ", ""));
  return least === most ? "" : `${brief(least)} to ${brief(most)}`;
}

function metricLine(group, measure, index) {
  const figure = group.figure(measure.key);
  const remark = figure.value === null ? figure.notes.join("; ") : spanText(figure, measure.unit);
  const middle =
    measure.bounded && figure.value !== null
      ? meter(figure, measure.section === "Instruction mix" ? hue(index) : {})
      : element("span.remark.clip", { tip: figure.value === null && remark }, remark);
  const label = element("span.clip", { tip: formulaOf(group, measure) }, measure.label);
  const compared = group.baseline && (figure.value ?? group.baseline.value(measure.key)) !== null;
  const before = compared && element("span.before", {}, "was ", figureText(group.baseline, measure.key));
  const value = element("span.value", {}, figureText(group, measure.key));
  return element(`div.metric.${figure.value === null ? "absent" : ""}`, {}, label, middle, before, value);
}

function metricsTab(group) {
  const metrics = [...group.view.catalogue.values()].filter((measure) => measure.section !== "Counters");
  const section = ([title, measures]) => {
    const caption = element("h3", {}, title === "Work" ? `Work ${unitLabel(state.unit)}` : title);
    return element(
      "div",
      {},
      caption,
      measures.map((measure, index) => metricLine(group, measure, index)),
    );
  };
  const sections = [...Map.groupBy(metrics, (measure) => measure.section)].map(section);
  return element(`div.sections.${group.baseline ? "compared" : ""}`, {}, sections);
}

function countersTab(group) {
  const counters = measuresOf(group.view, "Counters");
  if (counters.length === 0) return element("p.empty", {}, "The run has no counters.");
  const extreme = (title, side) => {
    const key = (measure) => group.figure(measure.key)[side];
    return { title, key, cell: (it) => element("span.muted", {}, key(it) === null ? "–" : number(key(it), it.unit)) };
  };
  const mean = (title, of) => ({ title, key: (it) => of.value(it.key), cell: (it) => figureText(of, it.key) });
  const name = (it) => element("span.code", { tip: [it.label, it.description].join("\n").trim() }, it.label);
  const shape = (it) =>
    sampledColumns(group, it)[0]
      ?.column.dimensions.map((dimension) => dimension.extent)
      .join("×") ?? "";
  const columns = [
    { title: "Counter", kind: "grow", key: (it) => it.label, cell: name },
    counters.some(shape) && {
      title: "Dimensions",
      key: shape,
      cell: (it) => shape(it) && element("span.chip", {}, shape(it)),
    },
    extreme("Min", "min"),
    mean("Mean", group),
    extreme("Max", "max"),
    group.baseline && mean("Before", group.baseline),
  ];
  const chosen = counters.find((it) => it.key === state.counter) ?? counters.find(shape) ?? counters[0];
  const options = { label: "Counters", columns, rows: counters, picked: (it) => it === chosen };
  return [
    table("counter-table", { ...options, pick: (it) => update({ counter: it.key }) }),
    dimensionsOf(group, chosen),
  ];
}

function dispatchGroup(kernelGroup, row) {
  return new Group(kernelGroup.view, Uint32Array.of(row), kernelGroup.kernel);
}

function dispatchesTab(group, focusedRow) {
  const { run } = group.view;
  const groupOf = (row) => dispatchGroup(group, row);
  const named = (title, kind, key) => ({ title, kind, key, cell: key });
  const columns = [
    { title: "Dispatch", key: (row) => run.rows.dispatch[row], cell: (row) => String(run.rows.dispatch[row]) },
    run.places.length > 1 && named("Where", "text", (row) => run.places[run.rows.place[row]].label),
    named("Range", "grow", (row) => run.ranges[run.rows.range[row]].name),
    metricColumn(group.view, "duration", "Time", {}, groupOf),
    ...throughputColumns(group.view, groupOf),
  ];
  const options = { label: "Dispatches", columns, rows: Array.from(group.rows), picked: (row) => row === focusedRow };
  return table("dispatch-table", { ...options, pick: (row) => update({ row }) });
}

function describeRows(group) {
  const { rows, places, ranges, launches } = group.view.run;
  const [first] = group.rows;
  const where =
    group.rows.length === 1 && `On ${places[rows.place[first]].label}, in ${ranges[rows.range[first]].name}`;
  const alike = group.rows.every((row) => rows.launch[row] === rows.launch[first]);
  const launch = alike ? launches[rows.launch[first]] : "Launched in several shapes";
  return [where, launch].filter(Boolean).join(". ");
}

function drawDetail({ group, row }) {
  if (!group) return fill("detail", heading("Kernel"), element("p.empty", {}, "No kernel is selected."));
  const shown = row === null ? group : dispatchGroup(group, row);
  const scope =
    row === null ? plural(group.calls, "dispatch", "dispatches") : `dispatch ${group.view.run.rows.dispatch[row]}`;
  const copy = (event) =>
    navigator.clipboard?.writeText(group.kernel.name).then(() => (event.target.textContent = "Copied"));
  const tab = (name) =>
    button(`tab-${name}`, name, () => update({ tab: name }), { role: "tab", "aria-selected": name === state.tab });
  const bodies = {
    Metrics: () => metricsTab(shown),
    Counters: () => countersTab(shown),
    Dispatches: () => dispatchesTab(group, row),
  };
  fill(
    "detail",
    heading(
      group.kernel.short,
      scope,
      row !== null && button("all-dispatches", "All dispatches", () => update({ row: null })),
      button("copy", "Copy name", copy),
    ),
    element(
      "div.lead",
      {},
      group.kernel.name !== group.kernel.short &&
        element("p.full.code", { id: "full-name", tabindex: 0 }, group.kernel.name),
      group.rows.length === 0
        ? element("p", {}, "Only the baseline has this kernel.")
        : element("p", { id: "verdict" }, boundChip({ bound: shown.verdict.bound }), " ", shown.verdict.text),
      element("p.missing", {}, describeRows(shown)),
    ),
    element("div.tabs", { role: "tablist" }, TABS.map(tab)),
    bodies[state.tab](),
  );
}
