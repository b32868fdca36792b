// The timeline: the critical path and the traffic above, then a row for each core, which opens into its pipes.

const PATH_TOP = RULER + 2;
const PATH_HEIGHT = 18;
const TRAFFIC_TOP = PATH_TOP + PATH_HEIGHT + 6;
const TRAFFIC_HEIGHT = 34;
const ROW_HEIGHT = 17;
const NAME_HEIGHT = 15;

class Timeline {
  constructor() {
    this.scroller = byId("timeline-scroll");
    this.axis = new TimeAxis(byId("timeline-chart"), byId("timeline-body"), byId("timeline-zoom"), () => {
      this.drawHead();
      this.drawRows();
    });
    this.axis.limit(0, report.cycles);
    // Nothing happens during the launch, so only its end is in view at first.
    this.axis.show(Math.max(0, report.launch_cycles - (report.cycles - report.launch_cycles) / 16), report.cycles);
    const head = Timeline.headLanes();
    this.headCursor = new Cursor(byId("timeline-head"), this.axis, () => head);
    this.cursor = new Cursor(byId("timeline-body"), this.axis, () => this.rows, this.scroller);
    this.scroller.onscroll = () => this.axis.redraw();

    // The first core of each kind that the critical path visits starts open.
    const visited = path.map(segment => segment.core).filter(Boolean);
    this.open = new Set(Object.keys(chip.cores).map(kind => visited.find(core => core.kind === kind)));
    for (const [core, own] of groupBy(path.filter(segment => segment.core), segment => segment.core)) {
      core.critical = groupBy(own, segment => segment.site.cause.split(" ")[0]);
    }
    this.addRows();
    this.layOut();
    const pipes = Object.keys(PIPE_COLOURS).filter(pipe => cores.some(core => core.pipes.has(pipe)));
    byId("timeline-legend").append(...pipes.map(pipe => swatch(PIPE_COLOURS[pipe], pipe)));
  }

  static headLanes() {
    const [length, read, written] = data.traffic;
    const traffic = read.map((rate, n) => {
      const start = report.launch_cycles + n * length;
      return { start, end: start + length, read: rate, written: written[n] };
    });
    const trafficSubject = ({ read, written }) => {
      const rates = Object.entries({ read, written, "HBM gives": chip.hbm * data.ranks, "L2 gives": chip.l2 * data.ranks });
      const facts = Object.fromEntries(rates.map(([name, rate]) => [name, gigabytesPerSecond(rate)]));
      return { card: () => card("Traffic to global memory", facts) };
    };
    return [
      { y: PATH_TOP, height: PATH_HEIGHT, bars: path, subject: segmentSubject },
      { y: TRAFFIC_TOP, height: TRAFFIC_HEIGHT, bars: length ? traffic : [], subject: trafficSubject },
    ];
  }

  /** Gives each core its rows, which are lanes of the cursor, and the button with its name. */
  addRows() {
    this.waitRows = new Map([...groupBy(waits, wait => wait.rank)].map(([rank, bars]) => [rank, { bars, subject: waitSubject }]));
    for (const core of cores) {
      core.row = { core, bars: core.bars, subject: part => taskSubject(part.task, part) };
      core.pipeRows = inPipeOrder(core.kind, core.pipes).map(pipe => Timeline.pipeRow(core, pipe));
      core.button = element("button", { onclick: () => this.toggle(core) }, core.name);
      byId("timeline-names").append(core.button);
    }
    this.names = new FocusGroup(byId("timeline-names"));
    // A core that has been open keeps its name, so that the name stays under the pointer as the core closes.
    this.named = new Set(this.open);
    byId("timeline-tall").onchange = () => this.layOut();
  }

  static pipeRow(core, pipe) {
    let bars;
    const folded = core.bars.filter(({ task, busy }) => busy[pipe] && (!task.packed || task.cut !== null));
    return {
      core,
      pipe,
      get bars() {
        const rest = part => ({ part, start: part.task.cut ?? part.task.start, end: part.end });
        return bars ??= [...Timeline.instructionsOn(core, pipe), ...folded.map(rest)].sort((a, b) => a.start - b.start);
      },
      subject: bar => (bar.part ? taskSubject(bar.part.task, bar.part) : instructionSubject(bar)),
    };
  }

  toggle(core) {
    if (!this.open.delete(core)) this.open.add(core);
    this.named.add(core);
    this.layOut();
  }

  /** Selects the subject of a task or a wait, and zooms to it. A task's cores open. */
  reveal(subject) {
    const { task, wait } = subject;
    for (const { core } of task?.parts ?? []) if (!this.open.has(core)) this.toggle(core);
    const [row, bar] = wait ? [this.waitRows.get(wait.rank), wait] : [task.parts[0].core.row, task.parts[0]];
    this.axis.showAround(subject);
    this.scroller.scrollTop = row.y - 2 * ROW_HEIGHT;
    this.cursor.moveTo(row, bar, subject);
    byId("timeline").scrollIntoView({ block: "nearest" });
    this.cursor.canvas.focus({ preventScroll: true });
  }

  /** Closed rows are thin, so that a whole chip is in view. Only as many of them as have room get a name. */
  layOut() {
    const closed = byId("timeline-tall").checked ? ROW_HEIGHT : clamp(Math.floor(260 / cores.length), 3, ROW_HEIGHT);
    this.rows = [];
    let [y, nameEnd] = [2, 0];
    const add = (row, height) => {
      this.rows.push(Object.assign(row, { y, height }));
      y += height;
    };
    cores.forEach((core, number) => {
      const [before, isOpen] = [cores[number - 1], this.open.has(core)];
      const isFirst = before?.kind !== core.kind || before.rank !== core.rank;
      if (isFirst || this.named.has(core)) y = Math.max(y, nameEnd);
      if (before && (isFirst || this.open.has(before))) y += 6;
      Object.assign(core.button, { hidden: y < nameEnd, ariaExpanded: isOpen }).style.top = `${y}px`;
      if (!core.button.hidden) nameEnd = y + NAME_HEIGHT;
      add(core.row, isOpen ? ROW_HEIGHT : closed);
      if (isOpen) for (const row of core.pipeRows) add(row, ROW_HEIGHT);
      if (cores[number + 1]?.rank !== core.rank && this.waitRows.has(core.rank)) {
        y = Math.max(y, nameEnd);
        add(this.waitRows.get(core.rank), ROW_HEIGHT);
      }
    });
    // A rank may only wait, and have no core at work.
    for (const row of this.waitRows.values()) if (!this.rows.includes(row)) add(row, ROW_HEIGHT);
    this.height = Math.max(y, nameEnd) + 6;
    byId("timeline-rows").style.height = `${this.height}px`;
    this.names.arrange(cores.filter(core => !core.button.hidden).map(core => [core.button]));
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
    this.headCursor.draw(painter);
  }

  drawTraffic(painter) {
    const [length, read, written] = data.traffic;
    const hbm = chip.hbm * data.ranks;
    const scale = TRAFFIC_HEIGHT / Math.max(hbm, ...read.map((rate, n) => rate + written[n]));
    const bottom = TRAFFIC_TOP + TRAFFIC_HEIGHT;
    painter.text("gm traffic", 0, TRAFFIC_TOP + TRAFFIC_HEIGHT / 2, themed("ink"));
    for (let x = GUTTER; x < this.axis.width; x++) {
      const n = Math.floor((this.axis.time(x + 0.5) - report.launch_cycles) / length);
      if (!length || !(n in read)) continue;
      painter.fill(PIPE_COLOURS.MTE2, x, bottom, 1, -read[n] * scale, 0.55);
      painter.fill(PIPE_COLOURS.MTE3, x, bottom - read[n] * scale, 1, -written[n] * scale, 0.55);
    }
    const level = Math.round(bottom - hbm * scale);
    for (let x = GUTTER; x < this.axis.width; x += 6) painter.fill(themed("soft"), x, level, 3, 1, 0.7);
    painter.text("HBM", GUTTER - 4, level, themed("soft"), "right");
  }

  drawRows() {
    const { scrollTop, clientHeight } = this.scroller;
    const painter = new Painter(byId("timeline-body"), this.axis, Math.min(clientHeight, this.height));
    painter.grid(false);
    for (const row of this.rows) {
      const y = row.y - scrollTop;
      if (y + row.height <= 0 || y >= clientHeight) continue;
      if (row.pipe) this.drawPipe(painter, row, y);
      else if (row.core) this.drawTasks(painter, row, y);
      else this.drawWaits(painter, row, y);
    }
    const middle = row => row && row.y + row.height / 2 - scrollTop;
    painter.dependence(({ core, kind }) => middle(this.rows.find(row => row.core === core && row.pipe === kind.pipe)));
    const { rank, signal } = selection.wait ?? {};
    if (signal?.task) painter.arrow(signal.sent, middle(signal.task.parts[0].core.row), signal.arrived, middle(this.waitRows.get(rank)));
    this.cursor.draw(painter);
  }

  drawTasks(painter, { core, height }, y) {
    const [grey, ink] = [themed("grey4"), themed("ink")];
    let painted = -1;
    painter.visible(core.bars, ({ task, end }) => {
      const [left, width] = painter.extent(task.picked, end);
      if (left + width < painted + 1) return;
      painted = left + width;
      const alpha = taskEmphasis(task);
      if (width < 3) return painter.fill(task.leaf.colour, left, y, Math.max(width, 1), height - 1, alpha);
      painter.span(grey, task.picked, task.start, y, height - 1, alpha);
      painter.span(task.leaf.colour, task.start, end, y, height - 1, alpha);
      if (height > 12) painter.label(task.leaf.name, task.start, end, y + height / 2 - 0.5, "#1c2330");
      if (task.critical) painter.span(ink, task.picked, end, y + height - 2, 1.5);
    });
    const chosen = !selection.instruction && selection.task?.parts.find(part => part.core === core);
    if (chosen) painter.outline(chosen.start, chosen.end, y, height - 1, themed("accent"));
  }

  drawWaits(painter, { bars, height }, y) {
    painter.text(bars[0].track, 10, y + height / 2);
    painter.visible(bars, ({ start, arrived, end, signal }) => {
      painter.span(BETWEEN_CORES, start, arrived, y + 2, height - 3, 0.5);
      painter.span(themed("grey4"), Math.max(start, arrived), end, y + 2, height - 3);
      const labels = signal ? [`waits for ${signalLabel(signal)}`, `rank ${signal.rank}`] : [];
      labels.some(text => painter.label(text, start, arrived, y + height / 2, themed("ink")));
    });
  }

  drawPipe(painter, { core, pipe, height }, y) {
    painter.text(pipe, GUTTER - 8, y + height / 2, themed("soft"), "right");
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
}
