// Gives the text of an HTML report or a flame graph, and the kinds of element that it has.
require("./open")(process.argv[2], async (page) => {
  if (await page.locator("#whole").count()) {
    await page.check("#whole");
    await page.fill("#search", "img");
    await page.press("#search", "Enter");
  }
  return page.evaluate(() => {
    const leaves = [...document.querySelectorAll(":not(script, style)")].filter((node) => !node.children.length);
    const tags = new Set([...document.querySelectorAll("*")].map((node) => node.localName));
    return { text: document.body?.innerText ?? leaves.map((node) => node.textContent).join("\n"), tags: [...tags] };
  });
});
