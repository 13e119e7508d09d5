// Turns what was typed into the threads, frames and stacks that it matches, anywhere in the recording.

const { frames, stacks } = data.stacks;
const lines = [null, ...data.stacks.lines];
const SELECTOR = /\b(?:(ranks?|pid|thread|tid)[\s=:]+(#?\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*)|(host)\s+([^\s,)]+))(?![\w.])/g;

/** Of a thread, for each word that picks threads by a number. */
const NUMBERS = {
  rank: (thread) => processOf(thread).rank,
  ranks: (thread) => processOf(thread).rank,
  pid: (thread) => processOf(thread).pid,
  thread: (thread) => tids[thread] || null,
  tid: (thread) => tids[thread] || null,
};

let lowerTexts;

function selector([, word, list, , host]) {
  if (host) return (thread) => lowerTexts[processOf(thread).host] === host;
  if (list.startsWith("#")) return (thread) => !tids[thread] && threadNumber(thread) === list;
  const ranges = list.split(",").map((range) => range.split("-").map(Number));
  return (thread) => {
    const value = NUMBERS[word](thread);
    return value !== null && ranges.some(([first, last = first]) => first <= value && value <= last);
  };
}

/** The threads that have this title somewhere on the page. */
function threadsTitled(query) {
  const has = ({ who }) => who.length === query.length && who.toLowerCase() === query;
  const ofRows = (rows, threads) => rows.flatMap((row, index) => (has(row) ? (threads.get(index) ?? []) : []));
  const nodes = data.waits.flatMap((cluster) => cluster.nodes.filter((node) => has(node) && !data.cards[node.card]?.tasks));
  return [...new Set([ofRows(data.cards, cardThreads), ofRows(data.timeline?.rows ?? [], laneThreads), nodes.map((it) => it.threads)].flat(2))];
}

/** The threads that `rank 4`, `pid 7` and the like pick, and the rest of the query. Where they pick none, all is text. */
function pickThreads(query) {
  // `ranks 0-3` is the title of their main threads, and as a query means all their threads.
  const titled = query.replace(SELECTOR, "") ? threadsTitled(query) : [];
  if (titled.length) return [titled, ""];
  const tests = [...query.matchAll(SELECTOR)].map(selector);
  if (/^\d+$/.test(query)) tests.push((thread) => Object.values(NUMBERS).some((of) => of(thread) === Number(query)));
  const picked = tests.length ? allThreads.filter((thread) => tests.every((test) => test(thread))) : [];
  if (!picked.length) return [allThreads, query];
  // A title that a search has made may be pasted too, as in `rank 2 (pid 16 on n1), thread 62 (checkpoint)`.
  const rest = query.replace(SELECTOR, "").replace(/\(\s*(on [^\s)]+)?\)|^\d+$/g, "").replace(/^[\s,]+|[\s,]+$/g, "");
  return [picked, rest.replace(/^\((.*)\)$/, "$1")];
}

/** What has the text in it. Each list has an entry for each of its kind. */
function findText(text) {
  const has = (string) => text !== "" && string.toLowerCase().includes(text);
  const inTexts = text ? lowerTexts.map((string) => string.includes(text)) : [];
  const inFrames = text ? frames.map(({ name, place, whole, source, module }) =>
    has(`${name} (${place})\n${name} ${place}`) || inTexts[whole] || inTexts[source] || inTexts[module]) : [];
  // A line matches if it or any of its callers does.
  const inLines = new Uint8Array(lines.length);
  for (let line = 1; text && line < lines.length; line++) inLines[line] = inLines[lines[line][0]] || inFrames[lines[line][1]];
  const inParts = (parts) => parts.some((line) => inLines[line]);
  const inVariables = ({ variables }) => variables.some((frame) => frame.variables.some((variable) => inTexts[variable]));
  return { has, inTexts, inFrames, inParts, inVariables, inStack: (stack) => inParts(stacks[stack].whole) };
}

/**
 * `threads` are those that match. `scope` are those that shares of samples refer to: a function is a share of what all
 * the picked threads did, and not only of those that called it.
 */
function select(typed) {
  const query = typed.trim().toLowerCase();
  if (query) lowerTexts ??= texts.map((string) => string.toLowerCase());
  const [picked, text] = pickThreads(query);
  const found = findText(text);
  const { has, inTexts, inStack } = found;
  const mask = (threads) => threads.reduce((flags, thread) => ((flags[thread] = 1), flags), new Uint8Array(tids.length));
  const isPicked = mask(picked);

  const inCard = (card) => has(card.who) || has(card.activity);
  const loopThread = ({ tasks }) => data.loops[tasks[0]].thread;
  const taskCards = new Set(data.cards.filter((card) =>
    card.tasks && isPicked[loopThread(card)] && (!text || inCard(card) || has(card.tasks[1]) || inStack(card.stack))));
  const withTasks = new Set([...taskCards].map(loopThread));
  const inActivity = data.cards.map((card) => has(card.activity));
  const isSampled = (kind) => kind.samples.some(({ stack }) => inStack(stack));
  const matchingKinds = new Set(text ? kinds.filter((kind) =>
    inActivity[kind.card] || inTexts[kind.name] || inTexts[kind.names] || inTexts[kind.activity] ||
    isSampled(kind) || found.inVariables(kind)) : []);
  const matches = (thread) =>
    matchingKinds.has(kindOf(thread)) || inTexts[processOf(thread).host] || inTexts[processOf(thread).names] || withTasks.has(thread);
  const threads = text ? picked.filter(matches) : picked;
  const isInSamples = text !== "" && kindsAmong(threads).some(([kind]) => isSampled(kind));
  const ranks = query ? new Set(threads.map((thread) => processOf(thread).rank)) : new Set();
  ranks.delete(null);
  return {
    ...found, query, text, threads, taskCards, isInSamples,
    scope: isInSamples ? picked : threads,
    isChosen: text ? mask(threads) : isPicked,
    ranks: rangesOf(ranks),
  };
}

let selection = select("");
