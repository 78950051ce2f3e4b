// The table of kernels.

/** Where room is short, a template's own name gives way first: its arguments tell kernels apart. */
function kernelName(group) {
  const { short, name } = group.kernel;
  const at = short.indexOf("<") > 0 ? short.indexOf("<") : short.length;
  const pieces = [element("span.base.clip", {}, short.slice(0, at)), element("span.muted.clip", {}, short.slice(at))];
  return element("span.kernel", { tip: name }, swatch(hue(hueOf(group))), pieces);
}

function mixParts(group) {
  const part = (measure, index) => ({ label: measure.label, percent: group.value(measure.key), style: hue(index) });
  return measuresOf(group.view, "Instruction mix")
    .map(part)
    .filter((each) => each.percent !== null);
}

function mixBar(group) {
  const parts = mixParts(group);
  if (parts.length > 0) return stackedBar(parts);
  return figureText(group, measuresOf(group.view, "Instruction mix")[0]?.key ?? "instructions");
}

function changeCell(group) {
  if (!group.baseline || group.rows.length === 0) return element("span.chip", {}, group.baseline ? "gone" : "new");
  return changeText(group.change);
}

/** The columns that kernels and dispatches have in common. */
function throughputColumns(view, groupOf) {
  return [
    metricColumn(view, "compute", "Compute", boundHue("compute"), groupOf),
    metricColumn(view, "matrix", "Matrix", boundHue("matrix"), groupOf),
    metricColumn(view, "memory", "Memory", boundHue("DRAM"), groupOf),
    metricColumn(view, "bandwidth", "DRAM", {}, groupOf),
    metricColumn(view, "occupancy", "Occup.", {}, groupOf),
  ];
}

function drawKernels({ groups, view, overall }, focus) {
  if (groups.length === 0) {
    const cause =
      view.run.length > 0
        ? "No dispatch matches these filters. Press Esc to clear them."
        : "The run has no dispatches.";
    return fill("kernels", heading("Kernels"), element("p.empty", {}, cause));
  }
  const largest = groups.reduce((most, group) => Math.max(most, group.share), 0) || 1;
  const share = (group) =>
    group.share === null
      ? timeText(group)
      : gauge((100 * group.share) / largest, number(group.share, "%"), { "--hue": "var(--text)" });
  const before = (group) => (group.baseline ? figureText(group.baseline, "duration") : changeText(null));
  const columns = [
    {
      title: "Kernel",
      kind: "grow",
      key: (it) => it.kernel.short,
      cell: kernelName,
    },
    {
      title: "Bound",
      kind: "text",
      key: (it) => it.verdict.bound,
      cell: (it) => it.rows.length > 0 && boundChip(it.verdict),
    },
    { title: "Time", key: (it) => it.time, cell: timeText },
    { title: "Share", key: (it) => it.share, cell: share },
    { title: "Calls", key: (it) => it.calls, cell: (it) => number(it.calls, "") },
    metricColumn(view, "duration", "Mean"),
    data.baseline && {
      title: "Before",
      tip: "The mean in the baseline",
      key: (it) => it.baseline?.value("duration") ?? null,
      cell: before,
    },
    data.baseline && {
      title: "Change",
      tip: "How much longer a call takes than in the baseline",
      key: (it) => it.change,
      cell: changeCell,
    },
    overall.places.length > 1 && {
      title: "Imbal.",
      tip: "Imbalance: how far the busiest process and agent is above the mean",
      key: (it) => it.imbalance,
      cell: (it) => changeText(it.imbalance),
    },
    ...throughputColumns(view),
    metricColumn(view, "l1_hit", "L1 hit", boundHue("cache")),
    metricColumn(view, "l2_hit", "L2 hit", boundHue("cache")),
    metricColumn(view, "instructions", "Instructions"),
    { title: "Mix", tip: "Instruction mix", key: (it) => mixParts(it)[0]?.percent ?? null, cell: mixBar },
  ];
  const picked = (group) => group === focus.group;
  const pick = (group) => update({ kernel: group.kernel.name, row: null });
  fill("kernels", table("kernel-table", { label: "Kernels", columns, rows: groups, order: "Time", picked, pick }));
}
