"""A session's tools for the OpenAI Agents SDK."""

import json

from palier import AsyncSession, Session, ToolDefinition
from palier._extras import extra

with extra("openai-agents"):
    from agents import FunctionTool, Tool

__all__ = ["tools"]


def tools(session: Session | AsyncSession) -> list[Tool]:
    """The tools of an open session, for `Agent(tools=...)`. A refusal goes to the model as the tool's output."""
    return [_tool(session, definition) for definition in session.tools]


def _tool(session: Session | AsyncSession, definition: ToolDefinition) -> Tool:
    async def invoke(_context: object, arguments: str) -> str:
        return (await session._call(definition.name, arguments or "{}").wait_async()).text

    return FunctionTool(
        name=definition.name,
        description=definition.description,
        params_json_schema=json.loads(definition.input_schema),
        on_invoke_tool=invoke,
        # Strict mode would make every optional argument required.
        strict_json_schema=False,
    )
