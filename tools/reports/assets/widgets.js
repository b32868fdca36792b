// Elements, the cards that describe things, and keyboard focus. Strings only ever become text nodes.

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

const swatch = (colour, ...text) =>
  element("span", {}, element("i", { className: "swatch", style: { background: colour } }), ...text);
const placeLabel = place => places[place]?.label ?? "";
const shortened = (text, length) => (text.length > length ? `…${text.slice(1 - length)}` : text);

function link(text, onclick) {
  return element("button", { className: "link", onclick }, text);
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
function interactive(target, ariaLabel, subject) {
  target.addEventListener("pointermove", event => showTooltip(event, subject().card()));
  target.addEventListener("pointerleave", event => showTooltip(event, null));
  target.addEventListener("click", () => select(subject()));
  return Object.assign(target, { role: "button", ariaLabel });
}

const hasModifier = event => event.ctrlKey || event.metaKey || event.altKey;

/**
 * Makes many items one stop for Tab. They come in lines: Up and Down go from line to line, Left and Right
 * from item to item, and Enter or Space clicks.
 */
class FocusGroup {
  constructor(container, lines = []) {
    this.arrange(lines);
    container.addEventListener("focusin", event => this.enterAt(event.target));
    container.addEventListener("keydown", event => this.press(event));
  }

  arrange(lines) {
    Object.assign(this, { lines, items: lines.flat() });
    for (const item of this.items) item.tabIndex = -1;
    this.enterAt(this.items.includes(this.entry) ? this.entry : this.items[0]);
  }

  /** Tab will lead to this item. */
  enterAt(item) {
    if (!this.items.includes(item)) return;
    if (this.entry) this.entry.tabIndex = -1;
    this.entry = Object.assign(item, { tabIndex: 0 });
  }

  press(event) {
    const { lines, items, entry } = this;
    if (event.target !== entry || hasModifier(event)) return;
    const [at, line] = [items.indexOf(entry), lines.findIndex(each => each.includes(entry))];
    const targets = {
      ArrowLeft: items[at - 1], ArrowRight: items[at + 1], Home: items[0], End: items.at(-1),
      ArrowUp: lines[line - 1]?.[0], ArrowDown: lines[line + 1]?.[0],
    };
    if (event.key in targets) targets[event.key]?.focus();
    else if (event.key === "Enter" || event.key === " ") entry.dispatchEvent(new MouseEvent("click"));
    else return;
    event.preventDefault();
  }
}
