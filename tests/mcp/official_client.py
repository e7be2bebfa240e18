"""Has the official MCP client make a call that needs an approval, and one that asks a question.

Usage: official_client.py PALIER MODE ELICITATION

MODE is "auto" or "legacy" for version 2 of the client, and "v1" for version 1. ELICITATION is "yes" or "no". This
prints what the client saw.
"""

import asyncio
import contextlib
import json
import os
import sys

import mcp
from mcp.types import ElicitResult

palier, mode, elicitation = sys.argv[1:]
seen = {"dialogs": [], "progress": []}


async def answer(_context, request):
    form = request.model_dump(by_alias=True)
    seen["dialogs"].append(form["message"])
    fields = form["requestedSchema"]["properties"]
    content = {"decision": "yes"} if "decision" in fields else {"answer_1": fields["answer_1"]["enum"][1]}
    return ElicitResult(action="accept", content=content)


async def note_progress(_progress, _total, message):
    seen["progress"].append(message)


@contextlib.asynccontextmanager
async def connect():
    env = {"XDG_RUNTIME_DIR": os.environ["XDG_RUNTIME_DIR"]}
    server = mcp.StdioServerParameters(command=palier, args=["mcp", "--agent", "db-migrator"], env=env)
    callback = answer if elicitation == "yes" else None
    if mode == "v1":
        async with (
            mcp.stdio_client(server) as streams,
            mcp.ClientSession(*streams, elicitation_callback=callback) as one,
        ):
            greeting = await one.initialize()
            yield one, greeting.protocolVersion, greeting.instructions
    else:
        async with mcp.Client(mcp.stdio_client(server), mode=mode, elicitation_callback=callback) as two:
            yield two, two.protocol_version, two.instructions


async def main():
    calls = {
        "bash": {"command": "echo migrated | tee -a runs"},
        "ask_user_question": {"questions": [{"question": "Which one?", "options": [{"label": "A"}, {"label": "B"}]}]},
        "delete_path": {"path": "runs"},
    }
    async with connect() as (client, seen["version"], seen["instructions"]):
        seen["tools"] = [tool.name for tool in (await client.list_tools()).tools]
        for name, arguments in calls.items():
            result = await client.call_tool(name, arguments, progress_callback=note_progress)
            seen[name] = result.model_dump(by_alias=True)
    print(json.dumps(seen))


asyncio.run(main())
