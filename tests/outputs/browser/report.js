// Opens the HTML report that is named on the command line, and gives `look` what a reader does with it.
const audit = require("./audit");

module.exports = (look) => require("./open")(process.argv[2], async (page) => {
  /** For each selector, the text of the visible elements that it picks. */
  const textsOf = (selectors) => page.evaluate((entries) => {
    const visible = (selector) => [...document.querySelectorAll(selector)].filter((node) => node.checkVisibility());
    const text = (node) => node.innerText.replace(/\s+/g, " ").trim();
    return Object.fromEntries(entries.map(([name, selector]) => [name, visible(selector).map(text)]));
  }, Object.entries(selectors));
  const texts = async (selector) => (await textsOf({ selector })).selector;

  /** Types a query, and gives what each view then shows. */
  const search = async (query) => {
    await page.fill("#search", query);
    await page.waitForFunction(() => !document.querySelector("[aria-busy]"), null, { polling: 50 });
    return textsOf({
      status: "#matches", findings: ".finding .summary", waits: ".party", branches: ".branch", cards: ".card > summary .who",
      notes: ".card .note", marked: "mark", lanes: ".lane .who", flames: ".flames button", markedFlames: ".flames .match",
      share: "#matched", pointed: "#pointed",
    });
  };

  /** Clicks a link, and gives the title and the focus of the card that is then open just below the search box. */
  const follow = async (link) => {
    await link.click();
    return page.evaluate(() => {
      const card = document.querySelector(".card.linked[open]");
      const { top } = card.getBoundingClientRect();
      const isInView = top >= document.getElementById("bar").getBoundingClientRect().bottom && top < innerHeight - 50;
      const parts = [".who", ".focus"].map((selector) => card.querySelector(selector)?.innerText.replace(/\s+/g, " "));
      return isInView ? parts.join(": ") : "out of view";
    });
  };

  const copy = async (card) => {
    await page.context().grantPermissions(["clipboard-read", "clipboard-write"]);
    await card.getByRole("button", { name: "Copy" }).click();
    await card.getByRole("button", { name: "Copied" }).waitFor();
    return page.evaluate(() => navigator.clipboard.readText());
  };

  const audits = [];
  /** Opens all that is folded, and checks that it can be read in both themes. */
  const checkLooks = async () => {
    for (let round = 0; round < 3; round++) {
      await page.evaluate(() => {
        for (const button of document.querySelectorAll(".more, button.line, .folded button")) button.click();
        for (const details of document.querySelectorAll("details")) details.unfold ? details.unfold() : (details.open = true);
      });
    }
    for (const colorScheme of ["dark", "light"]) {
      await page.emulateMedia({ colorScheme });
      audits.push(await page.evaluate(audit));
    }
  };

  return { ...(await look({ page, texts, search, follow, copy, checkLooks })), audits };
});
