// Picks the bars of a canvas on a time axis, by pointer and by keyboard, and drags the axis.
//
// A canvas is a list of lanes, from the top. A lane has a `y`, a `height`, its `bars` in the order of their starts, and
// `subject(bar)`. One whose bars overlap in time also has `band(bar)`, the top and the height of a bar.

const bandOf = (lane, bar) => lane.band?.(bar) ?? [lane.y, lane.height];

class Cursor {
  /** `lanes` gives the lanes of the moment. `scroller` is what scrolls them behind the canvas, if anything does. */
  constructor(canvas, axis, lanes, scroller) {
    Object.assign(this, { canvas, axis, lanes, scroller });
    canvas.onkeydown = event => this.press(event);
    canvas.onpointerdown = event => this.grab(event);
    canvas.onpointermove = event => this.move(event);
    canvas.onpointerup = event => this.release(event);
    canvas.onpointercancel = () => { this.drag = axis.range = null; };
    canvas.onpointerleave = event => showTooltip(event, null);
    canvas.ondblclick = event => {
      const found = this.under(event);
      if (found) axis.showAround(found.bar);
    };
  }

  get scrolled() {
    return this.scroller?.scrollTop ?? 0;
  }

  moveTo(lane, bar, subject = lane.subject(bar)) {
    Object.assign(this, { lane, bar, subject });
    select(subject);
  }

  draw(painter) {
    const { lane, bar, subject } = this;
    if (subject === selection && this.lanes().includes(lane)) {
      const [top, height] = bandOf(lane, bar);
      painter.outline(bar.start, bar.end, top - this.scrolled, height, themed("ink"), 2);
    }
    painter.range();
  }

  // The pointer

  under({ offsetX: x, offsetY }) {
    const y = offsetY + this.scrolled;
    const lane = x >= GUTTER && this.lanes().find(each => each.y <= y && y < each.y + each.height);
    if (!lane) return null;
    const covers = bar => {
      const [top, height] = lane.band(bar);
      return top - 1 <= y && y <= top + height + 1 && this.axis.x(bar.start) - 1 <= x && x <= this.axis.x(bar.end) + 1;
    };
    const bar = lane.band ? lane.bars.findLast(covers) : this.axis.barAt(lane.bars, x);
    return bar && { lane, bar };
  }

  grab(event) {
    // A second finger makes a pinch of a drag.
    this.drag = event.isPrimary && !event.button && { origin: event.offsetX, x: event.offsetX, isRange: event.shiftKey };
    if (this.drag) this.canvas.setPointerCapture(event.pointerId);
  }

  move(event) {
    const { drag, axis } = this;
    if (drag && (drag.moved ||= Math.abs(event.offsetX - drag.origin) > 3)) {
      if (drag.isRange) axis.range = [drag.origin, event.offsetX].map(x => axis.time(Math.max(x, GUTTER))).sort((a, b) => a - b);
      else axis.pan(drag.x - event.offsetX);
      drag.x = event.offsetX;
      axis.redraw();
      showTooltip(event, axis.range && card(duration(axis.range[1] - axis.range[0]), {}));
    } else if (event.pointerType !== "touch") {
      const found = this.under(event);
      this.canvas.style.cursor = found ? "pointer" : "grab";
      showTooltip(event, found?.lane.subject(found.bar).card());
    }
  }

  release(event) {
    if (this.axis.range) this.axis.show(...this.axis.range);
    else if (this.drag && !this.drag.moved) {
      const found = this.under(event);
      if (found) this.moveTo(found.lane, found.bar);
      else select({});
    }
    this.drag = this.axis.range = null;
  }

  // The keyboard

  press(event) {
    const lanes = this.lanes().filter(lane => lane.bars.length);
    if (hasModifier(event) || !lanes.length) return;
    const { lane, bar } = this;
    const along = to => [lane, lane.bars[clamp(to, 0, lane.bars.length - 1)]];
    const across = step => this.nearest(lanes[lanes.indexOf(lane) + step] ?? lane, clamp(bar.start, this.axis.from, bar.end));
    const moves = {
      ArrowLeft: () => along(lane.bars.indexOf(bar) - 1),
      ArrowRight: () => along(lane.bars.indexOf(bar) + 1),
      Home: () => along(0),
      End: () => along(Infinity),
      ArrowUp: () => across(-1),
      ArrowDown: () => across(1),
    };
    if (![...Object.keys(moves), "Enter", " "].includes(event.key)) return;
    event.preventDefault();
    if (!lanes.includes(lane)) this.stepTo(...this.nearest(lanes.find(each => each.y >= this.scrolled) ?? lanes[0], this.axis.from));
    else if (event.key in moves) this.stepTo(...moves[event.key]());
    else if (event.key === "Enter" && this.subject.lead) this.subject.lead.follow();
    else this.axis.showAround(bar);
  }

  nearest(lane, time) {
    const distance = bar => Math.max(bar.start - time, time - bar.end, 0);
    return [lane, lane.bars.reduce((best, bar) => (distance(bar) < distance(best) || bar.start === time ? bar : best))];
  }

  /** Moves to a bar, and brings it into view: in time, among the lanes, and in the window. */
  stepTo(lane, bar) {
    this.moveTo(lane, bar);
    this.axis.include(bar);
    const { scroller } = this;
    const [top, height] = bandOf(lane, bar);
    if (scroller) scroller.scrollTop = clamp(scroller.scrollTop, top + height + ROW_HEIGHT - scroller.clientHeight, top - ROW_HEIGHT);
    const y = this.canvas.getBoundingClientRect().y + top - this.scrolled;
    const covered = getComputedStyle(document.documentElement);
    const [above, below] = [covered.scrollPaddingTop, covered.scrollPaddingBottom].map(parseFloat);
    scrollBy(0, y - clamp(y, above, innerHeight - below - height));
  }
}
