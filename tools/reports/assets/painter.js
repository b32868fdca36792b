// One frame of one canvas on a time axis.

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

  /** Writes a label inside a span if it fits, and tells whether it did. */
  label(text, start, end, y, colour) {
    const [left, width] = this.extent(start, end);
    const fits = width > 24 && this.context.measureText(text).width + 7 < width;
    if (fits) this.text(text, left + 4, y, colour);
    return fits;
  }

  outline(start, end, y, height, colour = themed("ink"), lineWidth = 1.5) {
    if (end < this.axis.from || start > this.axis.to) return;
    const [left, width] = this.extent(start, end);
    Object.assign(this.context, { strokeStyle: colour, lineWidth });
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
    this.visible(bars, ({ kind, start, end }) => {
      if (!places[kind.place]?.faults.size) return;
      const [left, width] = this.extent(start, end);
      this.fill(themed("bad"), left, y - 1, Math.max(width, 1), 3);
    });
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
    this.arrow(instruction.producer.end, yOf(instruction.producer), instruction.start, yOf(instruction));
  }

  arrow(from, y0, to, y1) {
    const [x0, x1] = [this.axis.x(from), this.axis.x(to)];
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
