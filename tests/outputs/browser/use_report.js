// Reads, searches and zooms the HTML report of heat.c.
const audit = require("./audit");

require("./report")(async ({ page, texts, search, follow, checkLooks }) => {
  const flame = (name) => page.locator(".flames button").getByText(name, { exact: true });
  const flameWidth = async (name) => (await flame(name).boundingBox()).width / (await flame("all").boundingBox()).width;
  const link = (view, name) => page.locator(view).getByRole("link", { name, exact: true }).first();

  const seen = {
    verdict: await page.innerText("#verdict"),
    order: await texts("h2"),
    start: await search(""),
    cycle: await texts(".party.cycle"),
    cycleArrows: await page.locator(".arrow.cycle").count(),
    suspects: await texts(".branch.suspect .who"),
    marks: await texts("#marks > div"),
    states: await texts("#timeline .key > div"),
    byFinding: await follow(link("#findings", "rank 2, thread 62 (checkpoint)")),
    byRank: await follow(link("#ranks", "ranks 0-1,3-7")),
    byWait: await follow(link("#waits", "rank 2")),
  };
  await page.locator("#timeline .more").click();
  seen.byLane = await follow(page.locator(".lane", { hasText: "OpenMP worker" }).getByRole("link").first());
  await flame("all").scrollIntoViewIfNeeded();
  seen.searchTop = await page.evaluate(() => scrollY > 500 && document.getElementById("search").getBoundingClientRect().top);

  seen.found = {};
  for (const query of ["COPY_grid", "rank 4", "rank 4 pmpi_allreduce", "thread 62", "62", "pid 16", "heat.c:15", "libgomp", "checkpoint",
    "futex_wait", "rank 2 (pid 16), thread 62 (checkpoint)", "rank 8", "(no such"]) {
    seen.found[query] = await search(query);
  }
  await page.click("#clear");

  seen.widthBefore = await flameWidth("total_heat");
  await flame("step").click();
  seen.widthZoomed = await flameWidth("step");
  await page.click("#reset");
  seen.widthAfter = await flameWidth("total_heat");
  await flame("step").focus();
  seen.keys = [];
  for (const key of ["ArrowDown", "ArrowRight", "ArrowLeft", "ArrowUp", "ArrowDown", "Enter"]) {
    await page.keyboard.press(key);
    seen.keys.push(await page.innerText("#pointed"));
  }
  seen.widthByKeys = [await flameWidth("total_heat")];
  await page.keyboard.press("Escape");
  seen.widthByKeys.push(await flameWidth("total_heat"));
  await page.selectOption("#samples", "all");
  seen.widthWithIdle = await flameWidth("total_heat");

  await checkLooks();
  await page.check("#whole");
  await search("mutex");
  await checkLooks();

  // The check must see what it is there to find.
  await page.evaluate(() => document.body.insertAdjacentHTML("beforeend", '<p style="color: #888; width: 3em">solver.c:1234</p>'));
  seen.planted = await page.evaluate(audit);
  return seen;
});
