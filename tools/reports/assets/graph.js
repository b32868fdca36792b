// The task graph: a box for each group of tasks, in columns by depth, and a square for each task.

const SQUARE = 10;
const SQUARES_ACROSS = 16;
const MAX_SQUARES = 128;
const BOX_WIDTH = SQUARES_ACROSS * SQUARE + 14;

function showGraph() {
  const chart = byId("graph-chart");
  const groups = layOutGroups();
  const width = Math.max(1, ...groups.map(group => group.x + BOX_WIDTH + 30));
  const height = Math.max(1, ...groups.map(group => group.y + group.height + 4));
  addZoomControls(new ScaledView(chart, width, height), chart.parentElement, byId("graph-zoom"));

  const groupOf = new Map(groups.flatMap(group => group.tasks.map(task => [task, group])));
  const visited = [...new Set(path.map(segment => segment.task))].map(task => groupOf.get(task));
  const critical = new Set(visited.slice(1).map((group, n) => `${visited[n]?.number} ${group?.number}`));
  for (const group of groups) {
    for (const earlier of group.after.map(number => groups[number])) {
      const isBack = earlier.column >= group.column;
      const [x0, y0, x1, y1] = [earlier.x + BOX_WIDTH, earlier.y + 16, group.x, group.y + 16];
      // An edge that would run behind other boxes arches over them.
      const lift = group.column - earlier.column === 1 ? 0 : 44;
      const d = `M${x0},${y0} C${x0 + 30},${y0 - lift} ${x1 - 30},${y1 - lift} ${x1},${y1}`;
      const looks = ["edge", isBack && "dashed", critical.has(`${earlier.number} ${group.number}`) && "critical"];
      shape(chart, "path", { d, class: looks.filter(Boolean).join(" ") });
    }
  }

  const centres = new Map();
  const drawn = groups.map(group => drawGroup(chart, group, centres));
  new FocusGroup(chart.parentElement, drawn);
  const overlay = shape(chart, "path", { class: "neighbour" });
  const neighbours = neighbourFinder();
  const showEdges = task => {
    const own = centres.get(task);
    const others = own ? neighbours(task).filter(other => centres.has(other)) : [];
    const follows = (a, b) => groupOf.get(a).after.includes(groupOf.get(b).number);
    const line = other => (follows(task, other) || follows(other, task) ? `M${own} L${centres.get(other)}` : "");
    const ring = ([x, y]) => `M${x - 5},${y - 5} h10 v10 h-10 z`;
    overlay.setAttribute("d", own ? ring(own) + others.map(other => line(other) + ring(centres.get(other))).join("") : "");
  };
  for (const type of ["pointerover", "focusin"]) {
    chart.parentElement.addEventListener(type, event => showEdges(event.target.task ?? selection.task));
  }
  selectionListeners.push(({ leaf, task }) => {
    drawn.forEach(([box], number) => box.classList.toggle("chosen", groups[number].leaf === leaf));
    showEdges(task);
  });
}

function layOutGroups() {
  const bottoms = [];
  return data.graph.groups.map(([leaf, column, after, count, members], number) => {
    const own = members.map(member => tasks.get(member));
    const kept = new Set([...own].sort((a, b) => b.critical - a.critical).slice(0, MAX_SQUARES));
    const height = 42 + SQUARE * Math.ceil(kept.size / SQUARES_ACROSS);
    const y = bottoms[column] ?? 22;
    bottoms[column] = y + height + 20;
    const squares = own.filter(task => kept.has(task));
    return { number, leaf: leaves[leaf], column, after, count, tasks: own, squares, x: 14 + column * (BOX_WIDTH + 46), y, height };
  });
}

/** Gives the box and then its squares. */
function drawGroup(chart, { leaf, count, squares, x, y, height }, centres) {
  const size = counted(count, "task") + (squares.length < count ? `, ${squares.length} drawn` : "");
  const box = shape(chart, "rect", { class: "box", x, y, width: BOX_WIDTH, height, rx: 6 });
  interactive(box, `${leaf.name}, ${size}`, () => leafSubject(leaf));
  shape(chart, "text", { class: "name", x: x + 8, y: y + 16, "pointer-events": "none" }, shortened(leaf.name, 26));
  shape(chart, "text", { x: x + 8, y: y + 30, "pointer-events": "none" }, size);
  return [box, ...squares.map((task, n) => {
    const [left, top] = [x + 8 + SQUARE * (n % SQUARES_ACROSS), y + 36 + SQUARE * Math.floor(n / SQUARES_ACROSS)];
    const looks = { class: task.critical ? "task critical" : "task", fill: leaf.colour, rx: 2 };
    const square = shape(chart, "rect", { ...looks, x: left, y: top, width: SQUARE - 2, height: SQUARE - 2 });
    centres.set(task, [left + SQUARE / 2 - 1, top + SQUARE / 2 - 1]);
    interactive(square, `task ${task.number}`, () => taskSubject(task));
    return Object.assign(square, { task, ondblclick: taskLead(task).follow });
  })];
}

/** Makes a function from a task to those directly before and after it. It sees through nodes with no core. */
function neighbourFinder() {
  const { after } = data.graph;
  const joins = new Set(data.graph.joins);
  const before = after.map(() => []);
  after.forEach((earlier, number) => earlier.forEach(other => before[other].push(number)));
  return task => [after, before].flatMap(edges => {
    const reached = new Set(edges[task.number]);
    for (const node of reached) if (joins.has(node)) edges[node].forEach(other => reached.add(other));
    return [...reached].map(number => tasks.get(number));
  });
}
