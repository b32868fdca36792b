// The roofline, on logarithmic axes, and the table of leaves.

const tickLabel = value => (value < 0.01 ? value.toExponential(0) : rounded(value));
const teraOperations = perCycle => perCycle * chip.mhz / 1e6;

function showRoofline() {
  showLeafTable();
  const chart = byId("roofline-chart");
  const [left, right, top, bottom] = [46, 510, 12, 282];
  const points = leaves.flatMap(leaf => leaf.points.filter(point => point.gm_bytes).map(point =>
    ({ ...point, leaf, intensity: point.operations / point.gm_bytes, rate: point.operations / point.cycles })));
  if (!points.length) {
    shape(chart, "text", { x: 260, y: 150, "text-anchor": "middle" }, "No leaf both computes and moves bytes.");
    return;
  }
  const peaks = new Map();
  for (const { core, peak } of points) peaks.set(core, Math.max(peaks.get(core) ?? 0, peak));
  const highest = Math.max(...peaks.values());

  const decades = values => [Math.log10(Math.min(...values) / 1.8), Math.log10(Math.max(...values) * 1.8)];
  const ridges = [...peaks.values()].flatMap(peak => [peak / chip.l2 / 2, 2 * peak / chip.hbm]);
  const [x0, x1] = decades([...points.map(point => point.intensity), ...ridges]);
  const [y0, y1] = decades([...points.map(point => point.rate), highest, highest / 5].map(teraOperations));
  const x = intensity => left + (right - left) * (Math.log10(intensity) - x0) / (x1 - x0);
  const y = rate => bottom - (bottom - top) * (Math.log10(teraOperations(rate)) - y0) / (y1 - y0);

  for (const value of logTicks(x0, x1)) {
    shape(chart, "line", { class: "grid", x1: x(value), x2: x(value), y1: top, y2: bottom });
    shape(chart, "text", { x: x(value), y: bottom + 14, "text-anchor": "middle" }, tickLabel(value));
  }
  for (const value of logTicks(y0, y1)) {
    const at = y(value / teraOperations(1));
    shape(chart, "line", { class: "grid", x1: left, x2: right, y1: at, y2: at });
    shape(chart, "text", { x: left - 5, y: at + 4, "text-anchor": "end" }, tickLabel(value));
  }
  shape(chart, "rect", { class: "grid", fill: "none", x: left, y: top, width: right - left, height: bottom - top });
  shape(chart, "text", { x: (left + right) / 2, y: 314, "text-anchor": "middle" }, "operations per byte of global traffic");
  shape(chart, "text", { transform: `translate(9 ${(top + bottom) / 2}) rotate(-90)`, "text-anchor": "middle" }, "Top/s");

  const slope = Math.atan2(y(10) - y(1), x(10) - x(1)) * 180 / Math.PI;
  for (const [name, rate] of [["HBM", chip.hbm], ["L2", chip.l2]]) {
    const from = Math.max(10 ** x0, 10 ** y0 / teraOperations(1) / rate);
    const d = `M${x(from)},${y(from * rate)} L${x(highest / rate)},${y(highest)}`;
    shape(chart, "path", { d, class: name === "L2" ? "roof dashed" : "roof", stroke: PIPE_COLOURS.MTE2 });
    const at = Math.sqrt(from * highest / rate);
    const transform = `translate(${x(at)} ${y(at * rate)}) rotate(${slope})`;
    shape(chart, "text", { transform, y: name === "L2" ? -5 : 13, "text-anchor": "middle" }, `${name} ${gigabytesPerSecond(rate)}`);
  }
  for (const [core, peak] of peaks) {
    const [name, pipe] = core === "AIC" ? ["cube", "M"] : ["vector", "V"];
    shape(chart, "path", { d: `M${x(peak / chip.l2)},${y(peak)} H${right}`, class: "roof", stroke: PIPE_COLOURS[pipe] });
    shape(chart, "text", { x: right - 3, y: y(peak) - 5, "text-anchor": "end" }, `${name} ${rounded(teraOperations(peak))} Top/s`);
  }

  const longest = Math.max(...points.map(point => point.cycles));
  for (const point of points.sort((a, b) => b.cycles - a.cycles)) {
    const { leaf, intensity, rate, cycles } = point;
    const circle = { class: "point", cx: x(intensity), cy: y(rate), r: 3 + 5 * Math.sqrt(cycles / longest), fill: leaf.colour };
    point.circle = interactive(shape(chart, "circle", circle), () => leafSubject(leaf));
  }
  selectionListeners.push(({ leaf }) => {
    for (const point of points) point.circle.classList.toggle("chosen", point.leaf === leaf);
  });
}

/** Round values between two powers of ten. */
function logTicks(low, high) {
  const ticks = [];
  for (let power = Math.floor(low); power <= high; power++) {
    ticks.push(...(high - low < 3 ? [1, 2, 5] : [1]).map(factor => factor * 10 ** power));
  }
  return ticks.filter(value => 10 ** low <= value && value <= 10 ** high);
}

function showLeafTable() {
  const rows = [...leaves].sort((a, b) => b.active - a.active).map(leaf => {
    const ofPeak = leaf.points.map(({ operations, cycles, peak }) => percent(operations / cycles / peak));
    const cells = [
      swatch(leaf.colour, leaf.name),
      whole(leaf.count),
      micros(leaf.active / data.ranks),
      ofPeak.join(", ") || "–",
      gigabytesPerSecond(leaf.bytes / leaf.active),
    ];
    return [cells, () => select(leafSubject(leaf))];
  });
  byId("leaf-table").append(table(["Leaf", "Tasks:", "Running:", "Of peak:", "Traffic:"], rows));
}
