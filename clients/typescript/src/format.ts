// Shows an agent's text to a person, so that it can neither hide a part of itself nor pass for the program's own.
import type { ApprovalRequest, PromptRequest, QuestionRequest } from "./prompts.js";

/** Controls, marks, separators and unassigned characters; fillers and selectors; and the blank of Braille. */
const UNSEEN = /(?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/gu;
const LABEL_COLUMNS = 15;
const BAR = " │ ";

type Row = [label: string, text: string | number | boolean | undefined];

/** An agent's text on one line, with controls, bidirectional marks and all else that is unseen spelled out. */
export function escape(text: string): string {
  return text.replace(UNSEEN, (character) => `\\u{${(character.codePointAt(0) ?? 0).toString(16)}}`);
}

/** All of a prompt, safe to show. The agent's text is escaped, wrapped, and always to the right of a bar. */
export function formatPrompt(request: PromptRequest, columns = process.stdout.columns || 80): string {
  const { agent, level, workspace, gaps } = request.session;
  const rows: Row[] = [
    ["agent", agent],
    ["level", level],
    ["workspace", workspace],
    ["gaps", gaps.map((gap) => gap.name).join(", ")],
    ...(request.type === "approval" ? approvalRows(request) : questionRows(request)),
  ];
  const width = Math.max(columns - LABEL_COLUMNS - BAR.length, 10);
  return rows.flatMap(([label, text]) => (text ? layOut(label, String(text), width) : [])).join("\n");
}

function approvalRows(request: ApprovalRequest): Row[] {
  const { access, env, ...command } = request.bash ?? {};
  let asks = `to use ${request.tool}`;
  if (request.tool === "bash" && request.summary) asks = "to make live what a command has written to protected files";
  if (request.effects) asks = "to apply what a command did on a copy of the workspace";
  return [
    ["asks", asks],
    ["directory", request.cwd === request.session.workspace ? "" : request.cwd],
    // Every argument is shown, even one that is added later.
    ...Object.entries<Row[1]>(command),
    ...Object.entries(env ?? {}).map(([name, value]): Row => ["env", `${name}=${value}`]),
    ...Object.entries<string | undefined>({ ...access }).map(([name, value]): Row => [`+ ${name}`, value]),
    ["effect", request.summary],
    ...(request.effects?.changes ?? []).map(({ kind, path }): Row => [kind, path]),
    ["diff", request.diff],
    ...[...new Set([...request.warnings, ...(request.effects?.notes ?? [])])].map((text): Row => ["warning", text]),
    ...request.sessionScopes.map((scope): Row => ["for the session", scope]),
    ["always", request.offersAlways && "the same in this workspace, until revoked"],
  ];
}

function questionRows({ questions }: QuestionRequest): Row[] {
  return questions.flatMap(({ header, question, options }): Row[] => [
    ["topic", header],
    ["question", question],
    ...options.flatMap(({ label, description, risk }): Row[] => [
      ["option", label],
      ["  means", description],
      ["  risk", risk],
    ]),
  ]);
}

function layOut(label: string, text: string, width: number): string[] {
  const counted = text.replace(/\n(?:[ \t]*\n){4,}/g, (run) => `\n[${run.split("\n").length - 2} blank lines]\n`);
  const lines = counted.replace(/\n$/, "").split("\n");
  return lines.flatMap((line, number) => {
    const shown = escape(line.replaceAll("\t", "    ")).replace(/ {60,}/g, (run) => ` [${run.length} spaces] `);
    const margin = (row: number) => (row > 0 ? "…" : number > 0 ? "" : label).padEnd(LABEL_COLUMNS);
    return wrap(shown, width).map((piece, row) => margin(row) + BAR + piece);
  });
}

/** A line that the terminal wrapped instead would start a row with whatever its author chose. */
function wrap(line: string, width: number): string[] {
  const rows: string[] = [];
  let [row, used] = ["", 0];
  for (const character of line) {
    // No character before U+1100 is wide. Counting all later ones as wide can only wrap too early.
    const columns = character < "\u1100" ? 1 : 2;
    if (used + columns > width) {
      rows.push(row);
      [row, used] = ["", 0];
    }
    row += character;
    used += columns;
  }
  return [...rows, row];
}
