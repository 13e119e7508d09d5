// The stacks of threads and of tasks: a card for each group.

const OPEN_CARDS = 3;
const cardIndexes = data.cards.map((_, index) => index);

/** The share of these threads' samples that the search matches, and the commonest of the stacks that it matches. */
function matchingSamples(threads) {
  const amounts = new Map();
  let total = 0;
  for (const [kind, threadCount] of kindsAmong(threads)) {
    for (const { stack, all } of kind.samples) {
      total += all * threadCount;
      if (selection.inStack(stack)) amounts.set(stack, (amounts.get(stack) ?? 0) + all * threadCount);
    }
  }
  const ranked = [...amounts].sort((one, other) => other[1] - one[1]);
  return { total, matched: sum(ranked, ([, amount]) => amount), commonest: ranked[0]?.[0] };
}

/** What a card says of some of its threads. They may have more in common than the whole group has. */
function narrowCard(index, threads) {
  const card = data.cards[index];
  if (card.tasks || threads.length === cardThreads.get(index).length) return card;
  const first = kindOf(threads[0]);
  const isShared = (field) => threads.every((thread) => kindOf(thread)[field] === first[field]);
  return {
    ...card,
    who: nameThreads(threads),
    stack: isShared("stack") ? first.stack : card.stack,
    activity: isShared("activity") && !card.is_minor ? texts[first.activity] : card.activity,
  };
}

/** The same, with the stack that the search matches. */
function viewOf(index, threads) {
  const view = { ...narrowCard(index, threads), note: null };
  const { total, matched, commonest } = selection.isInSamples ? matchingSamples(threads) : {};
  if (matched) {
    const whose = threads.length > 1 ? "these threads" : "this thread";
    view.note = `The search matches ${percent(matched, total)} of the ${count(total, "sample")} of ${whose}.`;
    if (!selection.inStack(view.stack)) {
      view.stack = commonest;
      view.note += " This is the commonest stack that has it, and not the one that the title describes.";
    }
  }
  return view;
}

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // A page that is served over plain HTTP has no clipboard object.
    const area = element("textarea", { style: "position: fixed; opacity: 0" }, text);
    document.body.append(area);
    area.select();
    const isCopied = document.execCommand("copy");
    area.remove();
    return isCopied;
  }
}

function drawVariables(threads, first) {
  const having = threads.filter((thread) => kindOf(thread).variables.length);
  const thread = having.find((it) => selection.inVariables(kindOf(it))) ?? (having.includes(first) ? first : having[0]);
  if (thread === undefined) return null;
  const variable = (text) =>
    element("li", {}, element("code", {}, selection.inTexts[text] ? element("mark", {}, words(texts[text])) : words(texts[text])));
  const all = kindOf(thread).variables;
  const innermost = all.find((frame) => frame.is_own);
  const matches = (it) => it.variables.some((text) => selection.inTexts[text]);
  const frame = (it) =>
    foldable({}, ["in ", words(texts[it.place])], it === innermost || matches(it), () => element("ul", {}, it.variables.map(variable)));
  const title = threads.length > 1 ? ["Variables of ", words(nameThreads([thread]))] : "Variables";
  return foldable({ class: "variables" }, title, true, () =>
    paginateMajor(element("div", {}), all, (it) => !it.is_own && !matches(it), 12, frame, () => "Show the libraries’ frames"));
}

function drawMembers(threads) {
  const member = (thread) => element("a", { href: "#stacks", "data-query": queryFor(thread) }, words(nameThreads([thread])));
  const title = `Choose one of the ${count(threads.length, "thread")}`;
  return foldable({ class: "members" }, title, false, () => paginate(element("div", { class: "list" }), threads, 20, member));
}

function drawCard(index, threads, isOpen) {
  const { who, activity, state, stack, note, first, tasks } = viewOf(index, threads);
  // The frame that the search matches may be one that the short form leaves out.
  const isWhole = byId("whole").checked || (selection.inStack(stack) && !selection.inParts(stacks[stack].brief));
  const copyButton = button({ class: "copy" }, "Copy", async (event) => {
    event.preventDefault();
    const text = [`${who}  ${activity}`, note, stackText(stack, isWhole)].filter(Boolean).join("\n");
    copyButton.textContent = (await copy(`${text}\n`)) ? "Copied" : "Not allowed";
    setTimeout(() => (copyButton.textContent = "Copy"), 2000);
  });
  const title = [copyButton, element("span", { class: "who" }, words(who)), " ", words(activity)];
  return foldable({ id: `stack-${index}`, class: ["card", state] }, title, isOpen, () => {
    queueMicrotask(explainMarks);
    return element("div", { class: "content" },
      note && element("p", { class: "note" }, words(note)),
      drawStack(stack, isWhole),
      !tasks && drawVariables(threads, first),
      !tasks && threads.length > 1 && drawMembers(threads));
  });
}

const explainMarks = () => explain(byId("marks"), MARKS, (mark) => usedMarks.has(mark));
const isMinorCard = (index) => !selection.query && data.cards[index].is_minor;

function drawStacks() {
  usedMarks.clear();
  const kept = selection.query ? threadsBy("card", selection.threads) : cardThreads;
  const shown = cardIndexes.filter((index) => kept.has(index));
  const startsOpen = (index, place) =>
    place < OPEN_CARDS && (index === shown[0] || selection.text !== "" || data.cards[index].state !== "idle");
  const label = (minor) => `Show ${count(sum(minor, (index) => kept.get(index).length), "idle or helper thread")}`;
  paginateMajor(clearSection("stacks", shown.length), shown, isMinorCard, 20,
    (index, place) => byId(`stack-${index}`) ?? drawCard(index, kept.get(index), startsOpen(index, place)), label);
  explainMarks();
}

function drawTasks() {
  const loops = data.loops.map(({ title }) => ({ title, cards: [] }));
  for (const index of cardIndexes) {
    if (selection.taskCards.has(data.cards[index])) loops[data.cards[index].tasks[0]].cards.push(index);
  }
  const shown = loops.filter(({ cards }) => cards.length);
  const isMinor = ({ cards }) => cards.every(isMinorCard);
  const drawLoop = (loop, loopPlace) => {
    const startsOpen = (place) => loopPlace === 0 && place < OPEN_CARDS && !isMinor(loop);
    const draw = (index, place) => byId(`stack-${index}`) ?? drawCard(index, [], startsOpen(place));
    const body = element("div", {}, element("p", {}, words(loop.title)));
    return paginateMajor(body, loop.cards, isMinorCard, 10, draw, () => "Show the tasks that run only a library’s code");
  };
  const label = (minor) => `Show ${count(minor.length, "event loop")} with only a library’s tasks`;
  paginateMajor(clearSection("tasks", shown.length), shown, isMinor, 4, drawLoop, label, false);
}

/** Opens a card, and first adds it to the page if it is not drawn. */
function revealCard(index) {
  if (!byId(`stack-${index}`)) {
    const section = byId(data.cards[index].tasks ? "tasks" : "stacks");
    const all = cardThreads.get(index) ?? [];
    const kept = all.filter((thread) => selection.isChosen[thread]);
    section.querySelector(".body").append(drawCard(index, kept.length ? kept : all, true));
    section.hidden = false;
  }
  const card = byId(`stack-${index}`);
  card.unfold();
  return card;
}
