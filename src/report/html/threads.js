// `why`, `threads` and `tasks`: the wait graph, and the threads grouped by stack.

const CLASS_ORDER = ["crashed", "blocked", "running", "waiting", "unknown", "idle"];

/** @returns {Object[]} threads of one class and stack, the most suspicious first */
function threadGroups(report) {
  const find = threadFinder(report.threads);
  const blamed = new Map();
  report.findings.forEach((finding, rank) =>
    finding.thread_indices.forEach((index, i) => {
      const group = find(index, finding.threads[i])?.group;
      if (!blamed.has(group)) blamed.set(group, rank);
    }),
  );
  const groups = new Map();
  for (const thread of report.threads) {
    if (!groups.has(thread.group)) {
      const text = [thread.class, thread.role ?? "", ...thread.frames.map(frameText)]
        .join("\n")
        .toLowerCase();
      const rank =
        blamed.get(thread.group) ?? report.findings.length + CLASS_ORDER.indexOf(thread.class);
      groups.set(thread.group, { threads: [], text, rank, isBlamed: blamed.has(thread.group) });
    }
    groups.get(thread.group).threads.push(thread);
  }
  return [...groups.values()].sort(
    (a, b) => a.rank - b.rank || b.threads.length - a.threads.length,
  );
}

/** @param {Object} thread @returns {?string} */
function waitText({ waits_for: wait, owner }) {
  const name = owner ? threadName(owner) : wait?.owner;
  if (wait?.kind === "join") return `${name ? `thread ${name}` : "a thread"} to end`;
  return wait && `${lockName(wait)}${name ? `, held by thread ${name}` : ""}`;
}

/** @param {Object[]} threads @returns {Element} */
function threadTable(threads) {
  const columns = [
    ["Id", (thread) => thread.id ?? thread.label],
    ["Name", (thread) => thread.name],
    ["State", (thread) => thread.state],
    ["CPU", (thread) => (thread.on_cpu ? thread.cpu : null)],
    ["Waits for", waitText],
    ["Waits", (thread) => thread.awaits],
  ];
  return table(
    threads,
    columns.filter(([, value]) => threads.some((thread) => value(thread) != null)),
  );
}

/** @returns {Element} */
function groupFold({ threads, isBlamed }, sought, open) {
  const [first] = threads;
  const summary = [
    html("span", { class: isBlamed ? "tag alarm" : "tag" }, first.class),
    html("b", {}, threads.length > 1 ? counted(threads.length, "thread") : threadName(first)),
    " ",
    quiet(first.role ?? threadPlace(first)),
  ];
  const content = () => [
    threads.length === 1 && first.waits_for && html("p", {}, `Waits for ${waitText(first)}`),
    first.awaits &&
      html("p", {}, `${threads.length > 1 ? "The first waits" : "Waits"} ${first.awaits}`),
    frameList(first.frames, sought),
    !["complete", "unknown"].includes(first.stack_end) &&
      html("p", {}, quiet(`The stack ends early: ${first.stack_end}`)),
    threads.length > 1 && fold("Its threads", () => threadTable(threads)),
  ];
  return fold(summary, content, open);
}

/** @param {Object} report @returns {Array} */
function threadsView(report) {
  linkOwners(report.threads);
  const groups = threadGroups(report);
  const results = html("div", {});

  function draw(sought, isChosen) {
    const found = groups
      .map((group) =>
        !isChosen && group.text.includes(sought)
          ? group
          : { ...group, threads: group.threads.filter(isChosen ?? matches) },
      )
      .filter((group) => group.threads.length);
    function matches(thread) {
      return `${thread.id ?? ""} ${threadName(thread)} ${waitText(thread) ?? ""}`
        .toLowerCase()
        .includes(sought);
    }
    const total = found.reduce((sum, group) => sum + group.threads.length, 0);
    const samples = found.map(({ threads }) => ({
      names: [threads[0].class, ...outermostFirst(threads[0].frames)],
      weight: threads.length,
    }));
    const list = html("div", {});
    const opens = (group, i) => i < 4 && (group.isBlamed || sought !== "");
    const more = paged(list, found, (group, i) => groupFold(group, sought, opens(group, i)), 15);
    results.replaceChildren(
      html(
        "p",
        { class: "status", role: "status" },
        `${counted(total, "thread")} in ${counted(found.length, "stack")}`,
      ),
      list,
      more,
      html(
        "div",
        { hidden: found.length > 1 ? null : "" },
        html("h3", {}, "Merged stacks"),
        flameGraph(samples, "all threads", (weight) => counted(weight, "thread"), sought),
      ),
    );
  }

  const box = searchBox("Search functions, files, threads and locks", (sought) => draw(sought));
  function reveal(thread) {
    box.value = threadName(thread);
    draw(box.value.toLowerCase(), (other) => other === thread);
    results.querySelector("summary").focus();
  }
  draw("");
  const logColumns = [
    ["Time", (line) => line.time_ns, (ns) => (ns / 1e9).toFixed(6)],
    ["Text", (line) => line.text],
  ];
  return [
    waitsView(report.threads, reveal),
    report.timeline && timelineView(report),
    section("threads", "Threads by stack", box, results),
    report.kernel &&
      section(
        "tasks",
        `Tasks of Linux ${report.kernel.release ?? ""}`,
        threadTable(report.threads),
      ),
    report.log && section("log", "Kernel log", table(report.log, logColumns)),
  ];
}
