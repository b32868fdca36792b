// Zooming by buttons, keys, the wheel and two fingers, for any view.
//
// A view has `zoom(factor, point)`, which magnifies about a point of the window or else its middle, `pan(dx, dy)` in
// pixels, and `fit()`.

function addZoomControls(view, surface, buttons) {
  const button = (text, title, onclick) => element("button", { title, ariaLabel: title, onclick }, text);
  buttons.append(
    button("+", "Zoom in", () => view.zoom(2)),
    button("−", "Zoom out", () => view.zoom(0.5)),
    button("Fit", "Fit all in view", () => view.fit()),
  );
  addZoomKeys(view, surface);
  addPinch(view, surface);
  // A pinch on a touchpad comes as Ctrl + wheel.
  surface.addEventListener("wheel", event => {
    const [dx, dy] = [event.deltaX, event.deltaY].map(delta => delta * (event.deltaMode ? 30 : 1));
    if (event.ctrlKey || event.metaKey) view.zoom(Math.exp(-clamp(dy, -40, 40) / 100), event);
    else if (Math.abs(dx) > Math.abs(dy)) view.pan(dx, 0);
    else return;
    event.preventDefault();
  }, { passive: false });
}

/** The keys go to the view under the pointer, else to the one with the focus. */
function addZoomKeys(view, surface) {
  let pointer;
  surface.classList.add("zoomable");
  surface.addEventListener("pointermove", event => { pointer = event; });
  addEventListener("keydown", event => {
    const pointed = document.querySelector(".zoomable:hover");
    if ((pointed ?? document.activeElement.closest(".zoomable")) !== surface || hasModifier(event)) return;
    const [about, step] = [pointed && pointer, surface.clientWidth / 8];
    const moves = { w: () => view.zoom(1.4, about), s: () => view.zoom(1 / 1.4, about), a: () => view.pan(-step, 0), d: () => view.pan(step, 0) };
    moves[event.key.toLowerCase()]?.();
  });
}

/** What is between two fingers stays between them. */
function addPinch(view, surface) {
  let last;
  const follow = event => {
    const [a, b] = event.touches;
    const now = b && {
      x: (a.clientX + b.clientX) / 2,
      y: (a.clientY + b.clientY) / 2,
      spread: Math.max(Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY), 1),
    };
    if (now && last && event.type === "touchmove") {
      view.zoom(now.spread / last.spread, last);
      view.pan(last.x - now.x, last.y - now.y);
    }
    if (now && event.cancelable) event.preventDefault();
    last = now;
  };
  for (const type of ["touchstart", "touchmove", "touchend"]) surface.addEventListener(type, follow, { passive: false });
}

const LARGEST_SCALE = 4;

/** The view of an SVG drawing in a parent that scrolls. A drag with the mouse pans it. */
class ScaledView {
  constructor(chart, width, height) {
    const frame = chart.parentElement;
    Object.assign(this, { chart, frame, width, height });
    chart.setAttribute("viewBox", `0 0 ${width} ${height}`);
    // A height of its own, with room for a scroll bar, keeps the page still while the drawing changes size.
    frame.style.height = `${height + 20}px`;
    this.setScale(1);
    let held;
    frame.onpointerdown = event => { held = event.pointerType === "mouse" && !event.button && event; };
    frame.onpointermove = event => {
      if (!held || !event.buttons) return;
      const [dx, dy] = [held.x - event.x, held.y - event.y];
      if (!frame.hasPointerCapture(event.pointerId) && Math.hypot(dx, dy) < 4) return;
      frame.setPointerCapture(event.pointerId);
      this.pan(dx, dy);
      held = event;
    };
    frame.onpointerup = () => { held = null; };
  }

  setScale(scale) {
    const fitting = Math.min(1, this.frame.offsetWidth / this.width, this.frame.offsetHeight / this.height);
    this.scale = clamp(scale, fitting, LARGEST_SCALE);
    this.chart.setAttribute("width", Math.floor(this.width * this.scale));
    this.chart.setAttribute("height", Math.floor(this.height * this.scale));
  }

  fit() {
    this.setScale(0);
  }

  zoom(factor, point) {
    const { frame, scale } = this;
    const box = frame.getBoundingClientRect();
    const [x, y] = point ? [point.x - box.x, point.y - box.y] : [box.width / 2, 0];
    const [left, top] = [(frame.scrollLeft + x) / scale, (frame.scrollTop + y) / scale];
    this.setScale(scale * factor);
    frame.scrollTo(left * this.scale - x, top * this.scale - y);
  }

  pan(dx, dy) {
    this.frame.scrollBy(dx, dy);
  }
}
