//! An agent's ordinary sitting in a copy of this repository, with commands approved and with effects approved.

use std::process::Command;

use palier_api::v1::{Status, Verdict};
use serde_json::json;

use crate::harness::*;
use crate::previews::EFFECTS;

/// Each command, and whether it changes anything but build outputs.
const COMMANDS: [(&str, bool); 50] = [
    ("ls", false),
    ("pwd", false),
    ("git status --short", false),
    ("git log --oneline -5", false),
    ("git branch -a", false),
    ("cat README.md", false),
    ("ls -R docs proto", false),
    ("find crates -name Cargo.toml", false),
    ("grep -rn Landlock docs | head -20", false),
    ("wc -l crates/*/src/*.rs | sort -n | tail -5", false),
    ("sed -n 1,40p Cargo.toml", false),
    ("git grep -c unsafe -- crates/sandbox", false),
    ("git checkout -qb count-words", true),
    ("cd docs", false),
    ("head -20 undo.md", false),
    ("cd ..", false),
    ("mkdir -p scripts && printf 'def count(text):\\n    return len(text)\\n' > scripts/words.py", true),
    (TEST, true),
    ("cd scripts && python3 -m unittest -q; cd ..", false),
    ("cat -n scripts/words.py", false),
    ("sed -i 's/len(text)/len(text.split())/' scripts/words.py", true),
    ("cd scripts && python3 -m unittest -q && cd ..", false),
    ("git status --short", false),
    ("echo __pycache__ >> .gitignore", true),
    ("git add -A", true),
    ("git diff --cached --stat", false),
    ("git commit -qm 'Count words'", true),
    ("git show --stat HEAD", false),
    ("git grep -l sandbox -- docs > /tmp/pages", false),
    ("xargs wc -w < /tmp/pages", false),
    ("python3 -c 'from scripts.words import count; print(count(open(\"README.md\").read()))'", false),
    ("echo 'int main(void) { return 0; }' | cc -x c -o /tmp/probe - && /tmp/probe", false),
    ("du -sh docs", false),
    ("git mv docs/limits.md docs/bounds.md", true),
    ("grep -rl limits.md README.md docs", false),
    ("grep -rl limits.md README.md docs | xargs sed -i 's/limits\\.md/bounds.md/g'", true),
    ("git diff --stat", false),
    ("git diff README.md", false),
    ("git stash -q", true),
    ("git stash list", false),
    ("git stash pop -q", true),
    ("git mv proto api", true),
    ("ls api/palier/v1", false),
    ("rm docs/performance.md", true),
    ("git status", false),
    ("git commit -qam 'Rename the limits page'", true),
    ("git log --stat -2", false),
    ("git blame -s scripts/words.py", false),
    ("git diff main --name-status", false),
    ("cd scripts && python3 -m unittest -q && cd ..", false),
];

const TEST: &str = "cat > scripts/test_words.py <<'END'
import unittest, words
class Words(unittest.TestCase):
    def test_two(self):
        self.assertEqual(words.count('a b'), 2)
END";

/// Approves whatever is asked. Gives the commands that were asked about, and the tracked files at the end.
fn sit(world: &World, archive: &[u8], profile: &str) -> (Vec<&'static str>, String) {
    world.write("../source.tar", archive);
    world.sh("find . -mindepth 1 -delete; tar -xf ../source.tar; git init -q; git add -A; git commit -qm Import");
    let (session, mut approver) = (world.open(profile), world.approver());
    let mut asked = Vec::new();
    for (command, _) in COMMANDS {
        let call = world.start(&session, "bash", json!({ "command": command }));
        while let Some(prompt) = approver.prompt_before(&call) {
            approver.answer(&prompt, Verdict::Once).unwrap();
            asked.push(command);
        }
        let reply = call.finish().expect(Status::Ok);
        assert_eq!(reply.code(), 0, "{command}\n{reply:#?}");
    }
    (asked, world.sh("git status --short; git log --format='%s %T'; git ls-files -z | xargs -0 sha1sum"))
}

#[test]
#[ignore = "make e2e"]
fn approving_effects_takes_fewer_prompts_and_leaves_the_same_files() {
    let sources = ["-c", ".gitignore", "Cargo.toml", "README.md", "crates", "docs", "proto"];
    let archive = Command::new("tar").args(sources).current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap().stdout;
    as_user(|world| {
        let (by_command, files) = sit(world, &archive, "safety = \"destructive\"");
        let (by_effect, same_files) = sit(world, &archive, EFFECTS);
        assert_eq!(by_command, COMMANDS.map(|(command, _)| command));
        let changing: Vec<_> = COMMANDS.iter().filter(|(_, changes)| *changes).map(|(command, _)| *command).collect();
        assert_eq!((by_effect.len(), by_effect), (14, changing));
        assert_eq!(files, same_files);
        assert_has(&files, "docs/bounds.md");
    });
}
