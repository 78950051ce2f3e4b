// The figures of a selection: the twin of src/analysis.rs. Each is worked out when first asked for.

const CALLS = 0;

/** The rows that have each key, in order. `keys` are below `limit`. */
function split(rows, keys, limit) {
  const counts = new Uint32Array(limit);
  for (let index = 0; index < rows.length; index++) counts[keys[rows[index]]]++;
  const groups = Array.from(counts, (count, key) => count > 0 && { key, rows: new Uint32Array(count) });
  for (let index = rows.length - 1; index >= 0; index--) {
    const key = keys[rows[index]];
    groups[key].rows[--counts[key]] = rows[index];
  }
  return groups.filter(Boolean);
}

function percentAbove(value, reference) {
  const percent = 100 * ((value ?? NaN) / (reference ?? NaN) - 1);
  return Number.isFinite(percent) ? percent : null;
}

/** A kernel, a dispatch or the whole selection. `view` is `{run, catalogue, rules, total}`. */
class Group {
  #figures = new Map();
  #places;
  #verdict;
  baseline = null;

  constructor(view, rows, kernel = null) {
    Object.assign(this, { view, rows, kernel });
  }

  figure(key) {
    const measure = this.view.catalogue.get(key);
    if (!measure) return missingFigure(`${key} is not in this run`);
    if (!this.#figures.has(key)) this.#figures.set(key, figureOf(this.view.run, measure, this.rows));
    return this.#figures.get(key);
  }

  value(key) {
    return this.figure(key).value;
  }

  get calls() {
    const { sheets, rows } = this.view.run;
    const columns = sheets.map((sheet) => unpack(sheet.columns[CALLS].totals));
    return this.rows.reduce((calls, row) => calls + columns[rows.sheet[row]][row - sheets[rows.sheet[row]].start], 0);
  }

  get time() {
    return this.figure("duration").total;
  }

  get share() {
    return this.time !== null && this.view.total ? (100 * this.time) / this.view.total : null;
  }

  get change() {
    return percentAbove(this.value("duration"), this.baseline?.value("duration"));
  }

  get gpus() {
    const { sheets, gpus } = this.view.run;
    const used = sheets.filter((sheet) => firstFrom(this.rows, sheet.start) < firstFrom(this.rows, sheet.end));
    return gpus.filter((_, index) => used.some((sheet) => sheet.gpu === index));
  }

  get places() {
    if (this.#places) return this.#places;
    const { places, rows } = this.view.run;
    const all = split(this.rows, rows.place, places.length).map((own) => ({
      ...places[own.key],
      group: new Group(this.view, own.rows),
    }));
    const times = all.map((place) => place.group.time).filter((time) => time !== null);
    const mean = times.length > 1 ? times.reduce((sum, time) => sum + time) / times.length : null;
    return (this.#places = all.map((place) => ({ ...place, excess: percentAbove(place.group.time, mean) })));
  }

  get imbalance() {
    const excesses = this.places.map((place) => place.excess).filter((excess) => excess !== null);
    return excesses.length > 0 ? Math.max(...excesses) : null;
  }

  get verdict() {
    if (this.#verdict) return this.#verdict;
    const holds = (condition) => {
      if (condition === "Simulated") return this.gpus.some((gpu) => gpu.simulated);
      if (condition.Leads) {
        const [key, rival, margin] = condition.Leads;
        return !((this.value(rival) ?? NaN) > (this.value(key) ?? NaN) + margin);
      }
      const [key, level] = condition.AtLeast ?? condition.Below;
      return this.value(key) !== null && (condition.AtLeast ? this.value(key) >= level : this.value(key) < level);
    };
    const spell = (_, key) => {
      const { value, notes } = this.figure(key);
      return value === null ? notes.join("; ") : number(value, this.view.catalogue.get(key).unit);
    };
    const rule = this.view.rules.find((each) => each.when.every(holds));
    return (this.#verdict = { bound: rule.bound, text: rule.text.replace(/\{(\w+)\}/g, spell) });
  }
}

/** The index of the first of the ascending `values` that is at least `least`. */
function firstFrom(values, least) {
  let [low, high] = [0, values.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (values[middle] < least) low = middle + 1;
    else high = middle;
  }
  return low;
}

function analyze(data, filter, unit) {
  const runs = [data.run, data.baseline].filter(Boolean);
  const [own, other] = runs.map((run) => {
    const { rows, ranges } = select(run, runs, filter);
    const view = { run, catalogue: run.catalogues[unit], rules: data.rules };
    const overall = new Group(view, rows);
    view.total = overall.time;
    const groups = split(rows, run.rows.kernel, run.kernels.length).map(
      (each) => new Group(view, each.rows, run.kernels[each.key]),
    );
    return { view, overall, groups, ranges: run.ranges.filter((_, index) => ranges[index]) };
  });
  if (other) {
    own.overall.baseline = other.overall.rows.length > 0 ? other.overall : null;
    const byName = new Map(own.groups.map((group) => [group.kernel.name, group]));
    for (const before of other.groups) {
      const group = byName.get(before.kernel.name) ?? new Group(own.view, new Uint32Array(), before.kernel);
      group.baseline = before;
      if (group.rows.length === 0) own.groups.push(group);
    }
  }
  const rank = (group) => group.time ?? group.baseline?.time ?? -1;
  own.groups.sort((a, b) => rank(b) - rank(a));
  return own;
}
