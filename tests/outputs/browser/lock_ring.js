// Reads the report of lock_ring.c.
require("./report")(async ({ page, texts, search, copy, checkLooks }) => {
  const main = page.locator(".card", { hasText: "(main)" });
  const seen = {
    ring: await page.locator(".ring a title").allTextContents(),
    ringTitle: await page.textContent(".ring .title"),
    height: (await page.locator(".cluster").boundingBox()).height,
    // The boxes beside the two ends of the arrow that closes the cycle.
    closes: await page.locator(".arrow.back.cycle").evaluate((arrow) => {
      const { top, bottom } = arrow.getBoundingClientRect();
      const beside = (y) => [...document.querySelectorAll(".party")].find((party) => party.getBoundingClientRect().bottom > y);
      return [bottom, top].map((y) => beside(y).querySelector(".who").innerText);
    }),
    lines: await texts(`#${await main.getAttribute("id")} .line`),
    copied: await copy(main),
    seat: await search("seat-17"),
  };
  await search("");
  await page.getByText("Choose one of the 30 threads").click();
  await page.locator(".members a", { hasText: "(seat-9)" }).click();
  seen.chosen = await texts(".card > summary .who");
  await search("");
  await checkLooks();
  return { ...seen, unfolded: await texts(".party.cycle") };
});
