showSummary();
showSource();
const timeline = new Timeline();
showCriticalPath();
showStalls();
showRoofline();
new Buffers();
showGraph();
select({});

addEventListener("keydown", event => event.key === "Escape" && select({}));
matchMedia("(prefers-color-scheme: dark)").onchange = () => {
  theme.clear();
  select(selection);
};
