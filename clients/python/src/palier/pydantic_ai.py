"""A session's tools for Pydantic AI."""

import json
from typing import Any

from palier import AsyncSession, Session, ToolDefinition
from palier._extras import extra

with extra("pydantic-ai"):
    from pydantic_ai import BinaryContent, Tool, ToolFailed
    from pydantic_core import SchemaValidator, core_schema

__all__ = ["tools"]


def tools(session: Session | AsyncSession, *, images: bool = True) -> list[Tool[Any]]:
    """The tools of an open session, for `Agent(tools=...)`. A refusal goes to the model as a failed call.

    Set `images` to False for a model that takes no pictures.
    """
    return [_tool(session, definition, images) for definition in session.tools]


def _tool(session: Session | AsyncSession, definition: ToolDefinition, images: bool) -> Tool[Any]:
    async def invoke(**arguments: Any) -> str | list[str | BinaryContent]:
        result = await session._call(definition.name, arguments).wait_async()
        if not result.ok:
            # Not a ModelRetry: the second of those would end the run.
            raise ToolFailed(result.text)
        if images and (image := result.image):
            return [result.text, BinaryContent(image.data, media_type=image.media_type)]
        return result.text

    tool = Tool.from_schema(
        invoke,
        name=definition.name,
        description=definition.description,
        json_schema=json.loads(definition.input_schema),
        # An edit and the command that tests it may come in one reply.
        sequential=not definition.read_only,
    )
    # Left as it is, it lets a list through, which would end the run with a TypeError.
    tool.function_schema.validator = SchemaValidator(core_schema.dict_schema())
    return tool
