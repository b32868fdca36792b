showSummary();
showSource();
const timeline = new Timeline();
showCriticalPath();
showStalls();
showRankWaits();
showRoofline();
new Buffers();
showGraph();
select({});
byId("source").querySelector(".faulty")?.scrollIntoView({ block: "center" });

addEventListener("keydown", event => event.key === "Escape" && select({}));
matchMedia("(prefers-color-scheme: dark)").onchange = () => {
  theme.clear();
  select(selection);
};
