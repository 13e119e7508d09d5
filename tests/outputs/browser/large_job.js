// Opens the report of heat.c with many ranks, and looks for single ones.
require("./report")(async ({ page, search }) => {
  const seen = {
    loadMilliseconds: await page.evaluate(() => performance.getEntriesByType("navigation")[0].loadEventStart),
    elements: await page.locator("*").count(),
    start: await search(""),
    byRank: await search("rank 777"),
    byHost: await search("host node98"),
    byFunction: await search("total_heat"),
  };
  return { ...seen, elementsAfter: await page.locator("*").count() };
});
