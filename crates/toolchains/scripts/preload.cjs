// Node loads this ahead of each program, to take away two side effects of the sandbox.

// Yarn reads a .yarnrc.yml in each directory above the project, and stops at one that exists and cannot be read.
// Without a mount namespace the user's own is such a file. Its harmless settings are in the copy in $HOME.
const fs = require("fs");
const { existsSync, openSync, closeSync } = fs;
fs.existsSync = (path) => {
  if (typeof path !== "string" || !path.endsWith("/.yarnrc.yml")) return existsSync(path);
  try {
    closeSync(openSync(path, "r"));
    return true;
  } catch (error) {
    return false;
  }
};

// Node 22 calls NODE_USE_ENV_PROXY experimental each time it starts. Older versions refuse --disable-warning.
for (const print of process.listeners("warning")) {
  process.removeListener("warning", print);
  process.on("warning", (warning) => warning.code === "UNDICI-EHPA" || print(warning));
}
