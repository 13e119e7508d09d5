// Reads, searches and zooms the HTML report of heat.c.
require("./open")(process.argv[2], async (page) => {
  const texts = (selector) => page.locator(selector).allInnerTexts();
  const flame = (name) => page.locator(".flames button").getByText(name, { exact: true });
  const flameWidth = async (name) => (await flame(name).boundingBox()).width / (await flame("all").boundingBox()).width;
  const search = async (text) => {
    await page.fill("#search", text);
    return texts(".group summary b");
  };

  const seen = {
    loadMilliseconds: await page.evaluate(() => performance.getEntriesByType("navigation")[0].loadEventStart),
    elements: await page.locator("*").count(),
    verdict: await page.innerText("#verdict"),
    findings: await texts(".finding > p:first-child"),
    cycle: await texts(".party.cycle b"),
    cycleArrows: await page.locator(".cluster path.cycle").count(),
    suspects: await texts(".branch.suspect .who"),
    branches: await texts(".branch"),
    lanes: await page.locator(".track div").evaluateAll((spans) => spans.map((span) => span.className)),
    focus: await texts(".group .focus td:first-child"),
    byFunction: await search("COPY_grid"),
    marked: await texts("mark"),
    markedFlames: await texts(".flames .match"),
    byRank: await search("rank 5"),
    byNothing: await search("(no such"),
  };
  await search("");
  seen.widthBefore = await flameWidth("total_heat");
  await flame("step").click();
  seen.widthZoomed = await flameWidth("step");
  await flame("all").click();
  seen.widthAfter = await flameWidth("total_heat");
  await page.selectOption("#samples", "all threads");
  seen.widthWithIdle = await flameWidth("total_heat");
  return seen;
});
