"""A session's tools for the OpenAI Agents SDK."""

import base64
import json

from palier import AsyncSession, Session, ToolDefinition
from palier._extras import extra

with extra("openai-agents"):
    from agents import FunctionTool, Tool, ToolOutputImage, ToolOutputText

__all__ = ["tools"]


def tools(session: Session | AsyncSession, *, images: bool = True) -> list[Tool]:
    """The tools of an open session, for `Agent(tools=...)`. A refusal goes to the model as the tool's output.

    Set `images` to False for a model that takes no pictures.
    """
    return [_tool(session, definition, images) for definition in session.tools]


def _tool(session: Session | AsyncSession, definition: ToolDefinition, images: bool) -> Tool:
    async def invoke(_context: object, arguments: str) -> str | list[ToolOutputText | ToolOutputImage]:
        result = await session._call(definition.name, arguments or "{}").wait_async()
        if images and (image := result.image):
            url = f"data:{image.media_type};base64,{base64.b64encode(image.data).decode()}"
            return [ToolOutputText(text=result.text), ToolOutputImage(image_url=url)]
        return result.text

    return FunctionTool(
        name=definition.name,
        description=definition.description,
        params_json_schema=json.loads(definition.input_schema),
        on_invoke_tool=invoke,
        # Strict mode would make every optional argument required.
        strict_json_schema=False,
    )
