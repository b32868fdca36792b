// Elements, tables and the cards that describe things. Strings only ever become text nodes.

const byId = id => document.getElementById(id);

function element(tag, properties = {}, ...children) {
  const { style, ...rest } = properties;
  const made = Object.assign(document.createElement(tag), rest);
  Object.assign(made.style, style);
  made.append(...children);
  return made;
}

/** Adds an SVG element to `parent`. */
function shape(parent, tag, attributes, text = "") {
  const made = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return parent.appendChild(made);
}

const swatch = (colour, text) =>
  element("span", {}, element("i", { className: "swatch", style: { background: colour } }), text);
const placeLabel = place => places[place]?.label ?? "";
const shortened = (text, length) => (text.length > length ? `…${text.slice(1 - length)}` : text);

function link(text, onclick) {
  return element("button", { className: "link", onclick }, text);
}

/** A heading that ends with a colon is that of a column of numbers. Each row is [cells, onclick]. */
function table(headings, rows) {
  const cell = tag => (content, column) =>
    element(tag, { className: headings[column].endsWith(":") ? "number" : "" }, content);
  const head = element("tr", {}, ...headings.map(text => text.replace(/:$/, "")).map(cell("th")));
  const body = element("tbody");
  for (const [cells, onclick] of rows) body.append(element("tr", { onclick }, ...cells.map(cell("td"))));
  return element("table", {}, element("thead", {}, head), body);
}

function card(title, facts) {
  const entries = Object.entries(facts).filter(([, value]) => value);
  const list = entries.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
  return element("div", { className: "card" }, element("h2", {}, title), element("dl", {}, ...list));
}

function showTooltip(event, content) {
  const tooltip = byId("tooltip");
  tooltip.hidden = !content;
  if (!content) return;
  tooltip.replaceChildren(content);
  const beside = (at, size, room) => Math.max(0, at + 14 + size < room ? at + 14 : at - 14 - size);
  tooltip.style.left = `${beside(event.clientX, tooltip.offsetWidth, innerWidth)}px`;
  tooltip.style.top = `${beside(event.clientY, tooltip.offsetHeight, innerHeight)}px`;
}

/** Pointing at `target` shows a subject's card, and a click selects the subject. */
function interactive(target, subject) {
  target.addEventListener("pointermove", event => showTooltip(event, subject().card()));
  target.addEventListener("pointerleave", event => showTooltip(event, null));
  target.addEventListener("click", () => select(subject()));
  return target;
}

// Subjects: what can be pointed at and selected.

function placeSubject(place) {
  const cycles = data.path.places[place];
  const share = cycles ? `${percent(cycles / report.cycles)} of the run, ${duration(cycles)}` : "not on it";
  return { place, isLine: true, card: () => card(placeLabel(place) || "No location", { "critical path": share }) };
}

function leafSubject(leaf) {
  const facts = {
    "tasks": whole(leaf.count),
    "mean task": duration(leaf.mean),
    "running for": duration(leaf.active / data.ranks),
    "gm traffic": `${bytes(leaf.bytes)}, ${gigabytesPerSecond(leaf.bytes / leaf.active)}`,
  };
  for (const { core, operations, cycles, peak } of leaf.points) {
    const rate = operations / cycles;
    facts[core] = `${rounded(teraOperations(rate))} Top/s, ${percent(rate / peak)} of its peak`;
  }
  return { leaf, place: leaf.place, card: () => card(leaf.name, { ...facts, source: placeLabel(leaf.place) }) };
}

function taskSubject(task, part = task.parts[0]) {
  const length = part.end - task.start;
  const shares = inPipeOrder(part.core.kind, Object.keys(part.busy))
    .map(pipe => `${pipe} ${percent(part.busy[pipe] / length)}`);
  const facts = {
    "task": `${task.number}${task.critical ? ", on the critical path" : ""}`,
    "on": task.parts.map(each => each.core.name).join(", "),
    "starts at": duration(task.start),
    "takes": duration(task.end - task.start),
    "waited for a core": task.picked > task.ready && duration(task.picked - task.ready),
    "busy": shares.join(", "),
    "instructions": task.packed ? task.cut !== null && `cut at ${micros(task.cut)}` : "folded",
    "source": placeLabel(task.place),
  };
  const { leaf, place } = task;
  return { task, leaf, place, start: task.picked, end: task.end, card: () => card(leaf.name, facts) };
}

function waitSubject({ track, name, place, start, arrived, end }) {
  const facts = {
    "on": track,
    "starts at": duration(start),
    "waits for signals": duration(Math.max(arrived - start, 0)),
    "source": placeLabel(place),
  };
  return { place, start, end, card: () => card(name, facts) };
}

function instructionSubject(instruction) {
  const { task, kind, core, start, end, stalled, producer } = instruction;
  const cause = producer ? `, for ${producer.kind.name} on ${producer.core === core ? "" : `${producer.core.name} `}${producer.kind.pipe}` : "";
  const facts = {
    "on": `${core.name} ${kind.pipe}, in task ${task.number} of ${task.leaf.name}`,
    "starts at": duration(start),
    "takes": duration(end - start),
    "stalled": stalled && counted(Math.round(stalled), "cycle") + cause,
    "gm": kind.transfer && `${kind.transfer}, at ${gigabytesPerSecond(kind.bytes / (end - start))}`,
    "latency": kind.latency && counted(kind.latency, "cycle"),
    "writes": kind.written,
    "source": placeLabel(kind.place),
    "its task's source": task.place !== kind.place && placeLabel(task.place),
  };
  return { instruction, task, leaf: task.leaf, place: kind.place, start, end, card: () => card(kind.name, facts) };
}
