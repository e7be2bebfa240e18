// Loaded before each of the manual's examples, so that a model's name stands for a scripted one.
import { customProvider } from "ai";

import { scripted } from "./model.js";

const model = scripted([["edit_file", { path: "notes.txt", old_string: "teh", new_string: "the" }]]);
globalThis.AI_SDK_DEFAULT_PROVIDER = customProvider({ languageModels: { "openai/gpt-5": model } });
