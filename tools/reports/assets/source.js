// The side panel: what is selected, and the source with each line's share of the run and of the critical path.

const HEATS = [
  { name: "ops", title: "Share of the ops that this line leads", colour: "240 134 43", cycles: place => places[place].cycles },
  data.is_recorded && { name: "path", title: "Share of the critical path", colour: "61 132 230", cycles: place => data.path.places[place] },
].filter(Boolean);

function heatCell({ name, title, colour, cycles }, place) {
  const share = place === NOWHERE ? 0 : cycles(place) / report.cycles;
  const style = share ? { background: `rgb(${colour} / ${0.1 + 0.7 * Math.sqrt(share)})` } : {};
  return element("span", { className: `heat ${name}`, style, title }, share ? percent(share) : "");
}

function showSource() {
  const pane = byId("source");
  const rows = [];
  for (const file of data.files) {
    pane.append(element("h2", {}, file.name));
    if (!file.is_quoted) pane.append(element("p", { className: "hint" }, "The program names this file, but its text is not included."));
    const legend = HEATS.map(({ name, title }) => element("span", { className: "heat", title }, name));
    pane.append(element("div", { className: "heats soft" }, ...legend));
    let previous = 0;
    for (const [line, column, text, place] of file.rows) {
      const row = element(
        "div",
        { className: line > previous + 1 ? "row apart" : "row" },
        ...HEATS.map(heat => heatCell(heat, place)),
        element("span", { className: "line" }, column ? `${line}:${column}` : line),
        file.is_quoted ? element("code", {}, ...highlighted(text, file.name)) : element("code", { className: "soft" }, opsAt(place)),
      );
      if (place !== NOWHERE) {
        row.classList.add("placed");
        row.role = "button";
        if (faultsOf(place)) {
          row.classList.add("faulty");
          row.append(element("span", { className: "fault" }, faultsOf(place)));
        }
        row.onclick = () => select(selection.isLine && selection.place === place ? {} : placeSubject(place));
        rows[place] = row;
      }
      pane.append(row);
      previous = line;
    }
  }

  const lines = new FocusGroup(pane, [...pane.querySelectorAll(".placed")].map(row => [row]));
  let marked;
  selectionListeners.push(chosen => {
    marked?.classList.remove("chosen");
    marked = rows[chosen.place];
    marked?.classList.add("chosen");
    marked?.scrollIntoView({ block: "nearest" });
    lines.enterAt(marked);
    showDetails(chosen);
  });
}

const opsAt = place => some(places[place].ops.flatMap(op => [op.op, ...op.fused].filter((_, n) => op.places[n] === place)));

/** Greys out a comment, and in MLIR the types at the end of an op. */
function highlighted(text, file) {
  const at = text.search(file.endsWith(".py") ? /(^|\s)#/ : /(^|\s)\/\/| : \(/);
  return at < 0 ? [text] : [text.slice(0, at), element("span", { className: "soft" }, text.slice(at))];
}

function showDetails({ card: describe, lead }) {
  const help = "Click a bar, a point or a row to find its source line. Click a line to pick out its instructions " +
    "and buffers. Beside a line are its shares of the run: by the table of ops, and by the critical path. " +
    "Tab, the arrow keys and Enter work everywhere.";
  const details = byId("details");
  details.replaceChildren(describe ? describe() : element("p", { className: "hint" }, help));
  if (lead) details.querySelector("h2").after(link(lead.label, lead.follow));
}
