"""LangChain's standard tests of a sandbox, unchanged."""

import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests

from harness import CONFINEMENT, PLACE
from palier import Session
from palier.deepagents import PalierSandbox

OVERWRITES = "deepagents now has `write` replace a file"
ABSOLUTE = "deepagents now has `glob` give absolute paths"
# Where the suite contradicts the protocol of the deepagents that it is run with.
OLDER_PROTOCOL = {
    "test_write_existing_file_fails": OVERWRITES,
    "test_glob": ABSOLUTE,
    "test_glob_basic_pattern": ABSOLUTE,
    "test_glob_hidden_files_explicitly": ABSOLUTE,
    "test_glob_with_character_class": ABSOLUTE,
    "test_glob_with_question_mark": ABSOLUTE,
    "test_glob_with_directories": "deepagents now has `glob` give only files",
}


class TestTheProtocolOfTheSuite(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, place):
        with Session("suite-bound-by-modes") as session:
            assert (session.info.level, session.info.enforcement.tier) == CONFINEMENT
            yield PalierSandbox(session, legacy=True)


# The two differ only in the client, so one place is enough.
if PLACE == "namespaces":

    class TestTheProtocolOfDeepagents(SandboxIntegrationTests):
        @pytest.fixture(scope="class")
        @classmethod
        def sandbox(cls, place):
            with Session("suite") as session:
                yield PalierSandbox(session)

        @pytest.fixture(autouse=True)
        def expect_failure(self, request):
            if reason := OLDER_PROTOCOL.get(request.node.originalname):
                request.node.add_marker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
