// The table of the program's ops, which are the rows of `Report.ops`, and their sums.

/** A scope as far as its first index, as `model.layers.3`. */
const layerOf = op => op.scope.match(/^(?:.*?\.)??\d+(?=\.|$)/)?.[0] ?? op.scope;

const OP_GROUPINGS = {
  "op in every layer": () => data.op_totals.map(([scope, members]) => sumOfOps(members.map(number => ops[number]), { scope })),
  "layer": () => [...groupBy(ops, layerOf)].map(([scope, members]) => sumOfOps(members, { scope })),
  "op": () => [...groupBy(ops, op => op.op).values()].map(members => sumOfOps(members)),
  "nothing": () => ops,
};

/** It has the name, scope and source that all its members have, if any. */
function sumOfOps(members, given = {}) {
  if (members.length === 1) return members[0];
  const [first] = members;
  const total = field => [field, members.reduce((sum, op) => sum + op[field], 0)];
  const common = (field, otherwise) => (members.every(op => `${op[field]}` === `${first[field]}`) ? first[field] : otherwise);
  const totals = Object.fromEntries(["cycles", "bound_cycles", "gm_bytes", "count"].map(total));
  const names = { op: common("op", ""), fused: common("fused", []), scope: common("scope", ""), place: common("place", NOWHERE) };
  return { members, number: first.number, ...totals, ...names, ...given };
}

function opLabel({ op, fused, members }) {
  if (!op) return counted(members.length, "op");
  return (members ? `${whole(members.length)} × ` : "") + [op, some(fused, 2)].filter(Boolean).join(" + ");
}

function opTable(rows) {
  const againstBound = row => (row.bound_cycles ? row.cycles / row.bound_cycles : 0);
  return table("Ops", rows, row => select(opSubject(row)), [
    { ...textColumn("Op", opLabel), value: row => row.op },
    ops.some(op => op.scope) && textColumn("Scope", row => row.scope),
    textColumn("Source", row => placeLabel(row.place)),
    { ...numberColumn("Share", row => row.cycles / report.cycles, finePercent), sortsFirst: true },
    numberColumn("Cycles", row => row.cycles),
    numberColumn("Against bound", againstBound, ratio => (ratio ? `${ratio.toFixed(2)}×` : "–")),
    numberColumn("Traffic", row => row.gm_bytes, bytes),
    numberColumn("Tasks", row => row.count),
    { ...numberColumn("Order", row => row.number + 1), firstOrder: "ascending" },
  ].filter(Boolean));
}

function showOps() {
  byId("ops").hidden = !ops.length;
  const buttons = Object.entries(OP_GROUPINGS).map(([name, rowsOf]) => {
    let made;
    const onchange = () => byId("op-tables").replaceChildren(made ??= opTable(rowsOf()));
    return element("label", {}, element("input", { type: "radio", name: "grouping", onchange }), name);
  });
  byId("op-grouping").append(element("span", { className: "hint" }, "Group by"), ...buttons);
  buttons[0].control.click();
}
