// Node loads this ahead of each program, to take away two side effects of the sandbox.

// Yarn reads these files in each directory above the project, and stops at one that exists and cannot be read. Without
// a mount namespace the user's own are such files. Their harmless settings are in the copies in $HOME.
const fs = require("fs");
const { exists, existsSync, readFileSync, openSync, closeSync } = fs;
function isHidden(path) {
  if (typeof path !== "string" || !/\/\.(npmrc|yarnrc|yarnrc\.yml)$/.test(path)) return false;
  try {
    closeSync(openSync(path, "r"));
  } catch (error) {
    return error.code === "EACCES";
  }
  return false;
}
// No file has the empty name.
const unlessHidden = (real) => new Proxy(real, {
  apply: (_, self, [path, ...rest]) => real.call(self, isHidden(path) ? "" : path, ...rest),
});
Object.assign(fs, {
  exists: unlessHidden(exists),
  existsSync: unlessHidden(existsSync),
  readFileSync: unlessHidden(readFileSync),
});

// Node 22 calls NODE_USE_ENV_PROXY experimental each time it starts. Older versions refuse --disable-warning.
for (const print of process.listeners("warning")) {
  process.removeListener("warning", print);
  process.on("warning", (warning) => warning.code === "UNDICI-EHPA" || print(warning));
}
