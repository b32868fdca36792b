// The one kind of table. It sorts by any column, fits its card, and works from the keyboard.
//
// A column has a `name`, the `value` of a row that it sorts by, and the `content` of a row's cell. The table starts
// sorted by the column that has `sortsFirst`. A row with `members` is their sum, and opens into them.

const COLLATOR = new Intl.Collator("en-US", { numeric: true });

/** `colourOf` adds a swatch. */
function textColumn(name, value, colourOf) {
  // In a narrow table, a name wraps between its parts.
  const parts = row => value(row).split(/(?<=[_./])/).flatMap(part => [part, element("wbr")]);
  const content = row => (colourOf ? [swatch(colourOf(row), ...parts(row))] : parts(row));
  return { name, value, content, className: "", compare: COLLATOR.compare, firstOrder: "ascending" };
}

/** `format` takes the value and the row. */
function numberColumn(name, value, format = whole) {
  const content = row => [format(value(row), row)];
  return { name, value, content, className: "number", compare: (a, b) => a - b, firstOrder: "descending" };
}

/** A click on a row, or Enter, calls `choose` with it. The row stays marked until something else is selected. */
function table(ariaLabel, rows, choose, columns) {
  const body = element("tbody");
  const focus = new FocusGroup(body);
  let chosen;
  selectionListeners.push(() => chosen?.removeAttribute("aria-current"));
  let compareLines;
  const lineOf = (row, className = "") => {
    const line = element("tr", { className }, ...columns.map(({ className, content }) => element("td", { className }, ...content(row))));
    const made = { row, line, members: [] };
    if (row.members) line.ariaExpanded = false;
    line.onclick = () => {
      choose(row);
      chosen = Object.assign(line, { ariaCurrent: "true" });
      if (row.members) toggle(made);
    };
    return made;
  };
  const lines = rows.map(row => lineOf(row));
  const elementsOf = own => own.sort(compareLines).flatMap(({ line, members }) => [line, ...elementsOf(members)]);
  const arrangeFocus = () => focus.arrange([...body.children].map(line => [line]));

  const toggle = sum => {
    for (const { line } of sum.members) line.remove();
    sum.members = sum.members.length ? [] : sum.row.members.map(row => lineOf(row, "member"));
    sum.line.ariaExpanded = sum.members.length > 0;
    sum.line.after(...elementsOf(sum.members));
    arrangeFocus();
  };
  const sortBy = ({ value, compare, firstOrder }, heading) => {
    const order = { ascending: "descending", descending: "ascending" }[heading.ariaSort] ?? firstOrder;
    for (const each of headings) each.ariaSort = each === heading ? order : null;
    compareLines = (a, b) => (order === "ascending" ? 1 : -1) * compare(value(a.row), value(b.row));
    body.append(...elementsOf(lines));
    arrangeFocus();
    focus.enterAt(body.firstChild);
  };
  const headings = columns.map(column => {
    const button = element("button", { onclick: () => sortBy(column, button.parentElement) }, column.name);
    return element("th", { scope: "col", className: column.className }, button);
  });
  const first = Math.max(columns.findIndex(column => column.sortsFirst), 0);
  sortBy(columns[first], headings[first]);

  const head = element("thead", {}, element("tr", {}, ...headings));
  new FocusGroup(head, [headings.map(heading => heading.firstChild)]);
  return element("div", { className: "table", hidden: !rows.length }, element("table", { ariaLabel }, head, body));
}
