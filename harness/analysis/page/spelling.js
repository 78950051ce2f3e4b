// Numbers as people read them: the twin of src/spelling.rs.

const TIME_UNITS = ["ns", "µs", "ms", "s"];
const PREFIXES = ["", "k", "M", "G", "T", "P", "E"];
const DECIMALS_FROM = [99.95, 9.995, 0.9995, 0.09995, 0.009995, 0.0009995, 0.00009995];

function number(value, unit) {
  const size = Math.abs(value);
  const sign = value < 0 ? "-" : "";
  if (unit === "%") return `${sign}${fixed(size, 1)}%`;
  if (unit === "ns") return sign + scaled(size, TIME_UNITS, "");
  if (unit === "" && size < 1e15 && (size >= 999.5 || Number.isInteger(size))) {
    return sign + fixed(size, 0).replace(/\B(?=(\d{3})+$)/g, ",");
  }
  return sign + (unit === "" && size < 999.5 ? significant(size) : scaled(size, PREFIXES, unit));
}

function change(percent) {
  return (percent > 0 ? "+" : "") + number(percent, "%");
}

function scaled(size, prefixes, unit) {
  let step = 0;
  for (; size >= 999.5 && step + 1 < prefixes.length; step++) size /= 1000;
  return `${significant(size)} ${prefixes[step]}${unit}`;
}

function significant(size) {
  const decimals = DECIMALS_FROM.findIndex((least) => size >= least);
  if (decimals >= 0) return fixed(size, decimals);
  return size === 0 ? "0" : size.toExponential(2);
}

function fixed(size, decimals) {
  return (Math.round(size * 10 ** decimals) / 10 ** decimals).toFixed(decimals);
}

function plural(count, noun, nouns = `${noun}s`) {
  return `${number(count, "")} ${count === 1 ? noun : nouns}`;
}
