// The roofline: each kernel's floating-point rate against its intensity, under the GPU's ceilings.

const PLOT = { height: 440, left: 50, right: 14, top: 8, bottom: 36 };
/** Only the longest kernels are drawn. */
const MOST_POINTS = 400;

/** A scale that covers `values` between two pixels. What lies too far down is put on the edge. */
function logScale(values, from, to, mostDecades) {
  const high = Math.log10(Math.max(...values)) + 0.3;
  const low = Math.max(Math.log10(Math.min(...values)) - 0.3, high - mostDecades);
  const at = (value) => from + ((to - from) * (Math.max(Math.log10(value), low) - low)) / (high - low);
  const ticks = Array.from(
    { length: Math.floor(high) - Math.ceil(low) + 1 },
    (_, index) => 10 ** (Math.ceil(low) + index),
  );
  return { at, least: 10 ** low, most: 10 ** high, ticks };
}

function tickLabel(value) {
  return value < 1 ? String(Number(value.toPrecision(1))) : number(value, " ").replace(/\.0+| /g, "");
}

/** Ceilings of equal height share a line. Highest first. */
function roofsOf(gpu) {
  const byPeak = [...Map.groupBy(gpu?.ceilings ?? [], (ceiling) => ceiling.peak)];
  const label = (same) =>
    same
      .map((it) => it.label)
      .join(", ")
      .replace(/(?<=Matrix.*), Matrix /g, "/")
      .replace(/, (?=FP)/g, "/");
  return byPeak.map(([peak, same]) => ({ peak, label: label(same) })).sort((a, b) => b.peak - a.peak);
}

function drawRoofs(roofs, bandwidth, x, y) {
  const point = (intensity, rate) => `${x.at(intensity)},${y.at(rate)}`;
  const ridge = (peak) => (bandwidth ? peak / bandwidth : x.least);
  const level = (roof, index) => {
    const label = `${roof.label}: ${number(roof.peak, "FLOP/s")}`;
    // A label goes left of the slope, where no kernel can be, or above its line if it does not fit there.
    const beside = x.at(ridge(roof.peak)) - 12;
    const fits = beside - 5.3 * label.length > PLOT.left;
    const place = fits ? { x: beside, y: y.at(roof.peak) + 3 } : { x: x.at(x.most), y: y.at(roof.peak) - 4 };
    return [
      element(`path.roof.${index === 0 ? "top" : ""}`, { d: `M${point(ridge(roof.peak), roof.peak)}H${x.at(x.most)}` }),
      element("text.peak", { ...place, "text-anchor": "end" }, label),
    ];
  };
  if (!bandwidth) return roofs.map(level);
  const start = Math.max(x.least, y.least / bandwidth);
  const end = Math.min(ridge(roofs[0]?.peak ?? y.most), x.most);
  const slope = `M${point(start, start * bandwidth)}L${point(end, end * bandwidth)}`;
  const [left, bottom] = [x.at(start), y.at(start * bandwidth)];
  const angle = (Math.atan2(y.at(end * bandwidth) - bottom, x.at(end) - left) * 180) / Math.PI;
  return [
    element("path.under", { d: `${slope}H${x.at(x.most)}V${y.at(y.least)}H${left}Z` }),
    element("path.roof.top", { d: slope }),
    element(
      "text.peak",
      { x: 16, y: -7, transform: `translate(${left} ${bottom}) rotate(${angle})` },
      `DRAM: ${number(bandwidth, "B/s")}`,
    ),
    roofs.map(level),
  ].flat();
}

function drawAxes(x, y) {
  const [left, right, bottom, top] = [x.at(x.least), x.at(x.most), y.at(y.least), y.at(y.most)];
  return [
    ...x.ticks.map((tick) => [
      element("line.rule", { x1: x.at(tick), x2: x.at(tick), y1: top, y2: bottom }),
      element("text", { x: x.at(tick), y: bottom + 14, "text-anchor": "middle" }, tickLabel(tick)),
    ]),
    ...y.ticks.map((tick) => [
      element("line.rule", { x1: left, x2: right, y1: y.at(tick), y2: y.at(tick) }),
      element("text", { x: left - 5, y: y.at(tick) + 3, "text-anchor": "end" }, tickLabel(tick)),
    ]),
    element(
      "text",
      { x: (left + right) / 2, y: bottom + 29, "text-anchor": "middle" },
      "FLOP for each byte of DRAM traffic",
    ),
    element(
      "text",
      { transform: `translate(15 ${(top + bottom) / 2}) rotate(-90)`, "text-anchor": "middle" },
      "FLOP/s",
    ),
  ];
}

function rooflineRemarks(groups, plotted, gpus, gpu) {
  const absent = groups.filter((group) => !plotted.includes(group));
  const causeOfAbsence = (group) => {
    const missing = ["intensity", "flops"].find((key) => group.value(key) === null);
    return missing ? group.figure(missing).notes[0] : "it does no floating-point work";
  };
  const count = plotted.length === 0 ? "No kernel is plotted" : `${plural(absent.length, "kernel")} not plotted`;
  return [
    groups.length === 0 && "No kernel is plotted: no dispatch is selected.",
    absent.length > 0 && `${count}. For ${absent[0].kernel.short}, ${causeOfAbsence(absent[0])}.`,
    plotted.length === 0 && absent.some((group) => group.value("flop") === null) && "Profile with --set roofline.",
    ...(gpu?.unknown ?? []).map((cause) => `A ceiling is N/A: ${cause}.`),
    gpus.length > 1 && `The ceilings are those of ${gpu.label}. Filter by agent for another's.`,
    gpu?.simulated && "The agent is simulated: intensities are counted, but rates and ceilings are not a GPU's.",
  ].filter(Boolean);
}

function drawRoofline({ groups, overall, view }, focus) {
  const gpus = overall.rows.length > 0 ? overall.gpus : view.run.gpus;
  const gpu = gpus.toSorted((a, b) => b.ceilings[0]?.peak - a.ceilings[0]?.peak)[0];
  const roofs = roofsOf(gpu);
  const candidates = groups.filter((group) => group.rows.length > 0).slice(0, MOST_POINTS);
  const plotted = candidates.filter((group) => group.value("intensity") > 0 && group.value("flops") > 0);

  const width = Math.max(document.querySelector(".stack").clientWidth - 2, 320);
  const peaks = roofs.map((roof) => roof.peak);
  // The room to the left of the ridge points is for the ceilings' labels.
  const ridges = gpu?.bandwidth
    ? peaks.flatMap((peak) => [peak / gpu.bandwidth / 200, (2 * peak) / gpu.bandwidth])
    : [];
  const x = logScale(
    [0.2, 100, ...ridges, ...plotted.map((it) => it.value("intensity"))],
    PLOT.left,
    width - PLOT.right,
    8,
  );
  const rates = [...peaks, ...peaks.map((peak) => peak / 50), ...plotted.map((it) => it.value("flops"))];
  const y = logScale(
    rates.length > 0 ? rates : [1e10, 1e14],
    PLOT.height - PLOT.bottom,
    PLOT.top,
    gpu?.simulated ? 12 : 6,
  );

  const point = (group) =>
    element(`circle.${group === focus.group ? "picked" : ""}`, {
      cx: x.at(group.value("intensity")),
      cy: y.at(group.value("flops")),
      r: 3.5 + 1.4 * Math.sqrt(Math.min(group.share ?? 0, 40)),
      style: hue(hueOf(group)),
      tip: `${group.kernel.short}\n${number(group.value("flops"), "FLOP/s")} at ${number(group.value("intensity"), "FLOP/B")}`,
      on: { click: () => update({ kernel: group.kernel.name, row: null }) },
    });
  const pickedLast = plotted.toSorted((a, b) => (a === focus.group) - (b === focus.group));
  const attributes = { viewBox: `0 0 ${width} ${PLOT.height}`, role: "img", "aria-label": "Roofline" };
  fill(
    "roofline",
    heading(
      "Roofline",
      groups.length > MOST_POINTS
        ? `The ${MOST_POINTS} longest kernels`
        : plotted.length > 0 && "A larger dot takes more of the time",
    ),
    element("svg", attributes, drawAxes(x, y), drawRoofs(roofs, gpu?.bandwidth, x, y), pickedLast.map(point)),
    element("p", {}, rooflineRemarks(candidates, plotted, gpus, gpu).join(" ")),
  );
}
