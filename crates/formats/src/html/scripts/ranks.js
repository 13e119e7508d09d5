// The rank tree.

function drawRanks() {
  const total = sum(data.ranks, ({ depth, ranks }) => (depth === 0 ? sizeOf(ranks) : 0));
  const keptCards = selection.query && threadsBy("card", selection.threads);
  const narrowed = (branch) => ({
    ...branch,
    ranks: intersect(branch.ranks, selection.ranks),
    cards: branch.cards.filter((card) => keptCards.has(card)),
  });
  const branches = selection.query ? data.ranks.map(narrowed).filter(({ ranks }) => ranks.length) : data.ranks;
  const call = (entry, index) => [index > 0 && " › ", entry ? site(entry.name, entry.place) : "…"];
  paginate(clearSection("ranks", branches.length), branches, 12, ({ depth, ranks, calls, is_suspect, cards }) =>
    element("div", { class: ["branch", is_suspect && "suspect"], style: `--depth: ${depth}` },
      element("div", {}, stackLink(cards, nameRanks(ranks)), is_suspect && [" ", element("span", { class: "tag" }, "suspect")]),
      element("div", { class: "share", title: `${number(sizeOf(ranks))} of ${count(total, "rank")}` },
        element("div", { style: `width: ${(100 * sizeOf(ranks)) / total}%` })),
      element("code", {}, calls.map(call))));
}
