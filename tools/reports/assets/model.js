// Unpacks what page_data.py wrote, and says how things are named, measured and coloured.

const data = JSON.parse(document.getElementById("data").textContent);
const { report, chip } = data;
const NOWHERE = -1;

const places = [];
for (const file of data.files) {
  for (const [line, column, text, place] of file.rows) {
    const label = `${file.name.split(/[\\/]/).pop()}:${line}${column ? `:${column}` : ""}`;
    if (place !== NOWHERE) places[place] = { label, text, faults: new Set(), ops: [], cycles: 0 };
  }
}

for (const [kind, messages] of data.faults) {
  for (const [, place] of messages) places[place]?.faults.add(kind);
}

const PIPE_COLOURS = {
  MTE2: "#3d84e6", MTE1: "#1fb0c4", M: "#f0862b", V: "#37a862", FIX: "#9a68dd", MTE3: "#e25c8f", S: "#a08a5c",
};
const LEAF_COLOURS = [
  "#8fa8d8", "#e6bd72", "#8cc5b0", "#d99a94", "#b3a0d6", "#b4c478", "#7fbfd4", "#d9a3c6", "#c2a688", "#9aa7b5",
];
const BETWEEN_CORES = "#d9b310";
const NEUTRALS = {
  "launch": "launch", "task pickup": "grey2", "issue": "grey1", "flags and barriers": "grey1", "sets and barriers": "grey1",
  "nothing issued": "grey3", "done with its task": "grey4", "no task": "grey5",
};

const cores = data.cores.map(([name, kind, rank]) => ({ name, kind, rank, bars: [], pipes: new Set() }));
const kinds = data.kinds.map(([name, pipe, place, transfer, latency, written, bytes]) =>
  ({ name, pipe, place, transfer, latency, written, bytes }));
const leaves = data.leaves.map((leaf, number) =>
  ({ ...leaf, number, colour: LEAF_COLOURS[number % LEAF_COLOURS.length] }));

const ops = report.ops.map((row, number) => {
  const [count, leafNames, own] = data.ops[number];
  return { ...row, number, count, leafNames, place: own[0], places: own, tasks: [] };
});
for (const op of ops) {
  for (const place of new Set(op.places)) places[place]?.ops.push(op);
  if (op.place !== NOWHERE) places[op.place].cycles += op.cycles;
}

const tasks = new Map();
for (const [number, leaf, op, place, ready, picked, start, end, parts, critical, packed, cut] of data.tasks) {
  const task = { number, leaf: leaves[leaf], op: ops[op], place, ready, picked, start, end, critical, packed, cut };
  task.parts = parts.map(([core, end, busy]) => ({ task, core: cores[core], start: picked, end, busy }));
  for (const part of task.parts) {
    part.core.bars.push(part);
    for (const pipe of Object.keys(part.busy)) part.core.pipes.add(pipe);
  }
  task.op.tasks.push(task);
  tasks.set(number, task);
}

const unpackSignal = ([rank, task, place, sent, arrived]) => ({ rank, task: tasks.get(task), place, sent, arrived });
const waits = data.waits.map(([rank, track, name, place, start, arrived, end, last]) =>
  ({ rank, track, name, place, start, arrived, end, held: Math.max(arrived - start, 0), signal: last && unpackSignal(last) }));

const sites = data.path.sites.map(([cause, name, place, cycles]) => ({ cause, name, place, cycles }));
const path = [
  { site: { cause: "launch", name: "", place: NOWHERE }, start: 0, end: report.launch_cycles },
  ...data.path.segments.map(([site, start, end, task, core]) =>
    ({ site: sites[site], start, end, task: tasks.get(task), core: cores[core] })),
];

/** A task's instructions in the order in which they start. A folded task has none. */
function instructionsOf(task) {
  if (!task.instructions) {
    const packed = task.packed ?? [];
    task.instructions = [];
    for (let at = 0; at < packed.length; at += 6) {
      const [kind, part, offset, length, stalled, producer] = packed.slice(at, at + 6);
      const start = task.start + offset;
      const { core } = task.parts[part];
      task.instructions.push({ task, kind: kinds[kind], core, start, end: start + length, stalled, producer });
    }
    for (const each of task.instructions) each.producer = task.instructions[each.producer];
  }
  return task.instructions;
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

function inPipeOrder(kind, pipes) {
  const present = new Set(pipes);
  return [...new Set([...chip.pipes[kind], ...present])].filter(pipe => present.has(pipe));
}

// What is selected: a place, some ops, a leaf, a task, an instruction, and a card that describes it.

let selection = {};
const selectionListeners = [];

function select(chosen) {
  selection = chosen;
  for (const listener of selectionListeners) listener(chosen);
}

const FADED = 0.15;
const placesWithInstructions = new Set(kinds.map(kind => kind.place));

const taskEmphasis = task => (selection.ops && !selection.ops.has(task?.op) ? FADED : 1);

/** How opaque to draw something. A selected line that only calls a leaf stands for all that its tasks do. */
function emphasis(place, task) {
  if (selection.ops) return taskEmphasis(task);
  const own = placesWithInstructions.has(selection.place) || place === selection.place ? place : task?.place;
  return selection.isLine && own !== selection.place ? FADED : 1;
}

// Numbers and colours

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const whole = value => Math.round(value).toLocaleString("en-US");
const rounded = value => value.toLocaleString("en-US", value >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });
const counted = (count, one, many = `${one}s`) => `${whole(count)} ${count === 1 ? one : many}`;
// Halves go to the even neighbour, as in the summary that tile-run prints.
const PERCENTS = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0, roundingMode: "halfEven" });
const percent = share => (share > 0 && share <= 0.005 ? "<1%" : `${PERCENTS.format(100 * share)}%`);
const finePercent = share => `${(100 * share).toFixed(1)}%`;
const micros = cycles => `${rounded(cycles / chip.mhz)} µs`;
const duration = cycles => `${counted(Math.round(cycles), "cycle")}, ${micros(cycles)}`;
const gigabytesPerSecond = perCycle => `${rounded(perCycle * chip.mhz / 1e3)} GB/s`;

function bytes(count) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  return `${rounded(count / 1024 ** power)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

const theme = new Map();

/** A variable of the style sheet. Reading one makes the browser lay out the page, so it is kept. */
function themed(name) {
  if (!theme.has(name)) theme.set(name, getComputedStyle(document.documentElement).getPropertyValue(`--${name}`));
  return theme.get(name);
}

/** The colour of a cause or state, such as "MTE2 busy". Waiting is a paler form of the pipe. */
function causeColour(cause) {
  const pipe = cause.split(" ").find(word => Object.hasOwn(PIPE_COLOURS, word));
  if (pipe) return PIPE_COLOURS[pipe] + (cause.endsWith("busy") ? "" : "66");
  return Object.hasOwn(NEUTRALS, cause) ? themed(NEUTRALS[cause]) : BETWEEN_CORES;
}
