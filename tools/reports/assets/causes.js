// Where the time goes: on the critical path, and on each pipe.

const TABLE_ROWS = 12;

/** A bar of [name, cycles, colour] parts. */
function stack(parts) {
  const total = parts.reduce((sum, [, cycles]) => sum + cycles, 0);
  return element("div", { className: "stack" }, ...parts.map(([name, cycles, colour]) => interactive(
    element("div", { style: { width: `${100 * cycles / total}%`, background: colour } }),
    () => ({ card: () => card(name, { share: percent(cycles / total), time: duration(cycles) }) }),
  )));
}

function showCriticalPath() {
  const causes = data.path.causes.map(([cause, cycles]) => [cause, cycles, causeColour(cause)]).sort((a, b) => b[1] - a[1]);
  const share = cycles => percent(cycles / report.cycles);
  const legend = causes.map(([cause, cycles, colour]) => swatch(colour, `${cause} ${share(cycles)}`));
  byId("path-causes").append(stack(causes), element("div", { className: "legend" }, ...legend));

  const longest = [...sites].sort((a, b) => b.cycles - a.cycles).slice(0, TABLE_ROWS);
  byId("path-sites").append(table(
    ["Cause", "Of", "Source", "Cycles:", "Share:"],
    longest.map(({ cause, name, place, cycles }) => [
      [swatch(causeColour(cause), cause), name, placeLabel(place), whole(cycles), share(cycles)],
      () => select(placeSubject(place)),
    ]),
  ));
}

function showStalls() {
  const greys = ["sets and barriers", "nothing issued", "done with its task", "task pickup", "no task"];
  const order = name => (name === "busy" ? -2 : greys.indexOf(name));
  const inOrder = names => [...names].sort((a, b) => order(a) - order(b) || a.localeCompare(b));
  const after = report.cycles - report.launch_cycles;
  const [grid, states] = [element("div", { className: "pipe-states" }), new Set()];
  for (const kind of Object.keys(chip.cores)) {
    const own = new Map(data.stalls.pipes.filter(([core]) => core === kind).map(([, pipe, cycles]) => [pipe, cycles]));
    for (const pipe of inPipeOrder(kind, own.keys())) {
      const cycles = own.get(pipe);
      const parts = inOrder(Object.keys(cycles)).map(state => {
        const name = state === "busy" ? `${pipe} busy` : state;
        if (state !== "busy" && cycles[state] > after / 200) states.add(state);
        return [name, cycles[state], causeColour(name)];
      });
      const busy = element("span", { className: "number soft" }, `${percent((cycles.busy ?? 0) / after)} busy`);
      grid.append(element("span", {}, `${kind} ${pipe}`), stack(parts), busy);
    }
  }
  const legend = inOrder(states).map(state => swatch(causeColour(state), state));
  byId("stall-pipes").append(grid, element("div", { className: "legend" }, ...legend));

  byId("stall-waits").append(table(
    ["Pipe", "Held up", "Cause", "Source", "Cycles:"],
    data.stalls.waits.slice(0, Math.max(5, TABLE_ROWS + 2 - data.stalls.pipes.length)).map(([core, pipe, name, reason, place, cycles]) => [
      [`${core} ${pipe}`, name, swatch(causeColour(reason), reason), placeLabel(place), whole(cycles)],
      () => select(placeSubject(place)),
    ]),
  ));
}
