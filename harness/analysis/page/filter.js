// Which rows are selected: the twin of src/filter.rs, with one text for each filter.

/** A test for ids such as `1,4 7-9`, or null if the text is not that. */
function idTest(text) {
  const runs = [];
  for (const piece of text.split(/[\s[\],;]+/).filter(Boolean)) {
    const match = /^(\d+)(?:-(\d+))?$/.exec(piece);
    if (!match || Number(match[1]) > Number(match[2] ?? match[1])) return null;
    runs.push({ first: Number(match[1]), last: Number(match[2] ?? match[1]) });
  }
  if (runs.length === 0) return () => true;
  return (id) => id !== null && runs.some((run) => run.first <= id && id <= run.last);
}

/** A test for a list of names. `isName` says whether the text is to be matched exactly. */
function nameTest(untrimmed, isName) {
  const text = untrimmed.trim();
  if (text === "") return () => true;
  if (isName(text)) return (names) => names.some((name) => name.trim() === text);
  const lower = text.toLowerCase();
  let pattern = null;
  try {
    pattern = new RegExp(text, "i");
  } catch {
    // Part of a C++ name, such as `add(float`, is still good as plain text.
  }
  return (names) => names.some((name) => name.toLowerCase().includes(lower) || pattern?.test(name));
}

function kernelMask(run, runs, text) {
  const all = runs.flatMap((each) => each.kernels);
  const namesOf = (kernel) => [kernel.name, kernel.short, kernel.symbol];
  const test = nameTest(text, (exact) => all.some((kernel) => namesOf(kernel).some((name) => name.trim() === exact)));
  const names = new Set(all.filter((kernel) => test(namesOf(kernel))).map((kernel) => kernel.name));
  return run.kernels.map((kernel) => names.has(kernel.name));
}

function rangeMask(run, runs, text) {
  const isName = (exact) => runs.some((each) => each.ranges.some((range) => range.name.trim() === exact));
  const test = nameTest(text, (exact) => /^\d+$/.test(exact) || isName(exact));
  let process = null;
  let reach = -Infinity;
  return run.ranges.map((range) => {
    if (range.process !== process) [process, reach] = [range.process, -Infinity];
    const matches = test([range.name, String(range.id)]);
    if (matches && range.end !== null) reach = Math.max(reach, range.end);
    return matches || (range.end !== null && range.end <= reach);
  });
}

/** The selected rows in ascending order, and whether each range passes the filters by range and rank. */
function select(run, runs, filter) {
  const [isDispatch, isAgent, isRank] = [filter.dispatch, filter.agent, filter.rank].map(
    (text) => idTest(text) ?? (() => false),
  );
  const kernels = kernelMask(run, runs, filter.kernel);
  const ranges = rangeMask(run, runs, filter.range).map(
    (selected, index) => selected && isRank(run.processes[run.ranges[index].process].rank),
  );
  const places = run.places.map((place) => isAgent(place.agent));
  const { kernel, range, place, dispatch } = run.rows;
  const rows = new Uint32Array(run.length);
  let count = 0;
  for (let row = 0; row < run.length; row++) {
    if (kernels[kernel[row]] && ranges[range[row]] && places[place[row]] && isDispatch(dispatch[row])) {
      rows[count++] = row;
    }
  }
  return { rows: rows.subarray(0, count), ranges };
}
