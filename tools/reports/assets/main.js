showSummary();
showSource();
showOps();
for (const part of document.querySelectorAll(data.is_recorded ? ".unrecorded" : ".recorded")) part.remove();
const timeline = data.is_recorded && new Timeline();
if (data.is_recorded) {
  showCriticalPath();
  showStalls();
  showRankWaits();
  showRoofline();
  new Buffers();
  showGraph();
} else {
  showUse();
}
select({});
byId("source").querySelector(".faulty")?.scrollIntoView({ block: "center" });

addEventListener("keydown", event => event.key === "Escape" && select({}));
matchMedia("(prefers-color-scheme: dark)").onchange = () => {
  theme.clear();
  select(selection);
};
