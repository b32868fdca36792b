// A range of time that canvases share, with its zooming and panning.

const GUTTER = 104;
const RULER = 20;
const SHORTEST_VIEW = 20;

class TimeAxis {
  /** `draw` paints all the canvases in `surface`. `measured` is the one whose width the axis takes. */
  constructor(surface, measured, buttons, draw) {
    Object.assign(this, { measured, draw, width: measured.clientWidth });
    this.limit(0, 1);
    addZoomControls(this, surface, buttons);
    new ResizeObserver(() => this.redraw()).observe(measured.parentElement);
    selectionListeners.push(() => this.redraw());
  }

  limit(first, last) {
    Object.assign(this, { first, last: Math.max(last, first + 1) });
    this.fit();
  }

  fit() {
    this.show(this.first, this.last);
  }

  show(from, to) {
    const span = clamp(to - from, SHORTEST_VIEW, this.last - this.first);
    this.from = clamp((from + to - span) / 2, this.first, this.last - span);
    this.to = this.from + span;
    this.redraw();
  }

  showAround({ start, end }) {
    this.show(start - (end - start) * 0.05, end + (end - start) * 0.05);
  }

  /** Pans to a bar that is out of view. */
  include({ start, end }) {
    if (end <= this.from || start >= this.to) this.pan(this.x(start) - (GUTTER + this.width) / 2);
  }

  zoom(factor, point) {
    const x = point ? Math.max(point.x - this.measured.getBoundingClientRect().x, GUTTER) : (GUTTER + this.width) / 2;
    const [about, shrunk] = [this.time(x), Math.max(1 / factor, SHORTEST_VIEW / (this.to - this.from))];
    this.show(about + (this.from - about) * shrunk, about + (this.to - about) * shrunk);
  }

  pan(pixels) {
    const cycles = pixels / this.scale;
    this.show(this.from + cycles, this.to + cycles);
  }

  /** Pixels for each cycle. */
  get scale() {
    return Math.max(this.width - GUTTER, 1) / (this.to - this.from);
  }

  redraw() {
    this.frame ||= requestAnimationFrame(() => {
      this.frame = 0;
      this.width = this.measured.clientWidth;
      this.draw();
    });
  }

  x(time) {
    return GUTTER + (time - this.from) * this.scale;
  }

  time(x) {
    return this.from + (x - GUTTER) / this.scale;
  }

  /** Round times in view, each with its label. */
  ticks() {
    const rough = 90 / this.scale / chip.mhz;
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 5, 10].find(factor => factor * power >= rough);
    const digits = Math.max(0, -Math.floor(Math.log10(step) + 1e-9));
    const ticks = [];
    for (let n = Math.ceil(this.from / chip.mhz / step); n * step * chip.mhz <= this.to; n++) {
      ticks.push([n * step * chip.mhz, `${(n * step).toFixed(digits)} µs`]);
    }
    return ticks;
  }

  /** The index of the first bar that ends after `time`. Bars are in order and do not overlap. */
  static search(bars, time) {
    let [low, high] = [0, bars.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (bars[middle].end <= time) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  /** The bar at `x`, or one within two pixels of it. */
  barAt(bars, x) {
    const time = this.time(x);
    const next = TimeAxis.search(bars, time);
    const distance = bar => Math.max(bar.start - time, time - bar.end) * this.scale;
    const near = [bars[next], bars[next - 1]].filter(bar => bar && distance(bar) < 2);
    return near.sort((a, b) => distance(a) - distance(b))[0];
  }
}
