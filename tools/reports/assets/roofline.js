// The roofline, on logarithmic axes, and the table of leaves.

const MAX_LABELS = 60;
const LABEL_GAPS = [3, 14, 28, 44];
const LABEL_DIRECTIONS = [[1, 0], [-1, 0], [0, -1], [0, 1], [1, -1], [1, 1], [-1, -1], [-1, 1]];
const UNITS = { AIC: ["cube", "M"], AIV: ["vector", "V"] };
const tickLabel = value => (value < 0.01 ? value.toExponential(0) : rounded(value));
const teraOperations = perCycle => perCycle * chip.mhz / 1e6;

function showRoofline() {
  showLeafTable();
  const chart = byId("roofline-chart");
  const points = leaves.flatMap(leaf => leaf.points.filter(point => point.gm_bytes).map(point =>
    ({ ...point, leaf, intensity: point.operations / point.gm_bytes, rate: point.operations / point.cycles })));
  if (!points.length) return chart.replaceWith(element("p", { className: "hint" }, "No leaf both computes and moves bytes."));
  points.sort((a, b) => b.cycles - a.cycles);
  const focus = new FocusGroup(chart.parentElement);
  const markChosen = ({ leaf }) => {
    for (const point of points) point.mark?.classList.toggle("chosen", point.leaf === leaf);
  };
  selectionListeners.push(markChosen);
  // Drawing at the real size keeps the text legible in a narrow window.
  new ResizeObserver(() => {
    chart.replaceChildren();
    drawRoofline(chart, points);
    focus.arrange([...points].sort((a, b) => a.intensity - b.intensity).map(point => [point.circle]));
    markChosen(selection);
  }).observe(chart.parentElement);
}

function drawRoofline(chart, points) {
  const [left, right, top, bottom] = [52, chart.clientWidth - 10, 12, chart.clientHeight - 38];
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
  shape(chart, "text", { x: (left + right) / 2, y: bottom + 32, "text-anchor": "middle" }, "operations per byte of global traffic");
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
    const [name, pipe] = UNITS[core];
    shape(chart, "path", { d: `M${x(peak / chip.l2)},${y(peak)} H${right}`, class: "roof", stroke: PIPE_COLOURS[pipe] });
    shape(chart, "text", { x: right - 3, y: y(peak) - 5, "text-anchor": "end" }, `${name} ${rounded(teraOperations(peak))} Top/s`);
  }

  const taken = [...chart.querySelectorAll("text")].map(text => boxIn(chart, text));
  for (const point of points) {
    const { leaf, core, intensity, rate, cycles } = point;
    point.name = shortened(leaf.name, 22) + (leaf.points.length > 1 ? ` ${UNITS[core][0]}` : "");
    point.at = { cx: x(intensity), cy: y(rate), r: 3 + 5 * Math.sqrt(cycles / points[0].cycles) };
    point.mark = shape(chart, "g", { class: "mark" });
    point.circle = interactive(shape(point.mark, "circle", { class: "point", ...point.at, fill: leaf.colour }), point.name, () => leafSubject(leaf));
    point.label = shape(point.mark, "text", { class: "name" }, point.name);
  }
  labelPoints(points, taken, new DOMRect(left, top, right - left, bottom - top));
}

function boxIn(chart, item) {
  const [origin, { x, y, width, height }] = [chart, item].map(each => each.getBoundingClientRect());
  return new DOMRect(x - origin.x, y - origin.y, width, height);
}

/**
 * Puts each label at the nearest place in `frame` that is clear of the points, the other labels and the boxes
 * that are `taken`. Earlier points choose first. A label that finds no place shows only with its point's focus.
 */
function labelPoints(points, taken, frame) {
  const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const isInside = box => frame.left < box.left && box.right < frame.right && frame.top < box.top && box.bottom < frame.bottom;
  const sizes = points.map(point => point.label.getBBox());
  taken = [...taken, ...points.map(({ at: { cx, cy, r } }) => new DOMRect(cx - r, cy - r, 2 * r, 2 * r))];
  points.forEach(({ at: { cx, cy, r }, mark, label }, number) => {
    const { y: ascent, width, height } = sizes[number];
    const spots = LABEL_GAPS.flatMap(gap => LABEL_DIRECTIONS.map(([dx, dy]) => {
      const [x, y] = [cx + dx * (r + gap), cy + dy * (r + gap)];
      return { x, y, gap, box: new DOMRect(x + (dx - 1) * width / 2, y + (dy - 1) * height / 2, width, height) };
    })).filter(({ box }) => isInside(box));
    const free = number < MAX_LABELS && spots.find(({ box }) => !taken.some(other => overlap(box, other)));
    const { x, y, gap, box } = free || spots[0] || { box: frame };
    label.setAttribute("transform", `translate(${box.x} ${box.y - ascent})`);
    if (gap > LABEL_GAPS[0]) mark.prepend(shape(mark, "line", { class: "leader", x1: cx, y1: cy, x2: x, y2: y }));
    if (free) taken.push(box);
    else mark.classList.add("crowded");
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
  const ofPeak = leaf => leaf.points.map(({ operations, cycles, peak }) => operations / cycles / peak);
  byId("leaf-table").append(table("Leaves", leaves, leaf => select(leafSubject(leaf)), [
    textColumn("Leaf", leaf => leaf.name, leaf => leaf.colour),
    numberColumn("Tasks", leaf => leaf.count),
    { ...numberColumn("Running µs", leaf => leaf.active / data.ranks / chip.mhz, rounded), sortsFirst: true },
    numberColumn("Of peak", leaf => Math.max(0, ...ofPeak(leaf)), (_, leaf) => ofPeak(leaf).map(percent).join(", ") || "–"),
    numberColumn("Traffic GB/s", leaf => leaf.bytes / leaf.active * chip.mhz / 1e3, rounded),
  ]));
}
