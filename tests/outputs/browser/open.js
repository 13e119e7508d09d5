// Opens a page in headless Chromium, and prints as JSON what `look` finds there and all that went wrong meanwhile.
const { execFileSync } = require("node:child_process");
const { pathToFileURL } = require("node:url");
const { chromium } = require("playwright-core");

module.exports = async (file, look) => {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: ["--host-resolver-rules=MAP * ~NOTFOUND"] });
  try {
    const page = await browser.newPage({ offline: true, viewport: { width: 1024, height: 768 } });
    const trouble = [];
    page.setDefaultTimeout(60_000);
    page.on("pageerror", (error) => trouble.push(error.stack));
    page.on("console", (message) => message.type() === "error" && trouble.push(message.text()));
    page.on("dialog", (dialog) => trouble.push(`dialog: ${dialog.message()}`) && dialog.dismiss());
    page.on("request", (request) => /^(file|data|blob):/.test(request.url()) || trouble.push(request.url()));
    await page.goto(pathToFileURL(file).href);
    console.log(JSON.stringify({ ...(await look(page)), trouble }));
  } finally {
    await browser.close();
  }
};
