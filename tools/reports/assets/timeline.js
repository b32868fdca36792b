// The timeline: the critical path and the traffic above, then a row for each core, which opens into its pipes.

const PATH_TOP = RULER + 2;
const PATH_HEIGHT = 18;
const TRAFFIC_TOP = PATH_TOP + PATH_HEIGHT + 6;
const TRAFFIC_HEIGHT = 34;
const ROW_HEIGHT = 17;

class Timeline {
  constructor() {
    this.scroller = byId("timeline-scroll");
    this.axis = new TimeAxis(byId("timeline-body"), byId("timeline-zoom"), () => {
      this.drawHead();
      this.drawRows();
    });
    this.axis.limit(0, report.cycles);
    // Nothing happens during the launch, so only its end is in view at first.
    this.axis.show(Math.max(0, report.launch_cycles - (report.cycles - report.launch_cycles) / 16), report.cycles);
    this.axis.attach(byId("timeline-head"), (x, y) => this.headSubject(x, y));
    this.axis.attach(byId("timeline-body"), (x, y) => this.rowSubject(x, y + this.scroller.scrollTop));
    this.scroller.onscroll = () => this.axis.redraw();

    // The first core of each kind that the critical path visits starts open.
    const visited = path.map(segment => segment.core).filter(Boolean);
    this.open = new Set(Object.keys(chip.cores).map(kind => visited.find(core => core.kind === kind)));
    for (const [core, own] of groupBy(path.filter(segment => segment.core), segment => segment.core)) {
      core.critical = groupBy(own, segment => segment.site.cause.split(" ")[0]);
    }
    this.layOut();
    const pipes = Object.keys(PIPE_COLOURS).filter(pipe => cores.some(core => core.pipes.has(pipe)));
    byId("timeline-legend").append(...pipes.map(pipe => swatch(PIPE_COLOURS[pipe], pipe)));
  }

  /** Brings a task into view, with its pipes. */
  reveal(task) {
    for (const { core } of task.parts) this.open.add(core);
    this.layOut();
    this.axis.showAround({ start: task.picked, end: task.end });
    this.scroller.scrollTop = this.rows.find(row => row.core === task.parts[0].core).y - 2 * ROW_HEIGHT;
    byId("timeline").scrollIntoView({ block: "nearest" });
  }

  layOut() {
    const closed = Math.max(3, Math.min(ROW_HEIGHT, Math.floor(260 / cores.length)));
    const waitsByRank = groupBy(waits, wait => wait.rank);
    this.rows = [];
    let y = 2;
    const add = (row, height) => {
      this.rows.push({ ...row, y, height });
      y += height;
    };
    cores.forEach((core, number) => {
      const before = cores[number - 1];
      const isFirst = before?.kind !== core.kind || before.rank !== core.rank;
      if (before && (isFirst || this.open.has(core) || this.open.has(before))) y += 6;
      add({ core }, this.open.has(core) ? ROW_HEIGHT : closed);
      if (this.open.has(core)) for (const pipe of inPipeOrder(core.kind, core.pipes)) add({ core, pipe }, ROW_HEIGHT);
      const own = cores[number + 1]?.rank !== core.rank && waitsByRank.get(core.rank);
      if (own) add({ waits: own }, ROW_HEIGHT);
    });
    this.height = y + 6;
    byId("timeline-rows").style.height = `${this.height}px`;
    this.axis.redraw();
  }

  static instructionsOn(core, pipe) {
    core.byPipe ??= groupBy(
      core.bars.flatMap(part => instructionsOf(part.task)).filter(each => each.core === core),
      each => each.kind.pipe,
    );
    return core.byPipe.get(pipe) ?? [];
  }

  drawHead() {
    const painter = new Painter(byId("timeline-head"), this.axis, TRAFFIC_TOP + TRAFFIC_HEIGHT + 4);
    painter.grid(true);
    painter.text("critical path", 0, PATH_TOP + PATH_HEIGHT / 2, themed("ink"));
    const colours = new Map(data.path.causes.map(([cause]) => [cause, causeColour(cause)]));
    // Where segments are thinner than a pixel, the one under the pixel's middle is drawn.
    painter.visible(path, ({ site, start, end, task }) => {
      const [left, width] = painter.extent(start, end);
      const [first, last] = [Math.round(left), Math.round(left + width)];
      if (first === last) return;
      const alpha = emphasis(site.place, task);
      painter.fill(colours.get(site.cause), first, PATH_TOP, last - first, PATH_HEIGHT, alpha);
      const isWork = site.cause.endsWith("busy");
      painter.label(isWork ? site.name : site.cause, start, end, PATH_TOP + PATH_HEIGHT / 2, isWork ? "#fff" : themed("ink"));
    });
    this.drawTraffic(painter);
    painter.range();
  }

  drawTraffic(painter) {
    const [interval, read, written] = data.traffic;
    const hbm = chip.hbm * data.ranks;
    const scale = TRAFFIC_HEIGHT / Math.max(hbm, ...read.map((rate, n) => rate + written[n]));
    const bottom = TRAFFIC_TOP + TRAFFIC_HEIGHT;
    painter.text("gm traffic", 0, TRAFFIC_TOP + TRAFFIC_HEIGHT / 2, themed("ink"));
    for (let x = GUTTER; x < this.axis.width; x++) {
      const n = this.trafficInterval(x + 0.5);
      if (!interval || !(n in read)) continue;
      painter.fill(PIPE_COLOURS.MTE2, x, bottom, 1, -read[n] * scale, 0.55);
      painter.fill(PIPE_COLOURS.MTE3, x, bottom - read[n] * scale, 1, -written[n] * scale, 0.55);
    }
    const level = Math.round(bottom - hbm * scale);
    for (let x = GUTTER; x < this.axis.width; x += 6) painter.fill(themed("soft"), x, level, 3, 1, 0.7);
    painter.text("HBM", GUTTER - 4, level, themed("soft"), "right");
  }

  trafficInterval(x) {
    return Math.floor((this.axis.time(x) - report.launch_cycles) / data.traffic[0]);
  }

  drawRows() {
    const { scrollTop, clientHeight } = this.scroller;
    const painter = new Painter(byId("timeline-body"), this.axis, Math.min(clientHeight, this.height));
    painter.grid(false);
    const shown = this.rows.filter(row => row.y + row.height > scrollTop && row.y < scrollTop + clientHeight);
    let labelled = -Infinity;
    shown.forEach((row, number) => {
      const [y, isOpen] = [row.y - scrollTop, this.open.has(row.core)];
      if (row.waits) return this.drawWaits(painter, row, y);
      if (row.pipe) this.drawPipe(painter, row, y);
      else this.drawTasks(painter, row, y);
      // Thin rows have no room for a name each.
      const middle = y + row.height / 2;
      const crowdsNext = shown.slice(number + 1, number + 4).some(next => (next.waits || this.open.has(next.core)) && next.y - row.y < 10);
      if (!isOpen && (middle - labelled < 15 || crowdsNext || middle < 5)) return;
      labelled = middle;
      if (row.pipe) painter.text(row.pipe, GUTTER - 8, middle, themed("soft"), "right");
      else painter.text(`${isOpen ? "▾" : "▸"} ${row.core.name}`, 0, middle, themed(isOpen ? "ink" : "soft"));
    });
    painter.dependence(({ core, kind }) => {
      const row = this.rows.find(each => each.core === core && each.pipe === kind.pipe);
      return row && row.y + row.height / 2 - scrollTop;
    });
    painter.range();
  }

  drawTasks(painter, { core, height }, y) {
    const [grey, ink] = [themed("grey4"), themed("ink")];
    let painted = -1;
    painter.visible(core.bars, ({ task, end }) => {
      const [left, width] = painter.extent(task.picked, end);
      if (left + width < painted + 1) return;
      painted = left + width;
      if (width < 3) return painter.fill(task.leaf.colour, left, y, Math.max(width, 1), height - 1);
      painter.span(grey, task.picked, task.start, y, height - 1);
      painter.span(task.leaf.colour, task.start, end, y, height - 1);
      if (height > 12) painter.label(task.leaf.name, task.start, end, y + height / 2 - 0.5, "#1c2330");
      if (task.critical) painter.span(ink, task.picked, end, y + height - 2, 1.5);
    });
    const chosen = !selection.instruction && selection.task?.parts.find(part => part.core === core);
    if (chosen) painter.outline(chosen.start, chosen.end, y, height - 1, themed("accent"));
  }

  drawWaits(painter, { waits, height }, y) {
    painter.text(waits[0].track, 10, y + height / 2);
    painter.visible(waits, ({ start, arrived, end }) => {
      painter.span(BETWEEN_CORES, start, arrived, y + 2, height - 3, 0.5);
      painter.span(themed("grey4"), Math.max(start, arrived), end, y + 2, height - 3);
      painter.label("waits for signals", start, arrived, y + height / 2, themed("ink"));
    });
  }

  drawPipe(painter, { core, pipe, height }, y) {
    painter.span(themed("grey5"), 0, report.cycles, y + 1, height - 2, 0.45);
    painter.visible(core.bars, ({ task, end, busy }) => {
      const from = task.packed ? task.cut : task.start;
      if (from === null || !busy[pipe]) return;
      const share = busy[pipe] / (end - task.start);
      painter.span(PIPE_COLOURS[pipe], from, end, y + height - 1, -(height - 2) * share, 0.4);
      painter.label(`folded, ${percent(share)} busy`, from, end, y + height / 2, themed("ink"));
    });
    painter.instructions(Timeline.instructionsOn(core, pipe), pipe, y + 1, height - 2);
    const ink = themed("ink");
    painter.visible(core.critical?.get(pipe) ?? [], ({ start, end }) => painter.span(ink, start, end, y + height - 2, 1.5));
  }

  headSubject(x, y) {
    if (x < GUTTER || y < PATH_TOP) return null;
    if (y >= TRAFFIC_TOP) {
      const [read, written] = data.traffic.slice(1).map(rates => rates[this.trafficInterval(x)] ?? 0);
      const facts = { read, written, "HBM gives": chip.hbm * data.ranks, "L2 gives": chip.l2 * data.ranks };
      for (const name of Object.keys(facts)) facts[name] = gigabytesPerSecond(facts[name]);
      return { card: () => card("Traffic to global memory", facts) };
    }
    const segment = this.axis.barAt(path, x);
    if (!segment) return null;
    const { site, start, end, task, core } = segment;
    const facts = { "of": site.name, "on": core?.name, "starts at": duration(start), "takes": duration(end - start), "source": placeLabel(site.place) };
    return { place: site.place, task, leaf: task?.leaf, start, end, card: () => card(site.cause, facts) };
  }

  rowSubject(x, y) {
    const row = this.rows.find(each => each.y <= y && y < each.y + each.height);
    if (!row) return null;
    if (row.waits) {
      const wait = x >= GUTTER && this.axis.barAt(row.waits, x);
      return wait ? waitSubject(wait) : null;
    }
    const { core, pipe } = row;
    if (x < GUTTER) {
      const activate = () => {
        if (!this.open.delete(core)) this.open.add(core);
        this.layOut();
      };
      return { activate, card: () => card(core.name, { click: this.open.has(core) ? "hides its pipes" : "shows its pipes" }) };
    }
    const instruction = pipe && this.axis.barAt(Timeline.instructionsOn(core, pipe), x);
    if (instruction) return instructionSubject(instruction);
    const part = this.axis.barAt(core.bars, x);
    return part && (!pipe || !part.task.packed || part.task.cut !== null) ? taskSubject(part.task, part) : null;
  }
}
