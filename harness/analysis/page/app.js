// The page's state, its controls, and the drawing of every view from them.

// A `var` is a property of the window, which is all that the tests see from inside Firefox.
var data = JSON.parse(document.getElementById("payload").textContent);
[data.run, data.baseline].filter(Boolean).forEach(openRun);

const UNITS = ["per_kernel", "per_wave", "per_cycle", "per_second"];
const FILTERS = ["kernel", "range", "dispatch", "agent", "rank"];
const form = document.getElementById("filters");

/** `kernel` is the full name of the kernel in detail, and `row` is its dispatch in detail. */
const state = { unit: UNITS[0], kernel: null, row: null, tab: TABS[0], counter: null };
let analysis;

function unitLabel(unit) {
  return unit.replace("_", " ");
}

function currentFilter() {
  return Object.fromEntries(FILTERS.map((name) => [name, form.elements[name].value]));
}

/** Reads the controls and works the figures out again. */
function refresh() {
  const filter = currentFilter();
  state.unit = form.elements.unit.value;
  analysis = analyze(data, filter, state.unit);
  for (const each of tableStates.values()) each.shown = PAGE_ROWS;
  const settings = Object.entries(filter).filter(([, text]) => text !== "");
  document.getElementById("clear").disabled = settings.length === 0;
  form.elements.dispatch.setAttribute("aria-invalid", idTest(filter.dispatch) === null);
  if (state.unit !== UNITS[0]) settings.push(["unit", state.unit]);
  history.replaceState(null, "", `#${new URLSearchParams(settings)}`);
  draw();
}

/** Sets controls by name: the filters and `unit`. */
function setFilter(values) {
  for (const [name, value] of Object.entries(values)) form.elements[name].value = value;
  refresh();
}

function clearFilters() {
  setFilter(Object.fromEntries(FILTERS.map((name) => [name, ""])));
}

function update(changes) {
  Object.assign(state, changes);
  draw();
  for (const row of document.querySelectorAll('tr[aria-selected="true"]')) reveal(row);
}

/** Scrolls a row's own table, and never the page. */
function reveal(row) {
  const box = row.closest(".scroll");
  const [inner, outer] = [row, box].map((each) => each.getBoundingClientRect());
  box.scrollTop += Math.min(
    inner.top - outer.top - box.querySelector("thead").offsetHeight,
    Math.max(inner.bottom - outer.bottom, 0),
  );
}

/** Replaces every view, keeping the keyboard's focus and the tables' scroll positions. */
function draw() {
  const focused = document.activeElement?.id;
  const scrolls = [...document.querySelectorAll(".scroll")].map((box) => [box.id, box.scrollLeft, box.scrollTop]);
  const group = analysis.groups.find((each) => each.kernel.name === state.kernel) ?? analysis.groups[0];
  const focus = { group, row: state.row !== null && group?.rows.includes(state.row) ? state.row : null };
  const badIds =
    idTest(form.elements.dispatch.value) === null && "Dispatch takes numbers and rising ranges, such as 3, 10-20.";
  fill(
    "messages",
    [badIds, ...data.warnings].map((text) => text && element("p", {}, text)),
  );
  drawSummary(analysis);
  drawTimeline(analysis, focus);
  drawRoofline(analysis, focus);
  drawKernels(analysis, focus);
  drawDetail(focus);
  drawPlaces(analysis);
  drawTrust(analysis);
  for (const [id, left, top] of scrolls) if (left || top) document.getElementById(id)?.scrollTo(left, top);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  showTip("");
}

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  draw();
}

function goBack() {
  if (form.contains(document.activeElement) && document.getElementById("clear").disabled) document.activeElement.blur();
  else if (state.row !== null && !form.contains(document.activeElement)) update({ row: null });
  else clearFilters();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const typing = event.target.matches("input:not([type=radio]), select");
  const toKernels = () => document.getElementById("kernel-table")?.focus();
  const stepKernel = (by) => analysis.groups.length > 0 && tableStates.get("kernel-table").step(by);
  const shortcuts = {
    "/": () => form.elements.kernel.focus(),
    j: () => stepKernel(1),
    k: () => stepKernel(-1),
    u: () => setFilter({ unit: UNITS[(UNITS.indexOf(state.unit) + 1) % UNITS.length] }),
    t: switchTheme,
    ...Object.fromEntries(TABS.map((tab, index) => [index + 1, () => update({ tab })])),
  };
  const action = { Escape: goBack, ...(typing ? { Enter: toKernels } : shortcuts) }[event.key];
  if (!action) return;
  event.preventDefault();
  action();
}

function offerChoices(name, values) {
  const choices = [...new Set(values)].filter((value) => value !== null).sort((a, b) => a - b);
  form.elements[name].append(
    element("option", { value: "" }, "all"),
    ...choices.map((value) => element("option", {}, String(value))),
  );
  form.elements[name].parentElement.hidden = choices.length < 2;
}

/** Takes the controls' values from the address, so that a view can be bookmarked. */
function readAddress() {
  const saved = new URLSearchParams(location.hash.slice(1));
  const unit = UNITS.includes(saved.get("unit")) ? saved.get("unit") : UNITS[0];
  setFilter({ ...Object.fromEntries(FILTERS.map((name) => [name, saved.get(name) ?? ""])), unit });
}

function start() {
  const { run, baseline } = data;
  const title = baseline ? `${run.title}  against  ${baseline.title}` : run.title;
  document.title = `${run.title.slice(0, 80)} · rangereplay`;
  fill("title", element("span", { tip: title }, title));
  const gpuChip = (gpu) =>
    element("span.chip", { style: { "--hue": `var(--${gpu.simulated ? "warn" : "muted"})` } }, gpu.label);
  fill("gpus", run.gpus.map(gpuChip));
  fill("notes", run.notes.join(" "));
  fill(
    "units",
    UNITS.map((unit) =>
      element("label", {}, element("input", { type: "radio", name: "unit", value: unit }), unitLabel(unit)),
    ),
  );
  fill(
    "range-names",
    [...new Set(run.ranges.map((range) => range.name))].slice(0, 200).map((value) => element("option", { value })),
  );
  offerChoices(
    "agent",
    run.places.map((place) => place.agent),
  );
  offerChoices(
    "rank",
    run.processes.map((process) => process.rank),
  );

  form.addEventListener("input", refresh);
  form.addEventListener("submit", (event) => event.preventDefault());
  document.getElementById("clear").addEventListener("click", clearFilters);
  document.getElementById("theme").addEventListener("click", switchTheme);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  addEventListener("resize", draw);
  addEventListener("hashchange", readAddress);
  addEventListener("keydown", onKey);
  addEventListener("pointermove", (event) =>
    showTip(event.target.closest?.("[data-tip]")?.dataset.tip, event.clientX, event.clientY),
  );
  addEventListener("scroll", () => showTip(""), true);
  readAddress();
}

start();
