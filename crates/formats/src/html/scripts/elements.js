// What all views build with. Text only ever enters the page as text nodes and attribute values.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const { texts } = data;

/** An attribute or a child that is false or null is left out. A class may be a list of such values. */
function fill(node, attributes, children) {
  const isGiven = (value) => value !== false && value != null;
  for (const [name, value] of Object.entries(attributes)) {
    if (isGiven(value)) node.setAttribute(name, Array.isArray(value) ? value.filter(Boolean).join(" ") : value);
  }
  node.append(...children.flat(Infinity).filter(isGiven));
  return node;
}

const element = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const shape = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function button(attributes, label, onclick) {
  return Object.assign(element("button", attributes, label), { onclick });
}

/** Text that wraps only at spaces, and not inside `rank 2`. Left alone, a browser also breaks `Task-3` at the hyphen. */
function words(text) {
  const parts = text.match(/\s+|\(?(?:[Rr]anks?|[Tt]hread|[Pp]id|line) \d\S*|\S+/g) ?? [];
  const mayBreak = (part) => /[^\w.,:;()]/.test(part.trim()) && part.length > 1;
  return parts.map((part) => (mayBreak(part) ? element("span", { class: "word" }, part) : part));
}

const number = (value) => value.toLocaleString("en-US");
const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;
const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);

/** It says 0% and 100% only of none and all. */
function percent(part, whole) {
  const share = (100 * part) / whole;
  if (part === 0 || part === whole) return `${share}%`;
  return share < 0.1 ? "under 0.1%" : `${Math.min(share, 99.9).toFixed(1)}%`;
}

/** `step heat.c:52`. */
const site = (name, place) =>
  element("span", { class: "word" }, words(name), place && [" ", element("span", { class: "place word" }, place)]);

/** A name that leads to the first of these cards, and opens them all. */
function stackLink(cards, name) {
  if (!cards.length) return element("span", { class: "who" }, words(name));
  return element("a", { class: "who", href: `#stack-${cards[0]}`, "data-cards": cards.slice(0, 20).join(" ") }, words(name));
}

/** Fills a list of marks with those that are in use, and what they mean. */
function explain(list, meanings, isUsed) {
  const entry = ([mark, meaning]) =>
    element("div", {}, element("dt", { class: /^\w+$/.test(mark) && mark }, mark), " ", element("dd", {}, meaning));
  list.replaceChildren(...Object.entries(meanings).filter(([mark]) => isUsed(mark)).map(entry));
}

/** Shows or hides a section, and gives its emptied body. */
function clearSection(id, isShown) {
  const section = byId(id);
  section.hidden = !isShown;
  const body = section.querySelector(".body");
  body.replaceChildren();
  return body;
}

/** Draws a screenful of the items, and a button for the next, so that the page is as quick for any size of job. */
function paginate(parent, items, size, draw, start = 0) {
  const end = Math.min(start + size, items.length);
  for (let index = start; index < end; index++) parent.append(draw(items[index], index));
  if (end === items.length) return parent;
  parent.append(button({ class: "more" }, `Show more (${number(items.length - end)} left)`, ({ target }) => {
    target.remove();
    paginate(parent, items, Math.min(size * 2, 1000), draw, end);
  }));
  return parent;
}

/** Draws the items that matter, and a button for the minor ones. With `showsAny`, those stand in where none matters. */
function paginateMajor(parent, items, isMinor, size, draw, label, showsAny = true) {
  const [major, minor] = [items.filter((item) => !isMinor(item)), items.filter(isMinor)];
  const list = (part) => paginate(element("div", {}), part, size, draw);
  if (!minor.length || (showsAny && !major.length)) return fill(parent, {}, [list(items)]);
  return fill(parent, {}, [list(major), button({ class: "more" }, label(minor), ({ target }) => target.replaceWith(list(minor)))]);
}

/** A `details` whose content is made when it is first open. */
function foldable(attributes, title, isOpen, content) {
  const details = element("details", attributes, element("summary", {}, title));
  details.unfold = () => {
    details.open = true;
    if (details.children.length === 1) fill(details, {}, [content()]);
  };
  details.ontoggle = () => details.open && details.unfold();
  if (isOpen) details.unfold();
  return details;
}
