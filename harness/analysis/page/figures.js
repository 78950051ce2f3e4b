// A measure's value over a set of rows: the twin of src/formula/figure.rs. The formulas are data.

const SLACK = 1e-9;

function evaluate(terms, sheet, into) {
  const sums = into.subarray(sheet.start, sheet.end).fill(0);
  for (const term of terms) {
    const columns = term.columns.map((column) => unpack(sheet.columns[column].totals));
    for (let at = 0; at < sums.length; at++) {
      let product = term.factor;
      for (let index = 0; index < columns.length; index++) product *= columns[index][at];
      sums[at] += product;
    }
  }
}

/** One side of a measure's ratio for every row, or NaN. Measures with equal terms share it. */
function part(run, measure, side) {
  const terms = measure.bindings.map((binding) => binding.Ok?.[side]);
  const signature = JSON.stringify(terms);
  if (!run.parts.has(signature)) {
    const values = new Float64Array(run.length).fill(NaN);
    run.sheets.forEach((sheet, index) => terms[index] && evaluate(terms[index], sheet, values));
    run.parts.set(signature, values);
  }
  return run.parts.get(signature);
}

function partsOf(run, measure) {
  measure.parts ??= { numerators: part(run, measure, "numerator"), denominators: part(run, measure, "denominator") };
  return measure.parts;
}

function causeOf(run, measure, row) {
  const binding = measure.bindings[run.rows.sheet[row]];
  if (!Number.isNaN(run.rows.declined[row])) return run.reasons[run.rows.declined[row]];
  if (!binding.Ok) return binding.Err;
  if (partsOf(run, measure).denominators[row] === 0) return binding.Ok.zero;
  const { columns, start } = run.sheets[run.rows.sheet[row]];
  const isGap = ([column]) => !Number.isFinite(unpack(columns[column].totals)[row - start]);
  return Object.entries(binding.Ok.gaps).find(isGap)?.[1] ?? "its denominator is negative";
}

function missingFigure(cause) {
  return { value: null, min: null, max: null, total: null, flagged: false, approximate: false, notes: [cause] };
}

function figureOf(run, measure, rows) {
  const { numerators, denominators } = partsOf(run, measure);
  const sheetOf = run.rows.sheet;
  const bindings = [];
  let [above, below, min, max, counted, leftOut, firstLeftOut, sheet] = [0, 0, Infinity, -Infinity, 0, 0, -1, -1];
  for (let index = 0; index < rows.length; index++) {
    const row = rows[index];
    const numerator = numerators[row];
    const denominator = denominators[row];
    const ratio = numerator / denominator;
    if (denominator > 0 && Number.isFinite(ratio)) {
      above += numerator;
      below += denominator;
      if (ratio < min) min = ratio;
      if (ratio > max) max = ratio;
      counted++;
      if (sheetOf[row] !== sheet) bindings.push(measure.bindings[(sheet = sheetOf[row])].Ok);
    } else if (denominator !== 0 || numerator > 0) {
      if (leftOut++ === 0) firstLeftOut = row;
    }
  }
  if (rows.length === 0) return missingFigure("no dispatch is selected");
  const cause = (leftOut > 0 || counted === 0) && causeOf(run, measure, leftOut > 0 ? firstLeftOut : rows[0]);
  if (counted === 0) return missingFigure(cause);

  const value = Math.min(Math.max(above / below, min), max);
  const beyond = (each) => measure.bounded && (each < -SLACK || each > 100 + SLACK);
  const notes = [
    leftOut > 0 && `leaves out ${leftOut} of ${rows.length}: ${cause}`,
    bindings.find((binding) => binding.omitted)?.omitted,
    counted > 1 && bindings.find((binding) => binding.estimated)?.estimated,
  ].filter(Boolean);
  const approximate = notes.length > 0;
  if (beyond(min) || beyond(max)) notes.unshift((beyond(value) ? "" : "a dispatch is ") + bindings[0].outside);
  return { value, min, max, total: above, flagged: beyond(value), approximate, notes };
}
