// Writes src/generated from proto/, with buf and ts-proto. The result is built into the package, and is not committed.
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";

const opt = [
  "enumsAsLiterals=true",
  "stringEnums=true",
  "removeEnumPrefix=true",
  "importSuffix=.js",
  "initializeFieldsAsUndefined=false",
  "useExactTypes=false",
  "outputJsonMethods=false",
  "outputServices=generic-definitions",
  "exportCommonSymbols=false",
];
const plugin = { local: "node_modules/.bin/protoc-gen-ts_proto", out: "src/generated", opt };
const template = JSON.stringify({ version: "v2", clean: true, plugins: [plugin] });
execFileSync("node_modules/.bin/buf", ["generate", "../..", "--template", template], { stdio: "inherit" });

// Spell each enum's values as Palier's JSON does: `NOT_FOUND: "ERROR_CODE_NOT_FOUND"` becomes `NOT_FOUND: "not_found"`.
for (const name of readdirSync("src/generated/palier/v1")) {
  const path = `src/generated/palier/v1/${name}`;
  const respell = (_, key) => `  ${key}: "${key.toLowerCase()}",`;
  writeFileSync(path, readFileSync(path, "utf8").replace(/^ {2}([A-Z_]+): "[A-Z_]+",$/gm, respell));
}
