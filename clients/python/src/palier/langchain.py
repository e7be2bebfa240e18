"""A session's tools for LangChain and LangGraph."""

import json
from typing import Any

from palier import AsyncSession, CallResult, Session, ToolDefinition
from palier._extras import extra

with extra("langchain"):
    from langchain_core.tools import BaseTool, ToolException
    from pydantic import PrivateAttr

__all__ = ["tools"]


def tools(session: Session | AsyncSession) -> list[BaseTool]:
    """The tools of an open session, for `invoke` and `ainvoke`. A refusal goes to the model as a tool error."""
    return [_SessionTool(session, definition) for definition in session.tools]


class _SessionTool(BaseTool):
    """Unlike a StructuredTool, it has no parameter of its own that a model's argument could land in."""

    _session: Session | AsyncSession = PrivateAttr()

    def __init__(self, session: Session | AsyncSession, definition: ToolDefinition) -> None:
        super().__init__(
            name=definition.name,
            description=definition.description,
            args_schema=json.loads(definition.input_schema),
            metadata={"read_only": definition.read_only, "destructive": definition.destructive},
            handle_tool_error=True,
        )
        self._session = session

    def _run(self, /, **arguments: Any) -> str:
        return _text(self._session._call(self.name, arguments).wait())

    async def _arun(self, /, **arguments: Any) -> str:
        return _text(await self._session._call(self.name, arguments).wait_async())


def _text(result: CallResult) -> str:
    if not result.ok:
        raise ToolException(result.text)
    return result.text
