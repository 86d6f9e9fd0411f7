// Unpacks the report (see pack.h) and draws the view that its members call for.

const VIEWS = {
  findings: threadsView,
  verdict: leakView,
  locks: locksView,
  collections: collectionsView,
  generations: heapView,
  total: heapDiffView,
  first_position: recordingView,
  result: ({ result }) => typeof result !== "string" && typeof result !== "number" && section("result", "Result", valueView(result)),
};

/** @returns {Object} the report as `--json` writes it */
function unpackReport() {
  const data = (id) => document.querySelector(`script#${id}`).textContent;
  const stacks = JSON.parse(data("stacks"));
  return JSON.parse(data("report"), (key, value) => (key === "frames" && value?.[0] === "\0" ? stacks[value.slice(1)] : value));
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
