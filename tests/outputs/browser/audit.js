// Runs in the page. Finds text that is hard to read: too faint for WCAG AA, or broken or cut off inside a word.
module.exports = () => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const known = new Map();
  /** Of the colours painted over each other. */
  const luminance = (colours) => {
    const key = colours.join();
    if (!known.has(key)) {
      for (const colour of ["#fff", ...colours]) {
        canvas.fillStyle = colour;
        canvas.fillRect(0, 0, 1, 1);
      }
      const linear = (byte) => (byte / 255 <= 0.04045 ? byte / 255 / 12.92 : ((byte / 255 + 0.055) / 1.055) ** 2.4);
      const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map(linear);
      known.set(key, 0.2126 * red + 0.7152 * green + 0.0722 * blue);
    }
    return known.get(key);
  };
  const outwards = (node) => (node ? [node, ...outwards(node.parentElement)] : []);
  const faint = new Set();
  const checkContrast = (node, colour, least, what) => {
    const styles = outwards(node).map((it) => getComputedStyle(it)).reverse();
    const behind = styles.map((style) => style.backgroundColor);
    const [dark, light] = [luminance(behind), luminance([...behind, colour])].sort((one, other) => one - other);
    const ratio = (light + 0.05) / (dark + 0.05);
    const isFaded = styles.some((style) => style.opacity !== "1" || style.filter !== "none");
    if (ratio < least || isFaded) faint.add(`${what}: ${isFaded ? "faded" : ratio.toFixed(2)}`);
  };

  const broken = new Set();
  let checked = 0;
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const [text, parent] = [walker.currentNode, walker.currentNode.parentElement];
    if (!text.data.trim() || !parent.checkVisibility()) continue;
    const style = getComputedStyle(parent);
    checkContrast(parent, parent instanceof SVGElement ? style.fill : style.color, 4.5, text.data);
    // A frame of the flame graph is as wide as its share, and the line above the graph has its whole name.
    if (parent.closest(".flames, svg")) continue;
    const block = outwards(parent).find((it) => !getComputedStyle(it).display.startsWith("inline")).getBoundingClientRect();
    for (const { 0: word, index } of text.data.matchAll(/\S+/g)) {
      const range = new Range();
      range.setStart(text, index);
      range.setEnd(text, index + word.length);
      const pieces = [...range.getClientRects()];
      const isSplit = pieces.some((piece) => piece.top >= pieces[0].bottom - 2);
      const fitsNoLine = pieces.reduce((width, piece) => width + piece.width, 0) > 0.85 * innerWidth;
      const sticksOut = pieces.some((piece) => piece.left < block.left - 1 || piece.right > block.right + 1);
      if ((isSplit && !fitsNoLine) || (sticksOut && !parent.closest(".axis"))) broken.add(word);
      checked++;
    }
  }
  const search = document.getElementById("search");
  checkContrast(search, getComputedStyle(search, "::placeholder").color, 4.5, "the search box's hint");
  for (const arrow of document.querySelectorAll(".arrow")) checkContrast(arrow, getComputedStyle(arrow).color, 3, "an arrow");
  if (document.documentElement.scrollWidth > innerWidth) broken.add("the page is wider than the window");
  return { faint: [...faint], broken: [...broken], checked };
};
