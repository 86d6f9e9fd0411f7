// Unpacks the report (see pack.h) and draws the view that its members call for.

/** `why` on a file without threads holds the reports of `leak` and `heap`. */
function whyView(why) {
  if (!why.leak) return threadsView(why);
  return why.heap && why.leak.conditions.samples < 2 ? heapView(why.heap) : leakView(why.leak);
}

const VIEWS = {
  findings: whyView,
  conditions: leakView,
  verdict: unreleasedView,
  locks: locksView,
  collections: collectionsView,
  generations: heapView,
  total: heapDiffView,
  first_position: recordingView,
  result: ({ result }) =>
    typeof result !== "string" &&
    typeof result !== "number" &&
    section("result", "Result", valueView(result)),
};

/** @returns {Object} the report as `--json` writes it */
function unpackReport() {
  const data = (id) => document.querySelector(`script#${id}`).textContent;
  const stacks = JSON.parse(data("stacks"));
  function restore(value) {
    if (value === null || typeof value !== "object") return value;
    if (typeof value.frames === "string" && value.frames[0] === "\0") {
      value.frames = stacks[value.frames.slice(1)];
      for (const key in value) if (key !== "frames") restore(value[key]);
    } else {
      Object.values(value).forEach(restore);
    }
    return value;
  }
  return restore(JSON.parse(data("report")));
}

const report = unpackReport();
const [, view] = Object.entries(VIEWS).find(([member]) => member in report) ?? [null, valueView];
fill(document.querySelector("main"), {}, [view(report)]);

document.addEventListener("keydown", (event) => {
  const box = document.querySelector("input");
  if (event.key !== "/" || event.target.matches("input") || !box) return;
  event.preventDefault();
  box.select();
  box.focus();
});
