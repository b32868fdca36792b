// A range of time that canvases share, with its zooming and panning, and the drawing of bars on it.

const GUTTER = 104;
const RULER = 20;

class TimeAxis {
  /** `draw` paints all the canvases. `measured` is the one whose width the axis takes. */
  constructor(measured, buttons, draw) {
    Object.assign(this, { measured, draw });
    this.limit(0, 1);
    const button = (text, title, onclick) => element("button", { title, onclick }, text);
    buttons.append(
      button("+", "Zoom in", () => this.zoom(0.5)),
      button("−", "Zoom out", () => this.zoom(2)),
      button("Fit", "Show all", () => this.show(this.first, this.last)),
    );
    new ResizeObserver(() => this.redraw()).observe(measured.parentElement);
    selectionListeners.push(() => this.redraw());
  }

  limit(first, last) {
    Object.assign(this, { first, last: Math.max(last, first + 1) });
    this.show(this.first, this.last);
  }

  show(from, to) {
    const span = Math.min(Math.max(to - from, 20), this.last - this.first);
    this.from = Math.min(Math.max((from + to - span) / 2, this.first), this.last - span);
    this.to = this.from + span;
    this.redraw();
  }

  showAround({ start, end }) {
    this.show(start - (end - start) * 0.05, end + (end - start) * 0.05);
  }

  zoom(factor, about = (this.from + this.to) / 2) {
    factor = Math.max(factor, 20 / (this.to - this.from));
    this.show(about + (this.from - about) * factor, about + (this.to - about) * factor);
  }

  pan(cycles) {
    this.show(this.from + cycles, this.to + cycles);
  }

  redraw() {
    this.frame ||= requestAnimationFrame(() => {
      this.frame = 0;
      this.width = this.measured.clientWidth;
      this.scale = Math.max(this.width - GUTTER, 1) / (this.to - this.from);
      this.draw();
    });
  }

  x(time) {
    return GUTTER + (time - this.from) * this.scale;
  }

  time(x) {
    return this.from + (x - GUTTER) / this.scale;
  }

  /** Lets a canvas steer the axis. `subjectAt(x, y)` gives what is drawn there, if anything. */
  attach(canvas, subjectAt) {
    let drag = null;
    let pointed;
    const subject = event => subjectAt(event.offsetX, event.offsetY);
    canvas.onpointerdown = event => {
      if (event.button) return;
      drag = { origin: event.offsetX, x: event.offsetX, isRange: event.shiftKey };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = event => {
      pointed = this.time(Math.max(event.offsetX, GUTTER));
      if (drag && (drag.moved ||= Math.abs(event.offsetX - drag.origin) > 3)) {
        if (drag.isRange) this.range = [this.time(drag.origin), pointed].sort((a, b) => a - b);
        else this.pan((drag.x - event.offsetX) / this.scale);
        drag.x = event.offsetX;
        this.redraw();
        showTooltip(event, this.range && card(duration(this.range[1] - this.range[0]), {}));
        return;
      }
      const found = subject(event);
      canvas.style.cursor = found ? "pointer" : "grab";
      showTooltip(event, found?.card());
    };
    canvas.onpointerup = event => {
      if (this.range) this.show(...this.range);
      else if (drag && !drag.moved) {
        const found = subject(event);
        if (found?.activate) found.activate();
        else select(found ?? {});
      }
      drag = this.range = null;
    };
    canvas.onpointercancel = () => { drag = this.range = null; };
    canvas.onpointerleave = event => showTooltip(event, null);
    canvas.ondblclick = event => {
      const found = subject(event);
      if (found?.end) this.showAround(found);
    };
    canvas.addEventListener("wheel", event => {
      const unit = event.deltaMode ? 30 : 1;
      if (event.ctrlKey || event.metaKey) {
        const turn = Math.max(-40, Math.min(40, event.deltaY * unit));
        this.zoom(Math.exp(turn / 100), this.time(Math.max(event.offsetX, GUTTER)));
      } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.pan(event.deltaX * unit / this.scale);
      else return;
      event.preventDefault();
    }, { passive: false });
    addEventListener("keydown", event => {
      const isOurs = document.querySelector("canvas:hover") ?? document.activeElement;
      if (isOurs !== canvas || event.ctrlKey || event.metaKey || event.altKey) return;
      const step = (this.to - this.from) / 8;
      const about = pointed > this.from && pointed < this.to ? pointed : undefined;
      const moves = { w: () => this.zoom(0.7, about), s: () => this.zoom(1 / 0.7, about), a: () => this.pan(-step), d: () => this.pan(step) };
      moves[event.key]?.();
    });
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

/** One frame of one canvas. */
class Painter {
  constructor(canvas, axis, height) {
    canvas.style.height = `${height}px`;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = `11px ${themed("sans")}`;
    context.textBaseline = "middle";
    Object.assign(this, { axis, height, context });
  }

  fill(colour, x, y, width, height, alpha = 1) {
    Object.assign(this.context, { fillStyle: colour, globalAlpha: alpha });
    this.context.fillRect(x, y, width, height);
    this.context.globalAlpha = 1;
  }

  text(text, x, y, colour = themed("soft"), align = "left") {
    Object.assign(this.context, { fillStyle: colour, textAlign: align });
    this.context.fillText(text, x, y + 0.5);
  }

  /** The left edge and the width of a span of time, as far as it is in view. */
  extent(start, end) {
    const left = Math.max(this.axis.x(start), GUTTER);
    return [left, Math.max(Math.min(this.axis.x(end), this.axis.width) - left, 0)];
  }

  span(colour, start, end, y, height, alpha = 1) {
    const [left, width] = this.extent(start, end);
    this.fill(colour, left, y, width, height, alpha);
  }

  /** Writes a label inside a span if it fits. */
  label(text, start, end, y, colour) {
    const [left, width] = this.extent(start, end);
    if (width > 24 && this.context.measureText(text).width + 7 < width) this.text(text, left + 4, y, colour);
  }

  outline(start, end, y, height, colour = themed("ink")) {
    if (end < this.axis.from || start > this.axis.to) return;
    const [left, width] = this.extent(start, end);
    Object.assign(this.context, { strokeStyle: colour, lineWidth: 1.5 });
    this.context.strokeRect(left, y, width, height);
  }

  grid(withLabels) {
    for (const [time, label] of this.axis.ticks()) {
      const x = Math.round(this.axis.x(time));
      this.fill(themed("line"), x, 0, 1, this.height);
      if (withLabels && x + 50 < this.axis.width) this.text(label, x + 4, RULER / 2 - 2);
    }
  }

  range() {
    if (this.axis.range) this.span(themed("accent"), ...this.axis.range, 0, this.height, 0.2);
  }

  /** Calls `paint` for the bars that are in view. */
  visible(bars, paint) {
    const { from, to } = this.axis;
    for (let n = TimeAxis.search(bars, from); n < bars.length && bars[n].start < to; n++) paint(bars[n]);
  }

  /** One pipe's instructions. Those too thin to see shade their pixel by how much of it they cover. */
  instructions(bars, pipe, y, height) {
    const colour = PIPE_COLOURS[pipe];
    const cover = new Float32Array(Math.ceil(this.axis.width) + 3);
    this.visible(bars, bar => {
      const [left, width] = this.extent(bar.start, bar.end);
      const alpha = emphasis(bar.kind.place, bar.task);
      if (width >= 2) {
        this.fill(colour, left, y, width - (width > 4 ? 0.6 : 0), height, alpha);
        this.label(bar.kind.name, bar.start, bar.end, y + height / 2, "#fff");
      } else {
        for (let x = Math.floor(left); x < left + width; x++) {
          cover[x] += alpha * (Math.min(x + 1, left + width) - Math.max(x, left));
        }
      }
    });
    cover.forEach((share, x) => share && this.fill(colour, x, y, 1, height, Math.min(1, 0.12 + share)));
    const stalled = bars.slice(TimeAxis.search(bars, this.axis.from), TimeAxis.search(bars, this.axis.to) + 2);
    for (const { start, stalled: cycles, producer } of stalled) {
      if (producer && cycles * this.axis.scale > 3) {
        this.span(PIPE_COLOURS[producer.kind.pipe], start - cycles, start, y + height / 2 - 0.75, 1.5, 0.7);
      }
    }
    const chosen = selection.instruction;
    if (chosen && chosen.kind.pipe === pipe && bars.includes(chosen)) this.outline(chosen.start, chosen.end, y, height);
  }

  /** An arrow to the selected instruction from the one it waited for. `yOf` finds their rows. */
  dependence(yOf) {
    const { instruction } = selection;
    if (!instruction?.producer) return;
    const [x0, y0] = [this.axis.x(instruction.producer.end), yOf(instruction.producer)];
    const [x1, y1] = [this.axis.x(instruction.start), yOf(instruction)];
    if (y0 === undefined || y1 === undefined || x1 < GUTTER) return;
    const { context } = this;
    context.save();
    context.beginPath();
    context.rect(GUTTER, 0, this.axis.width, this.height);
    context.clip();
    context.translate(x1, y1);
    context.rotate(Math.atan2(y0 - y1, x0 - x1));
    const length = Math.hypot(x0 - x1, y0 - y1);
    context.fillStyle = themed("ink");
    context.fill(new Path2D(`M0,0 L7,-3.5 V-0.7 H${length} V0.7 H7 V3.5 Z`));
    context.restore();
  }
}
