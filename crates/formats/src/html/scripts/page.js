// Draws the views, and again whenever the search changes.

const TYPING_PAUSE_MS = 80;
const search = byId("search");

/** Gives the markup the same rule for wrapping as the views have. */
function wrapWords(block) {
  const walker = document.createTreeWalker(block, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  for (const node of nodes) if (node.data.trim()) node.replaceWith(...words(node.data));
}

/** Gives how many findings have the text. Where no thread matches, all stay, since they may tell why. */
function narrowFindings() {
  let [hidden, mentions] = [0, 0];
  data.findings.forEach(({ threads, ranks }, index) => {
    const item = byId(`finding-${index}`);
    const isMentioned = selection.has(item.textContent);
    const isOfJob = !threads.length && !ranks.length;
    const isKept = threads.some((thread) => selection.isChosen[thread]) || intersect(ranks, selection.ranks).length > 0;
    item.hidden = selection.query !== "" && selection.threads.length > 0 && !(isMentioned || isOfJob || isKept);
    if (selection.query && !item.hidden) item.closest("details")?.setAttribute("open", "");
    const evidence = item.querySelector("details");
    if (evidence && selection.has(evidence.textContent)) evidence.open = true;
    hidden += item.hidden;
    mentions += isMentioned;
  });
  const note = byId("other-findings");
  if (note) Object.assign(note, { hidden: !hidden, textContent: `The search hides ${count(hidden, "finding")} about other threads.` });
  return mentions;
}

function describeSelection(mentions) {
  const { threads, text, taskCards } = selection;
  const [, word, id] = selection.query.match(/^(rank|pid) (\d+)$/) ?? [];
  // A log may tell of a rank without giving its stack.
  const stackless = !threads.length && word && processes.find((process) => process[word] === Number(id));
  if (stackless) return `The recording has no stack of ${nameProcess(stackless)}.`;
  if (!threads.length) return `No thread or frame in the recording matches.${mentions ? " A finding below mentions it." : ""}`;
  const tasks = text && taskCards.size ? `, and ${count(taskCards.size, "group")} of tasks` : "";
  return `Showing ${nameThreads(threads)}${tasks}.`;
}

function draw() {
  const mentions = narrowFindings();
  for (const view of [drawWaits, drawRanks, drawStacks, drawTasks, drawTimeline, drawFlameGraph]) view();
  document.querySelector("main").classList.toggle("narrowed", selection.query !== "");
  byId("found").hidden = !selection.query;
  if (selection.query) byId("matches").replaceChildren(...words(describeSelection(mentions)));
  const link = (section) => element("a", { href: `#${section.id}` }, section.dataset.name);
  document.querySelector("nav").replaceChildren(...[...document.querySelectorAll("[data-name]:not([hidden])")].map(link));
}

let typing;

function searchFor(query) {
  clearTimeout(typing);
  search.value = query;
  selection = select(query);
  draw();
  search.removeAttribute("aria-busy");
}

/** Opens the cards, and marks the first as the one that a link led to. */
function showCards(indexes) {
  document.querySelector(".card.linked")?.classList.remove("linked");
  const [first] = indexes.filter((index) => data.cards[index]).map(revealCard);
  first?.classList.add("linked");
  first?.scrollIntoView();
}

const cardsIn = (hash) => hash.match(/^#stack-(\d+)$/)?.slice(1).map(Number) ?? [];

search.oninput = () => {
  clearTimeout(typing);
  search.setAttribute("aria-busy", true);
  typing = setTimeout(() => searchFor(search.value), TYPING_PAUSE_MS);
};
search.onkeydown = ({ key }) => {
  if (key !== "Enter") return;
  searchFor(search.value);
  document.querySelector(".card")?.closest("section").scrollIntoView();
};
byId("clear").onclick = () => searchFor("");
byId("whole").onchange = () => {
  const open = [...document.querySelectorAll(".card[open]")].flatMap((card) => cardsIn(`#${card.id}`));
  drawStacks();
  drawTasks();
  open.forEach(revealCard);
};
document.onclick = ({ target }) => {
  const link = target.closest("a");
  if (link?.dataset.query) searchFor(link.dataset.query);
  else if (link) showCards(link.dataset.cards?.split(" ").map(Number) ?? cardsIn(link.getAttribute("href")));
};
document.onkeydown = (event) => {
  if (event.key !== "/" || event.target === search) return;
  event.preventDefault();
  search.select();
  search.focus();
};

document.querySelectorAll(".prose").forEach(wrapWords);
for (const node of document.querySelectorAll(".scripted")) node.hidden = false;
searchFor(search.value);
showCards(cardsIn(location.hash));
