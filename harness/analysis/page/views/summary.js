// The strip of headline figures: how much time, what bounds it, and whether to trust it.

function stat(caption, value, remark) {
  const big = element("div.big", {}, value, remark && element("small.muted", {}, remark));
  return element("div.stat", {}, element("div.caption", {}, caption), big);
}

function trustStat(ranges) {
  const used = ranges.filter((range) => range.status !== "empty");
  const diverged = used.filter((range) => range.memory === "diverged").length;
  const replayed = used.filter((range) => range.status === "replayed").length;
  if (used.every((range) => range.status === "unknown"))
    return stat("Ranges replayed", element("span.muted", {}, "N/A"));
  const count = element(`span.${replayed < used.length ? "warn" : ""}`, {}, `${replayed} of ${used.length}`);
  const identical = used.every((range) => range.memory === "identical");
  const memory =
    diverged > 0
      ? element("span.warn", {}, `${diverged} diverged`)
      : identical && element("span.good", {}, "all identical");
  return stat("Ranges replayed", count, memory);
}

function boundsStat(groups) {
  const shares = new Map();
  for (const group of groups.filter((each) => each.share !== null)) {
    shares.set(group.verdict.bound, (shares.get(group.verdict.bound) ?? 0) + group.share);
  }
  const parts = [...shares].map(([label, percent]) => ({ label, percent, style: boundHue(label) }));
  parts.sort((a, b) => b.percent - a.percent);
  const entry = (each) =>
    element("span", {}, swatch(each.style), `${each.label} `, element("span.muted", {}, number(each.percent, "%")));
  const caption = element("div.caption", {}, "Time by what bounds it");
  return element("div.stat.bounds", {}, caption, stackedBar(parts), element("div.legend", {}, parts.map(entry)));
}

function drawSummary({ overall, groups, ranges, view }) {
  const ofAll =
    overall.rows.length < view.run.length && `${number((100 * overall.rows.length) / view.run.length, "%")} of all`;
  const timeChange = overall.baseline && changeText(percentAbove(overall.time, overall.baseline.time));
  fill(
    "summary",
    stat("GPU time", timeText(overall), timeChange),
    stat("Dispatches", number(overall.calls, ""), ofAll),
    stat("Kernels", number(groups.filter((group) => group.rows.length > 0).length, "")),
    stat(
      "Mean DRAM",
      figureText(overall, "bandwidth"),
      overall.value("dram") !== null && [figureText(overall, "dram"), " of peak"],
    ),
    trustStat(ranges),
    boundsStat(groups),
  );
}
