// Where the time goes: on the critical path, and on each pipe.

const TABLE_ROWS = 12;

/** A bar of [name, cycles, colour] parts. */
function stack(parts) {
  const total = parts.reduce((sum, [, cycles]) => sum + cycles, 0);
  return element("div", { className: "stack" }, ...parts.map(([name, cycles, colour]) => interactive(
    element("div", { style: { width: `${100 * cycles / total}%`, background: colour } }),
    `${name} ${percent(cycles / total)}`,
    () => ({ card: () => card(name, { share: percent(cycles / total), time: duration(cycles) }) }),
  )));
}

function showCriticalPath() {
  const causes = data.path.causes.map(([cause, cycles]) => [cause, cycles, causeColour(cause)]).sort((a, b) => b[1] - a[1]);
  const share = cycles => percent(cycles / report.cycles);
  const legend = causes.map(([cause, cycles, colour]) => swatch(colour, `${cause} ${share(cycles)}`));
  const bar = stack(causes);
  byId("path-causes").append(bar, element("div", { className: "legend" }, ...legend));
  new FocusGroup(bar, [[...bar.children]]);

  const longest = [...sites].sort((a, b) => b.cycles - a.cycles).slice(0, TABLE_ROWS);
  byId("path-sites").append(table("The longest parts of the critical path", longest, ({ place }) => select(placeSubject(place)), [
    textColumn("Cause", site => site.cause, site => causeColour(site.cause)),
    textColumn("Of", site => site.name),
    textColumn("Source", site => placeLabel(site.place)),
    { ...numberColumn("Cycles", site => site.cycles), sortsFirst: true },
    numberColumn("Share", site => site.cycles, share),
  ]));
}

function showStalls() {
  const greys = ["sets and barriers", "nothing issued", "done with its task", "task pickup", "no task", "launch"];
  const order = name => (name === "busy" ? -2 : greys.indexOf(name));
  const inOrder = names => [...names].sort((a, b) => order(a) - order(b) || a.localeCompare(b));
  const [grid, states] = [element("div", { className: "pipe-states" }), new Set()];
  for (const kind of Object.keys(chip.cores)) {
    const own = new Map(data.stalls.pipes.filter(([core]) => core === kind).map(([, pipe, cycles]) => [pipe, cycles]));
    for (const pipe of inPipeOrder(kind, own.keys())) {
      const cycles = { ...own.get(pipe), launch: report.launch_cycles };
      const parts = inOrder(Object.keys(cycles)).map(state => {
        const name = state === "busy" ? `${pipe} busy` : state;
        if (state !== "busy" && cycles[state] > report.cycles / 200) states.add(state);
        return [name, cycles[state], causeColour(name)];
      });
      const busy = element("span", { className: "number soft" }, `${percent((cycles.busy ?? 0) / report.cycles)} busy`);
      grid.append(element("span", {}, `${kind} ${pipe}`), stack(parts), busy);
    }
  }
  const legend = inOrder(states).map(state => swatch(causeColour(state), state));
  byId("stall-pipes").append(grid, element("div", { className: "legend" }, ...legend));
  new FocusGroup(grid, [...grid.querySelectorAll(".stack")].map(bar => [...bar.children]));

  const longest = data.stalls.waits.slice(0, Math.max(5, TABLE_ROWS + 2 - data.stalls.pipes.length))
    .map(([core, pipe, name, reason, place, cycles]) => ({ pipe: `${core} ${pipe}`, name, reason, place, cycles }));
  byId("stall-waits").append(table("The longest stalls", longest, ({ place }) => select(placeSubject(place)), [
    textColumn("Pipe", stall => stall.pipe),
    textColumn("Held up", stall => stall.name),
    textColumn("Cause", stall => stall.reason, stall => causeColour(stall.reason)),
    textColumn("Source", stall => placeLabel(stall.place)),
    { ...numberColumn("Cycles", stall => stall.cycles), sortsFirst: true },
  ]));
}

function showRankWaits() {
  const longest = waits.filter(wait => wait.signal).sort((a, b) => b.held - a.held).slice(0, TABLE_ROWS);
  byId("waits").hidden = !longest.length;
  byId("waits").append(table("The longest waits between ranks", longest, wait => timeline.reveal(waitSubject(wait)), [
    textColumn("Waiting", wait => `rank ${wait.rank}`),
    textColumn("Source", wait => placeLabel(wait.place)),
    textColumn("Last signal from", wait => signalLabel(wait.signal)),
    { ...numberColumn("Cycles", wait => wait.held), sortsFirst: true },
  ]));
}
