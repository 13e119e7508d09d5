// Reads the wait graph of a report, follows its last link, and searches for each further argument.
require("./report")(async ({ page, texts, search, follow, checkLooks }) => {
  const seen = {
    order: await texts("h2"),
    parties: await texts(".party"),
    cycle: await texts(".party.cycle"),
    cycleArrows: await page.locator(".arrow.cycle").count(),
    followed: await follow(page.locator(".party a").last()),
    found: [],
  };
  await checkLooks();
  for (const query of process.argv.slice(3)) seen.found.push(await search(query));
  return seen;
});
