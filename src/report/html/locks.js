// `locks`: where the time went, for those who waited and those who held.

/** @param {Object} report @returns {Array} */
function locksView({ locks }) {
  const name = (lock) => `${lock.kind} ${lock.name ?? lock.address}`;
  function flame(side, title, total) {
    const samples = locks.flatMap((lock) => {
      const stacks = lock[side].map((party) => ({
        names: [
          name(lock),
          ...outermostFirst(party.frames),
          ...(party.inferred ? ["(inferred holder)"] : []),
        ],
        weight: party.ns,
      }));
      const unlisted = stacks.length
        ? total(lock) - stacks.reduce((sum, stack) => sum + stack.weight, 0)
        : 0;
      return unlisted > 0
        ? [...stacks, { names: [name(lock), "(other stacks)"], weight: unlisted }]
        : stacks;
    });
    return (
      samples.length > 0 &&
      section(side, title, searchableFlameGraph(samples, "all listed locks", duration))
    );
  }
  const holderPlace = (party) => threadPlace(party) + (party.inferred ? " (probably)" : "");
  const columns = [
    ["Lock", name],
    ["Process", (lock) => lock.process ?? lock.space],
    ["Held longest in", (lock) => (lock.holders.length ? holderPlace(lock.holders[0]) : null)],
    ["Waits", (lock) => lock.contentions, count],
    ["Waited", (lock) => lock.wait_ns, duration],
    ["Longest wait", (lock) => lock.max_wait_ns, duration],
    ["Longest hold", (lock) => lock.max_hold_ns || null, duration],
  ];
  return [
    locks.length > 0 && section("locks", "Locks", table(locks, columns)),
    flame("waiters", "Who waited", (lock) => lock.wait_ns),
    flame("holders", "Who held the locks meanwhile", () => 0),
  ];
}
