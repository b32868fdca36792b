// Subjects: what can be pointed at and selected. Each has a `card` that describes it, and may have a
// `lead`: where the user can go on to, as a `label` and a function `follow`.

const interval = (start, end, length = "takes") =>
  ({ "starts at": duration(start), "ends at": duration(end), [length]: duration(end - start) });
const faultsOf = place => [...places[place]?.faults ?? []].join(", ");
const taskLead = task => task && { label: "Zoom the timeline to this task", follow: () => timeline.reveal(taskSubject(task)) };

const shareOfRun = cycles => `${finePercent(cycles / report.cycles)} of the run, ${duration(cycles)}`;
const some = (names, most = 4) => {
  const distinct = [...new Set(names)].filter(Boolean);
  return distinct.slice(0, most).join(", ") + (distinct.length > most ? ` and ${whole(distinct.length - most)} more` : "");
};

function placeSubject(place) {
  const { cycles, ops = [] } = places[place] ?? {};
  const onPath = data.path.places[place];
  const facts = {
    "its ops": cycles && shareOfRun(cycles),
    "fused into": some(ops.filter(op => op.place !== place).map(op => `${op.op} at ${placeLabel(op.place)}`)),
    "critical path": data.is_recorded && (onPath ? shareOfRun(onPath) : "not on it"),
    "involved in": faultsOf(place),
  };
  return { place, isLine: true, card: () => card(placeLabel(place) || "No location", facts) };
}

/** Of a row of the table of ops, which may be a sum. Its source is that of its costliest op. */
function opSubject(row) {
  const own = row.members ?? [row];
  const { place } = own.reduce((most, op) => (op.cycles > most.cycles ? op : most));
  const facts = {
    "scope": row.scope,
    "fused with": row.fused.join(", "),
    "takes": shareOfRun(row.cycles),
    "lower bound": duration(row.bound_cycles),
    "gm traffic": bytes(row.gm_bytes),
    "tasks": `${whole(row.count)} of ${some(own.flatMap(op => op.leafNames), 2)}`,
    "source": some(own.map(op => placeLabel(op.place))),
  };
  const first = own.find(op => op.tasks.length)?.tasks[0];
  const ops = new Set(own);
  const lead = first && { label: "Zoom the timeline to its first task", follow: () => timeline.reveal({ ...taskSubject(first), ops }) };
  return { ops, place, lead, card: () => card(row.op || counted(own.length, "op"), facts) };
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
    "op": [task.op.op, task.op.scope].filter(Boolean).join(" in "),
    "on": task.parts.map(each => each.core.name).join(", "),
    ...interval(task.start, task.end),
    "waited for a core": task.picked > task.ready && duration(task.picked - task.ready),
    "busy": shares.join(", "),
    "instructions": task.packed ? task.cut !== null && `cut at ${micros(task.cut)}` : "folded",
    "source": placeLabel(task.place),
  };
  const { leaf, place } = task;
  return { task, leaf, place, start: task.picked, end: task.end, lead: taskLead(task), card: () => card(leaf.name, facts) };
}

const signalLabel = ({ rank, place }) => [`rank ${rank}`, placeLabel(place)].filter(Boolean).join(", ");

function waitSubject(wait) {
  const { track, name, place, start, end, held, signal } = wait;
  const facts = {
    "on": track,
    ...interval(start, end),
    "waits for signals": duration(held),
    "last signal from": signal && signalLabel(signal),
    "which arrives at": signal && duration(signal.arrived),
    "source": placeLabel(place),
  };
  const lead = signal && { label: `Go to the signal of ${signalLabel(signal)}`, follow: () => goToSignal(signal) };
  return { wait, place, start, end, lead, card: () => card(name, facts) };
}

function goToSignal({ task, place }) {
  if (task) timeline.reveal({ ...taskSubject(task), place });
  else select(placeSubject(place));
}

function segmentSubject({ site, start, end, task, core }) {
  const facts = { "of": site.name, "on": core?.name, ...interval(start, end), "source": placeLabel(site.place) };
  return { place: site.place, task, leaf: task?.leaf, start, end, lead: taskLead(task), card: () => card(site.cause, facts) };
}

function lifetimeSubject({ buffer, writer: { name, pipe, place }, start, written, end, firstRead }) {
  const facts = {
    "type": buffer.type,
    "bytes": `${whole(buffer.address)} to ${whole(buffer.address + buffer.size)} of ${buffer.space}, ${bytes(buffer.size)}`,
    "written by": `${name} on ${pipe}`,
    ...interval(start, end, "lives for"),
    "until first read": firstRead === null ? "never read" : duration(Math.max(firstRead - written, 0)),
    "source": placeLabel(place),
  };
  return { place, start, end, card: () => card(buffer.name || "buffer", facts) };
}

function instructionSubject(instruction) {
  const { task, kind, core, start, end, stalled, producer } = instruction;
  const cause = producer ? `, for ${producer.kind.name} on ${producer.core === core ? "" : `${producer.core.name} `}${producer.kind.pipe}` : "";
  const facts = {
    "on": `${core.name} ${kind.pipe}, in task ${task.number} of ${task.leaf.name}`,
    ...interval(start, end),
    "involved in": faultsOf(kind.place),
    "stalled": stalled && counted(Math.round(stalled), "cycle") + cause,
    "gm": kind.transfer && `${kind.transfer}, at ${gigabytesPerSecond(kind.bytes / (end - start))}`,
    "latency": kind.latency && counted(kind.latency, "cycle"),
    "writes": kind.written,
    "source": placeLabel(kind.place),
    "its task's source": task.place !== kind.place && placeLabel(task.place),
  };
  return { instruction, task, leaf: task.leaf, place: kind.place, start, end, lead: taskLead(task), card: () => card(kind.name, facts) };
}
