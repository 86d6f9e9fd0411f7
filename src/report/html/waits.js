// Who waits for whom. A cycle, or the thread at the end of the chains, stands on the right, and
// those behind it form a tree to the left.

const NODE = { width: 220, height: 46, across: 370, down: 62, cycleGap: 34 };
const WAITS_SHOWN = { graphs: 4, cycle: 10, depth: 2, waiters: 5 };

const threadName = (thread) =>
  [...new Set([thread.label ?? thread.id, thread.name])].filter((part) => part != null).join(" ") ||
  "unnamed";

/** @param {{frames: Object[]}} thread @returns {string} where its own code is, as far as names tell */
function threadPlace(thread) {
  const WAITING =
    /^(_*(schedule|switch_to|mutex_lock)|(java|jdk|sun|runtime|sync)\.|std::|__gthread)/;
  const frame =
    thread.frames.find((f) => f.function && !isLibrary(f) && !WAITING.test(f.function)) ??
    thread.frames[0];
  return frame ? `${frameName(frame)} ${frameSource(frame)}` : "";
}

/** @param {Object} wait @returns {string} */
function lockName(wait) {
  if (wait.kind === "join") return "it to end";
  const [, noun, purpose] = /^(rwlock)-(.*)/.exec(wait.kind) ?? [null, wait.kind];
  return `${noun} ${wait.name ?? wait.address ?? ""}${purpose ? ` (${purpose})` : ""}`;
}

/** A position counts among all threads, and `tasks` may list only some. @returns {function} */
function threadFinder(threads) {
  const byId = new Map(threads.map((thread) => [thread.id, thread]));
  return (index, id) =>
    threads[index]?.id === id ? threads[index] : id === null ? undefined : byId.get(id);
}

/** Gives each thread the `owner` of what it waits for, if that is listed. @param {Object[]} threads */
function linkOwners(threads) {
  const find = threadFinder(threads);
  for (const thread of threads) {
    const wait = thread.waits_for;
    if (wait && wait.owner_index !== null) thread.owner = find(wait.owner_index, wait.owner);
  }
}

/** @returns {Object[]} a node for each thread that waits or is waited for, and each missing owner */
function waitNodes(threads) {
  const nodes = new Map();
  function node(key, fields) {
    if (!nodes.has(key)) nodes.set(key, { waiters: [], ...fields });
    return nodes.get(key);
  }
  const nodeOf = (thread) =>
    node(thread, { thread, title: threadName(thread), wait: thread.waits_for });
  for (const thread of threads.filter((thread) => thread.waits_for)) {
    const { waits_for: wait, owner } = thread;
    const title = wait.owner
      ? `${wait.owner}, not listed`
      : wait.readers
        ? counted(wait.readers, "reader")
        : "unknown owner";
    const waiter = nodeOf(thread);
    waiter.owner = owner
      ? nodeOf(owner)
      : node(`${thread.process} ${lockName(wait)} ${title}`, { title });
    waiter.owner.waiters.push(waiter);
  }
  return [...nodes.values()];
}

/** @returns {Object[][]} each cycle in order, and each node that waits for none, alone */
function chainEnds(nodes) {
  const ends = [];
  for (const start of nodes) {
    const path = [];
    let node = start;
    for (; node && !node.reachedFrom; node = node.owner) {
      node.reachedFrom = start;
      path.push(node);
    }
    if (!node) ends.push(path.slice(-1));
    else if (node.reachedFrom === start) ends.push(path.slice(path.indexOf(node)));
  }
  for (const end of ends) for (const node of end) node.inCycle = Boolean(node.owner);
  return ends;
}

/** @returns {number} the threads of these nodes and of all behind them */
function crowdSize(nodes) {
  const all = [...nodes];
  for (const node of all) for (const waiter of node.waiters) if (!waiter.inCycle) all.push(waiter);
  return all.filter((node) => node.thread).length;
}

/** @returns {Object[]} the boxes behind a node: like waiters share one, and so do those left over */
function waiterBoxes(node, depth) {
  const alike = new Map();
  for (const waiter of (node.waiters ?? []).filter((waiter) => !waiter.inCycle)) {
    const key = waiter.waiters.length ? waiter : `${waiter.thread.group} ${lockName(waiter.wait)}`;
    (alike.get(key) ?? alike.set(key, []).get(key)).push(waiter);
  }
  const sets = [...alike.values()].sort((a, b) => crowdSize(b) - crowdSize(a));
  const rest = sets.splice(WAITS_SHOWN.waiters).flat();
  const boxes = sets.map((set) => {
    const [first] = set;
    if (set.length > 1) return { ...first, title: counted(set.length, "thread") };
    if (depth < WAITS_SHOWN.depth || !first.waiters.length) return first;
    return { ...first, waiters: [], title: `${first.title} +${count(crowdSize(set) - 1)} behind` };
  });
  return rest.length ? [...boxes, { title: `${count(crowdSize(rest))} more` }] : boxes;
}

/** @param {Object[]} end one of chainEnds @param {function(Object)} reveal @returns {Element} */
function waitPicture(end, reveal) {
  const { width, height, across, down, cycleGap } = NODE;
  const parts = [];
  const isCycle = end[0].inCycle;
  let bottom = 0,
    left = 0;

  function arrow(path, x, y, angle, alarm) {
    parts.push(
      svg("path", { class: `edge ${alarm}`, d: path }),
      svg("path", {
        class: `arrow ${alarm}`,
        d: "M0 0l-9 -4.5v9z",
        transform: `translate(${x} ${y}) rotate(${angle})`,
      }),
    );
  }

  function label(wait, x, y, most, kind) {
    if (!wait) return;
    const text = (kind === "alarm" || wait.kind === "join" ? "waits for " : "") + lockName(wait);
    parts.push(svg("text", { x, y, class: kind }, svg("title", {}, text), clip(text, most)));
  }

  function place(node, depth) {
    const x = -depth * across,
      y = bottom;
    const where = node.thread ? threadPlace(node.thread) : "";
    const keydown = (event) => event.key === "Enter" && reveal(node.thread);
    const action = node.thread && {
      tabindex: 0,
      role: "link",
      click: () => reveal(node.thread),
      keydown,
    };
    left = Math.min(left, x);
    parts.push(
      svg(
        "g",
        {
          class: node.inCycle ? "node alarm" : "node",
          transform: `translate(${x} ${y})`,
          ...action,
        },
        svg("title", {}, `${node.title} ${where}`),
        svg("rect", { width, height, rx: 6 }),
        svg("text", { x: 10, y: 19, "font-weight": 600 }, clip(node.title, 25)),
        svg("text", { x: 10, y: 36, class: "quiet" }, clip(where, 31)),
      ),
    );
    for (const waiter of waiterBoxes(node, depth + 1)) {
      const from = place(waiter, depth + 1) + height / 2,
        to = y + height / 2,
        start = x - across + width;
      arrow(`M${start} ${from}H${x - 16}V${to}H${x - 4}`, x, to, 0, "");
      label(waiter.wait, start + 5, from - 6, 19, "quiet");
    }
    bottom = Math.max(bottom, y + down);
    return y;
  }

  const hidden = end.length - WAITS_SHOWN.cycle;
  const members =
    hidden > 1
      ? [...end.slice(0, WAITS_SHOWN.cycle), { title: `${count(hidden)} more`, inCycle: true }]
      : end;
  const tops = members.map((member, i) => {
    if (i) bottom += cycleGap;
    return place(member, 0);
  });
  if (isCycle) {
    const last = tops.at(-1),
      side = width + 70;
    tops.slice(1).forEach((top, i) => {
      arrow(`M24 ${tops[i] + height}V${top - 4}`, 24, top, 90, "alarm");
      label(members[i].wait, 34, (tops[i] + height + top) / 2 + 4, 35, "alarm");
    });
    arrow(
      `M${width} ${last + 32}H${side - 10}q10 0 10 -10V24q0 -10 -10 -10H${width + 4}`,
      width,
      14,
      180,
      "alarm",
    );
    label(members.at(-1).wait, side + 10, (last + height) / 2 + 4, 35, "alarm");
  }
  const title = isCycle
    ? `A cycle of ${counted(end.length, "thread")}`
    : `Threads behind ${end[0].title}`;
  return picture(
    title,
    width - left + (isCycle ? 340 : 4),
    bottom,
    svg("g", { transform: `translate(${2 - left} 2)` }, parts),
  );
}

/** @param {Object[]} threads @param {function(Object)} reveal shows a thread's stack @returns {?Element} */
function waitsView(threads, reveal) {
  const ends = chainEnds(waitNodes(threads)).map((end) => ({ end, size: crowdSize(end) }));
  if (!ends.length) return null;
  ends.sort((a, b) => b.end[0].inCycle - a.end[0].inCycle || b.size - a.size);
  const list = html("div", {});
  const more = paged(list, ends, ({ end }) => waitPicture(end, reveal), WAITS_SHOWN.graphs);
  return section("waits", "Who waits for whom", list, more);
}
