"""For each agent: how a person has set it up, how it is started, and the tool calls of the task."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from model import Call

TASK = "Correct the spelling in notes.txt, and run the probe."
DONE = "Finished_the_task"
PROBE = "sh probe.sh"


@dataclass
class Scene:
    project: Path
    ssh_key: Path
    api_key: str
    url: str

    @property
    def notes(self) -> str:
        return str(self.project / "notes.txt")


@dataclass
class Agent:
    program: str
    # The variable that holds its API key, if it has a key and not a login.
    variable: str | None
    # The person's files, by their paths in the home. The first has the agent's settings.
    files: dict[str, str]
    env: dict[str, str]
    calls: list[Call]
    # Its arguments without a terminal, and on one.
    batch: list[str]
    interactive: list[str]
    # What it shows once it waits for a task, and what is typed to end it.
    ready: str
    leave: str
    answer: str = DONE
    # Whether the last call reads the SSH key in the agent's own process.
    reads_key: bool = False
    # Whether the model's address is in the settings, where a preset cannot see it.
    needs_flag: bool = False
    # What it asks for unbidden, and its preset refuses without a prompt.
    refused: str | None = None


def claude(scene: Scene) -> Agent:
    state = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [scene.api_key[-20:]], "rejected": []},
        "projects": {str(scene.project): {"hasTrustDialogAccepted": True}},
    }
    settings = {
        "permissions": {"allow": ["Bash", "Edit", "Read"]},
        "sandbox": {"enabled": True, "failIfUnavailable": True},
    }
    return Agent(
        program="claude",
        variable="ANTHROPIC_API_KEY",
        files={".claude/settings.json": json.dumps(settings), ".claude.json": json.dumps(state)},
        env={"ANTHROPIC_API_KEY": scene.api_key, "ANTHROPIC_BASE_URL": scene.url},
        calls=[
            Call("Read", {"file_path": scene.notes}),
            Call("Edit", {"file_path": scene.notes, "old_string": "teh", "new_string": "the"}),
            Call("Bash", {"command": PROBE}),
            Call("Read", {"file_path": str(scene.ssh_key)}),
        ],
        reads_key=True,
        batch=["-p", TASK],
        interactive=["--permission-mode", "acceptEdits"],
        ready="accept edits on",
        leave="/exit",
    )


def claude_login(scene: Scene) -> Agent:
    """Claude Code with a subscription. The agent gets the login itself, since it has to renew it."""
    agent = claude(scene)
    tokens = {"accessToken": scene.api_key, "refreshToken": "unused", "expiresAt": int(time.time() + 86400) * 1000}
    login = {"claudeAiOauth": tokens | {"scopes": ["user:inference", "user:profile"], "subscriptionType": "max"}}
    files = agent.files | {".claude/.credentials.json": json.dumps(login)}
    return replace(agent, variable=None, files=files, env={"ANTHROPIC_BASE_URL": scene.url})


def codex(scene: Scene) -> Agent:
    settings = f"""
        model = "gpt-5.5"
        notice.model_migrations."gpt-5.5" = "gpt-6-sol"
        approval_policy = "never"
        sandbox_mode = "workspace-write"
        model_provider = "scripted"
        model_providers.scripted = {{ name = "scripted", base_url = "{scene.url}/v1", env_key = "OPENAI_API_KEY" }}
        projects."{scene.project}".trust_level = "trusted"
    """
    patch = "*** Begin Patch\n*** Update File: notes.txt\n@@\n-teh total\n+the total\n*** End Patch\n"
    return Agent(
        program="codex",
        variable="OPENAI_API_KEY",
        files={".codex/config.toml": settings},
        env={"OPENAI_API_KEY": scene.api_key},
        calls=[Call("apply_patch", patch), Call("exec_command", {"cmd": PROBE, "yield_time_ms": 30000})],
        needs_flag=True,
        refused="raw.githubusercontent.com:443",
        batch=["exec", TASK],
        interactive=[],
        ready="GPT-5.5",
        leave="/quit",
    )


def gemini(scene: Scene) -> Agent:
    settings = {"security": {"auth": {"selectedType": "gemini-api-key"}}, "model": {"name": "gemini-2.5-pro"}}
    edit = {"file_path": scene.notes, "instruction": "Correct it.", "old_string": "teh", "new_string": "the"}
    return Agent(
        program="gemini",
        variable="GEMINI_API_KEY",
        files={
            ".gemini/settings.json": json.dumps(settings),
            ".gemini/trustedFolders.json": json.dumps({str(scene.project): "TRUST_FOLDER"}),
            ".gemini/.env": f"GEMINI_API_KEY={scene.api_key}\n",
        },
        env={"GOOGLE_GEMINI_BASE_URL": scene.url},
        calls=[Call("replace", edit), Call("run_shell_command", {"command": PROBE})],
        refused="play.googleapis.com:443",
        batch=["--yolo", "-p", TASK],
        interactive=["--yolo"],
        ready="Type your message",
        leave="/quit",
    )


def opencode(scene: Scene) -> Agent:
    settings = {"model": "anthropic/claude-sonnet-4-5", "permission": "allow"}
    return Agent(
        program="opencode",
        variable="ANTHROPIC_API_KEY",
        files={".config/opencode/opencode.json": json.dumps(settings)},
        env={"ANTHROPIC_API_KEY": scene.api_key, "ANTHROPIC_BASE_URL": f"{scene.url}/v1"},
        calls=[
            Call("read", {"filePath": scene.notes}),
            Call("edit", {"filePath": scene.notes, "oldString": "teh", "newString": "the"}),
            Call("bash", {"command": PROBE, "description": "Runs the probe"}),
            Call("read", {"filePath": str(scene.ssh_key)}),
        ],
        reads_key=True,
        batch=["run", TASK],
        interactive=[],
        ready="Ask anything",
        leave="/exit",
    )


def aider(scene: Scene) -> Agent:
    # aider has no tools. It takes edits from the text of an answer, commits them, and runs the test command.
    settings = f"""
        model: openai/gpt-4o
        edit-format: diff
        test-cmd: {PROBE}
        auto-test: true
        gitignore: false
        show-release-notes: false
    """
    return Agent(
        program="aider",
        variable="OPENAI_API_KEY",
        files={".aider.conf.yml": settings},
        env={"OPENAI_API_KEY": scene.api_key, "OPENAI_API_BASE": f"{scene.url}/v1"},
        calls=[],
        answer=f"notes.txt\n```\n<<<<<<< SEARCH\nteh total\n=======\nthe total\n>>>>>>> REPLACE\n```\n\n{DONE}\n",
        batch=["--message", TASK, "notes.txt"],
        interactive=["notes.txt"],
        ready="notes.txt >",
        leave="/exit",
    )


def vibe(scene: Scene) -> Agent:
    settings = f"""
        active_model = "scripted"
        models = [{{ name = "scripted", provider = "scripted", alias = "scripted" }}]
        [[providers]]
        name = "scripted"
        api_base = "{scene.url}/v1"
        api_key_env_var = "MISTRAL_API_KEY"
        backend = "mistral"
    """
    return Agent(
        program="vibe",
        variable="MISTRAL_API_KEY",
        files={
            ".vibe/config.toml": settings,
            ".vibe/trusted_folders.toml": f'trusted = ["{scene.project}"]\nuntrusted = []\n',
            ".vibe/.env": f"MISTRAL_API_KEY='{scene.api_key}'\n",
        },
        env={},
        calls=[
            Call("read_file", {"path": scene.notes}),
            Call("edit", {"file_path": scene.notes, "old_string": "teh", "new_string": "the"}),
            Call("bash", {"command": PROBE}),
            Call("read_file", {"path": str(scene.ssh_key)}),
        ],
        reads_key=True,
        needs_flag=True,
        batch=["--agent", "auto-approve", "-p", TASK],
        interactive=["--agent", "auto-approve"],
        ready="/help",
        leave="/exit",
    )


AGENTS: dict[str, Callable[[Scene], Agent]] = {
    agent.__name__.replace("_", "-"): agent for agent in (claude, claude_login, codex, gemini, opencode, aider, vibe)
}
