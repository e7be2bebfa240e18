"""Each framework, with its own OpenAI client, against a scripted model."""

import asyncio
import base64
import contextlib
import json
import subprocess

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

import palier.langchain
import palier.openai_agents
import palier.pydantic_ai
from harness import SHELL, SLEEP, eventually, png
from palier import AsyncSession, Decline, Session

TASK = "Fix the failing test."


class OpenAIAgents:
    def __init__(self, session, **options):
        # The SDK's default client is shared, and would outlive this test's model and event loop.
        self.config = agents.RunConfig(model_provider=agents.OpenAIProvider(), tracing_disabled=True)
        self.agent = agents.Agent(name="fixer", model="scripted", tools=palier.openai_agents.tools(session, **options))

    def run(self):
        return agents.Runner.run_sync(self.agent, TASK, run_config=self.config).final_output

    async def run_async(self):
        return (await agents.Runner.run(self.agent, TASK, run_config=self.config)).final_output


class LangChain:
    def __init__(self, session, **options):
        chat = ChatOpenAI(model="scripted", use_responses_api=options.get("images", False))
        self.agent = create_agent(chat, palier.langchain.tools(session, **options))

    def run(self):
        return self.agent.invoke({"messages": [TASK]})["messages"][-1].text

    async def run_async(self):
        return (await self.agent.ainvoke({"messages": [TASK]}))["messages"][-1].text


class PydanticAI:
    def __init__(self, session, **options):
        self.agent = pydantic_ai.Agent("openai:scripted", tools=palier.pydantic_ai.tools(session, **options))

    def run(self):
        return self.agent.run_sync(TASK).output

    async def run_async(self):
        return (await self.agent.run(TASK)).output


@pytest.fixture(params=[OpenAIAgents, LangChain, PydanticAI])
def framework(request):
    return request.param


def the_tests_pass():
    return subprocess.run(["python3", "-B", "-m", "unittest"], capture_output=True).returncode == 0


def test_it_finds_the_failing_test_edits_the_code_and_runs_the_test(model, framework):
    asked = []
    assert not the_tests_pass()
    with Session("deployer", on_approval=lambda request: asked.append(request.tool) or True) as session:
        assert framework(session).run() == "test_every_price_counts passes now."
    assert the_tests_pass()
    assert asked == ["bash", "edit_file", "bash"]

    offered = [tool.get("function", tool) for tool in model.requests[0]["tools"]]
    assert {tool["name"]: tool["description"] for tool in offered} == {t.name: t.description for t in session.tools}
    for tool, definition in zip(offered, session.tools, strict=True):
        schema = json.loads(definition.input_schema)
        assert tool["parameters"]["properties"].keys() == schema["properties"].keys()
        assert tool["parameters"].get("required", []) == schema.get("required", [])


def test_it_does_the_same_on_an_event_loop(model, framework):
    async def approve(_):
        return True

    async def main():
        async with AsyncSession("deployer", on_approval=approve) as session:
            return await framework(session).run_async()

    assert asyncio.run(main()) == "test_every_price_counts passes now."
    assert the_tests_pass()


def test_refusals_and_mistakes_reach_the_model_and_the_run_goes_on(world, model, framework):
    secret = world.write(world.home / "diary.txt", "private")

    def script():
        told = [(yield "read_file", {"path": str(secret)})]
        told.append((yield "read_file", {"path": "prices.py", "self": 1, "config": 2, "run_manager": 3}))
        told.append((yield "read_file", {}))
        told.append((yield "bash", {"command": "rm prices.py"}))
        told.append((yield "ask_user_question", {"questions": [{"question": "What now?"}]}))
        return json.dumps(told)

    model.script = script
    with Session("deployer", on_approval=lambda _: Decline("keep it"), on_question=lambda _: "stop here") as session:
        denied, unknown, missing, declined, answered = json.loads(framework(session).run())
    assert "denied: " in denied and "outside" in denied
    assert "error: " in unknown and "self" in unknown
    assert "error: " in missing and "path" in missing
    assert "declined: " in declined and "keep it" in declined
    assert "stop here" in answered
    assert world.exists("prices.py")


@pytest.mark.parametrize("images", [True, False])
def test_a_picture_reaches_the_model_as_a_picture_and_never_as_text(world, model, shell, framework, images):
    def script():
        yield "read_file", {"path": "shot.png"}
        return "seen"

    (world.workspace / "shot.png").write_bytes(png(40, 30))
    model.script = script
    assert framework(shell, images=images).run() == "seen"
    sent, encoded = json.dumps(model.requests[-1]), base64.b64encode(shell.read_file("shot.png").image.data).decode()
    assert sent.count(encoded) == sent.count(f'"image_url": "data:image/png;base64,{encoded}"') == int(images)
    assert r"\"width\": 40" in sent


def test_the_model_sets_variables_patches_files_and_drives_a_repl(world, model, shell, framework):
    def script():
        def output(text):
            return json.loads(text)["output"]

        said = output((yield "bash", {"command": "echo $ONE $title", "env": {"ONE": "1", "title": "2"}}))["stdout"]
        yield "apply_patch", {"patch": "*** Begin Patch\n*** Add File: new.md\n+hello\n*** End Patch\n"}
        found = output((yield "glob", {"pattern": "*.md"}))["paths"]
        job = output((yield "bash", {"command": "read n; echo $((n * 7))", "background": True, "tty": True}))["job_id"]
        typed = output((yield "job_input", {"job_id": job, "text": "6\n"}))["stdout"]
        rest = output((yield "job_output", {"job_id": job, "wait_seconds": 30}))["stdout"]
        return json.dumps([said, found, (typed + rest).split()[-1]])

    model.script = script
    assert json.loads(framework(shell).run()) == ["1 2\n", ["new.md"], "42"]
    (bash,) = [tool for one in model.requests[0]["tools"] if (tool := one.get("function", one))["name"] == "bash"]
    assert bash["parameters"]["properties"]["env"]["additionalProperties"] == {"type": "string"}
    assert not bash.get("strict")


# LangChain rejects such a reply before any tool is called.
@pytest.mark.parametrize("framework", [OpenAIAgents, PydanticAI])
def test_arguments_that_are_not_an_object_go_back_to_the_model(model, shell, framework):
    def script():
        return (yield "list_dir", "[1]")

    model.script = script
    assert "object" in framework(shell).run()


def test_cancelling_the_run_ends_the_command(world, model, framework):
    def script():
        yield "bash", {"command": SLEEP}

    async def main():
        async with AsyncSession(toml=SHELL) as session:
            run = asyncio.create_task(framework(session).run_async())
            await asyncio.to_thread(eventually, world.is_running)
            run.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await run
            await asyncio.to_thread(eventually, lambda: not world.is_running())

    model.script = script
    asyncio.run(main())


def test_a_lost_session_stops_the_run_and_its_tools_work_once_it_is_reopened(world, model, shell, framework):
    agent = framework(shell)
    world.stop_daemon()
    with pytest.raises(Exception, match="was lost") as stopped:
        agent.run()
    assert palier.SessionLost in (type(stopped.value), type(stopped.value.__cause__))
    shell.open()
    assert agent.run() == "test_every_price_counts passes now."
