// The wait graph: a column of boxes for each cluster, with arrows from waiters to owners, and a ring for a long cycle.

const [MAX_UNFOLDED, MIN_RING, MAX_RING] = [10, 7, 40];

const isChosenNode = ({ card, threads }) =>
  data.cards[card]?.tasks ? selection.taskCards.has(data.cards[card]) : threads.some((thread) => selection.isChosen[thread]);

function nameNode(node) {
  const kept = node.threads.filter((thread) => selection.isChosen[thread]);
  return kept.length && kept.length < node.threads.length ? nameThreads(kept) : node.who;
}

/** The nodes that the search keeps, all that they wait for, and those that wait for them directly. */
function keptNodes({ nodes }) {
  const all = nodes.map((_, index) => index);
  if (!selection.query) return all;
  const chosen = new Set(all.filter((index) => isChosenNode(nodes[index])));
  const reached = new Set(chosen);
  for (const index of reached) for (const [to] of nodes[index].arrows) reached.add(to);
  return all.filter((index) => reached.has(index) || nodes[index].arrows.some(([to]) => chosen.has(to)));
}

/** Of a long cluster, the nodes to show: both ends of the chain and of the cycle, and what the search has picked. */
function tellingNodes({ nodes, cycle }, kept) {
  if (kept.length <= MAX_UNFOLDED) return new Set(kept);
  const withNext = (index) => [index, nodes[index].arrows[0]?.[0]];
  const chosen = selection.query ? kept.filter((index) => isChosenNode(nodes[index])).slice(0, 2) : [];
  const ends = kept.filter((index) => !nodes[index].arrows.length).slice(0, 3);
  return new Set([...kept.slice(0, 2), ...kept.slice(-3), ...cycle.slice(0, 2), cycle.at(-1), ...chosen.flatMap(withNext), ...ends]);
}

function drawParty(node, row, inCycle) {
  const isChosen = selection.query !== "" && isChosenNode(node);
  const detail = words(texts[node.detail]);
  return element("div", { class: ["party", inCycle && "cycle", node.is_cause && "cause", isChosen && "chosen"], style: `grid-row: ${row + 1}` },
    node.who !== "" && stackLink(node.card === null ? [] : [node.card], nameNode(node)),
    element("span", {}, detail),
    node.site && element("code", { class: "site" }, site(...node.site.map((text) => texts[text]))));
}

function drawArrows(arrows) {
  const tracks = new Map();
  return arrows.map(({ from, to, in_cycle, is_guess }) => {
    const kinds = ["arrow", in_cycle && "cycle", is_guess && "guess"];
    if (to === from + 1) return element("div", { class: [...kinds, "next"], style: `grid-row: ${from + 1}` });
    // The arrows to one box run together, and apart from those to another.
    const target = `${to} ${in_cycle}`;
    if (!tracks.has(target)) tracks.set(target, tracks.size % 5);
    const rows = `${Math.min(from, to) + 1} / span ${Math.max(Math.abs(to - from), 1)}`;
    return element("div", {
      class: [...kinds, "around", to < from && "back", to === from && "self"],
      style: `grid-row: ${rows}; --track: ${tracks.get(target)}`,
    });
  });
}

function drawChain(cluster, kept, shown) {
  const { nodes } = cluster;
  const rows = [];
  const rowOf = new Map();
  for (const index of kept) {
    if (shown.has(index) || shown.has(rows.at(-1)?.[0]) || !rows.length) rows.push([]);
    rows.at(-1).push(index);
    rowOf.set(index, rows.length - 1);
  }
  const arrows = new Map();
  for (const index of kept) {
    for (const [target, arrow] of nodes[index].arrows) {
      const [from, to] = [rowOf.get(index), rowOf.get(target)];
      if (to !== undefined && (from !== to || index === target)) arrows.set(`${from} ${to}`, { from, to, ...arrow });
    }
  }
  const inCycle = (index) => nodes[index].arrows.some(([, arrow]) => arrow.in_cycle);
  const drawRow = (members, row) => {
    if (members.length === 1) return drawParty(nodes[members[0]], row, inCycle(members[0]));
    const unfold = () => chain.replaceWith(drawChain(cluster, kept, new Set([...shown, ...members.slice(0, 50)])));
    return element("div", { class: ["party folded", members.every(inCycle) && "cycle"], style: `grid-row: ${row + 1}` },
      button({}, `Show the ${number(members.length)} in between`, unfold));
  };
  const chain = element("div", { class: "chain" }, rows.map(drawRow), drawArrows([...arrows.values()]));
  return chain;
}

/** Clockwise from the top. Each member has its rank, or else its thread id or its name. */
function drawRing({ nodes, cycle }) {
  const RADIUS = 112;
  const all = cycle.map((index) => nodes[index]);
  const ranks = new Set(all.map(({ threads }) => processOf(threads[0]).rank));
  const noun = data.cards[all[0].card]?.tasks ? "task" : ranks.size === all.length && !ranks.has(null) ? "rank" : "thread";
  const label = ({ who, threads: [thread] }) =>
    ({ task: who.replace(/^task /, ""), rank: processOf(thread).rank, thread: threadNumber(thread) })[noun].toString();
  const members = all.length > MAX_RING ? [...all.slice(0, MAX_RING - 2), null, all.at(-1)] : all;
  const angle = (place) => (360 * place) / members.length;
  const draw = (node, place) => {
    const text = node ? label(node).replace(/^(.{6}).{2,}/, "$1…") : "…";
    const reach = RADIUS + 10 + 3.5 * text.length;
    const turned = `rotate(${angle(place) - 90}) translate(${reach})${angle(place) > 180 ? " rotate(180)" : ""}`;
    const name = shape("text", { transform: turned }, text);
    return [
      shape("path", { d: "M-3,-3.5 L4,0 L-3,3.5 Z", transform: `rotate(${angle(place + 0.5)}) translate(0,${-RADIUS})` }),
      node ? shape("a", { href: `#stack-${node.card}` }, shape("title", {}, node.who),
        shape("circle", { r: 3.5, cy: -RADIUS, transform: `rotate(${angle(place)})` }), name) : name,
    ];
  };
  return shape("svg", { class: "ring", viewBox: "-175 -175 350 350" },
    shape("circle", { class: "round", r: RADIUS }), members.map(draw),
    shape("text", { class: "title", y: -10 }, `A cycle of ${count(all.length, noun)}`),
    shape("text", { y: 12 }, "Each waits for the next"));
}

function drawWaits() {
  const clusters = data.waits.map((cluster) => ({ cluster, kept: keptNodes(cluster) })).filter(({ kept }) => kept.length);
  const isMinor = ({ cluster }) => !selection.query && cluster.is_minor;
  const body = clearSection("waits", !clusters.every(isMinor));
  const draw = ({ cluster, kept }) =>
    element("div", { class: "cluster" },
      drawChain(cluster, kept, tellingNodes(cluster, kept)), cluster.cycle.length >= MIN_RING && drawRing(cluster));
  paginateMajor(body, clusters, isMinor, 3, draw, (minor) => `Show ${count(minor.length, "other chain")} of waits`);
  const has = (test) => clusters.some(({ cluster }) => cluster.nodes.some(test));
  const help = [
    "An arrow leads from a waiter to what it waits for.",
    has(({ arrows }) => arrows.some(([, arrow]) => arrow.in_cycle)) && "Red is a cycle.",
    has((node) => node.is_cause) && "The waits end at the red box with no arrow out.",
    has(({ arrows }) => arrows.some(([, arrow]) => arrow.is_guess)) && "A dotted arrow is probable, and not proven.",
    selection.query && "What the search matches is blue.",
  ];
  byId("waits").querySelector(".help").textContent = help.filter(Boolean).join(" ");
}
