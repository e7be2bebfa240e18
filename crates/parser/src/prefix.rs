//! The prefixes that a prompt offers to remember, and what each one covers.
//!
//! Only commands known here get one. For any other, a shell, an interpreter or `rm` among them, the arguments are what
//! the person judged, and so the grant is for the exact command. The same goes for a known command with an option that
//! deletes, overwrites or runs something: a yes to `git branch` is no yes to `git branch -D`.

use palier_policy::script::Word;

use crate::arguments::Arguments::{self, AllBut, Any, Only};

/// The words that prefixes start with, the words that can end them, and the arguments that they cover. A `*` is the
/// name of one of the project's own scripts or targets. Of two prefixes that fit a command, the longer counts.
#[rustfmt::skip]
const TABLE: &[(&[&str], &str, Arguments)] = &[
    (&[""], "basename cat cd cmp cut df diff dirname du echo false grep head ls mkdir nl pwd realpath stat tail tr \
        true uname wc which", Any),
    (&[""], "find", AllBut("-delete -exec -execdir -ok -okdir -fls -fprint -fprint0 -fprintf")),

    (&["git"], "cat-file check-ignore count-objects describe for-each-ref ls-files ls-tree merge-base name-rev \
        rev-parse show-ref status version", Any),
    (&["git"], "annotate blame diff diff-files diff-index diff-tree log range-diff rev-list shortlog show whatchanged",
        GIT_DIFF),
    (&["git stash"], "list show", GIT_DIFF),
    (&["git"], "reflog", AllBut("--output --ext-diff delete drop expire write")),
    (&["git"], "grep", AllBut("-O --open-files-in-pager")),
    (&["git"], "add", AllBut("-e --edit")),
    (&["git"], "commit", AllBut("--amend")),
    (&["git"], "mv", AllBut("-f --force")),
    (&["git"], "branch", AllBut("-d -D -m -M -C -f -u --delete --move --force --edit-description --set-upstream-to \
        --unset-upstream")),
    (&["git"], "tag", AllBut("-d -f --delete --force")),
    (&["git"], "switch", AllBut("-C -f -m --discard-changes --force --force-create --merge --orphan")),
    (&["git"], "cherry-pick merge revert", AllBut("-s --abort --skip --strategy")),
    (&["git"], "fetch ls-remote pull", AllBut(": -f -p -P -r -s -u --exec --force --prune --prune-tags --rebase \
        --refmap --stdin --strategy --update-head-ok --upload-pack")),
    (&["git"], "remote", Only("-v --verbose")),
    (&["git remote"], "get-url show", Any),
    (&["git"], "stash", Only("-k -m= -q -u --include-untracked --keep-index --message= --quiet --staged")),
    (&["git stash"], "apply pop push", Any),
    (&["git worktree"], "list", Any),

    (&["cargo"], "add bench build check clippy doc fetch fmt metadata test tree update", CARGO),
    (&["cargo nextest"], "list run", CARGO),
    (&["go"], "build doc env fmt list test version vet", GO),
    (&["go mod"], "download tidy verify", GO),

    (&[""], "pytest", Only("... -k= -l -m= -n= -q -r= -s -v -x --co --collect-only --color= --cov --deselect= \
        --disable-warnings --durations= --exitfirst --failed-first --ff --ignore= --last-failed --lf --maxfail= \
        --no-header --quiet --showlocals --stepwise --strict-markers --sw --tb= --timeout= --verbose")),
    (&[""], "mypy", Only("... -m= -p= -v --check-untyped-defs --exclude= --ignore-missing-imports --no-error-summary \
        --pretty --python-version= --show-error-codes --strict")),
    (&["ruff"], "check format", Only("... -q -v --check --diff --exclude= --extend-select= --ignore= --no-cache \
        --no-fix --output-format= --quiet --select= --statistics --verbose")),
    (&["pip", "pip3", "uv pip"], "check freeze install list show", PYTHON_PACKAGES),
    (&["poetry", "uv"], "add check install lock show sync tree", PYTHON_PACKAGES),

    (&[""], "tsc", Only("... -b -p= -v -w --build --noEmit --pretty --project= --skipLibCheck --strict --watch")),
    (&["npm", "pnpm", "yarn"], "add ci i install list ls outdated view why", Only("... @... -D -E -P --dev --depth= \
        --frozen-lockfile --ignore-scripts --immutable --json --legacy-peer-deps --no-audit --no-fund --offline \
        --prefer-offline --save --save-dev --save-exact --silent")),
    (&["npm", "pnpm", "yarn"], "build check dev lint start test typecheck", SCRIPT),
    (&["npm run", "pnpm run", "yarn run"], "*", SCRIPT),

    (&["bundle"], "check install list outdated", Only("-j= --jobs= --local --quiet --verbose")),
    // No operands, since one that starts with a slash is an option.
    (&["dotnet"], "build restore test", Only("-c= -f= -v= --configuration= --filter= --framework= --no-build \
        --no-restore --nologo --verbosity=")),
    // No operands, since each would be one more target, or would set a variable such as SHELL.
    (&["make", "just"], "*", Only("-B -j -k -n -s --dry-run --jobs --keep-going --quiet --silent")),
    (&["gradle"], "*", Only("-i -q --console= --continue --info --no-daemon --offline --quiet --stacktrace --tests=")),
    (&["mvn"], "*", Only("-B -DskipTests -Dtest -U -am -e -ntp -o -pl= -q --batch-mode --offline --quiet")),
];

const GIT_DIFF: Arguments = AllBut("--output --ext-diff");
const CARGO: Arguments = Only(
    "... -A= -D= -F= -W= -e= -i= -j= -p= -q -r -v --all --all-features --all-targets --bench= --benches --bin= --bins \
     --check --color= --depth= --dev --doc --exact --example= --examples --exclude= --features= --format-version= \
     --frozen --ignored --include-ignored --jobs= --lib --list --locked --message-format= --no-capture \
     --no-default-features --no-deps --no-fail-fast --no-run --nocapture --offline --package= --profile= --quiet \
     --release --show-output --skip= --target= --test= --test-threads= --tests --verbose --workspace",
);
const GO: Arguments =
    Only("... -bench= -benchmem -count= -cover -failfast -json -m -race -run= -short -tags= -timeout= -v -x");
const PYTHON_PACKAGES: Arguments = Only(
    "... -U -e= -q -r= -v --all-extras --all-groups --dev --editable= --extra= --format= --frozen --group= --locked \
     --no-cache-dir --no-deps --offline --outdated --quiet --requirement= --upgrade --user --verbose",
);
const SCRIPT: Arguments = Only(
    "... -s -t= --bail --ci --coverage --grep= --if-present --noEmit --quiet --run --runInBand --silent \
     --testNamePattern= --verbose --watch --watchAll",
);

/// The prefix that covers the command, if any does.
pub fn of(words: &[Word]) -> Option<Vec<String>> {
    let is_name = |word: &&str| {
        word.starts_with(|c: char| c.is_ascii_alphabetic())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_:.".contains(c))
    };
    let names: Vec<_> = words.iter().take(3).map_while(|word| word.literal().filter(is_name)).collect();
    let (length, arguments) = (1..=names.len()).rev().find_map(|length| Some((length, row(&names[..length])?)))?;
    arguments.admit(&words[length..]).then(|| names[..length].iter().map(|name| (*name).to_owned()).collect())
}

/// Whether the command's arguments are mere data to it, and so never a command in their turn.
pub fn takes_only_data(words: &[Word]) -> bool {
    words.first().and_then(Word::program).is_some_and(|name| name == "printf" || matches!(row(&[name]), Some(Any)))
}

fn row(prefix: &[&str]) -> Option<Arguments> {
    let (last, start) = prefix.split_last()?;
    let start = start.join(" ");
    let ends = |endings: &str| endings.split_whitespace().any(|ending| ending == "*" || ending == *last);
    TABLE
        .iter()
        .find(|(starts, endings, _)| starts.contains(&&*start) && ends(endings))
        .map(|(.., arguments)| *arguments)
}
