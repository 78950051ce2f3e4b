// Unpacks the columns that src/page/columns.rs packed, each when it is first needed.

const columnElements = document.querySelectorAll("script.column");

function bytesOf(base64) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(base64);
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

function unpack(packed) {
  if (packed.values) return packed.values;
  const bytes = bytesOf(columnElements[packed.element].textContent);
  if (!packed.whole) return (packed.values = new Float64Array(bytes.buffer, 0, packed.length));
  const values = new Float64Array(packed.length);
  for (let index = 0, at = 0; index < values.length; index++) {
    let value = 0;
    for (let scale = 1, more = true; more; scale *= 128) {
      value += (bytes[at] & 127) * scale;
      more = bytes[at++] > 127;
    }
    values[index] = value === 0 ? NaN : value - 1;
  }
  return (packed.values = values);
}

/** Unpacks what is known of each row of a run, and indexes its measures by key. */
function openRun(run) {
  const { declined, dispatch, ...indices } = run.rows;
  run.rows = { declined: unpack(declined), dispatch: unpack(dispatch) };
  for (const [name, packed] of Object.entries(indices)) run.rows[name] = new Uint32Array(unpack(packed));
  run.length = run.rows.dispatch.length;
  for (const [unit, measures] of Object.entries(run.catalogues)) {
    run.catalogues[unit] = new Map(measures.map((measure) => [measure.key, measure]));
  }
  run.parts = new Map();
  return run;
}
