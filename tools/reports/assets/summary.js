// The figures at the top, the hazards, and what was left out.

function showSummary() {
  const figure = (name, value, detail, className) =>
    element("div", { className: "figure" }, name, element("b", className ? { className } : {}, value), detail);
  const used = Object.entries(report.cores_used).filter(([, count]) => count).map(([kind, count]) => `${count} ${kind}`);
  const hazards = data.faults.filter(([kind]) => kind !== "mismatch").length;
  const values = { true: "values match the reference", false: "values differ", null: "values not checked" }[data.matches];
  const ratio = report.bound_cycles ? `${(report.cycles / report.bound_cycles).toFixed(2)}×` : "–";
  byId("figures").append(
    figure("Simulated time", micros(report.cycles), counted(report.cycles, "cycle")),
    figure("Against the lower bound", ratio, `of ${counted(report.bound_cycles, "cycle")}`),
    figure("Tasks", whole(report.tasks), [counted(report.leaves, "leaf", "leaves"), ...used].join(", ") + (data.ranks > 1 ? `, ${data.ranks} ranks` : "")),
    figure("Global traffic", bytes(report.gm_read_bytes + report.gm_write_bytes), `${bytes(report.gm_write_bytes)} of it written`),
    figure("Hazards", hazards ? whole(hazards) : "none", values, data.faults.length ? "bad" : "good"),
  );

  const located = ([message, place]) =>
    element("div", {}, message, " ", place === NOWHERE ? "" : link(placeLabel(place), () => select(placeSubject(place))));
  fillList("faults", data.faults.map(([kind, messages]) => [element("b", { className: "bad" }, kind), ...messages.map(located)]));
  new FocusGroup(byId("faults"), [...byId("faults").querySelectorAll("button")].map(button => [button]));
  fillList("omissions", data.omissions.map(note => [note]));
}

function fillList(id, items) {
  byId(id).hidden = !items.length;
  byId(id).append(element("ul", {}, ...items.map(item => element("li", {}, ...item))));
}
