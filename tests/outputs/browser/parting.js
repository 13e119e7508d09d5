// Reads and copies the one stack of two threads that differ in their innermost frame.
require("./report")(async ({ page, texts, search, copy }) => {
  const look = async () => ({ lines: await texts(".line"), copied: await copy(page.locator(".card")) });
  const seen = { brief: await look() };
  await search("thread 503");
  seen.alone = await look();
  await search("");
  await page.check("#whole");
  return { ...seen, whole: await look() };
});
