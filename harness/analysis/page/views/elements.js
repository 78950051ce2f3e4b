// Small pieces of the page. Users' text only ever becomes a text node or an attribute's value.

const SVG_TAGS = new Set(["svg", "circle", "line", "path", "text"]);
const HUES = 8;
const BOUND_HUES = { compute: 0, DRAM: 1, matrix: 2, cache: 3, latency: 4, grid: 5, launch: 7 };

/** `tag` may have classes, as in `p.muted`. `on` has listeners, `style` has properties, and `tip` is a tooltip. */
function element(tag, { on = {}, style = {}, tip, ...attributes } = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const made = SVG_TAGS.has(name)
    ? document.createElementNS("http://www.w3.org/2000/svg", name)
    : document.createElement(name);
  made.classList.add(...classes.filter(Boolean));
  if (tip) made.dataset.tip = tip;
  for (const [key, value] of Object.entries(attributes)) if (value != null) made.setAttribute(key, value);
  for (const [key, value] of Object.entries(style)) made.style.setProperty(key, value);
  for (const [event, listener] of Object.entries(on)) made.addEventListener(event, listener);
  for (const child of children.flat(2)) if (child != null && child !== false) made.append(child);
  return made;
}

function fill(id, ...children) {
  document.getElementById(id).replaceChildren(...children.flat().filter(Boolean));
}

function heading(title, remark, ...controls) {
  return element("div.head", {}, element("h2.clip", {}, title), element("span.muted.clip", {}, remark), controls);
}

function button(id, label, click, attributes = {}) {
  return element("button", { id, type: "button", on: { click }, ...attributes }, label);
}

function hue(index) {
  return { "--hue": `var(--hue-${index % HUES})` };
}

/** A kernel has the colour of what bounds it. Without a verdict, colours only tell kernels apart. */
function hueOf(group) {
  group.hue ??= BOUND_HUES[group.verdict.bound] ?? group.view.run.rows.kernel[group.rows[0]] ?? HUES - 1;
  return group.hue % HUES;
}

function boundHue(bound) {
  return hue(BOUND_HUES[bound] ?? HUES - 1);
}

function boundChip({ bound, text }) {
  return element("span.chip", { style: boundHue(bound), tip: text }, bound);
}

function swatch(style) {
  return element("i.swatch", { style });
}

function within100(percent) {
  return Math.min(Math.max(percent, 0), 100);
}

/** `value` is the figure's own, or one that shares its notes. */
function annotated(value, unit, figure) {
  const tip = figure.notes.join("\n");
  if (value === null) return element("span.missing", { tip: `N/A: ${tip}` }, "N/A");
  const sign = figure.flagged ? "!" : figure.approximate && element("span.approximate", {}, "~");
  return element(`span.${figure.flagged ? "flagged" : ""}.${tip && "noted"}`, { tip }, sign, number(value, unit));
}

function figureText(group, key) {
  return annotated(group.value(key), group.view.catalogue.get(key)?.unit, group.figure(key));
}

function timeText(group) {
  return annotated(group.time, "ns", group.figure("duration"));
}

/** Text with a bar beneath it. Only the bar stops at 100. */
function gauge(percent, text, style = {}) {
  if (percent === null) return text;
  return element("span.gauge", { style: { ...style, "--fill": `${within100(percent)}%` } }, text);
}

function changeText(percent) {
  if (percent === null) return element("span.muted", {}, "–");
  return element(`span.${Math.abs(percent) < 2 ? "muted" : percent > 0 ? "bad" : "good"}`, {}, change(percent));
}

/** Each part is `{label, percent, style}`. */
function stackedBar(parts) {
  const tip = parts.map((each) => `${each.label} ${number(each.percent, "%")}`).join("\n");
  const bar = (each) => element("i", { style: { ...each.style, width: `${within100(each.percent)}%` } });
  return element(
    "div.stacked",
    { tip, role: "img", "aria-label": tip },
    parts.filter((each) => each.percent > 0).map(bar),
  );
}

function measuresOf(view, section) {
  return [...view.catalogue.values()].filter((measure) => measure.section === section);
}

function showTip(text, x, y) {
  const tip = document.getElementById("tip");
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  tip.style.left = "0";
  const below = y + 18 + tip.offsetHeight < innerHeight;
  tip.style.top = `${below ? y + 18 : Math.max(4, y - 10 - tip.offsetHeight)}px`;
  tip.style.left = `${Math.max(4, Math.min(x + 10, innerWidth - tip.offsetWidth - 20))}px`;
}
