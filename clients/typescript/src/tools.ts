// A method for each tool.
import type { ToolCall } from "./generated/palier/v1/agent.js";
import type * as api from "./generated/palier/v1/tools.js";
import type { Link } from "./link.js";
import { type CallOptions, type Input, type OutputKind, outputOf, type OutputOf } from "./results.js";

/** A tool that is added to the API does not compile until it has a method. */
type EveryTool = Record<Exclude<keyof ToolCall, "json">, unknown>;

/** Each method rejects with a `CallError` unless its call is ok. */
export class Tools implements EveryTool {
  readonly #link: Link;

  /** @internal */
  constructor(link: Link) {
    this.#link = link;
  }

  /** Reads a text file, an image or the text of a PDF. */
  readFile(args: Input<api.ReadFileArgs>, options?: CallOptions) {
    return this.#invoke({ readFile: args }, "readFile", options);
  }

  /** Finds files by name, newest first. */
  glob(args: Input<api.GlobArgs>, options?: CallOptions) {
    return this.#invoke({ glob: args }, "glob", options);
  }

  /** Searches the contents of files. */
  grep(args: Input<api.GrepArgs>, options?: CallOptions) {
    return this.#invoke({ grep: args }, "grep", options);
  }

  /** Lists a directory. */
  listDir(args: Input<api.ListDirArgs> = {}, options?: CallOptions) {
    return this.#invoke({ listDir: args }, "listDir", options);
  }

  /** Creates a text file, or replaces all of its content. */
  writeFile(args: Input<api.WriteFileArgs>, options?: CallOptions) {
    return this.#invoke({ writeFile: args }, "writeFile", options);
  }

  /** Replaces exact text in a file. */
  editFile(args: Input<api.EditFileArgs>, options?: CallOptions) {
    return this.#invoke({ editFile: args }, "editFile", options);
  }

  /** Changes several files at once: all of them, or none. */
  applyPatch(args: Input<api.ApplyPatchArgs>, options?: CallOptions) {
    return this.#invoke({ applyPatch: args }, "applyPatch", options);
  }

  /** Deletes a file, a link or a directory. */
  deletePath(args: Input<api.DeletePathArgs>, options?: CallOptions) {
    return this.#invoke({ deletePath: args }, "deletePath", options);
  }

  /** Moves or renames a file or a directory. */
  movePath(args: Input<api.MovePathArgs>, options?: CallOptions) {
    return this.#invoke({ movePath: args }, "movePath", options);
  }

  /** Runs a command, or with `background` starts a job. A command that ran is ok, whatever its exit code. */
  bash(args: Input<api.BashArgs>, options?: CallOptions) {
    return this.#invoke({ bash: args }, "bash", options);
  }

  /** Gets what a job has printed since the last call. */
  jobOutput(args: Input<api.JobOutputArgs>, options?: CallOptions) {
    return this.#invoke({ jobOutput: args }, "bash", options);
  }

  /** Types into a job that has a terminal, and gets what it prints in answer. */
  jobInput(args: Input<api.JobInputArgs>, options?: CallOptions) {
    return this.#invoke({ jobInput: args }, "bash", options);
  }

  /** Ends a job, and gets the rest of its output. */
  jobStop(args: Input<api.JobStopArgs>, options?: CallOptions) {
    return this.#invoke({ jobStop: args }, "bash", options);
  }

  /** Asks the person, and waits for the answers. */
  askUserQuestion(args: Input<api.AskUserQuestionArgs>, options?: CallOptions) {
    return this.#invoke({ askUserQuestion: args }, "askUserQuestion", options);
  }

  /** Tells a subagent's parent of a question that it could not ask. */
  reportAmbiguity(args: Input<api.ReportAmbiguityArgs>, options?: CallOptions) {
    return this.#invoke({ reportAmbiguity: args }, "reportAmbiguity", options);
  }

  async #invoke<K extends OutputKind>(call: Input<ToolCall>, kind: K, options?: CallOptions): Promise<OutputOf<K>> {
    return outputOf(kind, (await this.#link.call("invoke", { call }, options)).result);
  }
}
