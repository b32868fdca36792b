// The side panel: what is selected, and the source with each line's share of the critical path.

function showSource() {
  const pane = byId("source");
  const rows = [];
  if ([...tasks.values()].some(task => task.place !== task.leaf.place)) {
    const note = "Where several parts of the program share a leaf, its instructions count for the lines of the first.";
    pane.append(element("p", { className: "hint" }, note));
  }
  for (const file of data.files) {
    pane.append(element("h2", {}, file.name));
    if (!file.is_quoted) pane.append(element("p", { className: "hint" }, "The program names this file, but its text is not included."));
    let previous = 0;
    for (const [line, column, text, place] of file.rows) {
      const share = (data.path.places[place] ?? 0) / report.cycles;
      const isHot = place !== NOWHERE && share > 0;
      const style = isHot ? { background: `rgb(240 134 43 / ${0.1 + 0.8 * Math.sqrt(share)})` } : {};
      const row = element(
        "div",
        { className: line > previous + 1 ? "row apart" : "row" },
        element("span", { className: "heat", style, title: "Share of the critical path" }, isHot ? percent(share) : ""),
        element("span", { className: "line" }, column ? `${line}:${column}` : line),
        element("code", {}, ...highlighted(text, file.name)),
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

/** Greys out a comment, and in MLIR the types at the end of an op. */
function highlighted(text, file) {
  const at = text.search(file.endsWith(".py") ? /(^|\s)#/ : /(^|\s)\/\/| : \(/);
  return at < 0 ? [text] : [text.slice(0, at), element("span", { className: "soft" }, text.slice(at))];
}

function showDetails({ card: describe, lead }) {
  const help = "Click a bar, a point or a row to find its source line. Click a line to pick out its instructions " +
    "and buffers. The figure beside a line is its share of the critical path. Tab, the arrow keys and Enter " +
    "work everywhere.";
  const details = byId("details");
  details.replaceChildren(describe ? describe() : element("p", { className: "hint" }, help));
  if (lead) details.querySelector("h2").after(link(lead.label, lead.follow));
}
