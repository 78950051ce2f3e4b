// A table that sorts by any column, shows a page of rows at a time, and is walked with the arrow keys.

const PAGE_ROWS = 25;

/** How each table is sorted and how much of it is shown, by id. It outlives the table's elements. */
const tableStates = new Map();

/** N/A comes last whichever way a column is sorted. */
function sortedBy(rows, column, descending) {
  const keys = rows.map(column.key);
  const order = (a, b) => {
    if (keys[a] === null || keys[b] === null) return (keys[a] === null) - (keys[b] === null);
    const rising = typeof keys[a] === "string" ? keys[a].localeCompare(keys[b]) : keys[a] - keys[b];
    return descending ? -rising : rising;
  };
  return Array.from(rows.keys())
    .sort(order)
    .map((index) => rows[index]);
}

/**
 * A column is `{title, key(row), cell(row), kind, tip}`, where `kind` is a class for text and is absent
 * for numbers. `rows` are already in the order of the column `order`, if that is given.
 */
function table(id, { label, columns, rows, order, picked, pick }) {
  if (!tableStates.has(id)) tableStates.set(id, { title: null, descending: true, shown: PAGE_ROWS });
  const state = tableStates.get(id);
  const shownColumns = columns.filter(Boolean);
  const sortColumn = shownColumns.find((column) => column.title === state.title);
  const sorted = sortColumn ? sortedBy(rows, sortColumn, state.descending) : rows;
  const current = picked ? sorted.findIndex(picked) : -1;
  state.step = (by) => {
    const next = sorted[Math.min(Math.max(current + by, 0), sorted.length - 1)];
    if (next !== undefined) pick(next);
  };

  const header = (column, index) => {
    const active = column.title === (sortColumn?.title ?? order);
    const descending = !sortColumn || state.descending;
    const sort = () => {
      Object.assign(state, { title: column.title, descending: active ? !descending : !column.kind });
      draw();
    };
    const direction = active ? (descending ? "descending" : "ascending") : null;
    const control = button(`${id}-sort-${index}`, column.title, sort, { tip: column.tip });
    return element(`th.${column.kind ?? ""}`, { scope: "col", "aria-sort": direction }, control);
  };
  const line = (row, index) => {
    const cells = shownColumns.map((column) => element(`td.${column.kind ?? ""}`, {}, column.cell(row)));
    return element("tr", pick && { "aria-selected": index === current, on: { click: () => pick(row) } }, cells);
  };
  const keydown = (event) => {
    const by = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, Home: -Infinity, End: Infinity }[event.key];
    if (!by || !picked) return;
    event.preventDefault();
    state.step(by);
  };
  const showMore = () => {
    state.shown *= 2;
    draw();
  };

  // A picked row far down is shown with its neighbours, so that the rows above need not be drawn.
  const first = current < state.shown ? 0 : Math.max(0, current - (state.shown >> 1));
  const lines = sorted.slice(first, first + state.shown).map((row, index) => line(row, first + index));
  const hidden = sorted.length - lines.length;
  const scroll = ({ target: box }) => {
    const more = first + lines.length < sorted.length;
    if (more && box.isConnected && box.scrollTop + box.clientHeight > box.scrollHeight - 60) showMore();
  };
  return element(
    `div.scroll.${pick ? "pickable" : ""}`,
    { id, tabindex: 0, role: "group", "aria-label": label, on: { keydown, scroll } },
    element(
      "table",
      {},
      element("thead", {}, element("tr", {}, shownColumns.map(header))),
      element("tbody", {}, lines),
    ),
    hidden > 0 && button(`${id}-more`, `Show more (${number(hidden, "")} hidden)`, showMore, { class: "more" }),
  );
}

/** The column of one metric, for rows that `groupOf` makes groups of. Absent if the run has no such metric. */
function metricColumn(view, key, title, style, groupOf = (group) => group) {
  const measure = view.catalogue.get(key);
  const cell = (group) =>
    measure.bounded ? gauge(group.value(key), figureText(group, key), style) : figureText(group, key);
  return (
    measure && { title, tip: measure.label, key: (row) => groupOf(row).value(key), cell: (row) => cell(groupOf(row)) }
  );
}
