// One task of a leaf: its pipes, and below them its buffers by address, a panel for each memory.

/** A task with more starts zoomed in, since they would run together. */
const FIRST_LIFETIMES = 200;

class Buffers {
  constructor() {
    this.canvas = byId("buffer-chart");
    this.rows = [];
    this.panels = [];
    this.height = RULER;
    this.axis = new TimeAxis(this.canvas, this.canvas, byId("buffer-zoom"), () => this.draw());
    this.cursor = new Cursor(this.canvas, this.axis, () => [...this.rows, ...this.panels].sort((a, b) => a.y - b.y));
    byId("on-chip").append(...data.on_chip.map(([space, share, detail]) =>
      element("span", {}, element("b", {}, space), ` ${percent(share)} used, ${detail}`)));
    const menu = byId("buffer-leaf");
    for (const leaf of leaves) menu.append(element("option", {}, leaf.name));
    menu.onchange = () => select(leafSubject(leaves[menu.selectedIndex]));
    selectionListeners.push(({ leaf }) => leaf && leaf !== this.leaf && this.show(leaf));
    if (leaves.length) this.show(leaves.reduce((a, b) => (b.active > a.active ? b : a)));
  }

  show(leaf) {
    const task = tasks.get(leaf.sample);
    Object.assign(this, { leaf, rows: [], panels: [], height: RULER });
    byId("buffer-leaf").selectedIndex = leaf.number;
    if (!task) return this.axis.redraw();
    const cut = task.cut === null ? "" : ", cut short";
    byId("buffer-task").replaceChildren(link(`task ${task.number} on ${task.parts[0].core.name}${cut}`, taskLead(task).follow));

    const buffers = leaf.buffers.map(([name, type, space, address, size]) => ({ name, type, space, address, size }));
    const lives = leaf.lifetimes.map(([buffer, core, writer, start, written, end, firstRead]) =>
      ({ buffer: buffers[buffer], core: cores[core], writer: kinds[writer], start, written, end, firstRead }));
    for (const { core } of task.parts) {
      const prefix = task.parts.length > 1 ? `${core.kind} ${core.name.split(" ").pop()} ` : "";
      const byPipe = groupBy(instructionsOf(task).filter(each => each.core === core), each => each.kind.pipe);
      for (const pipe of inPipeOrder(core.kind, byPipe.keys())) {
        const [name, bars] = [prefix + pipe, byPipe.get(pipe)];
        this.rows.push({ pipe, name, bars, y: this.height, height: ROW_HEIGHT, subject: instructionSubject });
        this.height += ROW_HEIGHT;
      }
      const bySpace = groupBy(lives.filter(life => life.core === core), life => life.buffer.space);
      for (const [space, own] of bySpace) this.addPanel(space, own, bySpace.size * task.parts.length);
      this.height += 14;
    }
    this.axis.limit(task.start, task.cut ?? task.end);
    const last = lives[FIRST_LIFETIMES];
    if (last) this.axis.show(task.start, last.start);
    byId("buffer-task").append(last ? "zoomed to its start" : "");
  }

  addPanel(space, lives, count) {
    const peak = lives.reduce((most, { buffer }) => Math.max(most, buffer.address + buffer.size), 1);
    const height = Math.max(64, 260 / count);
    const y = this.height + 12;
    // Addresses grow upwards.
    const band = ({ buffer: { address, size } }) => [y + height * (1 - (address + size) / peak), Math.max(height * size / peak, 1.5)];
    this.panels.push({ space, bars: lives, peak, y, height, band, subject: lifetimeSubject });
    this.height += height + 12;
  }

  draw() {
    const painter = new Painter(this.canvas, this.axis, this.height);
    painter.grid(true);
    for (const { pipe, name, bars, y } of this.rows) {
      painter.text(name, GUTTER - 8, y + ROW_HEIGHT / 2, themed("soft"), "right");
      painter.instructions(bars, pipe, y + 1, ROW_HEIGHT - 2);
    }
    for (const panel of this.panels) this.drawPanel(painter, panel);
    painter.dependence(each => {
      const row = this.rows.find(({ bars }) => bars.includes(each));
      return row && row.y + ROW_HEIGHT / 2;
    });
    this.cursor.draw(painter);
  }

  drawPanel(painter, panel) {
    const { space, bars, peak, y, height } = panel;
    const ink = themed("ink");
    painter.fill(themed("grey5"), GUTTER, y, this.axis.width, height, 0.45);
    painter.text(space, 0, y + height / 2 - 7, ink);
    painter.text(`${percent(peak / chip.memories[space])} in this task`, 0, y + height / 2 + 7);
    painter.text(bytes(peak), GUTTER - 8, y + 5, themed("soft"), "right");
    painter.text("0", GUTTER - 8, y + height - 5, themed("soft"), "right");
    const painted = new Map();
    for (const life of bars) {
      const { buffer, start, written, end, firstRead } = life;
      const [left, width] = painter.extent(start, end);
      if (!width || left + width < (painted.get(buffer) ?? 0) + 1) continue;
      painted.set(buffer, left + width);
      const [top, full] = panel.band(life);
      const [colour, band] = [PIPE_COLOURS[life.writer.pipe], full > 3 ? full - 1 : full];
      const alpha = emphasis(life.writer.place, tasks.get(this.leaf.sample));
      if (width < 2) painter.fill(colour, left, top, 1, band, 0.6 * alpha);
      else {
        painter.span(colour, start, written, top, band, 0.85 * alpha);
        painter.span(colour, written, firstRead ?? end, top, band, 0.2 * alpha);
        painter.span(colour, Math.max(firstRead ?? end, written), end, top, band, 0.45 * alpha);
      }
      if (width > 6) {
        for (const x of [this.axis.x(start), this.axis.x(end) - 1]) if (x >= GUTTER) painter.fill(ink, x, top, 1, band, 0.6 * alpha);
      }
      if (band > 10) painter.label(buffer.name || life.writer.name, start, end, top + band / 2, ink);
    }
  }
}
