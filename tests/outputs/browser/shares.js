// Reads the report of shares.c, and searches for the one of its two functions that the main thread's stack lacks.
require("./report")(async ({ page, texts, search, copy, checkLooks }) => {
  const main = page.locator(".card", { hasText: "(main)" });
  const lines = await texts(`#${await main.getAttribute("id")} .line`);
  const [shown, hidden] = lines.join().includes("thirty") ? ["thirty", "seventy"] : ["seventy", "thirty"];
  const seen = { lines, shown, hidden, marks: await texts("#marks > div"), copied: await copy(main) };
  await page.selectOption("#samples", "all");
  seen.found = await search(hidden);
  await search("");
  await checkLooks();
  return seen;
});
