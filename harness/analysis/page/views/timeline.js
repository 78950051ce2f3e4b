// The selected dispatches of each process and agent, beneath the ranges that hold them.
// A replay times dispatches one at a time, so they are laid end to end: idle time is not known.

const LANE = { band: 16, bar: 22, gap: 5, axis: 15, depths: 3, most: 8 };

/** For each range, the outermost few that hold its dispatches, itself included if it is among them. */
function chainsOf(run) {
  const open = [];
  return run.ranges.map((range, index) => {
    if (range.end === null) return [];
    const holds = (outer) => outer.process === range.process && outer.end >= range.end;
    while (open.length > 0 && !holds(run.ranges[open.at(-1)])) open.pop();
    open.push(index);
    return open.slice(0, LANE.depths);
  });
}

/** `starts` has each dispatch's start, then the end of the last. */
function layLane(run, place, durations) {
  const [own, ids] = [place.group.rows, run.rows.dispatch];
  const inOrder = own.every((row, index) => index === 0 || ids[own[index - 1]] <= ids[row]);
  const rows = inOrder ? own : own.toSorted((a, b) => ids[a] - ids[b]);
  const starts = new Float64Array(rows.length + 1);
  const bands = new Map();
  rows.forEach((row, index) => {
    starts[index + 1] = starts[index] + (durations[row] || 0);
    run.chains[run.rows.range[row]].forEach((range, depth) => {
      if (!bands.has(range)) bands.set(range, { range: run.ranges[range], depth, start: starts[index] });
      bands.get(range).end = starts[index + 1];
    });
  });
  const depths = [...bands.values()].reduce((deepest, band) => Math.max(deepest, band.depth + 1), 0);
  return { label: place.label, rows, starts, bands: [...bands.values()], depths };
}

class Timeline {
  constructor({ overall, groups, view }) {
    this.run = view.run;
    this.run.chains ??= chainsOf(this.run);
    this.durations = partsOf(this.run, view.catalogue.get("duration")).numerators;
    this.groups = new Map(groups.map((group) => [this.run.rows.kernel[group.rows[0]], group]));
    this.hidden = overall.places.length - LANE.most;
    this.lanes = overall.places.slice(0, LANE.most).map((place) => layLane(this.run, place, this.durations));
    this.height = 0;
    for (const lane of this.lanes) {
      lane.top = this.height;
      lane.barTop = lane.top + lane.depths * LANE.band;
      this.height = lane.barTop + LANE.bar + LANE.gap;
    }
    this.total = Math.max(1, ...this.lanes.map((lane) => lane.starts.at(-1)));
    [this.from, this.span] = [0, this.total];
    this.margin = this.lanes.length > 1 ? 6.2 * Math.max(...this.lanes.map((lane) => lane.label.length)) + 6 : 0;
    const label = "Timeline. The arrow keys step through dispatches; plus and minus zoom.";
    const style = { height: `${this.height + LANE.axis}px` };
    this.canvas = element("canvas", {
      id: "lanes",
      tabindex: 0,
      role: "img",
      "aria-label": label,
      style,
      on: this.listeners(),
    });
  }

  get scale() {
    return (this.width - this.margin) / this.span;
  }

  timeAt(x) {
    return this.from + (x - this.margin) / this.scale;
  }

  show(from, span) {
    this.span = Math.min(Math.max(span, 100), this.total);
    this.from = Math.min(Math.max(from, 0), this.total - this.span);
    this.paint();
  }

  zoom(factor, about = this.from + this.span / 2) {
    this.show(about - (about - this.from) * factor, this.span * factor);
  }

  /** The dispatch or the band under a pointer. */
  hit({ offsetX, offsetY }) {
    const [lane, time] = [this.lanes.findLast((each) => each.top <= offsetY), this.timeAt(offsetX)];
    if (!lane || offsetX < this.margin || offsetY > lane.barTop + LANE.bar) return {};
    if (offsetY >= lane.barTop) return { row: lane.rows[firstFrom(lane.starts, time) - 1] };
    const depth = Math.floor((offsetY - lane.top) / LANE.band);
    return { band: lane.bands.find((band) => band.depth === depth && band.start <= time && time <= band.end) };
  }

  describe({ row, band }) {
    if (band)
      return `${band.range.name}\nrange ${band.range.id}, ${number(band.end - band.start, "ns")}. Click to filter by it.`;
    if (row === undefined) return "";
    const { rows, kernels } = this.run;
    return `${kernels[rows.kernel[row]].short}\ndispatch ${rows.dispatch[row]}, ${number(this.durations[row] || 0, "ns")}`;
  }

  pickRow(row) {
    update({ kernel: this.run.kernels[this.run.rows.kernel[row]].name, row });
  }

  step(by) {
    const lane = this.lanes.find((each) => each.rows.includes(this.focus.row)) ?? this.lanes[0];
    const index = Math.min(Math.max(lane.rows.indexOf(this.focus.row) + by, 0), lane.rows.length - 1);
    if (lane.starts[index] < this.from || lane.starts[index] > this.from + this.span) {
      this.show(lane.starts[index] - this.span / 2, this.span);
    }
    this.pickRow(lane.rows[index]);
  }

  listeners() {
    let dragged = 0;
    return {
      pointerdown: () => (dragged = 0),
      pointermove: (event) => {
        this.canvas.dataset.tip = event.buttons ? "" : this.describe(this.hit(event));
        if (!event.buttons) return;
        dragged += Math.abs(event.movementX);
        this.show(this.from - event.movementX / this.scale, this.span);
      },
      click: (event) => {
        const { row, band } = dragged < 4 ? this.hit(event) : {};
        if (band) setFilter({ range: String(band.range.id) });
        if (row !== undefined) this.pickRow(row);
      },
      wheel: (event) => {
        // A plain wheel scrolls the page. A pinch arrives with the control key.
        if (!event.ctrlKey && !event.metaKey) return;
        event.preventDefault();
        this.zoom(Math.exp(Math.min(Math.max(event.deltaY, -40), 40) / 100), this.timeAt(event.offsetX));
      },
      keydown: (event) => {
        const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
        const factor = { "+": 0.5, "=": 0.5, "-": 2 }[event.key];
        if (event.ctrlKey || event.metaKey || !(by || factor)) return;
        event.preventDefault();
        if (by) this.step(by);
        else this.zoom(factor);
      },
    };
  }

  paint() {
    const { canvas } = this;
    // Read once: asking the element for each dispatch would take longer than all the rest.
    this.width = canvas.clientWidth;
    [canvas.width, canvas.height] = [this.width * devicePixelRatio, canvas.clientHeight * devicePixelRatio];
    // A canvas cannot resolve the theme's variables, but its own style can.
    const colour = (name) => {
      canvas.style.color = `var(--${name})`;
      return getComputedStyle(canvas).color;
    };
    const colours = Object.fromEntries(
      ["text", "muted", "track", "card", "warn", "bad"].map((name) => [name, colour(name)]),
    );
    colours.hues = Array.from({ length: HUES }, (_, index) => colour(`hue-${index}`));
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `11px ${getComputedStyle(document.body).fontFamily}`;
    pen.textBaseline = "middle";
    const x = (time) => Math.min(Math.max(this.margin + (time - this.from) * this.scale, this.margin), this.width);
    for (const lane of this.lanes) {
      pen.fillStyle = colours.muted;
      if (this.margin > 0) pen.fillText(lane.label, 0, lane.barTop + LANE.bar / 2);
      this.paintBands(pen, lane, x, colours);
      this.paintBars(pen, lane, x, colours);
    }
    const rough = this.span / 8;
    const step = [1, 2, 5, 10].map((it) => it * 10 ** Math.floor(Math.log10(rough))).find((it) => it >= rough);
    pen.fillStyle = colours.muted;
    const first = Math.ceil(this.from / step) * step;
    for (let time = first; time < this.from + this.span * 0.96; time += step) {
      pen.fillRect(x(time), this.height - 3, 1, 12);
      // Zoomed in, three digits would not tell one tick from the next.
      const label = first > 0 && time > first ? `+${number(time - first, "ns")}` : number(time, "ns");
      pen.fillText(label, x(time) + 4, this.height + 5);
    }
  }

  paintBands(pen, lane, x, colours) {
    let painted = [];
    for (const { range, depth, start, end } of lane.bands) {
      const [left, top, width] = [x(start), lane.top + depth * LANE.band, x(end) - x(start)];
      if (width === 0 || left + width < painted[depth] + 1) continue;
      painted[depth] = left + width;
      pen.fillStyle = colours.track;
      pen.fillRect(left, top, Math.max(width - 1, 1), LANE.band - 2);
      pen.fillStyle = range.doubtful ? colours.warn : colours.text;
      if (width > 24) paintLabel(pen, range.name, left + 4, top + LANE.band / 2 - 0.5, width - 8);
    }
  }

  paintBars(pen, { rows, starts, barTop }, x, colours) {
    let painted = -1;
    for (
      let index = Math.max(firstFrom(starts, this.from) - 1, 0);
      starts[index] <= this.from + this.span && index < rows.length;
      index++
    ) {
      const [row, left, right] = [rows[index], x(starts[index]), x(starts[index + 1])];
      const untimed = Number.isNaN(this.durations[row]);
      // Of the dispatches that share a pixel, one is drawn.
      if (right < painted + 1 && row !== this.focus.row && !(untimed && left >= painted)) continue;
      const start = right - left < 1 ? Math.max(Math.min(left, painted), this.margin) : left;
      const group = this.groups.get(this.run.rows.kernel[row]);
      const picked = this.focus.row === null ? group === this.focus.group : row === this.focus.row;
      const width = Math.max(right - start - (right - left > 3 ? 1 : 0), 1);
      pen.globalAlpha = picked || untimed ? 1 : 0.62;
      pen.fillStyle = untimed ? colours.bad : colours.hues[hueOf(group)];
      pen.fillRect(start, barTop, width, LANE.bar - 4);
      pen.globalAlpha = 1;
      pen.fillStyle = colours.text;
      if (picked) pen.fillRect(start, barTop + LANE.bar - 3, width, 2);
      if (picked) pen.fillStyle = colours.card;
      if (width > 44) paintLabel(pen, group.kernel.short, left + 4, barTop + LANE.bar / 2 - 1.5, width - 8);
      painted = untimed ? left + 1 : right;
    }
  }
}

function paintLabel(pen, text, left, middle, room) {
  const start = text.slice(0, 200);
  const fitting = Math.floor((start.length * room) / pen.measureText(start).width);
  pen.fillText(fitting >= text.length ? text : `${start.slice(0, Math.max(fitting - 2, 1))}…`, left, middle, room);
}

function drawTimeline(analysis, focus) {
  if (analysis.overall.rows.length === 0) return fill("timeline");
  const timeline = (analysis.timeline ??= new Timeline(analysis));
  const lanes = timeline.hidden > 0 ? ` ${plural(timeline.hidden, "more lane")}: filter by rank or agent.` : "";
  fill(
    "timeline",
    heading(
      "Timeline",
      `Dispatches end to end, without idle time. Ctrl and the wheel zoom; drag to pan.${lanes}`,
      button("zoom-in", "+", () => timeline.zoom(0.5), { "aria-label": "Zoom in" }),
      button("zoom-out", "−", () => timeline.zoom(2), { "aria-label": "Zoom out" }),
      button("zoom-fit", "Fit", () => timeline.show(0, Infinity)),
    ),
    timeline.canvas,
  );
  timeline.focus = focus;
  timeline.paint();
}
