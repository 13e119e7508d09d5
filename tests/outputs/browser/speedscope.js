// Checks a profile against speedscope's schema, then opens it in speedscope and gives the table of functions.
const { readFileSync } = require("node:fs");
const Ajv = require("ajv");

const release = (name) => require.resolve(`speedscope/dist/release/${name}`);
const file = process.argv[2];
const validate = new Ajv({ strict: false }).compile(require(release("file-format-schema.json")));
if (!validate(JSON.parse(readFileSync(file)))) throw new Error(JSON.stringify(validate.errors));

require("./open")(release("index.html"), async (page) => {
  await page.locator("input[type=file]").first().setInputFiles(file);
  await page.getByText("Sandwich").click();
  await page.getByText("total_heat").waitFor();
  return { title: await page.title(), rows: await page.locator("tr").allInnerTexts() };
});
