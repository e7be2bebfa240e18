//! What a plan makes readable.

use crate::User;

#[test]
fn a_path_entry_grants_only_itself() {
    let mut user = User::new();
    let files = ["tools/bin/tool", "tools/notes", "tools/lib/notes", ".cargo/bin/cargo", ".cargo/credentials.toml"];
    files.iter().for_each(|file| user.program(file));
    user.set("PATH", "~/tools/bin:~/.cargo/bin:~/missing:relative::/usr/bin");
    assert_eq!(user.readable(&files), ["tools/bin/tool", ".cargo/bin/cargo"]);
    assert_eq!(user.plan().warnings, [""; 0]);
}

#[test]
fn a_path_entry_that_holds_too_much_is_left_out_with_a_warning() {
    let mut user = User::new();
    for file in [".ssh/id", ".config/x", ".cargo/x", "dotfiles/aws/credentials"] {
        user.write(file, "");
    }
    user.link(".aws", "dotfiles/aws");
    user.link("bin", "");
    let entries =
        ["/", "~", "~/..", "~/bin", "~/code", "~/.local", "~/.local/state/palier", "~/.ssh", "~/.config", "~/dotfiles"];
    user.set("PATH", &entries.join(":"));
    let plan = user.plan();
    assert!(plan.read.is_empty(), "{:?}", plan.read);
    assert_eq!(plan.warnings.len(), entries.len());
}

#[test]
fn no_link_that_an_agent_could_have_made_is_followed() {
    let mut user = User::new();
    user.program("diary/tool");
    user.link("fair", "diary");
    user.set("PATH", "~/fair");
    assert_eq!(user.readable(&["diary/tool"]), ["diary/tool"]);

    let private = format!("{}/bin", User::PRIVATE);
    for planted in ["code/app/bin", "granted/bin", &private] {
        user.link(planted, "diary");
    }
    user.link("indirect", "code/app/bin");
    user.link("bin/tool", "code/app/bin/tool");
    user.set("PATH", &format!("~/code/app/bin:~/granted/bin:~/{private}:~/indirect:~/bin"));
    user.set("SSL_CERT_FILE", "~/code/app/bin/tool");
    assert_eq!(user.readable(&["diary/tool"]), [""; 0]);
}

#[test]
fn links_on_path_bring_their_programs_and_what_those_need() {
    let mut user = User::new();
    let needed = [
        ".local/share/pipx/venvs/black/bin/black",
        ".local/share/pipx/venvs/black/pyvenv.cfg",
        ".local/share/pipx/venvs/black/lib/black.py",
        "pythons/3.13/bin/python3",
        "pythons/3.13/lib/python3.13/os.py",
        "npm/lib/node_modules/tsc/bin/tsc",
        "npm/lib/node_modules/other/index.js",
        "nix/store/abc-jq/bin/jq",
        "nix/store/def-libc/lib/libc.so",
        "brew/Cellar/rg/1/bin/rg",
        "brew/opt/pcre/lib.so",
        "scripts/deploy",
    ];
    let others = ["scripts/other", "npm/etc/npmrc", "brew/var/db", ".local/share/pipx/logs/x", ".ssh/run"];
    needed.iter().chain(&others).for_each(|file| user.program(file));
    user.write("notes.txt", "");
    user.link(".local/share/pipx/venvs/black/bin/python", "pythons/3.13/bin/python3");
    for (index, target) in [0, 5, 7, 9, 11].map(|n| needed[n]).into_iter().chain(["notes.txt", ".ssh/run"]).enumerate()
    {
        user.link(&format!(".local/bin/{index}"), target);
    }
    user.link(".local/bin/dir", "scripts");
    user.link(".local/bin/loop", ".local/bin/loop");
    user.set("PATH", "~/.local/bin");
    assert_eq!(user.readable(&[&needed[..], &others, &["notes.txt"]].concat()), needed);
}

#[test]
fn version_managers_show_their_toolchains_and_nothing_else() {
    let mut user = User::new();
    let needed = [".rustup/toolchains/stable/x", "py/versions/3/x", ".nvm/versions/node/x", "code/.tool-versions"];
    let others = [".nvm/.npmrc", "py/notes", ".sdkman/etc/config", "notes"];
    needed.iter().chain(&others).for_each(|file| user.write(file, ""));
    user.link("code/.nvmrc", "notes");
    user.set("PYENV_ROOT", "~/py");
    assert_eq!(user.readable(&[needed, others].concat()), needed);
    assert_eq!(user.plan().env["RUSTUP_HOME"], user.at(".rustup"));
}

#[test]
fn a_prefix_shows_nothing_outside_itself_and_a_link_no_document() {
    let mut user = User::new();
    let files = ["venv/lib/module.py", "venv/pyvenv.cfg", "venv/notes", "Documents/letter", "tax.pdf"];
    files.iter().for_each(|file| crate::put(&user.at(file), b"%PDF-1.7", 0o755));
    user.link("venv/include", "Documents");
    user.link("venv/libexec", "venv");
    user.link("venv/bin/x", "tax.pdf");
    user.set("PATH", "~/venv/bin");
    user.set("VIRTUAL_ENV", "~/venv");
    assert_eq!(user.readable(&files), files[..2]);
}

#[test]
fn in_the_checkout_or_an_earlier_workspace_a_path_entry_shows_only_itself() {
    let distrusts: [fn(&mut User); 2] =
        [|user| user.was_workspace("code"), |user| user.checkout = Some(user.at("code"))];
    for distrust in distrusts {
        let mut user = User::new();
        let files = ["code/venv/bin/tool", "code/.nvmrc", "code/venv/pyvenv.cfg", "scripts/deploy", "diary/page"];
        files.iter().for_each(|file| user.program(file));
        user.link("code/venv/bin/x", "scripts/deploy");
        user.link("code/bin", "diary");
        user.set("PATH", "~/code/venv/bin:~/code/bin");
        user.set("VIRTUAL_ENV", "~/code/venv");
        assert_eq!(user.readable(&files), files);
        distrust(&mut user);
        assert_eq!(user.readable(&files), files[..2]);
        assert_eq!(user.plan().distrusted, [user.at("code")]);
        assert_eq!(user.plan().warnings.len(), usize::from(user.checkout.is_none()));
    }
}
