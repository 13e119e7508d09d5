// Reads the report of late_deadlock.c.
require("./report")(async ({ page, search, checkLooks }) => {
  // Each state, with where it is drawn from and to, as shares of the track.
  const spans = async (query) => {
    await search(query);
    return page.locator(".track div").evaluateAll((all) => all.map((span) => {
      const [own, track] = [span, span.parentElement].map((it) => it.getBoundingClientRect());
      return [span.className, (own.left - track.left) / track.width, (own.right - track.left) / track.width];
    }));
  };
  const seen = { spans: [] };
  for (const query of process.argv.slice(3)) seen.spans.push(await spans(query));
  await search("");
  await checkLooks();
  return seen;
});
