// A counter's samples as a heat map: the twin of src/dimensions.rs.

/** The columns with dimensions that a counter has in the sheets of a group, each with the group's rows there. */
function sampledColumns(group, measure) {
  return group.view.run.sheets.flatMap((sheet, index) => {
    const column = sheet.columns[measure.columns[index]];
    const rows = group.rows.subarray(firstFrom(group.rows, sheet.start), firstFrom(group.rows, sheet.end));
    return column?.samples && rows.length > 0 ? [{ sheet, column, rows }] : [];
  });
}

/** The mean of a dispatch at each point, over those of `rows` whose samples the page carries. */
function meanSamples({ sheet, column, rows }) {
  const [sampled, samples] = [unpack(sheet.sampled), unpack(column.samples)];
  const width = column.dimensions.reduce((count, dimension) => count * dimension.extent, 1);
  const carried = rows.filter((row) => sampled[firstFrom(sampled, row)] === row).map((row) => firstFrom(sampled, row));
  const meanAt = (_, point) => {
    const values = Array.from(carried, (at) => samples[at * width + point]).filter(Number.isFinite);
    return values.length > 0 ? values.reduce((sum, value) => sum + value) / values.length : null;
  };
  return { means: Array.from({ length: width }, meanAt), carried: carried.length };
}

function pointOf(dimensions, index) {
  const stride = (at) => dimensions.slice(at + 1).reduce((count, dimension) => count * dimension.extent, 1);
  return dimensions.map((dimension, at) => Math.floor(index / stride(at)) % dimension.extent);
}

/** The last dimension runs across, and the others down. */
function heatMap(dimensions, means) {
  const names = dimensions.map((dimension) => dimension.name.replace(/^DIMENSION_/, ""));
  const across = dimensions.at(-1).extent;
  const most = means.reduce((greatest, mean) => Math.max(greatest, mean), 0) || 1;
  const label = (point) => point.map((at, index) => `${names[index]} ${at}`).join(", ");
  const cells = means.map((mean, index) => {
    const point = pointOf(dimensions, index);
    const tip = `${label(point)}: ${mean === null ? "N/A" : number(mean, "")}`;
    const brief = mean === null ? "–" : mean < 1000 ? number(mean, "") : number(mean, " ").replaceAll(" ", "");
    const cell = element("span.cell", { tip, style: { "--fill": `${(55 * mean) / most}%` } }, brief);
    return index % across === 0 ? [element("span.muted", {}, label(point.slice(0, -1))), cell] : cell;
  });
  const titles = Array.from({ length: across }, (_, at) => element("span.muted", {}, String(at)));
  const style = { "grid-template-columns": `max-content repeat(${across}, minmax(36px, 90px))` };
  return element("div.heat", { style }, element("span.caption", {}, names.at(-1)), titles, cells);
}

function dimensionsOf(group, measure) {
  const maps = sampledColumns(group, measure).map((each) => {
    const { means, carried } = meanSamples(each);
    const partial =
      carried < each.rows.length &&
      `The page carries the dimensions of ${carried} of these ${each.rows.length} dispatches. analyze --dimensions uses all.`;
    return [
      element("p.missing", {}, `The mean of a dispatch on ${group.view.run.gpus[each.sheet.gpu].label}`),
      carried > 0 && heatMap(each.column.dimensions, means),
      partial && element("p.warn", {}, partial),
    ];
  });
  const description = element("p", {}, element("b.code", {}, measure.label), " ", measure.description);
  return element("div", { id: "dimensions" }, description, element("p.missing", {}, formulaOf(group, measure)), maps);
}
