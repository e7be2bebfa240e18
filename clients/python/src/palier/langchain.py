"""A session's tools for LangChain and LangGraph."""

import base64
import json
from typing import Any

from palier import AsyncSession, CallResult, Session, ToolDefinition
from palier._extras import extra

with extra("langchain"):
    from langchain_core.tools import BaseTool, ToolException
    from pydantic import PrivateAttr

__all__ = ["tools"]

Content = str | list[dict[str, str]]


def tools(session: Session | AsyncSession, *, images: bool = False) -> list[BaseTool]:
    """The tools of an open session, for `invoke` and `ainvoke`. A refusal goes to the model as a tool error.

    With `images`, the model is shown the pictures that it reads. That is not the default, since LangChain leaves them
    in the tool's message, and OpenAI's Chat Completions API takes only text there.
    """
    return [_SessionTool(session, definition, images) for definition in session.tools]


class _SessionTool(BaseTool):
    """Unlike a StructuredTool, it has no parameter of its own that a model's argument could land in."""

    _session: Session | AsyncSession = PrivateAttr()
    _images: bool = PrivateAttr()

    def __init__(self, session: Session | AsyncSession, definition: ToolDefinition, images: bool) -> None:
        super().__init__(
            name=definition.name,
            description=definition.description,
            args_schema=json.loads(definition.input_schema),
            metadata={"read_only": definition.read_only, "destructive": definition.destructive},
            handle_tool_error=True,
        )
        self._session = session
        self._images = images

    def _run(self, /, **arguments: Any) -> Content:
        return self._content(self._session._call(self.name, arguments).wait())

    async def _arun(self, /, **arguments: Any) -> Content:
        return self._content(await self._session._call(self.name, arguments).wait_async())

    def _content(self, result: CallResult) -> Content:
        if not result.ok:
            raise ToolException(result.text)
        if self._images and (image := result.image):
            picture = {"type": "image", "base64": base64.b64encode(image.data).decode(), "mime_type": image.media_type}
            return [{"type": "text", "text": result.text}, picture]
        return result.text
