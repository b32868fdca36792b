// The figures at the top, what is known of the values, the hazards, and what was left out.

function showSummary() {
  const figure = (name, value, detail, className) =>
    element("div", { className: "figure" }, name, element("b", className ? { className } : {}, value), detail);
  const used = Object.entries(report.cores_used).filter(([, count]) => count).map(([kind, count]) => `${count} ${kind}`);
  const hazards = data.faults.filter(([kind]) => kind !== "mismatch").length;
  const [[, verdict]] = data.findings;
  const ratio = report.bound_cycles ? `${(report.cycles / report.bound_cycles).toFixed(2)}×` : "–";
  byId("figures").append(
    figure("Simulated time", micros(report.cycles), counted(report.cycles, "cycle")),
    figure("Against the lower bound", ratio, `of ${counted(report.bound_cycles, "cycle")}`),
    figure("Tasks", whole(report.tasks), [counted(report.leaves, "leaf", "leaves"), ...used].join(", ") + (data.ranks > 1 ? `, ${data.ranks} ranks` : "")),
    figure("Global traffic", bytes(report.gm_read_bytes + report.gm_write_bytes), `${bytes(report.gm_write_bytes)} of it written`),
    figure("Hazards", hazards ? whole(hazards) : "none", `values ${verdict}`, data.faults.length ? "bad" : "good"),
  );

  byId("findings").hidden = data.findings.length < 2;
  byId("findings").append(element("dl", {}, ...data.findings.flatMap(([label, text, className, detail]) =>
    [element("dt", {}, label), element("dd", {}, element("span", { className }, text), detail)])));

  const located = ([message, place]) =>
    element("div", {}, message, " ", place === NOWHERE ? "" : link(placeLabel(place), () => select(placeSubject(place))));
  fillList("faults", data.faults.map(([kind, messages]) => [element("b", { className: "bad" }, kind), ...messages.map(located)]));
  new FocusGroup(byId("faults"), [...byId("faults").querySelectorAll("button")].map(button => [button]));
  fillList("omissions", data.omissions.map(note => [note]));
}

/** What stands in for the stalls and the buffers of a run that has no record. */
function showUse() {
  const gauge = (name, share, colour, detail) => [
    element("span", {}, name),
    element("div", { className: "stack gauge" }, element("div", { style: { width: `${100 * share}%`, background: colour } })),
    element("span", { className: "number soft" }, detail),
  ];
  const pipes = Object.entries(report.pipes).flatMap(([kind, own]) => Object.entries(own)
    .filter(([, use]) => use.max_cycles)
    .map(([pipe, use]) => [`${kind} ${pipe}`, use.mean_cycles / report.cycles, PIPE_COLOURS[pipe]]));
  byId("use-pipes").append(...pipes.flatMap(([name, share, colour]) => gauge(name, share, colour, `${percent(share)} busy`)));
  byId("use-memories").append(...data.on_chip.flatMap(([space, share, detail]) =>
    gauge(space, share, "var(--grey2)", `${percent(share)} used, ${detail}`)));
}

function fillList(id, items) {
  byId(id).hidden = !items.length;
  byId(id).append(element("ul", {}, ...items.map(item => element("li", {}, ...item))));
}
